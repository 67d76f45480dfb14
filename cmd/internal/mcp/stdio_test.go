package mcp

import (
	"errors"
	"io"
	"strings"
	"testing"
)

const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`

func TestABadLineIsAnsweredAndTheNextGoesOn(t *testing.T) {
	for line, code := range map[string]string{"{bad": "-32700", `{"a":1}`: "-32600", "[]": "-32600", "[" + ping + "]": "-32600", `"` + strings.Repeat("x", maxMessageBytes) + `"`: "-32600"} {
		var passed, replies strings.Builder
		err := forwardValidLines(strings.NewReader(line+"\n\r\n"+ping), &passed, &replies)
		if !errors.Is(err, io.EOF) || passed.String() != ping+"\n" || !strings.Contains(replies.String(), code) || strings.Count(replies.String(), "\n") != 1 {
			t.Errorf("%.20s: passed %.80q, replied %q, %v", line, passed.String(), replies.String(), err)
		}
	}
}

func TestALongLineIsNeverPassedOnInPart(t *testing.T) {
	var passed strings.Builder
	line := strings.Repeat(" ", 1<<20) + `{"jsonrpc":"2.0","method":"` + strings.Repeat("x", maxMessageBytes) + `"}`
	if _ = forwardValidLines(strings.NewReader(line), &passed, io.Discard); passed.Len() > 0 {
		t.Errorf("%d bytes were passed on", passed.Len())
	}
}

func TestARefusalCarriesTheRequestsID(t *testing.T) {
	params := `"params":{"id":9,"content":"` + strings.Repeat("x", maxMessageBytes+1<<20) + `"}`
	for line, want := range map[string]string{
		`{"jsonrpc": "2.0", "id": "a-1", ` + params + `}`:      `{"jsonrpc":"2.0","id": "a-1","error"`,
		`{"method":"m",` + params + `,"jsonrpc":"2.0","id":7}`: `{"jsonrpc":"2.0","id":7,"error"`,
		`{"params":{"a":1,"id":9}}`:                            `{"jsonrpc":"2.0","error"`,
	} {
		var replies strings.Builder
		_ = forwardValidLines(strings.NewReader(line+"\n"), io.Discard, &replies)
		if !strings.HasPrefix(replies.String(), want) {
			t.Errorf("%.30s: replied %q", line, replies.String())
		}
	}
}
