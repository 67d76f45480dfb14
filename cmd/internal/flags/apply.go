package flags

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/option"
)

// maxItems bounds a list, because planning a run compares the items of some in pairs.
const maxItems = 5000

var errTooManyItems = fmt.Errorf("a flag may have at most %d values; give fewer, such as a folder or file that holds several", maxItems)

// Repeatable reports whether each use of a flag adds to the earlier ones.
func Repeatable(flag *option.Option) bool {
	return slices.Contains([]option.Kind{option.Texts, option.Packages, option.Shares, option.Layers}, flag.Kind)
}

func apply(policy *nsjail.Policy, settings []setting) error {
	for _, s := range settings {
		if err := setField(policy, s.flag, s.text); errors.Is(err, errTooManyItems) {
			return fmt.Errorf("--%s: %w", s.flag.Name, err) // the value is not at fault, and may be a secret
		} else if err != nil {
			return fmt.Errorf("--%s %q: %w", s.flag.Name, s.text, err)
		}
	}
	return nil
}

// setField parses a flag's value into its field of a policy.
func setField(policy *nsjail.Policy, flag *option.Option, text string) (err error) {
	switch field := flag.In(policy).Addr().Interface().(type) {
	case *bool:
		*field, err = parseSwitch(text)
	case *string:
		*field, err = parseText(text)
	case *int64:
		*field, err = asLimit(ParseSize(text, flag.Kind == option.Size))
	case *time.Duration:
		*field, err = asLimit(ParseDuration(text))
	case *float64:
		*field, err = asLimit(parseCPUs(text))
	case *int:
		*field, err = asLimit(parseCount(text))
	case *[]string:
		text, err = parseText(text)
		*field = append(*field, text)
	case *[]nsjail.Share:
		var share nsjail.Share
		share, err = parseShare(text)
		*field = append(*field, share)
	case *[]nsjail.Layer:
		for _, name := range splitList(text) {
			*field = append(*field, nsjail.Layer(name))
		}
	default:
		return fmt.Errorf("no flag can set a %T", field)
	}
	// Packages are never compared in pairs, and the mirror has a limit of its own.
	if Repeatable(flag) && flag.Kind != option.Packages && flag.In(policy).Len() > maxItems {
		return errTooManyItems
	}
	return err
}

// asLimit turns the 0 that lifts a limit on the command line into a policy's Unlimited.
func asLimit[T option.Number](value T, err error) (T, error) {
	return cmp.Or(value, nsjail.Unlimited), err
}
