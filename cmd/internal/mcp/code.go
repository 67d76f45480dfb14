package mcp

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/cmd/internal/interpreter"
	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

// These bound the pictures of one call. Clients drop a message of 10 MiB.
const (
	maxPictures       = 8
	maxPicturesBytes  = 6 << 20
	maxWithCopiesSize = 7 << 20 // before base64
)

var titles = map[interpreter.Language]string{
	interpreter.Python: "Python", interpreter.JavaScript: "Node", interpreter.TypeScript: "Node", interpreter.Bash: "Bash",
}

type codeInput struct {
	Language string  `json:"language" jsonschema:"python, javascript, typescript, bash or shell"`
	Code     string  `json:"code"`
	Timeout  float64 `json:"timeout,omitempty" jsonschema:"seconds after which to stop it, if sooner than the operator's limit"`
}

func runCode(ctx context.Context, b *box, in codeInput) (*sdk.CallToolResult, *outcome, error) {
	name := strings.ToLower(strings.TrimSpace(in.Language))
	if name == "shell" || name == "sh" {
		return runCommand(ctx, b, commandInput{Command: in.Code, Timeout: in.Timeout})
	}
	language, err := interpreter.ParseLanguage(name)
	if err != nil || name == "" {
		return nil, nil, fmt.Errorf("there is no language %.40q; use typescript, bash, python, javascript or shell, or write_file and then run_command", in.Language)
	}
	t := &transcript{language: language, stdout: clip{maxBytes: b.truncateAt}, stderr: clip{maxBytes: b.truncateAt}}
	cell := interpreter.Cell{Code: in.Code, Timeout: b.timeout(in.Timeout), MaxOutput: b.maxOutput, AsScript: true, HideSaved: true}
	var earlier []nsjail.Denial
	ended, err := b.interpreter.Default(language).Run(ctx, cell, func(event interpreter.Event) {
		if event.Type == interpreter.Started {
			earlier = b.sandbox.Session.Denials()
		}
		t.add(event)
	})
	switch {
	case errors.Is(err, pool.ErrEnded):
		return nil, nil, b.explain(err)
	case err != nil:
		ended.Result = *nsjail.Refusal(err)
	default:
		ended.Result.Denials = denialsSince(earlier, b.sandbox.Session.Denials())
	}
	ended.Result.Error = b.server.redact.Error(ended.Result.Error, err)
	o := t.outcome(ended)
	return o.toolResult(), o, nil
}

func denialsSince(earlier, now []nsjail.Denial) []nsjail.Denial {
	for i := range now {
		for _, old := range earlier {
			if old.Kind == now[i].Kind && old.What == now[i].What {
				now[i].Count -= old.Count
			}
		}
	}
	return slices.DeleteFunc(now, func(denial nsjail.Denial) bool { return denial.Count <= 0 })
}

// A transcript gathers a cell's events as a terminal would show them, with the pictures apart.
type transcript struct {
	language              interpreter.Language
	stdout, stderr, value clip
	pictures              []*sdk.ImageContent
	pictureBytes          int
}

func (t *transcript) add(event interpreter.Event) {
	switch event.Type {
	case interpreter.Stdout:
		_, _ = io.WriteString(&t.stdout, event.Text)
	case interpreter.Stderr:
		_, _ = io.WriteString(&t.stderr, event.Text)
	case interpreter.Failed:
		_, _ = io.WriteString(&t.stderr, event.Error.Traceback)
	case interpreter.Displayed:
		t.show(event.Result)
	}
}

func (t *transcript) show(r *interpreter.Result) {
	picture := &sdk.ImageContent{MIMEType: "image/png", Data: r.PNG}
	if len(r.PNG) == 0 {
		picture = &sdk.ImageContent{MIMEType: "image/jpeg", Data: r.JPEG}
	}
	if size := len(picture.Data); size > 0 {
		if len(t.pictures) < maxPictures && size <= maxImageBytes && t.pictureBytes+size <= maxPicturesBytes {
			t.pictures, t.pictureBytes = append(t.pictures, picture), t.pictureBytes+size
		} else {
			fmt.Fprintf(&t.stderr, "A figure was left out: a call returns at most %d figures of %d MiB each and %d MiB in all.\n",
				maxPictures, maxImageBytes>>20, maxPicturesBytes>>20)
		}
		if !r.Main {
			return
		}
	}
	text := cmp.Or(r.Repr, *cmp.Or(r.Text, new("")))
	if text == "" || strings.HasPrefix(text, "<") && strings.Contains(text, " object") { // the default repr says nothing
		text = cmp.Or(r.Markdown, r.LaTeX, r.HTML, r.SVG, string(r.JSON), text)
	}
	if r.Main && t.language != interpreter.Python { // a script's stdout has only what it prints
		_, _ = io.WriteString(&t.value, text)
	} else {
		fmt.Fprintln(&t.stdout, text)
	}
}

func (t *transcript) outcome(ended interpreter.Outcome) *outcome {
	o := newOutcome(&ended.Result, &t.stdout, &t.stderr)
	o.Value, o.pictures = t.value.String(), t.pictures
	title := titles[t.language]
	if ended.LostBefore {
		o.Notes = append(o.Notes, title+" had ended since the last call, so this ran in a new one, without the earlier variables.")
	}
	if ended.Lost {
		o.Notes = append(o.Notes, title+" ended, so its variables are lost. Files are kept.")
	} else if o.Status != nsjail.StatusExited && o.Status != nsjail.StatusError {
		o.Notes = append(o.Notes, title+" was interrupted. Its variables are kept.")
	}
	if len(t.pictures) > 0 {
		o.Notes = append(o.Notes, fmt.Sprintf("Figures returned as images: %d.", len(t.pictures)))
	}
	room := maxWithCopiesSize - t.pictureBytes
	for _, image := range t.pictures {
		again := picture{MIMEType: image.MIMEType}
		if len(image.Data) <= room {
			again.Data, room = base64.StdEncoding.EncodeToString(image.Data), room-len(image.Data)
		}
		o.Images = append(o.Images, again)
	}
	return o
}
