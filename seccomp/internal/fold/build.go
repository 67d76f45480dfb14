package fold

import (
	"slices"

	"github.com/jail/jail/seccomp/internal/abi"
)

// Return is the node that ends a program with an action.
func (g Graph) Return(action uint32) *Node { return g.intern(Node{op: opReturn, k: action}) }

// Continue is the node that ends a prefix. It jumps into whatever is appended
// to the prefix, and skips that many of its instructions.
func (g Graph) Continue(skip uint32) *Node { return g.intern(Node{op: opJump, k: skip}) }

// IfArch goes to yes for a call of the architecture with this audit value.
func (g Graph) IfArch(audit uint32, yes, no *Node) *Node {
	return g.ifWord(offsetArch, audit, yes, no)
}

// IfCall goes to yes for the named call, if arch has it.
func (g Graph) IfCall(arch abi.Arch, name string, yes, no *Node) *Node {
	number, ok := arch.Number(name)
	if !ok {
		return no
	}
	return g.ifWord(offsetNumber, number, yes, no)
}

// IfArg goes to yes if the low 32 bits of an argument equal value.
func (g Graph) IfArg(arg, value uint32, yes, no *Node) *Node {
	return g.ifWord(offsetArgs+8*arg, value, yes, no)
}

// IfZero goes to yes if all 64 bits of an argument are zero.
func (g Graph) IfZero(arg uint32, yes, no *Node) *Node {
	return g.IfArg(arg, 0, g.ifWord(offsetArgs+8*arg+4, 0, yes, no), no)
}

func (g Graph) ifWord(offset, value uint32, yes, no *Node) *Node {
	return g.branch(opEqual, operand{offset, allBits}, value, yes, no)
}

// Range gives a node to the call numbers from First up to the next range.
type Range struct {
	First uint32
	Node  *Node
}

// Dispatch goes to the node of the call's range. The ranges ascend from 0.
// No argument is loaded on the way, so the kernel can cache an allowed call.
func (g Graph) Dispatch(ranges []Range) *Node {
	merged := slices.CompactFunc(slices.Clone(ranges), func(a, b Range) bool { return a.Node == b.Node })
	return g.search(merged, 1<<32)
}

// search picks among ranges, the last of which stops short of end.
func (g Graph) search(ranges []Range, end uint64) *Node {
	for _, background := range ranges[:min(2, len(ranges))] {
		if n := g.chain(ranges, end, background.Node); n != nil {
			return n
		}
	}
	low, high := ranges[:len(ranges)/2], ranges[len(ranges)/2:]
	pivot := high[0].First
	return g.branch(opAtLeast, operand{offsetNumber, allBits}, pivot, g.search(high, end), g.search(low, uint64(pivot)))
}

// chain handles ranges that are all background but for a few lone numbers, at
// one comparison each where halving needs two. For any others it returns nil.
func (g Graph) chain(ranges []Range, end uint64, background *Node) *Node {
	const maxChain = 4 // how many lone numbers may be tested one after another
	n, length := background, 0
	for _, r := range slices.Backward(ranges) {
		if r.Node != background {
			length++
			if length > maxChain || uint64(r.First)+1 != end {
				return nil
			}
			n = g.ifWord(offsetNumber, r.First, r.Node, n)
		}
		end = uint64(r.First)
	}
	return n
}
