package mcp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // for write.sh
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/cmd/internal/interpreter"
)

const (
	maxImageBytes = 3 << 20
	maxEditBytes  = 8 << 20
	pageBytes     = 64 << 10
)

// The file tools are commands in the sandbox, so no path or symlink can show them
// more than any other command sees. They do without pool.Files, which neither seeks
// nor replaces a file whole.
const (
	resolvePath = `case $1 in "~" | "~/"*) f=$HOME${1#"~"} ;; /*) f=$1 ;; *) f=./$1 ;; esac
`
	// readScript prints the file's size and the offset of line $4, and then $3 bytes from $2 past that.
	readScript = resolvePath + `if [ -e "$f" ] && [ ! -f "$f" ]; then echo "$1 is not a regular file; use run_command" >&2; exit 1; fi
wc -c <"$f" || exit
skip=0; [ "$4" = 1 ] || skip=$(head -n $(($4 - 1)) "$f" | wc -c)
echo $skip; tail -c "+$((skip + $2 + 1))" "$f" | head -c "$3"`
)

//go:embed write.sh
var writeScript string

type readInput struct {
	Path      string `json:"path" jsonschema:"absolute, or relative to the working folder"`
	Offset    int64  `json:"offset,omitempty" jsonschema:"the byte to start at"`
	StartLine int64  `json:"start_line,omitempty" jsonschema:"the first line to read, counted from 1"`
	EndLine   int64  `json:"end_line,omitempty" jsonschema:"the last line to read"`
}

type readOutput struct {
	Content    string `json:"content"`
	Encoding   string `json:"encoding" jsonschema:"utf-8, base64, or image for a picture, which is in base64 too"`
	MIMEType   string `json:"mime_type,omitempty" jsonschema:"of a picture"`
	Size       int64  `json:"size" jsonschema:"of the whole file, in bytes"`
	NextOffset int64  `json:"next_offset,omitempty" jsonschema:"where to go on, if there is more"`
	NextLine   int64  `json:"next_line,omitempty" jsonschema:"the same as a line, if a range of lines was asked for"`
}

// A part is some of a file.
type part struct {
	data         []byte
	offset, size int64
}

// read returns up to limit bytes, from so many bytes past the start of a line.
func (b *box) read(ctx context.Context, name string, line, offset int64, limit int) (part, error) {
	var stdout bytes.Buffer
	if err := b.script(ctx, "", &stdout, readScript, name, fmt.Sprint(offset), fmt.Sprint(limit), fmt.Sprint(line)); err != nil {
		return part{}, err
	}
	var p part
	for _, number := range []*int64{&p.size, &p.offset} {
		text, _ := stdout.ReadString('\n')
		*number, _ = strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	}
	p.data, p.offset = stdout.Bytes(), p.offset+offset
	return p, nil
}

// firstLines returns n lines of data, or all of it if it has fewer.
func firstLines(data []byte, n int64) []byte {
	end := 0
	for line := range bytes.Lines(data) {
		if n--; n < 0 {
			break
		}
		end += len(line)
	}
	return data[:end]
}

func readFile(ctx context.Context, b *box, in readInput) (*sdk.CallToolResult, *readOutput, error) {
	const farthest = 1 << 60
	byLine, first, last := in.StartLine != 0 || in.EndLine != 0, cmp.Or(in.StartLine, 1), cmp.Or(in.EndLine, farthest)
	switch {
	case in.Offset < 0 || in.Offset > farthest:
		return nil, nil, errors.New("offset must be a position in the file, from 0")
	case first < 1 || last < first || first > farthest:
		return nil, nil, errors.New("lines count from 1, and end_line must not be before start_line")
	case byLine && in.Offset != 0:
		return nil, nil, errors.New("give either offset or a range of lines")
	}
	file, err := b.read(ctx, in.Path, first, in.Offset, maxImageBytes)
	if err != nil {
		return nil, nil, err
	}
	data, out := file.data, &readOutput{Encoding: "utf-8", Size: file.size}
	kind := http.DetectContentType(data)
	if int64(len(data)) == out.Size && slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		out.Content, out.Encoding, out.MIMEType = base64.StdEncoding.EncodeToString(data), "image", kind
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.ImageContent{MIMEType: kind, Data: data}}}, out, nil
	}
	var more string
	if data = firstLines(data, last-first+1); len(data) > pageBytes {
		data = interpreter.WholeRunes(data[:pageBytes])
		if end := bytes.LastIndexByte(data, '\n'); byLine && end >= 0 {
			data, out.NextLine = data[:end+1], first+int64(bytes.Count(data, []byte("\n")))
		}
		out.NextOffset = file.offset + int64(len(data))
		next := fmt.Sprint("offset ", out.NextOffset)
		if out.NextLine > 0 {
			next = fmt.Sprint("start_line ", out.NextLine)
		}
		more = fmt.Sprintf("\n[The file has %d bytes. Go on with %s.]", out.Size, next)
	}
	out.Content = string(data)
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		out.Content, out.Encoding = base64.StdEncoding.EncodeToString(data), "base64"
		more = "\n[This is base64: the file is not UTF-8 text.]" + more
	} else if len(data) == 0 {
		more = fmt.Sprintf("[Nothing to read: the file has %d bytes.]", out.Size)
	}
	return textResult(out.Content + more), out, nil
}

type writeInput struct {
	Path     string `json:"path" jsonschema:"absolute, or relative to the working folder"`
	Content  string `json:"content"`
	Encoding string `json:"encoding,omitempty" jsonschema:"utf-8, the default, or base64"`
}

type writeOutput struct {
	Size int `json:"size" jsonschema:"the bytes written"`
}

func writeFile(ctx context.Context, b *box, in writeInput) (*sdk.CallToolResult, *writeOutput, error) {
	switch strings.ToLower(in.Encoding) {
	case "", "utf-8", "utf8":
	case "base64":
		data, err := base64.StdEncoding.DecodeString(in.Content)
		if err != nil {
			return nil, nil, fmt.Errorf("content: %w", err)
		}
		in.Content = string(data)
	default:
		return nil, nil, fmt.Errorf("there is no encoding %.40q; use utf-8 or base64", in.Encoding)
	}
	if err := b.write(ctx, in.Path, in.Content); err != nil {
		return nil, nil, err
	}
	return textResult(fmt.Sprintf("Wrote %d bytes to %s.", len(in.Content), in.Path)), &writeOutput{len(in.Content)}, nil
}

func (b *box) write(ctx context.Context, name, content string) error {
	draft := ".jail-write-" + rand.Text()[:10]
	args := []string{name, strconv.Itoa(len(content)), draft}
	if err := b.script(ctx, content, io.Discard, resolvePath+writeScript, args...); err != nil {
		// A script that was killed, at a limit or by cancellation, has left its draft.
		_ = b.script(context.WithoutCancel(ctx), "", io.Discard, resolvePath+writeScript, append(args, "remove")...)
		return errors.New(strings.ReplaceAll(err.Error(), draft, path.Base(name)))
	}
	return nil
}
