package nsjail

import (
	"errors"
	"slices"

	"github.com/jail/jail/rootfs"
)

// A Change is a difference that the program made to a copy-on-write share or an input.
type Change struct {
	// Kind is "added", "modified" or "deleted".
	Kind string `json:"kind"`
	// Path is where the file is, or would be, on the host.
	Path string `json:"path"`
}

// An Output is a file that came back from /out.
type Output struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

func (s *spec) resolveWorkspace() error {
	if p := s.policy; len(p.Inputs)+len(p.CopyOnWrite) > 0 || p.OutDir != "" || p.Keep {
		return errors.New("--in, --out, --cow and --keep: not available in this version")
	}
	return nil
}

// files is what a run copies in or shares copy-on-write.
type files struct {
	inputs []*input
}

// An input is a private copy of source, at place.
type input struct {
	source rootfs.Source
	place  string
	// sha256 is set once the room is ready. A folder's covers its names, modes and contents.
	sha256 string
}

// copied reports whether a path inside lies in an input.
func (f *files) copied(inside string) bool {
	return slices.ContainsFunc(f.inputs, func(in *input) bool { return rootfs.Within(inside, in.place) })
}
