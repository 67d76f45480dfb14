package images

import (
	"encoding/hex"
	"fmt"
	"hash"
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
	unpacked, err := newVerifier(diffID)
	if err != nil {
		return err
	}
	if err := layer.read(func(stored io.Reader) error { return t.addArchive(stored, true, unpacked) }); err != nil {
		return err
	} else if err := unpacked.verify(); err != nil {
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
	sum, err := newVerifier(b.digest)
	if err != nil {
		return err
	} else if err := use(io.TeeReader(stream, sum)); err != nil {
		return err
	}
	return sum.verify()
}

// A verifier hashes by the algorithm of the digest that it expects.
type verifier struct {
	hash.Hash
	expected v1.Hash
}

func newVerifier(expected v1.Hash) (verifier, error) {
	sum, err := v1.Hasher(expected.Algorithm)
	return verifier{sum, expected}, err
}

func (v verifier) verify() error {
	if got := (v1.Hash{Algorithm: v.expected.Algorithm, Hex: hex.EncodeToString(v.Sum(nil))}); got != v.expected {
		return fmt.Errorf("its digest is %s and should be %s, so it is damaged or was altered; get it again", got, v.expected)
	}
	return nil
}
