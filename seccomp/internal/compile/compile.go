// Package compile turns a profile into a program, with libseccomp.
//
// libseccomp has no order among rules and no "otherwise" for one call, so it
// is given a profile in parts: one filter for the actions that depend on the
// number alone, and one for each test of an argument. Package fold joins them.
package compile

import (
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/fold"
	"github.com/jail/jail/seccomp/internal/policy"
)

// Program compiles a profile for arch, to the bytes of a struct sock_filter[].
func Program(p policy.Profile, arch abi.Arch) ([]byte, error) {
	if arch.Audit() == 0 || abi.Native.Audit() == 0 {
		return nil, fmt.Errorf("cannot compile for %s on %s: only amd64 and arm64 are supported", arch, abi.Native)
	}
	fallbacks, conditional := split(p, arch)
	byNumber, err := numberFilter(fallbacks, p.Unknown)
	if err != nil {
		return nil, err
	}
	c := compiler{fold.Graph{}, map[policy.Test][]unix.SockFilter{}}
	var ranges []fold.Range
	for number := range abi.Calls + 1 { // the last stands for all above it
		node, err := c.graph.Read(byNumber, abi.Native.Audit(), number, c.graph.Return)
		if err != nil {
			return nil, err
		}
		for _, rule := range slices.Backward(conditional[number]) {
			if node, err = c.rule(rule, node); err != nil {
				return nil, err
			}
		}
		ranges = append(ranges, fold.Range{First: number, Node: node})
	}
	kill := c.graph.Return(uint32(policy.Kill))
	if arch == abi.AMD64 && !p.OneTable {
		// -1 is not x32: a tracer skips a call by giving it that number.
		ranges = append(ranges, fold.Range{First: abi.X32Bit, Node: kill},
			fold.Range{First: math.MaxUint32, Node: c.graph.Return(uint32(p.Unknown))})
	}
	root := c.graph.Dispatch(ranges)
	if !p.OneTable {
		root = c.graph.IfArch(arch.Audit(), root, kill)
	}
	program := fold.Assemble(root)
	if len(program) > unix.BPF_MAXINSNS {
		return nil, fmt.Errorf("the program needs %d instructions and the kernel takes %d", len(program), unix.BPF_MAXINSNS)
	}
	return fold.Encode(program), nil
}

// split returns, for each known call, the rules that test its arguments and
// the action that it falls back on when none of those matches.
func split(p policy.Profile, arch abi.Arch) (fallbacks map[uint32]policy.Action, conditional map[uint32][]policy.Rule) {
	byName := map[string][]policy.Rule{}
	for _, rule := range p.Rules {
		for _, name := range rule.Calls {
			byName[name] = append(byName[name], rule)
		}
	}
	fallbacks, conditional = map[uint32]policy.Action{}, map[uint32][]policy.Rule{}
	for number := range abi.Calls {
		name := arch.Name(number)
		if name == "" {
			continue
		}
		fallbacks[number] = p.Unlisted
		for _, rule := range byName[name] {
			if len(rule.When) == 0 {
				fallbacks[number] = rule.Action
				break
			}
			conditional[number] = append(conditional[number], rule)
		}
	}
	return fallbacks, conditional
}

type compiler struct {
	graph fold.Graph
	tests map[policy.Test][]unix.SockFilter
}

// rule returns the node that applies a rule, or else goes on to otherwise.
func (c compiler) rule(rule policy.Rule, otherwise *fold.Node) (node *fold.Node, err error) {
	node = c.graph.Return(uint32(rule.Action))
	for _, test := range slices.Backward(rule.When) {
		if node, err = c.test(test, node, otherwise); err != nil {
			return nil, err
		}
	}
	return node, nil
}

func (c compiler) test(test policy.Test, pass, fail *fold.Node) (_ *fold.Node, err error) {
	if test.Op == policy.AnyBit {
		return c.test(policy.Test{Arg: test.Arg, Op: policy.MaskedEqual, Mask: test.Mask}, fail, pass)
	}
	if c.tests[test] == nil {
		if c.tests[test], err = testFilter(test); err != nil {
			return nil, err
		}
	}
	return c.graph.Read(c.tests[test], abi.Native.Audit(), 0, func(action uint32) *fold.Node {
		if policy.Action(action) == policy.Allow {
			return pass
		}
		return fail
	})
}
