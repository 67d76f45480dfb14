package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

type editInput struct {
	Path       string `json:"path" jsonschema:"absolute, or relative to the working folder"`
	Old        string `json:"old" jsonschema:"the exact text to replace, with enough around it to occur only once"`
	New        string `json:"new" jsonschema:"the text to put in its place"`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"replace every occurrence"`
}

type editOutput struct {
	Replacements int `json:"replacements"`
	Line         int `json:"line" jsonschema:"where the first begins"`
	Size         int `json:"size" jsonschema:"of the file now, in bytes"`
}

var errTooLargeToEdit = fmt.Errorf("edit_file takes and makes files of up to %d MiB; use run_command", maxEditBytes>>20)

func editFile(ctx context.Context, b *box, in editInput) (*sdk.CallToolResult, *editOutput, error) {
	b.editing.Lock()
	defer b.editing.Unlock()
	file, err := b.read(ctx, in.Path, 1, 0, maxEditBytes+1)
	switch {
	case err != nil:
		return nil, nil, err
	case len(file.data) > maxEditBytes:
		return nil, nil, errTooLargeToEdit
	case int64(len(file.data)) != file.size: // writing back a short read would cut the file
		return nil, nil, errors.New(in.Path + " changed while it was read, or could not all be read; nothing was changed, so try again")
	}
	text, out, err := replace(string(file.data), in)
	if err == nil {
		err = b.write(ctx, in.Path, text)
	}
	if err != nil {
		return nil, nil, err
	}
	return textResult(fmt.Sprintf("Edited %s at line %d. Replacements: %d.", in.Path, out.Line, out.Replacements)), out, nil
}

func replace(text string, in editInput) (string, *editOutput, error) {
	// A model writes bare newlines, whatever the file has.
	allCRLF := strings.Count(text, "\r\n") == strings.Count(text, "\n")
	if strings.Contains(text, "\r\n") && (allCRLF || !strings.Contains(text, in.Old)) {
		toCRLF := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")
		in.Old, in.New = toCRLF.Replace(in.Old), toCRLF.Replace(in.New)
	}
	lineAt := func(offset int) int { return 1 + strings.Count(text[:offset], "\n") }
	first, last, count := strings.Index(text, in.Old), strings.LastIndex(text, in.Old), strings.Count(text, in.Old)
	switch {
	case in.Old == "":
		return "", nil, errors.New("old is empty; give the text to replace, or use write_file")
	case first < 0:
		return "", nil, fmt.Errorf("old was not found in %s, so nothing was changed; read the file, and copy the text with its exact spacing", in.Path)
	case first != last && !in.ReplaceAll:
		return "", nil, fmt.Errorf("old occurs %d times in %s, from line %d to line %d, so nothing was changed; add the text around it, or set replace_all",
			max(count, 2), in.Path, lineAt(first), lineAt(last))
	case len(text)+count*(len(in.New)-len(in.Old)) > maxEditBytes:
		return "", nil, errTooLargeToEdit
	}
	edited := strings.ReplaceAll(text, in.Old, in.New)
	return edited, &editOutput{Replacements: count, Line: lineAt(first), Size: len(edited)}, nil
}
