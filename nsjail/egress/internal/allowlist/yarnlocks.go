package allowlist

import (
	"fmt"
	"net/url"
	"strings"

	"go.yaml.in/yaml/v3"
)

// addYarn1Lock reads Yarn 1's own format: a line of NAME@RANGE patterns, and indented fields.
func (s *Set) addYarn1Lock(lines []string) error {
	var patterns string
	fields := map[string]string{}
	add := func() error {
		if patterns == "" {
			return nil
		}
		for pattern := range strings.SplitSeq(patterns, ",") {
			if need, ok := NPMNeed(cutNPMName(strings.Trim(pattern, `" `))); ok {
				return s.addNPM(need.Name, fields["version"], fields["resolved"])
			}
		}
		return s.addNPMURL(fields["resolved"])
	}
	for i, line := range lines {
		switch line = strings.TrimRight(line, " \t"); {
		case line == "", strings.HasPrefix(strings.TrimSpace(line), "#"), strings.HasPrefix(line, "    "):
		case line[0] == ' ' && patterns != "":
			key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			fields[key] = strings.Trim(value, `" `)
		case line[0] != ' ' && strings.HasSuffix(line, ":"):
			if err := add(); err != nil {
				return err
			}
			patterns, fields = strings.TrimSuffix(line, ":"), map[string]string{}
		default:
			return fmt.Errorf("line %d is not part of a yarn.lock; have yarn install write it again", i+1)
		}
	}
	return add()
}

// addYarnLock reads the YAML of Yarn 2 and later. A patched package has an entry for its original too.
func (s *Set) addYarnLock(document *yaml.Node) error {
	for _, entry := range pairs(document) {
		name, reference := cutNPMName(field(entry, "resolution").Value)
		reference, fromRegistry := strings.CutPrefix(reference, "npm:")
		var err error
		if fromRegistry {
			version, query, _ := strings.Cut(reference, "::")
			parameters, _ := url.ParseQuery(query)
			err = s.addNPM(name, version, parameters.Get("__archiveUrl"))
		} else {
			err = s.addNPMURL(reference)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
