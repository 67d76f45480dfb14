// Package flags is the command line's spelling of a Policy, for jail and for
// the jailctl commands that take jail's flags.
package flags

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/kept"
)

// Planning a run compares the items of some lists in pairs, and lays each file
// over all before it, so both are bounded.
const (
	maxItems       = 5000
	maxPolicyFiles = 100
)

var errTooManyItems = fmt.Errorf("a flag may have at most %d values; give fewer, such as a folder or file that holds several", maxItems)

// A Flag sets one part of a Policy.
type Flag struct {
	Group, Name, Short string
	// Value names the argument in help, and is empty for a switch.
	Value, Help string
	// List says that the flag may be repeated, each use adding to the others.
	List bool
	Set  func(policy *nsjail.Policy, text string) error
}

// A Set parses a command line. Add a command's own flags to it before Parse.
type Set struct {
	*pflag.FlagSet
	given []setting
	// mayKeep says that the command line asked to keep, or cannot be known not to have.
	mayKeep bool
}

type setting struct {
	flag *Flag
	text string
}

// NewSet returns a Set that has every policy flag. Flags end at the first word
// that is not one.
func NewSet(command string) *Set {
	set := &Set{FlagSet: pflag.NewFlagSet(command, pflag.ContinueOnError)}
	set.SetInterspersed(false)
	set.SetOutput(io.Discard)
	table := Table()
	for i := range table {
		flag := &table[i]
		// Values are only collected, so that flags after a bad one, such as --json, still count.
		set.FuncP(flag.Name, flag.Short, flag.Help, func(text string) error {
			set.given = append(set.given, setting{flag, text})
			return nil
		})
		if flag.Value == "" {
			set.Lookup(flag.Name).NoOptDefVal = "true"
		}
	}
	return set
}

// Parse reads args and returns the policy that they spell: that of each
// --policy file in turn, and over those the other flags.
func (s *Set) Parse(args []string) (policy nsjail.Policy, err error) {
	defer func() {
		s.mayKeep = policy.Keep || err != nil && !errors.Is(err, pflag.ErrHelp) && slices.ContainsFunc(args, func(arg string) bool {
			name, _, _ := strings.Cut(arg, "=")
			return name == "--keep" || name == "--policy"
		})
	}()
	if err := s.FlagSet.Parse(args); err != nil {
		return policy, s.explain(err)
	}
	var files []string
	var others []setting
	for _, given := range s.given {
		if given.flag.Name == "policy" {
			files = append(files, given.text)
		} else {
			others = append(others, given)
		}
	}
	if files == nil {
		err = apply(&policy, others)
		return policy, err
	} else if len(files) > maxPolicyFiles {
		return policy, fmt.Errorf("--policy may be given at most %d times; join some of the files", maxPolicyFiles)
	}
	for _, name := range files {
		file, err := loadPolicyFile(&policy, name)
		if err != nil {
			return policy, fmt.Errorf("--policy %s: %w", name, err)
		}
		s.setOwn("json", file.json)
		s.setOwn("result", file.result)
	}
	err = layOver(&policy, others, func(*nsjail.Policy) {})
	policy.Protect = append(policy.Protect, files...)
	return policy, err
}

// Refuse returns the result of a command line that will start no run. If it may
// have asked to keep, it becomes the last, so that no earlier run passes for it.
func (s *Set) Refuse(err error) *nsjail.Result {
	result := nsjail.Refusal(err)
	if s.mayKeep {
		_ = kept.MarkLast(result.ID) // if it fails, no run is the last
	}
	return result
}

func apply(policy *nsjail.Policy, settings []setting) error {
	for _, given := range settings {
		if err := given.flag.Set(policy, given.text); errors.Is(err, errTooManyItems) {
			return fmt.Errorf("--%s: %w", given.flag.Name, err) // the value is not at fault, and may be a secret
		} else if err != nil {
			return fmt.Errorf("--%s %q: %w", given.flag.Name, given.text, err)
		}
	}
	return nil
}

// setOwn gives one of jail's own flags a file's value, unless the command line
// has. In jailctl a flag of that name means something else.
func (s *Set) setOwn(name, text string) {
	if flag := s.Lookup(name); s.Name() == "jail" && flag != nil && !flag.Changed && text != "" {
		_ = flag.Value.Set(text) // the file's parser has checked it
	}
}

func (s *Set) explain(err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		s.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		if nearest := Nearest(unknown.GetSpecifiedName(), names); nearest != "" && unknown.GetSpecifiedShortnames() == "" {
			return fmt.Errorf("%w; did you mean --%s?", err, nearest)
		}
	}
	return fmt.Errorf("%w; see %s --help", err, s.Name())
}

// limit makes the setter of a limit, for which the flag's 0 is the policy's Unlimited.
func limit[T ~int | ~int64 | ~float64](field func(*nsjail.Policy) *T, parse func(string) (T, error)) func(*nsjail.Policy, string) error {
	return one(field, func(text string) (T, error) {
		value, err := parse(text)
		if value == 0 {
			value = nsjail.Unlimited
		}
		return value, err
	})
}

func one[T any](field func(*nsjail.Policy) *T, parse func(string) (T, error)) func(*nsjail.Policy, string) error {
	return func(policy *nsjail.Policy, text string) (err error) {
		*field(policy), err = parse(text)
		return err
	}
}

func list[T any](field func(*nsjail.Policy) *[]T, parse func(string) (T, error)) func(*nsjail.Policy, string) error {
	return func(policy *nsjail.Policy, text string) error {
		if len(*field(policy)) >= maxItems {
			return errTooManyItems
		}
		value, err := parse(text)
		*field(policy) = append(*field(policy), value)
		return err
	}
}

func layers(field func(*nsjail.Policy) *[]nsjail.Layer) func(*nsjail.Policy, string) error {
	add := list(field, func(name string) (nsjail.Layer, error) { return nsjail.Layer(strings.TrimSpace(name)), nil })
	return func(policy *nsjail.Policy, text string) error {
		for name := range strings.SplitSeq(text, ",") {
			if err := add(policy, name); err != nil {
				return err
			}
		}
		return nil
	}
}

// addPackage is not held to maxItems: packages are never compared in pairs, and
// the mirror has a limit of its own.
func addPackage(policy *nsjail.Policy, text string) error {
	name, err := parseText(text)
	policy.AllowPackages = append(policy.AllowPackages, name)
	return err
}

func parseText(text string) (string, error) {
	if text == "" {
		return "", errors.New("it needs a value")
	}
	return text, nil
}
