package flags

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/seccomp/textfile"
)

// explain adds a suggestion to one of pflag's errors.
func (s *Set) explain(err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		s.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		for _, flag := range Table() {
			names = append(names, flag.Name)
		}
		if nearest := Nearest(unknown.GetSpecifiedName(), slices.Sorted(slices.Values(names))); nearest != "" && unknown.GetSpecifiedShortnames() == "" {
			return fmt.Errorf("%w; did you mean --%s?", err, nearest)
		}
	}
	return fmt.Errorf("%w; see %s --help", err, s.Name())
}

// mayAskToKeep reports whether a command line that failed with err could hold --keep.
func mayAskToKeep(args []string, err error) bool {
	return !errors.Is(err, pflag.ErrHelp) && slices.ContainsFunc(args, func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return name == "--keep" || name == "--policy"
	})
}

// Refuse returns the result of a command line that will start no run. If that
// may have asked for --keep, the refusal becomes the run called "last", so that
// a following `jailctl apply last` does not apply an earlier run's changes.
func (s *Set) Refuse(err error) *nsjail.Result {
	result := nsjail.Refusal(err)
	if s.mayKeep {
		_ = kept.MarkLast(result.ID) // if it fails, no run is the last
	}
	return result
}

// Nearest returns the name that is closest to a mistyped word, or "".
func Nearest(word string, names []string) string {
	if len(word) > 64 {
		return ""
	}
	word = strings.ToLower(word)
	best, least := "", max(2, len(word)/3)+1
	for _, name := range names {
		distance := textfile.EditDistance(word, name)
		if len(word) >= 3 && strings.HasPrefix(name, word) {
			distance = 1
		}
		if distance < least {
			best, least = name, distance
		}
	}
	return best
}
