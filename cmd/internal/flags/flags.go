// Package flags reads a Policy from a command line and from policy files, for
// jail and for the jailctl commands that take jail's flags. The flags
// themselves are the rows of [option.Table].
package flags

import (
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/option"
)

// policyFlag is the one flag that is no field of a Policy.
var policyFlag = option.Option{
	Name: "policy", Kind: option.Texts,
	Group: "Program", Value: "FILE", Help: "read flags from a TOML file; those given here win",
}

// Table lists the policy's flags in the order that help shows them.
func Table() (flags []*option.Option) {
	for i := range option.Table {
		flag := &option.Table[i]
		if flag.Name == "env" {
			flags = append(flags, &policyFlag)
		}
		if flag.Group != "" {
			flags = append(flags, flag)
		}
	}
	return flags
}

// A Set parses a command line. Add a command's own flags to it before Parse.
type Set struct {
	*pflag.FlagSet
	files    []string
	settings []setting
	// mayKeep is whether the command line asked for --keep, or may have but could not be read.
	mayKeep bool
}

// A setting is one use of a flag, or one value in a policy file.
type setting struct {
	flag *option.Option
	text string
}

// NewSet returns a Set that takes every policy flag. Flags end at the first word
// that is not one.
func NewSet(command string) *Set {
	set := &Set{FlagSet: pflag.NewFlagSet(command, pflag.ContinueOnError)}
	set.SetInterspersed(false)
	set.SetOutput(io.Discard)
	return set
}

// addMentioned adds those of the policy's flags that args could use, since adding all would slow every start.
func (s *Set) addMentioned(args []string) {
	for _, flag := range Table() {
		if !slices.ContainsFunc(args, func(arg string) bool { return mayName(arg, flag) }) {
			continue
		}
		// Values are checked later, so that a flag after a bad one, such as --json, still counts.
		s.FuncP(flag.Name, flag.Short, flag.Help, func(text string) error {
			if flag == &policyFlag {
				s.files = append(s.files, text)
			} else {
				s.settings = append(s.settings, setting{flag, text})
			}
			return nil
		})
		s.Lookup(flag.Name).Hidden = true // jail --help describes it
		if flag.Kind == option.Switch {
			s.Lookup(flag.Name).NoOptDefVal = "true"
		}
	}
}

func mayName(arg string, flag *option.Option) bool {
	if long, ok := strings.CutPrefix(arg, "--"); ok {
		return strings.HasPrefix(long, flag.Name)
	}
	return flag.Short != "" && strings.HasPrefix(arg, "-") && strings.Contains(arg, flag.Short)
}

// Parse returns the policy that args describe. Flags override --policy files,
// and later files override earlier ones.
func (s *Set) Parse(args []string) (policy nsjail.Policy, err error) {
	s.addMentioned(args)
	err = s.FlagSet.Parse(args)
	switch {
	case err != nil:
		err = s.explain(err)
	case len(s.files) > 0:
		err = s.mergeFiles(&policy)
	case len(s.settings) > 0:
		err = apply(&policy, s.settings)
	}
	s.mayKeep = policy.Keep || err != nil && mayAskToKeep(args, err)
	return policy, err
}
