package nsjail

import (
	"encoding/json"
	"fmt"
	"path"

	"github.com/jail/jail/rootfs"
)

// scanRequest is what jailctl's scan job reads.
type scanRequest struct {
	Args, Inputs []string
	// Dir, Places and Texts say which file a name in the command means.
	Dir    string
	Places map[string]string
	Texts  map[string][]byte

	AllowPackages, PackageFiles []string
}

// resolveScan refuses a run whose code jailctl scan flags.
func (s *spec) resolveScan() error {
	if !s.policy.Scan {
		return nil
	}
	request := scanRequest{
		Args: s.cmd.Args, Dir: s.spawn.Dir, Places: map[string]string{}, Texts: map[string][]byte{},
		AllowPackages: s.policy.AllowPackages, PackageFiles: s.policy.PackageFiles,
	}
	for _, share := range s.shares {
		if share.Source.Path != "" && share.Kind != rootfs.Scratch {
			request.Places[share.Path] = share.Source.Path
		}
	}
	for _, in := range s.files.inputs {
		request.Inputs, request.Places[in.place] = append(request.Inputs, in.source.Path), in.source.Path
	}
	for name, text := range s.policy.Files {
		request.Texts[path.Join(workDir, name)] = []byte(text)
	}
	question, err := json.Marshal(request)
	if err != nil {
		return err
	}
	answer, err := s.cmd.askHelper("--scan", question, "scan")
	if err != nil {
		return err
	}
	var verdict struct {
		Scanned int
		Warning string
	}
	if err := json.Unmarshal(answer, &verdict); err != nil {
		return fmt.Errorf("--scan: read jailctl's answer: %w", err)
	}
	if verdict.Warning != "" {
		s.warn(verdict.Warning)
	}
	s.notes = append(s.notes, fmt.Sprintf("sources scanned, with no findings: %d", verdict.Scanned))
	return nil
}
