package flags

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/option"
)

// splitNumber divides text into a plain decimal number and what follows it.
func splitNumber(text string) (number float64, unit string, ok bool) {
	text = strings.TrimSpace(text)
	unit = strings.TrimLeft(text, "0123456789.")
	number, err := strconv.ParseFloat(text[:len(text)-len(unit)], 64)
	return number, strings.ToLower(strings.TrimSpace(unit)), err == nil
}

// ParseSize reads a size in any usual spelling; every unit is binary. With
// needUnit, a number other than 0 must have one, since nobody who writes 512 means bytes.
func ParseSize(text string, needUnit bool) (int64, error) {
	number, unit, ok := splitNumber(text)
	power := 0
	if unit != "" && unit != "b" {
		power = strings.IndexByte("kmgtp", unit[0]) + 1
		ok = ok && power > 0 && slices.Contains([]string{"", "b", "i", "ib"}, unit[1:])
	}
	bytes := math.Ceil(math.Ldexp(number, 10*power))
	switch {
	case !ok:
		return 0, errors.New("not a size; write one like 512M or 1.5G, or 0 for no limit")
	case unit == "" && needUnit && number != 0:
		return 0, errors.New("a size needs a unit; write one like " + strings.TrimSpace(text) + "M")
	case bytes > 1<<60:
		return 0, errors.New("too large; write 0 for no limit")
	}
	return int64(bytes), nil
}

// ParseDuration reads 500ms, 1m30s, or a number of seconds.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.ReplaceAll(text, " ", "")
	number, unit, ok := splitNumber(text)
	if ok && unit == "" {
		text += "s"
	}
	duration, err := time.ParseDuration(text)
	if !ok || err != nil {
		return 0, errors.New("not a duration; write one like 500ms, 1m30s or 0.5, or 0 for no limit")
	}
	if number > 0 {
		duration = max(duration, 1) // rounding down to 0 would lift the limit
	}
	return duration, nil
}

func parseCPUs(text string) (float64, error) {
	number, unit, ok := splitNumber(text)
	if !ok || unit != "" {
		return 0, errors.New("not a number of CPUs; write one like 2 or 0.5, or 0 for no limit")
	}
	return number, nil
}

func parseCount(text string) (int, error) {
	count, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
	if err != nil {
		return 0, errors.New("not a count; write a whole number like 64, or 0 for no limit")
	}
	return int(count), nil
}

// parseShare reads SRC[:DST]. A source that itself holds a colon needs a DST.
func parseShare(text string) (nsjail.Share, error) {
	share := nsjail.Share{Source: text}
	if colon := strings.LastIndexByte(text, ':'); colon >= 0 {
		share = nsjail.Share{Source: text[:colon], Target: text[colon+1:]}
	}
	if share.Source == "" || strings.HasSuffix(text, ":") {
		return share, errors.New("write a host path, or SRC:DST to show it at another")
	}
	if share.Target == "ro" || share.Target == "rw" {
		return share, errors.New("the flag gives the mode; write --ro SRC[:DST] or --rw SRC[:DST]")
	}
	return share, nil
}

// FormatSize writes a size as a flag would take it.
func FormatSize(bytes int64) string {
	value, unit := float64(bytes), ""
	for _, larger := range []string{"K", "M", "G", "T"} {
		if value >= 1024 {
			value, unit = value/1024, larger
		}
	}
	return strconv.FormatFloat(math.Round(value*100)/100, 'f', -1, 64) + unit
}

func parseSwitch(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("write true or false")
	}
	return on, nil
}

func parseText(text string) (string, error) {
	if text == "" {
		return "", errors.New("it needs a value")
	}
	return text, nil
}

func splitList(text string) []string {
	words := strings.Split(text, ",")
	for i, word := range words {
		words[i] = strings.TrimSpace(word)
	}
	return words
}

// maxItems bounds a list, because planning a run compares the items of some in pairs.
const maxItems = 5000

var errTooManyItems = errors.New("a flag may have at most " + strconv.Itoa(maxItems) + " values; give fewer, such as a folder or file that holds several")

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
