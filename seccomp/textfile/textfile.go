// Package textfile turns the bytes of a user's file into UTF-8, and measures how
// far a mistyped word is from a known one. It is here because seccomp profiles
// need it, and a mechanism may not import nsjail.
//
// It is not an API, and may change in any release.
package textfile

import (
	"bytes"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader decodes a file as its byte order mark says, and drops the mark.
// A file with no mark passes through unchanged, even if it is not valid UTF-8.
func NewReader(file io.Reader) io.Reader {
	return transform.NewReader(file, unicode.BOMOverride(transform.Nop))
}

// DecodeConfig is like NewReader for a policy file or a seccomp profile, which
// may also be UTF-16 with no mark. TOML and JSON begin with an ASCII character,
// so the place of its zero byte gives the byte order (RFC 4627, section 3).
func DecodeConfig(file []byte) ([]byte, error) {
	unmarked := encoding.Nop
	switch bytes.IndexByte(file, 0) {
	case 0:
		unmarked = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case 1:
		unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unmarked.NewDecoder()), file)
	return text, err
}
