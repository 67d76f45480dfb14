package images

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"github.com/jail/jail/rootfs/image"
)

const (
	maxLayers = 500
	// maxPadding is what may follow the end of a tar.
	maxPadding = 16 << 20
)

// A stack is a container image: its settings, and its layers from the bottom up.
type stack struct {
	digest string
	config *v1.ConfigFile
	layers []layer
}

type layer struct {
	open func() (io.ReadCloser, error)
	// digest is that of the bytes as stored. Older docker save output has none.
	digest v1.Hash
}

func thisPlatform() v1.Platform { return v1.Platform{OS: "linux", Architecture: runtime.GOARCH} }

func (j *Job) flatten(info image.Info, s *stack) error {
	config := s.config
	switch here := thisPlatform(); {
	case config.OS != "" && config.OS != here.OS, config.Architecture != "" && config.Architecture != here.Architecture:
		return fmt.Errorf("the image is for %s/%s; get one for %s", config.OS, config.Architecture, here)
	case len(s.layers) > maxLayers:
		return fmt.Errorf("the image has more than %d layers; flatten it first", maxLayers)
	case len(s.layers) != len(config.RootFS.DiffIDs):
		return fmt.Errorf("the image has %d layers, but its configuration lists %d; get it again", len(s.layers), len(config.RootFS.DiffIDs))
	}
	info.Digest, info.WorkingDir = s.digest, config.Config.WorkingDir
	info.Env = slices.DeleteFunc(config.Config.Env, func(variable string) bool {
		return strings.Index(variable, "=") < 1 || strings.Contains(variable, "\x00")
	})
	t, err := j.newTree()
	if err != nil {
		return err
	}
	defer t.close()
	for i, layer := range s.layers {
		j.step = fmt.Sprintf("layer %d of %d: ", i+1, len(s.layers))
		if err := t.addLayer(layer, config.RootFS.DiffIDs[i]); err != nil {
			return fmt.Errorf("%s%w", j.step, err)
		}
	}
	return t.commit(info)
}

func (t *tree) addLayer(l layer, unpackedDigest v1.Hash) error {
	blob, err := l.open()
	if err != nil {
		return err
	}
	defer blob.Close()
	stored, unpacked := sha256.New(), sha256.New()
	if err := t.addArchive(io.TeeReader(blob, stored), true, unpacked); err != nil {
		return err
	}
	if l.digest != (v1.Hash{}) {
		if err := verify(stored, l.digest); err != nil {
			return err
		}
	}
	return verify(unpacked, unpackedDigest)
}

func verify(sum hash.Hash, want v1.Hash) error {
	if got := (v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum.Sum(nil))}); got != want {
		return fmt.Errorf("its digest is %s and should be %s, so it is damaged or was altered; get it again", got, want)
	}
	return nil
}

// addArchive adds a tar that may be compressed, and copies all its plain bytes to plain.
func (t *tree) addArchive(stream io.Reader, layer bool, plain io.Writer) error {
	archive, err := decompress(stream)
	if err != nil {
		return err
	}
	defer archive.Close()
	copied := io.TeeReader(archive, plain)
	if err := t.addTar(copied, layer); err != nil {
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
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")):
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
