package images

import (
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/jail/jail/rootfs/image"
)

const (
	maxLayers = 500
	// maxVariables is there because each run looks every variable up among the others.
	maxVariables = 5000
)

// A stack is a container image: its settings, and its layers from the bottom up.
type stack struct {
	// digest is that of the manifest, if there is one, and id that of the configuration.
	digest string
	id     v1.Hash
	names  []string
	config config
	layers []blob
	// err says why this image cannot be used, which matters only if it is chosen.
	err error
}

// A config is what is used of an image's configuration. The rest is not decoded,
// since builders differ on it: Docker takes Cmd as a string too, for one.
type config struct {
	OS, Architecture string
	Config           struct {
		Env        []string
		WorkingDir string
	}
	RootFS struct {
		DiffIDs []v1.Hash `json:"diff_ids"`
	}
}

type blob struct {
	open func() (io.ReadCloser, error)
	// digest is that of the bytes as stored. Older docker save output has none.
	digest v1.Hash
}

func (j *Job) flatten(info image.Info, s *stack) error {
	diffIDs, settings := s.config.RootFS.DiffIDs, s.config.Config
	switch {
	case s.err != nil:
		return s.err
	case len(s.layers) != len(diffIDs):
		return fmt.Errorf("the image has %d layers, but its configuration lists %d; get it again", len(s.layers), len(diffIDs))
	case len(settings.Env) > maxVariables:
		return fmt.Errorf("the image sets more than %d variables; build it with fewer", maxVariables)
	}
	info.Digest, info.WorkingDir = s.digest, settings.WorkingDir
	info.Env = slices.DeleteFunc(settings.Env, func(variable string) bool {
		return strings.Index(variable, "=") < 1 || strings.Contains(variable, "\x00")
	})
	t, err := j.newTree()
	if err != nil {
		return err
	}
	defer t.close()
	for i, layer := range s.layers {
		j.step = fmt.Sprintf("layer %d of %d: ", i+1, len(s.layers))
		if err := t.addLayer(layer, diffIDs[i]); err != nil {
			return fmt.Errorf("%s%w", j.step, err)
		}
	}
	return t.commit(info)
}

func (t *tree) addLayer(layer blob, diffID v1.Hash) error {
	err := verify(diffID, func(plain io.Writer) error {
		return layer.read(func(stored io.Reader) error { return t.addArchive(stored, true, plain) })
	})
	if err != nil {
		return err
	}
	return t.dropAUFSFiles()
}

// read passes the blob to use, which must read all of it, and then verifies the digest if there is one.
func (b blob) read(use func(io.Reader) error) error {
	stream, err := b.open()
	if err != nil {
		return err
	}
	defer stream.Close()
	if b.digest == (v1.Hash{}) {
		return use(stream)
	}
	return verify(b.digest, func(sum io.Writer) error { return use(io.TeeReader(stream, sum)) })
}

// verify checks the digest of what write writes.
func verify(expected v1.Hash, write func(io.Writer) error) error {
	sum, err := v1.Hasher(expected.Algorithm)
	if err != nil {
		return err
	} else if err := write(sum); err != nil {
		return err
	}
	if got := (v1.Hash{Algorithm: expected.Algorithm, Hex: hex.EncodeToString(sum.Sum(nil))}); got != expected {
		return fmt.Errorf("its digest is %s and should be %s, so it is damaged or was altered; get it again", got, expected)
	}
	return nil
}
