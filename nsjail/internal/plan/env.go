package plan

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// maxVariables keeps short the steps that look each variable up among the others.
const maxVariables = 5000

func (b *Builder) addCallerEnv(variables []string) error {
	if len(variables) > maxVariables {
		return fmt.Errorf("--env is given %d times, and the limit is %d; put the values in a file, and bring that with --in", len(variables), maxVariables)
	}
	for _, variable := range variables {
		name, value, set := strings.Cut(variable, "=")
		if name == "" {
			return fmt.Errorf("--env %q names no variable; write NAME or NAME=VALUE", variable)
		}
		if !set {
			value, set = os.LookupEnv(name)
		}
		b.CallerEnv = append(b.CallerEnv, name)
		if set {
			b.Spawn.Env = append(b.Spawn.Env, name+"="+value)
		}
	}
	b.Spawn.Env = lastOfEachName(b.Spawn.Env)
	return nil
}

// lastOfEachName drops the variables that a later one replaces.
func lastOfEachName(env []string) (kept []string) {
	seen := map[string]bool{}
	for _, variable := range slices.Backward(env) {
		if name, _, _ := strings.Cut(variable, "="); !seen[name] {
			seen[name] = true
			kept = append(kept, variable)
		}
	}
	slices.Reverse(kept)
	return kept
}

// SuggestEnv sets a variable that clients read in either case, unless the caller has set one spelling.
func (b *Builder) SuggestEnv(name, value string) {
	isCallers := func(variable string) bool {
		set, _, _ := strings.Cut(variable, "=")
		return strings.EqualFold(set, name) && slices.Contains(b.CallerEnv, set)
	}
	if !slices.ContainsFunc(b.Spawn.Env, isCallers) {
		b.replaceEnv(name, value)
	}
}
