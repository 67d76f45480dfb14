package fold

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// Assemble writes the program whose first decision is root.
func Assemble(root *Node) ([]unix.SockFilter, error) {
	a := assembler{placed: map[entry]int{}}
	a.place(entry{root, root.op != opReturn})
	if len(a.reversed) > unix.BPF_MAXINSNS {
		return nil, fmt.Errorf("the program needs %d instructions and the kernel takes %d", len(a.reversed), unix.BPF_MAXINSNS)
	}
	slices.Reverse(a.reversed)
	return a.reversed, nil
}

// assembler works from the end of the program, since jumps only go forward.
type assembler struct {
	reversed []unix.SockFilter
	placed   map[entry]int // index in reversed
}

// entry is a way into a node: with its operand still to load, or already held.
type entry struct {
	node *Node
	load bool
}

func (a *assembler) place(e entry) {
	if _, done := a.placed[e]; done {
		return
	}
	n := e.node
	if n.op == opReturn {
		a.emit(e, unix.SockFilter{Code: opReturn, K: n.k})
		return
	}
	next := func(to *Node) entry { return entry{to, to.op != opReturn && to.operand != n.operand} }
	yes, no := next(n.yes), next(n.no)
	a.place(yes)
	a.place(no)
	a.bringNear(yes)
	a.bringNear(no)
	a.emit(entry{n, false}, unix.SockFilter{Code: n.op, K: n.k, Jt: uint8(a.distance(yes)), Jf: uint8(a.distance(no))})
	if e.load {
		if n.operand.mask != allBits {
			a.emit(e, unix.SockFilter{Code: opAnd, K: n.operand.mask})
		}
		a.emit(e, unix.SockFilter{Code: opLoad, K: n.operand.offset})
	}
}

// bringNear puts e within the 8 bits of a conditional jump, with one
// instruction to spare for doing the same to the jump's other side.
func (a *assembler) bringNear(e entry) {
	if d := a.distance(e); d >= math.MaxUint8 {
		a.emit(e, unix.SockFilter{Code: opJump, K: uint32(d)})
	}
}

func (a *assembler) distance(e entry) int { return len(a.reversed) - 1 - a.placed[e] }

func (a *assembler) emit(e entry, in unix.SockFilter) {
	a.placed[e] = len(a.reversed)
	a.reversed = append(a.reversed, in)
}

// Encode returns a program as the bytes of a little-endian struct sock_filter[].
func Encode(program []unix.SockFilter) ([]byte, error) {
	return binary.Append(nil, binary.LittleEndian, program)
}

// Decode undoes Encode.
func Decode(raw []byte) ([]unix.SockFilter, error) {
	if len(raw)%unix.SizeofSockFilter != 0 {
		return nil, fmt.Errorf("%d bytes are not a whole number of instructions", len(raw))
	}
	program := make([]unix.SockFilter, len(raw)/unix.SizeofSockFilter)
	_, err := binary.Decode(raw, binary.LittleEndian, program)
	return program, err
}
