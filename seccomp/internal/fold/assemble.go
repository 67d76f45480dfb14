package fold

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// Assemble writes the program whose first decision is root.
func Assemble(root *Node) []unix.SockFilter {
	a := assembler{placed: map[entry]int{}}
	a.place(entry{root, !root.isLeaf()})
	slices.Reverse(a.reversed)
	return a.reversed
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
	switch n.op {
	case opReturn:
		a.emit(e, unix.SockFilter{Code: opReturn, K: n.k})
		return
	case opJump:
		a.emit(e, unix.SockFilter{Code: opJump, K: uint32(len(a.reversed)) + n.k})
		return
	}
	next := func(to *Node) entry { return entry{to, !to.isLeaf() && to.operand != n.operand} }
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
func Encode(program []unix.SockFilter) []byte {
	raw, _ := binary.Append(nil, binary.LittleEndian, program) // fails only for a type with no fixed size
	return raw
}

func Decode(raw []byte) ([]unix.SockFilter, error) {
	if len(raw)%unix.SizeofSockFilter != 0 {
		return nil, fmt.Errorf("%d bytes are not a whole number of instructions", len(raw))
	}
	program := make([]unix.SockFilter, len(raw)/unix.SizeofSockFilter)
	_, err := binary.Decode(raw, binary.LittleEndian, program)
	return program, err
}
