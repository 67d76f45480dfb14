package serve

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/snapshot"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/image"
)

// defaultTemplates are those that the SDKs ask for unless told otherwise.
var defaultTemplates = []string{"base", "code-interpreter-v1"}

// A template is a root that the operator offers. Its zero value is the policy's own.
type template struct {
	// image and snapshot are names in their stores, and at most one is set.
	image, snapshot string
}

const nameRule = "use up to 60 letters, digits and ._-, starting with a letter or digit"

func isName(text string) bool { return matches(`^[A-Za-z0-9][\w.-]{0,59}$`, text) }

func (s *server) offerTemplates() error {
	s.templates = map[string]template{}
	for _, offer := range s.Templates {
		name, root, _ := strings.Cut(offer, "=")
		if _, twice := s.templates[name]; twice {
			return fmt.Errorf("--template names %s twice; give each name one image", name)
		} else if root == "" || !isName(name) {
			return fmt.Errorf("--template %q: write NAME=IMAGE, and for NAME %s", offer, nameRule)
		}
		found, err := findRoot(root)
		if err != nil {
			return fmt.Errorf("--template %s: %w", offer, err)
		}
		s.templates[name] = found
	}
	for _, name := range defaultTemplates {
		if _, offered := s.templates[name]; !offered {
			s.templates[name] = template{}
		}
	}
	return nil
}

// findRoot takes a name for an image's, or else for a snapshot's.
func findRoot(name string) (template, error) {
	store, err := state.Images.Path()
	if err != nil {
		return template{}, err
	}
	if _, err = image.Store(store).Find(name); err == nil {
		return template{image: name}, nil
	}
	if _, snapshotErr := snapshot.Find(name); !errors.Is(snapshotErr, snapshot.ErrNone) {
		return template{snapshot: name}, snapshotErr
	}
	return template{}, err
}

// findTemplate gives one answer for what does not exist and for what is not on offer.
func (s *server) findTemplate(id string) (template, error) {
	if offered, ok := s.templates[id]; ok {
		return offered, nil
	} else if found := s.findSnapshot(id); found != nil {
		return template{snapshot: found.Name}, nil
	}
	return template{}, refuse(http.StatusNotFound, "the template %.200q was not found; use a snapshot's ID or one of %s, or have the operator add it with --template",
		id, strings.Join(slices.Sorted(maps.Keys(s.templates)), ", "))
}

// offersImage reports whether a client could start from an image by some template. The host's own root is "".
func (s *server) offersImage(name string) bool {
	for _, offered := range s.templates {
		on := cmp.Or(offered.image, s.Policy.Image)
		if found, err := snapshot.Find(cmp.Or(offered.snapshot, s.Policy.From)); err == nil && offered.image == "" {
			on = cmp.Or(found.Image, on)
		}
		if on == name {
			return true
		}
	}
	return false
}
