package batch

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
)

var fieldNames = []string{"id", "argv", "env", "cwd", "files", "files_base64", "stdin", "timeout", "cpu_time", "memory", "outputs", "image", "from", "meta"}

// unknownField begins the refusal of a field, in every release.
const unknownField = "a job has no field "

func (j *Job) parseField(name string, value json.RawMessage) (err error) {
	decode := func(into any, shape string) error {
		if json.Unmarshal(value, into) != nil {
			return fmt.Errorf("%q must be %s", name, shape)
		}
		return nil
	}
	switch name {
	case "id", "meta":
	case "argv":
		var words []*string
		if json.Unmarshal(value, &words) != nil || slices.Contains(words, nil) {
			return errors.New(`"argv" must be a list of strings, like ["sh", "-c", "echo hi"]`)
		}
		for _, word := range words {
			j.argv = append(j.argv, *word)
		}
	case "env":
		return j.parseEnv(value)
	case "cwd":
		return decode(&j.cwd, `the path of a folder, like "/testbed"`)
	case "files":
		return decode(&j.files, `an object of names and texts, like {"main.py": "print(1)"}`)
	case "files_base64":
		return j.parseBinaryFiles(value)
	case "stdin":
		return decode(&j.stdin, "a string")
	case "outputs":
		return decode(&j.outputs, "true or false")
	case "image":
		return decode(&j.image, "the name of an image")
	case "from":
		return decode(&j.from, "the name of a snapshot, or the ID of kept changes")
	case "timeout":
		j.timeout, err = flags.ParseDuration(scalar(value))
	case "cpu_time":
		j.cpuTime, err = flags.ParseDuration(scalar(value))
	case "memory":
		// A bare number is bytes. One under 1 MiB is more likely a forgotten unit, and is refused.
		j.memory, err = flags.ParseSize(scalar(value), false)
		if err == nil && j.memory < 1<<20 {
			j.memory, err = flags.ParseSize(scalar(value), true)
		}
	default:
		if nearest := flags.Nearest(name, fieldNames); nearest != "" {
			return fmt.Errorf(unknownField+"%.40q; did you mean %q?", name, nearest)
		}
		return fmt.Errorf(unknownField+"%.40q; the fields are %s", name, strings.Join(fieldNames, ", "))
	}
	if err != nil {
		return fmt.Errorf("%q is %.40s: %w", name, value, err)
	}
	return nil
}

// parseEnv gives every variable a value, since a bare name in a policy would pass on the operator's.
func (j *Job) parseEnv(value json.RawMessage) error {
	var env map[string]*string
	if json.Unmarshal(value, &env) != nil {
		return errors.New(`"env" must be an object of names and strings, like {"SEED": "1"}`)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if name == "" || strings.Contains(name, "=") {
			return fmt.Errorf(`"env" has the name %.40q; a variable's name is not empty, and has no =`, name)
		} else if env[name] == nil {
			return fmt.Errorf(`"env" gives %.40q no value; give a string, or leave it out`, name)
		}
		j.env = append(j.env, name+"="+*env[name])
	}
	return nil
}

// parseBinaryFiles adds to "files", which sorts before it and so has been read.
func (j *Job) parseBinaryFiles(value json.RawMessage) error {
	var encoded map[string]*string
	if json.Unmarshal(value, &encoded) != nil || slices.Contains(slices.Collect(maps.Values(encoded)), nil) {
		return errors.New(`"files_base64" must be an object of names and base64 strings, like {"a.bin": "AAE="}`)
	}
	if j.files == nil {
		j.files = map[string]string{}
	}
	for _, name := range slices.Sorted(maps.Keys(encoded)) {
		if _, twice := j.files[name]; twice {
			return fmt.Errorf(`the file %.200q is in both "files" and "files_base64"; drop one`, name)
		}
		content, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(*encoded[name], "=\r\n"))
		if err != nil {
			return fmt.Errorf(`"files_base64" has %.200q with %w; use the standard alphabet, with + and /`, name, err)
		}
		j.files[name] = string(content)
	}
	return nil
}

// scalar spells a JSON string or number as a flag would get it.
func scalar(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) == nil {
		return text[:min(len(text), 100)]
	}
	var number float64
	if json.Unmarshal(value, &number) == nil {
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	return ""
}
