package kernel

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/therootcompany/xz"
)

// Limits on a source. Debian's generic kernel is far within each.
const (
	maxPackage = 2 << 30 // unpacked
	maxControl = 16 << 20
	maxParts   = 128 << 20 // the files that are kept from it, as it has them
	maxFiles   = 1000      // of those
	maxKernel  = 320 << 20
	maxModule  = 8 << 20
	maxModules = 40
	maxWindow  = 128 << 20 // the kernel is packed with zstd -22 --ultra, which takes this much
)

const gzipMagic = "\x1f\x8b"

// decompress goes by a stream's first bytes, and passes through what it does not know.
func decompress(packed io.Reader) (io.Reader, error) {
	stream := bufio.NewReader(packed)
	head, _ := stream.Peek(6)
	switch has := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }; {
	case has("\xfd7zXZ\x00"):
		return xz.NewReader(stream, maxWindow) // this library has the x86 filter, which kernels use
	case has("\x28\xb5\x2f\xfd"):
		// With no goroutine of its own, it needs no closing.
		return zstd.NewReader(stream, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	case has("\x02\x21\x4c\x18"): // lz4's legacy frame, as kernels use
		return lz4.NewReader(stream), nil
	case has(gzipMagic):
		return gzip.NewReader(stream)
	}
	return stream, nil
}

func decompressAll(packed []byte, limit int64) ([]byte, error) {
	stream, err := decompress(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return readAll(stream, limit)
}

func readAll(stream io.Reader, limit int64) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(stream, limit+1))
	if int64(len(content)) > limit {
		return nil, tooLarge("it", limit)
	}
	return content, err
}

var errTooLarge = errors.New("over the limit")

func tooLarge(what string, limit int64) error {
	return fmt.Errorf("%s is %w of %d MiB", what, errTooLarge, limit>>20)
}
