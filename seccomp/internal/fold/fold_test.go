package fold_test

import (
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/filtertest"
	"github.com/jail/jail/seccomp/internal/fold"
)

func assemble(t *testing.T, root *fold.Node) filtertest.Interpreter {
	return filtertest.Interpret(t, fold.Encode(fold.Assemble(root)))
}

func TestDispatchFindsEveryRange(t *testing.T) {
	const arch, foreign = 7, 999
	random := rand.New(rand.NewPCG(5, 6))
	for size := 1; size < 1500; size += 1 + size/8 {
		g := fold.Graph{}
		var ranges []fold.Range
		var want []uint32
		for range size {
			action := random.Uint32N(1 + random.Uint32N(6))
			ranges = append(ranges, fold.Range{First: uint32(len(want)), Node: g.Return(action)})
			for range 1 + random.IntN(2) {
				want = append(want, action)
			}
		}
		run := assemble(t, g.IfArch(arch, g.Dispatch(ranges), g.Return(foreign)))
		for number, action := range append(want, want[len(want)-1]) {
			if got := run(arch, uint32(number), filtertest.Args{}); uint32(got) != action {
				t.Fatalf("%d ranges, number %d: got %d, want %d", size, number, got, action)
			}
		}
		if got := run(arch+1, 0, filtertest.Args{}); got != foreign {
			t.Fatalf("%d ranges: a foreign call got %d", size, got)
		}
	}
}

func TestReadRefusesWhatItCannotFollow(t *testing.T) {
	g := fold.Graph{}
	for name, program := range map[string][]unix.SockFilter{
		"empty":      nil,
		"arithmetic": {{Code: unix.BPF_ALU | unix.BPF_ADD}, {Code: unix.BPF_RET}},
		"wild jump":  {{Code: unix.BPF_JMP | unix.BPF_JA, K: 5}, {Code: unix.BPF_RET}},
	} {
		if _, err := g.Read(program, 0, 0, g.Return); err == nil {
			t.Errorf("%s was read", name)
		}
	}
}

// FuzzFold builds a valid program from its input, and checks that reading it
// and assembling it again keeps its meaning.
func FuzzFold(f *testing.F) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 300 {
		seed := make([]byte, 4*random.IntN(40))
		for i := range seed {
			seed[i] = byte(random.Uint32())
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		count := min(len(data)/4, 40)
		program := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_ABS, K: 16}}
		for i := range count {
			b, reach := data[4*i:], byte(min(count-i+2, 6))
			in := unix.SockFilter{K: uint32(b[1] % 4)}
			switch kind := b[0] % 8; kind {
			case 0, 1:
				in = unix.SockFilter{Code: unix.BPF_LD | unix.BPF_ABS, K: []uint32{0, 4, 16, 24}[in.K]}
			case 2:
				in.Code = unix.BPF_ALU | unix.BPF_AND
			default:
				in.Code = unix.BPF_JMP | []uint16{unix.BPF_JEQ, unix.BPF_JGT, unix.BPF_JGE, unix.BPF_JSET}[kind%4]
				in.Jt, in.Jf = b[2]%reach, b[3]%reach
			}
			program = append(program, in)
		}
		for action := range uint32(3) {
			program = append(program, unix.SockFilter{Code: unix.BPF_RET, K: action})
		}
		g := fold.Graph{}
		root, err := g.Read(program, 1, 2, g.Return)
		filtertest.Must(t, err)
		before, after := filtertest.Interpret(t, fold.Encode(program)), assemble(t, root)
		for i := range uint64(64) {
			args := filtertest.Args{i % 8, i / 8}
			if got, want := after(1, 2, args), before(1, 2, args); got != want {
				t.Fatalf("%v with %v: got %d, want %d", program, args, got, want)
			}
		}
	})
}
