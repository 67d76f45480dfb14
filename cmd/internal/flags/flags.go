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
)

// A Set parses a command line. Add a command's own flags to it before Parse.
type Set struct {
	*pflag.FlagSet
	files    []string
	settings []setting
	// mayKeep is whether the command line asked for --keep, or may have but could not be read.
	mayKeep bool
}

// NewSet returns a Set that takes every policy flag. Flags end at the first word
// that is not one.
func NewSet(command string) *Set {
	set := &Set{FlagSet: pflag.NewFlagSet(command, pflag.ContinueOnError)}
	set.SetInterspersed(false)
	set.SetOutput(io.Discard)
	return set
}

// Parse returns the policy that args describe. Flags override --policy files,
// and later files override earlier ones.
func (s *Set) Parse(args []string) (policy nsjail.Policy, err error) {
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		s.addMentioned(args)
	}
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
