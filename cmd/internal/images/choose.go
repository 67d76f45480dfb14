package images

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// mergeRepeats merges the images that have the same id. One with no name is named by its id.
func mergeRepeats(all []*stack) (merged []*stack) {
	first := map[v1.Hash]*stack{}
	for _, s := range all {
		if earlier := first[s.id]; earlier != nil {
			earlier.names = append(earlier.names, s.names...)
		} else {
			first[s.id], merged = s, append(merged, s)
		}
	}
	for _, s := range merged {
		if len(s.names) == 0 {
			s.names = []string{s.id.String()}
		}
	}
	return merged
}

// choose picks an image by its tag, which may be empty if there is only one.
func choose(all []*stack, tag string) (*stack, error) {
	if len(all) == 1 && tag == "" {
		return all[0], nil
	}
	// Docker's rules fill in the registry and :latest.
	wanted, badTag := name.NewTag(tag)
	for _, matches := range []func(string) bool{
		func(text string) bool { return text == tag },
		func(text string) bool {
			parsed, err := name.NewTag(text)
			return err == nil && badTag == nil && strings.Contains(text, ":") && parsed.Name() == wanted.Name()
		},
		func(text string) bool {
			return tag != "" && (strings.HasSuffix(text, "/"+tag) || strings.HasSuffix(text, "/"+tag+":latest"))
		},
	} {
		matching := slices.DeleteFunc(slices.Clone(all), func(s *stack) bool { return !slices.ContainsFunc(s.names, matches) })
		if len(matching) == 1 {
			return matching[0], nil
		} else if len(matching) > 1 {
			return nil, fmt.Errorf("--tag %.200s fits %d images; give one of %s", tag, len(matching), listNames(matching))
		}
	}
	if tag != "" {
		return nil, fmt.Errorf("--tag %.200s fits no image for this machine; the tags are %s", tag, listNames(all))
	}
	return nil, fmt.Errorf("pick one of its %d images with --tag; the tags are %s", len(all), listNames(all))
}

func listNames(all []*stack) string {
	var names []string
	for _, s := range all {
		names = append(names, s.names...)
	}
	slices.Sort(names)
	return fmt.Sprintf("%.2000s", fmt.Sprintf("%q", slices.Compact(names)))
}
