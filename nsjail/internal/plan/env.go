package plan

import (
	"slices"
	"strings"
)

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
