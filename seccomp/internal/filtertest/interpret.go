// Package filtertest runs filters for tests: in an interpreter, against a
// direct reading of the profile, and on the real kernel.
package filtertest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/fold"
	"github.com/jail/jail/seccomp/internal/policy"
)

// Need skips a test that lacks something, or fails it in CI.
func Need(t testing.TB, lack error) {
	t.Helper()
	if lack == nil {
		return
	}
	if os.Getenv("CI") == "true" {
		t.Fatal(lack)
	}
	t.Skip(lack)
}

func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type Args = [6]uint64

// Interpreter gives a program's action for a call.
type Interpreter func(audit, number uint32, args Args) policy.Action

// Interpret loads a program into x/net's BPF machine.
func Interpret(t testing.TB, raw []byte) Interpreter {
	t.Helper()
	program, err := fold.Decode(raw)
	Must(t, err)
	var instructions []bpf.Instruction
	for _, in := range program {
		instructions = append(instructions, bpf.RawInstruction{Op: in.Code, Jt: in.Jt, Jf: in.Jf, K: in.K}.Disassemble())
	}
	vm, err := bpf.NewVM(instructions)
	Must(t, err)
	return func(audit, number uint32, args Args) policy.Action {
		// The machine reads big-endian words, which lie in little-endian order.
		var data [64]byte
		binary.BigEndian.PutUint32(data[0:], number)
		binary.BigEndian.PutUint32(data[4:], audit)
		for i, arg := range args {
			binary.BigEndian.PutUint32(data[16+8*i:], uint32(arg))
			binary.BigEndian.PutUint32(data[20+8*i:], uint32(arg>>32))
		}
		action, err := vm.Run(data[:])
		Must(t, err)
		return policy.Action(action)
	}
}

// Compare checks a program against its profile for every call number, with
// seeded arguments that crowd around the values that the rules test.
func Compare(t testing.TB, raw []byte, p policy.Profile, arch abi.Arch, tries int) {
	t.Helper()
	run, random := Interpret(t, raw), rand.New(rand.NewPCG(1, 2))
	numbers := []uint32{abi.X32Bit - 1, 1<<31 - 1, 1 << 31, math.MaxUint32 - 1, math.MaxUint32}
	for number := range abi.Calls + 128 {
		numbers = append(numbers, number, number|abi.X32Bit)
	}
	for _, number := range numbers {
		var rules []policy.Rule
		n := 2
		for _, rule := range p.Rules {
			if slices.Contains(rule.Calls, arch.Name(number)) {
				rules = append(rules, rule)
				if len(rule.When) > 0 {
					n = tries
				}
			}
		}
		for range n {
			args := arguments(random, rules)
			if got, want := run(arch.Audit(), number, args), decide(p, rules, arch, number, args); got != want {
				t.Fatalf("%s call %#x (%s) with %#x: action %#x, want %#x", arch, number, arch.Name(number), args, got, want)
			}
		}
		for _, audit := range []uint32{unix.AUDIT_ARCH_I386, unix.AUDIT_ARCH_ARM, abi.AMD64.Audit(), abi.ARM64.Audit()} {
			want := policy.Kill
			if p.OneTable || audit == arch.Audit() {
				want = decide(p, rules, arch, number, Args{})
			}
			if got := run(audit, number, Args{}); got != want {
				t.Fatalf("%s call %#x of architecture %#x: action %#x, want %#x", arch, number, audit, got, want)
			}
		}
	}
}

func arguments(random *rand.Rand, rules []policy.Rule) (args Args) {
	for i := range args {
		args[i] = []uint64{0, random.Uint64N(64), 1 << random.UintN(64), random.Uint64()}[random.IntN(4)]
	}
	if len(rules) > 0 {
		for _, test := range rules[random.IntN(len(rules))].When {
			v := test.Value
			args[test.Arg] = []uint64{v, v, v, v + 1, v - 1, v ^ 1<<random.UintN(64), v | random.Uint64()&^test.Mask}[random.IntN(7)]
		}
	}
	for i := range args {
		if random.IntN(3) == 0 {
			args[i] ^= random.Uint64() << 32
		}
	}
	return args
}

func decide(p policy.Profile, rules []policy.Rule, arch abi.Arch, number uint32, args Args) policy.Action {
	if arch == abi.AMD64 && !p.OneTable && number >= abi.X32Bit && number != math.MaxUint32 {
		return policy.Kill
	}
	if arch.Name(number) == "" {
		return p.Unknown
	}
	for _, rule := range rules {
		if !slices.ContainsFunc(rule.When, func(test policy.Test) bool { return !passes(test, args[test.Arg]) }) {
			return rule.Action
		}
	}
	return p.Unlisted
}

func passes(test policy.Test, arg uint64) bool {
	return [...]bool{
		policy.Equal: arg == test.Value, policy.NotEqual: arg != test.Value,
		policy.Less: arg < test.Value, policy.LessOrEqual: arg <= test.Value,
		policy.Greater: arg > test.Value, policy.GreaterOrEqual: arg >= test.Value,
		policy.MaskedEqual: arg&test.Mask == test.Value&test.Mask, policy.AnyBit: arg&test.Mask != 0,
	}[test.Op]
}
