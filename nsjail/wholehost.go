package nsjail

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/jail/jail/rootfs"
)

// shareWholeHost stands in for a share of / at /, which would cover the
// sandbox's own folders: it shares each of the host's other top-level names.
func (s *spec) shareWholeHost(flag string, kind rootfs.Entry) error {
	if !s.policy.AllowSecrets {
		return errors.New(flag + " /: that is the whole host; share only the folder that the program needs, or add --allow-secrets")
	}
	entries, err := os.ReadDir("/")
	if err != nil {
		return fmt.Errorf("%s /: %w", flag, err)
	}
	for _, entry := range entries {
		name := "/" + entry.Name()
		// Links such as /bin come with the system folders, and /sys describes another network.
		if !entry.IsDir() && !entry.Type().IsRegular() || slices.Contains([]string{"/dev", "/proc", "/sys", workDir}, name) {
			continue
		}
		if err := s.addShare(flag, Share{Source: name}, kind); err != nil {
			return err
		}
	}
	return nil
}

// moveCoveredHomes points HOME and TMPDIR at scratch space when a share of the
// host's /home, or a read-only one of its /tmp, has taken their place.
func (s *spec) moveCoveredHomes() {
	if share := rootfs.Holder(s.shares, homeDir); share != nil && share.Path == "/home" && !s.setsVariable("HOME") {
		s.setEnv("HOME", workDir)
	}
	if share := rootfs.Holder(s.shares, "/tmp"); share != nil && !share.Writable && !s.setsVariable("TMPDIR") {
		s.setEnv("TMPDIR", "/dev/shm")
	}
}
