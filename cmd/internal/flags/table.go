package flags

import (
	"slices"
	"strings"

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

// A setting is one use of a flag, or one value in a policy file.
type setting struct {
	flag *option.Option
	text string
}

// addMentioned adds those of the policy's flags that args could use, since adding all would slow every start.
func (s *Set) addMentioned(args []string) {
	for _, flag := range Table() {
		// A command's own flag wins, as --from does for image build.
		if s.Lookup(flag.Name) != nil || !slices.ContainsFunc(args, func(arg string) bool { return mayName(arg, flag) }) {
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
