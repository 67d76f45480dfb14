package workspace

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
)

// Old content serves only the diff, which can read the host's file instead.
const (
	maxOldFile  = 16 << 20
	maxOldBytes = 256 << 20
)

// A Keeper writes a folder of kept changes.
type Keeper struct {
	dir      string
	file     *os.File
	data     *bufio.Writer
	size     int64
	new, old budget
	// failure is the first failure to write.
	failure error
}

// NewKeeper writes to the empty folder dir. maxBytes bounds the changed files
// together; 0 lifts the bound.
func NewKeeper(dir string, maxBytes int64) (*Keeper, error) {
	file, err := os.OpenFile(filepath.Join(dir, DataName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return &Keeper{dir: dir, file: file, data: bufio.NewWriterSize(file, 1<<16), new: budget{limit: maxBytes}, old: budget{limit: maxOldBytes}}, nil
}

type appender struct{ *Keeper }

func (a appender) Write(p []byte) (int, error) {
	n, err := a.data.Write(p)
	if a.size += int64(n); a.failure == nil {
		a.failure = err
	}
	return n, err
}

// store completes a change's nodes, and keeps their content.
func (k *Keeper) store(change Change, host, now *entry) (err error) {
	if after := change.New; after.Is(File) {
		if err := k.new.spend(after.Size); err != nil {
			return err
		}
		after.At = new(k.size)
		if after.SHA256, after.Size, err = now.copyTo(appender{k}); err != nil {
			return err
		}
	}
	before := change.Old
	if !before.Is(File) || host == nil || host.kind() != File {
		return nil
	}
	found, to := *before, io.Discard
	if host.stat.Size <= maxOldFile && k.old.spend(host.stat.Size) == nil {
		found.At, to = new(k.size), appender{k}
	}
	if err := host.fingerprint(&found, to); err != nil {
		return err
	}
	if found.SHA256 == "" {
		found.At = nil
	}
	// An input has the hash of what was copied, which the host may no longer hold.
	if before.SHA256 == "" || before.SHA256 == found.SHA256 {
		*before = found
	}
	return nil
}

// Finish writes the manifest, and returns once everything is on disk.
func (k *Keeper) Finish(manifest Manifest) error {
	if err := errors.Join(k.data.Flush(), k.file.Sync(), k.file.Close()); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(k.dir, ManifestName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	manifest.Version = Version
	return errors.Join(json.NewEncoder(file).Encode(manifest), file.Sync(), file.Close())
}
