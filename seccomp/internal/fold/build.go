package fold

import "github.com/jail/jail/seccomp/internal/abi"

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
