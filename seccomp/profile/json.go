package profile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jail/jail/seccomp/textfile"
)

// readJSON returns a file as valid JSON in UTF-8.
func readJSON(file []byte) (json.RawMessage, error) {
	if len(file) > maxBytes {
		return nil, fmt.Errorf("the profile is larger than the limit of %d MiB", maxBytes>>20)
	}
	text, err := textfile.DecodeConfig(file)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("the profile is empty: it must be JSON in Docker's format")
	}
	var raw json.RawMessage
	err = json.Unmarshal(text, &raw)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n"))
		return nil, fmt.Errorf("line %d: not valid JSON: %w", line, err)
	}
	return raw, err
}

// fields says where each member of an object goes.
type fields map[string]any

// decode reads a valid JSON value as an object. encoding/json alone would
// drop a misspelt or repeated member, and with it perhaps a restriction.
func (f fields) decode(raw json.RawMessage) error {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	if token, err := decoder.Token(); err != nil || token != json.Delim('{') {
		return fmt.Errorf("want an object, not %s", excerpt(raw))
	}
	valid, seen := slices.Collect(maps.Keys(f)), map[string]bool{}
	for decoder.More() {
		var value json.RawMessage
		token, err := decoder.Token()
		if err := cmp.Or(err, decoder.Decode(&value)); err != nil {
			return err
		}
		key := fmt.Sprint(token)
		if strings.EqualFold(key, "comment") || key == "_comment" || key == "$schema" {
			continue
		}
		// Docker reads names in any case.
		i := slices.IndexFunc(valid, func(name string) bool { return strings.EqualFold(name, key) })
		if i < 0 {
			return known("field", key, valid)
		}
		key = valid[i]
		if seen[key] {
			return fmt.Errorf("%s is given twice: keep one", key)
		}
		seen[key] = true
		if json.Unmarshal(value, f[key]) != nil {
			return fmt.Errorf("%s: want %s, not %s", key, shape(f[key]), excerpt(value))
		}
	}
	return nil
}

func shape(target any) string {
	switch target.(type) {
	case *string:
		return "a string"
	case *[]string:
		return "a list of strings"
	case *[]json.RawMessage:
		return "a list of objects"
	}
	return "a whole number from 0 to 2^64-1"
}

// excerpt shows the start of a value on one line, safe for a terminal.
func excerpt(raw json.RawMessage) string {
	return fmt.Sprintf("%#.40q", strings.Join(strings.Fields(string(raw)), " "))
}

// each applies read to the items of a list, and names the one that fails.
func each[T any](list string, items []T, read func(T) error) error {
	for i, item := range items {
		if err := read(item); err != nil {
			return fmt.Errorf("%s[%d]: %w", list, i, err)
		}
	}
	return nil
}

// within adds the place to an error, if there is one.
func within(place string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", place, err)
}
