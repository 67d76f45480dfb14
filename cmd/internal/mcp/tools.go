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
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

const maxImageBytes = 3 << 20

func (s *Server) addTools() {
	reads := &sdk.ToolAnnotations{ReadOnlyHint: true}
	addTool(s, runCommand, &sdk.Tool{Name: "run_command", Description: "Run a shell command in the sandbox. " +
		"Each call is a new shell with no input, so cd and variables do not carry over; files and background processes (cmd &) do."})
	addTool(s, runCode, &sdk.Tool{Name: "run_code", Description: "Run Python, JavaScript (Node) or shell code in the sandbox. " +
		"Python works like a notebook: variables last between calls, the last expression is shown, and matplotlib figures come back as images. " +
		"JavaScript and shell start afresh on each call."})
	addTool(s, readFile, &sdk.Tool{Name: "read_file", Annotations: reads, Description: "Read a file in the sandbox, 64 KiB at a time. " +
		"A picture comes back as an image, and other binary data as base64."})
	addTool(s, writeFile, &sdk.Tool{Name: "write_file", Description: "Create or replace a file in the sandbox, with its folders."})
	addTool(s, listChanges, &sdk.Tool{Name: "list_changes", Annotations: reads, Description: "List the files added, modified or deleted " +
		"in the copies of the user's folders. The originals are untouched until a person applies the changes."})
	sdk.AddTool(s.sdk, &sdk.Tool{Name: "reset", Description: "Replace the sandbox with a fresh one. Its files, processes and variables are lost."}, s.reset)
}

// addTool adds a tool that acts on its caller's sandbox.
func addTool[In, Out any](s *Server, act func(context.Context, *box, In) (*sdk.CallToolResult, *Out, error), tool *sdk.Tool) {
	sdk.AddTool(s.sdk, tool, func(ctx context.Context, request *sdk.CallToolRequest, in In) (*sdk.CallToolResult, *Out, error) {
		c, err := s.clientOf(request.Session)
		if err != nil {
			return nil, nil, err
		}
		b, err := c.current()
		if err != nil {
			return nil, nil, err
		}
		if token := request.Params.GetProgressToken(); token != nil {
			running, finished := context.WithCancel(ctx)
			defer finished()
			go reportProgress(running, request.Session, token)
		}
		return act(ctx, b, in)
	})
}

// reportProgress keeps a client from giving up on a long call, as many do after a silent minute.
func reportProgress(ctx context.Context, session *sdk.ServerSession, token any) {
	for began := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * time.Second):
			_ = session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: token, Progress: time.Since(began).Seconds()})
		}
	}
}

type commandInput struct {
	Command string  `json:"command" jsonschema:"a command line for bash"`
	Timeout float64 `json:"timeout,omitempty" jsonschema:"seconds after which to stop it, if sooner than the operator's limit"`
}

func runCommand(ctx context.Context, b *box, in commandInput) (*sdk.CallToolResult, *outcome, error) {
	const maxScriptBytes = 128<<10 - 1 // what Linux allows in one argument
	if len(in.Command) > maxScriptBytes {
		return nil, nil, errors.New("a command must be under 128 KiB; save it with write_file and run that")
	}
	const bestShell = `command -v bash >/dev/null && exec bash -c -- "$0" bash; exec sh -c -- "$0" sh`
	o := b.run(ctx, b.timeout(in.Timeout), "", "/bin/sh", "-c", bestShell, in.Command)
	return o.toolResult(), o, nil
}

type codeInput struct {
	Language string  `json:"language" jsonschema:"python, javascript or shell"`
	Code     string  `json:"code"`
	Timeout  float64 `json:"timeout,omitempty" jsonschema:"seconds after which to stop it, if sooner than the operator's limit"`
}

func runCode(ctx context.Context, b *box, in codeInput) (_ *sdk.CallToolResult, o *outcome, err error) {
	switch strings.ToLower(strings.TrimSpace(in.Language)) {
	case "python", "python3", "py":
		if o, err = b.runPython(ctx, in.Code, b.timeout(in.Timeout)); err != nil {
			return nil, nil, err
		}
	case "javascript", "js", "node", "nodejs":
		o = b.run(ctx, b.timeout(in.Timeout), in.Code, "node", "--input-type="+moduleKind(in.Code))
	case "shell", "bash", "sh":
		return runCommand(ctx, b, commandInput{in.Code, in.Timeout})
	default:
		return nil, nil, fmt.Errorf("there is no language %.40q; use python, javascript or shell, or write_file and then run_command", in.Language)
	}
	return o.toolResult(), o, nil
}

// moduleKind guesses what older versions of Node will not work out for themselves.
func moduleKind(code string) string {
	if regexp.MustCompile(`(?m)^\s*(import\s*[\s{*"']|export\s)`).MatchString(code) ||
		strings.Contains(code, "await ") && !strings.Contains(code, "require(") {
		return "module"
	}
	return "commonjs"
}

type changeList struct {
	Changes []nsjail.Change `json:"changes"`
	Total   int             `json:"total" jsonschema:"how many there are, of which the first 1000 are listed"`
	Omitted int             `json:"changes_omitted,omitempty" jsonschema:"how many are not listed"`
	Kept    string          `json:"kept,omitempty" jsonschema:"the ID under which they are kept"`
}

func listChanges(_ context.Context, b *box, _ struct{}) (*sdk.CallToolResult, *changeList, error) {
	changes, omitted, err := b.session.ListChanges()
	if errors.Is(err, nsjail.ErrSessionEnded) {
		return nil, nil, errors.New(b.whyEnded())
	} else if err != nil {
		return nil, nil, errors.New(b.server.redact.Text(err.Error()))
	}
	const maxChanges = 1000
	list := &changeList{Changes: append([]nsjail.Change{}, changes[:min(len(changes), maxChanges)]...), Total: len(changes) + omitted}
	list.Omitted = list.Total - len(list.Changes)
	var text strings.Builder
	for _, change := range list.Changes {
		fmt.Fprintln(&text, change.Kind, report.Printable(change.Path))
	}
	if list.Total == 0 {
		text.WriteString("No changes. Only what the operator shared with --cow or --in is tracked.\n")
	} else if list.Omitted > 0 {
		fmt.Fprintf(&text, "and %d more\n", list.Omitted)
	}
	if b.server.policy.Keep {
		list.Kept = b.session.ID()
		text.WriteString("Once this sandbox has ended, a person can review its changes with jailctl diff " + list.Kept + ".")
	}
	return textResult(text.String()), list, nil
}

type resetOutput struct {
	Kept string `json:"kept,omitempty" jsonschema:"the ID under which the old sandbox's changes were kept"`
}

func (s *Server) reset(_ context.Context, request *sdk.CallToolRequest, _ struct{}) (*sdk.CallToolResult, *resetOutput, error) {
	c, err := s.clientOf(request.Session)
	if err != nil {
		return nil, nil, err
	}
	text, out := "The sandbox is fresh.", &resetOutput{}
	old := c.endBox(false)
	if err := s.kept.checkSpace(); err != nil {
		text = "The sandbox has ended, but " + err.Error() + "."
	}
	if old != nil && old.kept {
		out.Kept = old.result.ID
		text += " The old one's changes are kept; a person can review them with jailctl diff " + out.Kept + "."
	}
	return textResult(text), out, nil
}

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
	const pageBytes = 64 << 10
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
