// Package fold builds every seccomp program. A program is a graph of decisions
// whose nodes serve as labels, and only [Assemble] counts the jumps.
//
// libseccomp spends an instruction on every system call, and loading a filter
// costs the kernel time for each: it compiles the program, then walks it once
// per call number. So programs are read into a graph of decisions in which
// equal parts are one node, neighbouring numbers with the same node become a
// range, and the ranges are searched by halves.
package fold

import (
	"fmt"
	"math/bits"

	"golang.org/x/sys/unix"
)

// Offsets in struct seccomp_data.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

// The opcodes that libseccomp emits.
const (
	opLoad    = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
	opAnd     = unix.BPF_ALU | unix.BPF_AND
	opJump    = unix.BPF_JMP | unix.BPF_JA
	opEqual   = unix.BPF_JMP | unix.BPF_JEQ
	opGreater = unix.BPF_JMP | unix.BPF_JGT
	opAtLeast = unix.BPF_JMP | unix.BPF_JGE
	opAnyBit  = unix.BPF_JMP | unix.BPF_JSET
	opReturn  = unix.BPF_RET
)

const allBits = 0xffffffff

// operand is a word of seccomp_data under a mask.
type operand struct{ offset, mask uint32 }

// Node compares an operand with k and goes on to yes or no. A leaf has neither:
// it returns k, or jumps k instructions past the end of the program.
type Node struct {
	op      uint16
	operand operand
	k       uint32
	yes, no *Node
}

func (n *Node) isLeaf() bool { return n.yes == nil }

// Graph makes nodes, and gives equal ones the same address.
type Graph map[Node]*Node

func (g Graph) intern(n Node) *Node {
	if g[n] == nil {
		g[n] = &n
	}
	return g[n]
}

func (g Graph) branch(op uint16, a operand, k uint32, yes, no *Node) *Node {
	whole := operand{a.offset, allBits}
	// A bit test needs no masking instruction.
	switch {
	case op == opEqual && a != whole && k == 0:
		return g.branch(opAnyBit, whole, a.mask, no, yes)
	case op == opEqual && k == a.mask && bits.OnesCount32(k) == 1:
		return g.branch(opAnyBit, whole, k, yes, no)
	}
	// The same comparison again has a known outcome.
	same := func(n *Node) bool { return n.op == op && n.operand == a && n.k == k }
	if same(yes) {
		yes = yes.yes
	}
	if same(no) {
		no = no.no
	}
	if yes == no {
		return yes
	}
	return g.intern(Node{op, a, k, yes, no})
}

// Read returns what is left of program once the architecture and the call's
// number are known. Each action that it returns is replaced by then(action).
func (g Graph) Read(program []unix.SockFilter, arch, number uint32, then func(action uint32) *Node) (*Node, error) {
	r := reader{g, program, map[uint32]uint32{offsetNumber: number, offsetArch: arch}, then, map[state]*Node{}}
	return r.from(state{})
}

type reader struct {
	graph   Graph
	program []unix.SockFilter
	known   map[uint32]uint32 // words of seccomp_data, by offset
	then    func(uint32) *Node
	seen    map[state]*Node
}

// state is a place in a program, and what the accumulator holds there.
type state struct {
	pc int
	a  operand
}

func (r *reader) from(s state) (*Node, error) {
	for s.pc < len(r.program) {
		in := r.program[s.pc]
		s.pc++
		switch in.Code {
		case opReturn:
			return r.then(in.K), nil
		case opLoad:
			s.a = operand{in.K, allBits}
		case opAnd:
			s.a.mask &= in.K
		case opJump:
			s.pc += int(in.K)
		case opEqual, opGreater, opAtLeast, opAnyBit:
			value, known := r.known[s.a.offset]
			switch {
			case !known && s.a.mask != 0:
				return r.both(s, in)
			case holds(in.Code, value&s.a.mask, in.K):
				s.pc += int(in.Jt)
			default:
				s.pc += int(in.Jf)
			}
		default:
			return nil, fmt.Errorf("instruction %d has the unsupported opcode %#x", s.pc-1, in.Code)
		}
	}
	return nil, fmt.Errorf("a jump leaves the program of %d instructions", len(r.program))
}

// both follows the two sides of the comparison just before s.
func (r *reader) both(s state, in unix.SockFilter) (*Node, error) {
	if r.seen[s] == nil {
		yes, err := r.from(state{s.pc + int(in.Jt), s.a})
		if err != nil {
			return nil, err
		}
		no, err := r.from(state{s.pc + int(in.Jf), s.a})
		if err != nil {
			return nil, err
		}
		r.seen[s] = r.graph.branch(in.Code, s.a, in.K, yes, no)
	}
	return r.seen[s], nil
}

func holds(op uint16, a, k uint32) bool {
	switch op {
	case opEqual:
		return a == k
	case opGreater:
		return a > k
	case opAtLeast:
		return a >= k
	}
	return a&k != 0
}
