package mcp

import (
	"bytes"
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
)

const (
	pageBytes     = 64 << 10
	maxImageBytes = 3 << 20
)

// The file tools are commands in the sandbox, so no path or symlink can show them
// more than any other command sees.
const (
	resolvePath = `case $1 in "~/"*) f=$HOME/${1#"~/"} ;; /*) f=$1 ;; *) f=./$1 ;; esac
`
	readScript = resolvePath + `if [ -e "$f" ] && [ ! -f "$f" ]; then echo "$1 is not a regular file; use run_command" >&2; exit 1; fi
wc -c <"$f" && tail -c "+$2" "$f" | head -c "$3"`
)

//go:embed write.sh
var writeScript string

type readInput struct {
	Path   string `json:"path" jsonschema:"absolute, or relative to the working folder"`
	Offset int64  `json:"offset,omitempty" jsonschema:"the byte to start at"`
}

type readOutput struct {
	Content    string `json:"content"`
	Encoding   string `json:"encoding" jsonschema:"utf-8, base64, or image if the content came as one"`
	Size       int64  `json:"size" jsonschema:"of the whole file, in bytes"`
	NextOffset int64  `json:"next_offset,omitempty" jsonschema:"where to go on, if there is more"`
}

func readFile(ctx context.Context, b *box, in readInput) (*sdk.CallToolResult, *readOutput, error) {
	if in.Offset < 0 || in.Offset > 1<<60 {
		return nil, nil, errors.New("offset must be a position in the file, from 0")
	}
	var stdout bytes.Buffer
	if err := b.script(ctx, "", &stdout, readScript, in.Path, fmt.Sprint(in.Offset+1), fmt.Sprint(maxImageBytes)); err != nil {
		return nil, nil, err
	}
	size, data, _ := bytes.Cut(stdout.Bytes(), []byte("\n"))
	out := &readOutput{Encoding: "utf-8"}
	out.Size, _ = strconv.ParseInt(string(bytes.TrimSpace(size)), 10, 64)
	kind := http.DetectContentType(data)
	if int64(len(data)) == out.Size && slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		out.Encoding = "image"
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.ImageContent{MIMEType: kind, Data: data}}}, out, nil
	}
	var more string
	if len(data) > pageBytes {
		data = wholeRunes(data[:pageBytes])
		out.NextOffset = in.Offset + int64(len(data))
		more = fmt.Sprintf("\n[The file has %d bytes. Go on with offset %d.]", out.Size, out.NextOffset)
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
	draft := ".jail-write-" + rand.Text()[:10]
	args := []string{in.Path, strconv.Itoa(len(in.Content)), draft}
	if err := b.script(ctx, in.Content, io.Discard, resolvePath+writeScript, args...); err != nil {
		// A script that was killed, at a limit or by cancellation, has left its draft.
		_ = b.script(context.WithoutCancel(ctx), "", io.Discard, resolvePath+writeScript, append(args, "remove")...)
		return nil, nil, errors.New(strings.ReplaceAll(err.Error(), draft, path.Base(in.Path)))
	}
	return textResult(fmt.Sprintf("Wrote %d bytes to %s.", len(in.Content), in.Path)), &writeOutput{len(in.Content)}, nil
}
