package option

import "time"

// The limits of a policy that sets none.
const (
	DefaultMemory  int64   = 2 << 30
	DefaultCPUs    float64 = 2
	DefaultPids    int     = 512
	DefaultDisk    int64   = 1 << 30
	DefaultTimeout         = 10 * time.Minute
	// DefaultCapture bounds each stream that is captured in the result.
	DefaultCapture int64 = 1 << 20
)

// Unlimited lifts a limit whose zero value means its default.
const Unlimited = -1

// Number is the type of any limit.
type Number interface{ ~int | ~int64 | ~float64 }

// Lower returns the limit that applies when one is asked for under a ceiling.
// asked is as in a policy, where 0 is unset. In ceiling and limit, 0 is none.
// If more is asked for than the ceiling allows, ok is false and limit is the ceiling.
func Lower[T Number](asked, ceiling T) (limit T, ok bool) {
	switch {
	case asked == 0:
		return ceiling, true
	case ceiling > 0 && (asked == Unlimited || asked > ceiling):
		return ceiling, false
	case asked == Unlimited:
		return 0, true
	}
	return asked, true
}
