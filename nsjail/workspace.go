package nsjail

import "errors"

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
