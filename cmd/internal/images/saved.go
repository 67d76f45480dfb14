package images

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/image"
)

// saved is a folder of images, in one or two of three forms:
//
//	oci-layout, index.json, blobs/     an OCI layout
//	manifest.json, a list              docker save; from Docker 25 a layout too
//	manifest.json, an object; version  podman save --format docker-dir
//
// Its symlinks are not trusted, so it is read through an os.Root and not the
// library's own readers.
type saved struct {
	root *os.Root
	finder
}

// A dockerEntry is an image in docker save's manifest.json.
type dockerEntry struct {
	Config           string
	RepoTags, Layers []string
	// LayerSources is written by Docker's classic store, and not by containerd's.
	LayerSources *struct{}
}

// importSaved imports an image from dir, and reports false if that holds none of the forms.
func (j *Job) importSaved(info image.Info, dir string) (bool, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false, err
	}
	defer root.Close()
	s := &saved{root: root}
	var found []*stack
	switch entries := s.dockerEntries(); {
	case s.has("oci-layout") || len(entries) > 0:
		found, err = s.readArchive(entries)
	case s.isDockerDir():
		found, err = s.readDockerDir()
	case s.has("repositories") && s.hasLayerFolders():
		err = errors.New("it has the layers of docker save but no manifest.json that can be read; save it again, with Docker 1.10 or later")
	default:
		return false, nil
	}
	if err != nil {
		return true, err
	} else if len(found) == 0 {
		return true, s.noImage()
	}
	chosen, err := choose(mergeRepeats(found), j.Tag)
	if err != nil {
		return true, err
	}
	return true, j.flatten(info, chosen)
}

func (s *saved) has(name string) bool {
	_, err := s.root.Lstat(name)
	return err == nil
}

func (s *saved) hasLayerFolders() bool {
	entries, _ := fs.ReadDir(s.root.FS(), ".")
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return len(entry.Name()) == 64 && s.has(entry.Name()+"/layer.tar") })
}

func (s *saved) file(name string, digest v1.Hash) blob {
	return blob{digest: digest, open: func() (io.ReadCloser, error) {
		file, err := s.root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return nil, err
		}
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
			file.Close()
			return nil, fmt.Errorf("%.200s is not a regular file", name)
		}
		return file, nil
	}}
}

// existingFile is like file, but fails at once if the archive lacks it.
func (s *saved) existingFile(name string, digest v1.Hash) (blob, error) {
	if _, err := s.root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		return blob{}, fmt.Errorf("%.200s: %w; pull the image with --platform linux/%s, and save it again", name, fs.ErrNotExist, runtime.GOARCH)
	}
	return s.file(name, digest), nil
}

// dockerEntries is nil for a manifest.json of any other kind.
func (s *saved) dockerEntries() (entries []dockerEntry) {
	if s.decode(s.file("manifest.json", v1.Hash{}), &entries) != nil || len(entries) == 0 || entries[0].Config == "" {
		return nil
	}
	return entries
}

// digestIn returns the digest that a file is named for, or none.
func digestIn(name string) v1.Hash {
	hex := strings.TrimSuffix(path.Base(name), ".json")
	hex = hex[strings.IndexByte(hex, ':')+1:]
	digest, _ := v1.NewHash(fmt.Sprintf("sha%d:%s", 4*len(hex), hex))
	return digest
}

func (s *saved) dockerLayer(name string) (blob, error) {
	if strings.HasPrefix(name, "blobs/") {
		return s.existingFile(name, digestIn(name))
	}
	return s.existingFile(name, v1.Hash{})
}

// readArchive reads a layout, docker save's list, or both. Neither is enough alone.
// The list of containerd's store has only one platform of an image. The layout of
// the classic store leaves out untagged images, and in Docker 25.0.0 and 25.0.1 has
// the layers in random order.
func (s *saved) readArchive(entries []dockerEntry) (found []*stack, err error) {
	if len(entries) > maxIndexEntries {
		return nil, errManyImages
	}
	listed := make([]*stack, len(entries))
	s.layersOf = map[v1.Hash][]blob{}
	for i, entry := range entries {
		listed[i] = &stack{id: digestIn(entry.Config), names: entry.RepoTags}
		listed[i].layers, listed[i].err = findLayers(entry.Layers, s.dockerLayer)
		s.layersOf[listed[i].id] = listed[i].layers
	}
	if s.has("oci-layout") {
		if found, err = s.readLayout(); err != nil {
			return nil, err
		}
	}
	listOnly := len(found) == 0
	for i, entry := range entries {
		if listOnly || entry.LayerSources != nil {
			if listed[i].err == nil {
				listed[i].err = s.readConfig(entry.Config, listed[i])
			}
			found = append(found, listed[i])
		}
	}
	return found, nil
}

func (s *saved) readConfig(name string, into *stack) error {
	if into.id == (v1.Hash{}) {
		return fmt.Errorf("the configuration %.200s is not named for its digest, so it cannot be verified; save the image again", name)
	} else if err := s.decode(s.file(name, into.id), &into.config); err != nil {
		return fmt.Errorf("%.200s: %w", name, err)
	} else if !s.runsHere(into.config.OS, into.config.Architecture) {
		return s.noImage()
	}
	return nil
}

func (s *saved) readLayout() ([]*stack, error) {
	var index document
	if err := s.decode(s.file("index.json", v1.Hash{}), &index); err != nil {
		return nil, fmt.Errorf("index.json: %w", err)
	}
	s.manifest = func(digest v1.Hash) (blob, error) {
		return s.existingFile(path.Join("blobs", digest.Algorithm, digest.Hex), digest)
	}
	s.blob = func(_ v1.Hash, described v1.Descriptor) (blob, error) { return s.manifest(described.Digest) }
	return s.inIndex(index.Manifests, true)
}

func (s *saved) isDockerDir() bool {
	const mark = "Directory Transport Version:"
	start := make([]byte, len(mark))
	err := s.file("version", v1.Hash{}).read(func(stream io.Reader) error {
		_, err := io.ReadFull(stream, start)
		return err
	})
	return err == nil && string(start) == mark
}

func (s *saved) readDockerDir() ([]*stack, error) {
	var top v1.Hash
	err := s.file("manifest.json", v1.Hash{}).read(func(stream io.Reader) (err error) {
		top, _, err = v1.SHA256(io.LimitReader(stream, maxDocumentBytes))
		return err
	})
	if err != nil {
		return nil, err
	}
	s.manifest = func(digest v1.Hash) (blob, error) {
		if digest == top {
			return s.existingFile("manifest.json", digest)
		}
		return s.existingFile(digest.Hex+".manifest.json", digest)
	}
	s.blob = func(_ v1.Hash, described v1.Descriptor) (blob, error) {
		return s.existingFile(described.Digest.Hex, described.Digest)
	}
	return s.inManifest(top)
}
