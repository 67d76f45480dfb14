package review

import (
	"regexp"
	"sync"
)

// lazyRegexp compiles on first use, since jailctl is also each run's gateway and engine.
func lazyRegexp(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}
