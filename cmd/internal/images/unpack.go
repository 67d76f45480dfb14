package images

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"github.com/jail/jail/rootfs/image"
)

const (
	maxLayers = 500
	// maxVariables is there because each run looks every variable up among the others.
	maxVariables = 5000
	// maxPadding is what may follow the end of a tar.
	maxPadding    = 16 << 20
	tarBlockBytes = 512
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
		err := verify(diffIDs[i], func(plain io.Writer) error {
			return layer.read(func(stored io.Reader) error { return t.addArchive(stored, true, plain) })
		})
		if err == nil {
			err = t.dropAUFSFiles()
		}
		if err != nil {
			return fmt.Errorf("%s%w", j.step, err)
		}
	}
	return t.commit(info)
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

// How a layer's tar says that something in the layers below is gone.
const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	// aufsPrefix begins the names of AUFS's own files, at the top of layers that it wrote.
	aufsPrefix = ".wh..wh."
)

var errEmpty = errors.New("it is empty; name a root filesystem, an OCI layout or the output of docker save")

// addArchive adds a tar that may be compressed, and copies all its plain bytes to plain.
func (t *tree) addArchive(stream io.Reader, layer bool, plain io.Writer) error {
	archive, err := decompress(stream)
	if err != nil {
		return err
	}
	defer archive.Close()
	copied := io.TeeReader(archive, plain)
	if layer {
		// Some tools write layers with no end marker. The digest shows whether one is whole.
		err = t.addTar(copied, true)
	} else {
		err = t.addWholeTar(copied)
	}
	if err != nil {
		return err
	}
	// Checksums come at the very end.
	if _, err = io.CopyN(io.Discard, copied, maxPadding); err == nil {
		return errors.New("there is much data after the end of the tar; import one archive at a time")
	} else if err != io.EOF {
		return err
	}
	return nil
}

func decompress(stream io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(stream, 256<<10)
	head, _ := buffered.Peek(10) // a failure comes again with the next read
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(head, []byte("BZh")) && bytes.HasSuffix(head, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")),
		len(head) >= 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18": // a skippable frame, RFC 8878 section 3.1.2
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(512<<20))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case bytes.HasPrefix(head, []byte("\xfd7zXZ\x00")):
		return nil, errors.New("xz is not read directly; run xz -dc FILE | jailctl image import NAME -")
	}
	return io.NopCloser(buffered), nil
}

// addWholeTar refuses a tar that has no end marker. archive/tar does not, so a
// cut between two entries would go unseen.
func (t *tree) addWholeTar(stream io.Reader) error {
	// The marker is two blocks of zeros, and some tools write only one. Two are
	// supplied here, and only a tar that has neither is read into the second.
	marker := bytes.NewReader(make([]byte, 2*tarBlockBytes))
	err := t.addTar(io.MultiReader(stream, marker), false)
	switch {
	case err == nil && t.entries == 0:
		return errEmpty
	case marker.Len() < tarBlockBytes:
		return fmt.Errorf("read the tar: %w before its end marker, so it was cut short; copy or make it again", io.ErrUnexpectedEOF)
	}
	return err
}

// addTar adds a tar's entries. Only in a layer do names mark whiteouts.
func (t *tree) addTar(stream io.Reader, layer bool) error {
	t.layer++
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if err == io.EOF {
			return nil
		} else if errors.Is(err, tar.ErrHeader) {
			return errors.New("read the tar: a header is invalid, so it is damaged, cut short or not a tar; copy or make it again")
		} else if err != nil {
			return fmt.Errorf("read the tar: %w", err)
		}
		switch dir, base := path.Split(strings.TrimRight(header.Name, "/")); {
		case layer && base == opaqueMarker:
			err = t.whiteOut(dir, true)
		case layer && strings.HasPrefix(base, whiteoutPrefix):
			err = t.whiteOut(dir+base[len(whiteoutPrefix):], false)
		default:
			err = t.add(header, archive)
		}
		if err != nil {
			return fmt.Errorf("%.200s: %w", header.Name, err)
		}
	}
}

// whiteOut removes what earlier layers have at name, or only within it.
func (t *tree) whiteOut(name string, within bool) error {
	if err := t.count(0); err != nil {
		return err
	}
	if _, base := path.Split(name); !within && (base == "" || base == ".") {
		return errors.New("this whiteout names nothing")
	}
	dir, base, err := splitName(name)
	if err != nil {
		return err
	} else if within {
		dir += base
	}
	r, err := t.top.follow(dir)
	// A layer that puts a symlink or a file in place of a folder may also list the
	// folder's entries as gone. They went with it, and are not where the symlink leads.
	if r.symlinkLayer == t.layer || !r.end.isDir() {
		return nil
	} else if err != nil {
		return err
	}
	folder, err := t.makeFolders(r)
	if err != nil {
		return err
	} else if within {
		folder.touch(t.layer)
		return t.removeOlder(folder)
	}
	return t.removeOlder(folder.children[base])
}

// removeOlder removes all of an entry that the present layer did not add.
func (t *tree) removeOlder(n *node) error {
	if n == nil || n.emptied == t.layer {
		return nil
	} else if n.layer != t.layer {
		return t.remove(n)
	}
	n.emptied = t.layer
	for _, child := range n.children {
		if err := t.removeOlder(child); err != nil {
			return err
		}
	}
	return nil
}

// dropAUFSFiles comes after a layer, whose hard links may lead to them.
func (t *tree) dropAUFSFiles() error {
	for name, n := range t.top.children {
		if strings.HasPrefix(name, aufsPrefix) {
			if err := t.remove(n); err != nil {
				return err
			}
		}
	}
	return nil
}
