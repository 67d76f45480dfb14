package mcp

import (
	"errors"
	"io"
	"strings"
	"testing"
)

const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`

func TestABadLineIsAnsweredAndTheNextGoesOn(t *testing.T) {
	for line, code := range map[string]string{"{bad": "-32700", `{"a":1}`: "-32600", `"` + strings.Repeat("x", maxMessageBytes) + `"`: "-32600"} {
		var passed, replies strings.Builder
		err := passSoundLines(strings.NewReader(line+"\n\r\n"+ping), &passed, &replies)
		if !errors.Is(err, io.EOF) || passed.String() != ping+"\n" || !strings.Contains(replies.String(), code) || strings.Count(replies.String(), "\n") != 1 {
			t.Errorf("%.20s: passed %.80q, replied %q, %v", line, passed.String(), replies.String(), err)
		}
	}
}
