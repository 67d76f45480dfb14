package images

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/image"
)

const (
	maxDocumentBytes = 8 << 20
	maxIndexes       = 100
)

// saved is an OCI layout or unpacked docker save output. Its links are not
// trusted, so it is read through an os.Root and not the library's own readers.
type saved struct {
	*os.Root
	tag     string
	indexes int
}

func holdsLayers(dir string) bool {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false
	}
	defer root.Close()
	s := saved{Root: root}
	return s.isLayout() || len(s.dockerManifest()) > 0
}

func (s *saved) isLayout() bool {
	_, err := s.Lstat("oci-layout")
	return err == nil
}

// dockerManifest is nil for a manifest.json of any other kind.
func (s *saved) dockerManifest() (manifest tarball.Manifest) {
	if s.decode("manifest.json", v1.Hash{}, &manifest) != nil || len(manifest) == 0 || manifest[0].Config == "" {
		return nil
	}
	return manifest
}

func (j *Job) importLayers(info image.Info, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	s := &saved{Root: root, tag: j.Tag}
	read := s.readDocker
	if s.isLayout() {
		read = s.readLayout
	}
	stack, err := read()
	if err != nil {
		return err
	}
	return j.flatten(info, stack)
}

func (s *saved) open(name string) (io.ReadCloser, error) {
	file, err := s.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	return file, nil
}

// decode reads a JSON document, and verifies its digest if there is one.
func (s *saved) decode(name string, digest v1.Hash, value any) error {
	file, err := s.open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	text, err := io.ReadAll(io.TeeReader(io.LimitReader(file, maxDocumentBytes+1), sum))
	if err == nil && len(text) > maxDocumentBytes {
		err = fmt.Errorf("it is larger than %d MiB", maxDocumentBytes>>20)
	}
	if err == nil && digest != (v1.Hash{}) {
		err = verify(sum, digest)
	}
	if err == nil {
		err = json.Unmarshal(text, value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (s *saved) layer(name string, digest v1.Hash) layer {
	return layer{open: func() (io.ReadCloser, error) { return s.open(name) }, digest: digest}
}

func (s *saved) readDocker() (*stack, error) {
	manifest := s.dockerManifest()
	var tags [][]string
	for _, entry := range manifest {
		tags = append(tags, entry.RepoTags)
	}
	i, err := s.choose(tags)
	if err != nil {
		return nil, err
	}
	// The configuration is named for its digest.
	name := manifest[i].Config
	digest, err := v1.NewHash("sha256:" + strings.TrimPrefix(strings.TrimSuffix(path.Base(name), ".json"), "sha256:"))
	if err != nil {
		return nil, fmt.Errorf("the configuration %s is not named for its digest, so it cannot be verified; save the image again", name)
	}
	found := &stack{config: new(v1.ConfigFile)}
	for _, name := range manifest[i].Layers {
		found.layers = append(found.layers, s.layer(name, v1.Hash{}))
	}
	return found, s.decode(name, digest, found.config)
}

func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func (s *saved) readLayout() (*stack, error) {
	var digests []v1.Hash
	var tags [][]string
	err := s.walkIndex("index.json", v1.Hash{}, nil, func(digest v1.Hash, names []string) {
		if i := slices.Index(digests, digest); i >= 0 {
			tags[i] = append(tags[i], names...)
		} else {
			digests, tags = append(digests, digest), append(tags, names)
		}
	})
	if err != nil {
		return nil, err
	}
	i, err := s.choose(tags)
	if err != nil {
		return nil, err
	}
	var manifest v1.Manifest
	if err := s.decode(blobPath(digests[i]), digests[i], &manifest); err != nil {
		return nil, err
	}
	found := &stack{digest: digests[i].String(), config: new(v1.ConfigFile)}
	for _, layer := range manifest.Layers {
		found.layers = append(found.layers, s.layer(blobPath(layer.Digest), layer.Digest))
	}
	return found, s.decode(blobPath(manifest.Config.Digest), manifest.Config.Digest, found.config)
}

// walkIndex finds the manifests for this platform, each with the names given to it or above it.
func (s *saved) walkIndex(file string, digest v1.Hash, above []string, found func(v1.Hash, []string)) error {
	if s.indexes++; s.indexes > maxIndexes {
		return fmt.Errorf("the layout has more than %d indexes; copy one image out of it", maxIndexes)
	}
	var index v1.IndexManifest
	if err := s.decode(file, digest, &index); err != nil {
		return err
	}
	for _, entry := range index.Manifests {
		names := slices.Clone(above)
		for _, key := range []string{"io.containerd.image.name", "org.opencontainers.image.ref.name"} {
			if name := entry.Annotations[key]; name != "" {
				names = append(names, name)
			}
		}
		switch {
		case entry.Platform != nil && !entry.Platform.Satisfies(thisPlatform()):
		case entry.MediaType.IsImage():
			found(entry.Digest, names)
		case entry.MediaType.IsIndex():
			if err := s.walkIndex(blobPath(entry.Digest), entry.Digest, names, found); err != nil {
				return err
			}
		}
	}
	return nil
}

// choose picks among images, given the tags of each.
func (s *saved) choose(tags [][]string) (int, error) {
	if len(tags) == 0 {
		return 0, errors.New("it holds no image for " + thisPlatform().String())
	} else if len(tags) == 1 && s.tag == "" {
		return 0, nil
	}
	for i, names := range tags {
		if s.tag != "" && slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix("/"+name, "/"+s.tag) }) {
			return i, nil
		}
	}
	return 0, fmt.Errorf("pick one of its %d images with --tag; the tags are %.500q", len(tags), slices.Concat(tags...))
}
