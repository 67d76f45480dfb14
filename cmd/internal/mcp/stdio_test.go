package mcp

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
)

const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`

func TestABadLineIsAnsweredAndTheNextGoesOn(t *testing.T) {
	for line, code := range map[string]string{"{bad": "-32700", `{"a":1}`: "-32600", "[]": "-32600", "[" + ping + "]": "-32600", `"` + strings.Repeat("x", maxMessageBytes) + `"`: "-32600"} {
		var passed, replies strings.Builder
		err := newExchange(&replies).forwardValidLines(strings.NewReader(line+"\n\r\n"+ping), &passed)
		if !errors.Is(err, io.EOF) || passed.String() != ping+"\n" || !strings.Contains(replies.String(), code) || strings.Count(replies.String(), "\n") != 1 {
			t.Errorf("%.20s: passed %.80q, replied %q, %v", line, passed.String(), replies.String(), err)
		}
	}
}

func TestALongLineIsNeverPassedOnInPart(t *testing.T) {
	var passed strings.Builder
	line := strings.Repeat(" ", 1<<20) + `{"jsonrpc":"2.0","method":"` + strings.Repeat("x", maxMessageBytes) + `"}`
	if _ = newExchange(io.Discard).forwardValidLines(strings.NewReader(line), &passed); passed.Len() > 0 {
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
		_ = newExchange(&replies).forwardValidLines(strings.NewReader(line+"\n"), io.Discard)
		if !strings.HasPrefix(replies.String(), want) {
			t.Errorf("%.30s: replied %q", line, replies.String())
		}
	}
}

func TestBatchesAndCancelledCalls(t *testing.T) {
	call := func(id int) string { return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"ping"}`, id) }
	reply := func(id int) string { return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"result":{}}`, id) }
	cancel := func(id int) string {
		return fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, id)
	}
	var replies strings.Builder
	x := newExchange(&replies)
	for _, step := range []struct {
		client string
		passed int
		server []int
		want   string
	}{
		{`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-03-26"}}`, 1, []int{0}, reply(0) + "\n"},
		{call(1), 1, nil, ""},
		{call(1), 0, nil, string(refusal([]byte(call(1)), -32600, "a call with that id is still running")) + "\n"},
		{cancel(1), 1, []int{1}, ""},
		{"[" + call(1) + "," + call(2) + "," + call(3) + "," + cancel(2) + "]", 4, []int{3, 2}, ""},
		{cancel(9), 1, []int{1}, "[" + reply(3) + "," + reply(1) + "]\n"},
		{"[" + cancel(1) + "]", 1, nil, ""},
		{"[7]", 0, nil, "[" + string(refusal(nil, -32600, "that is not a JSON-RPC 2.0 message")) + "]\n"},
	} {
		replies.Reset()
		passed := x.accept([]byte(step.client))
		for _, id := range step.server {
			_, _ = x.Write([]byte(reply(id) + "\n"))
		}
		if len(passed) != step.passed || replies.String() != step.want {
			t.Errorf("%s: passed %q, and replied %q", step.client, passed, replies.String())
		}
	}
}
