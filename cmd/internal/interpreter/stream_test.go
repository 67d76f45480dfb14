package interpreter

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func frames(text string) string {
	var framed strings.Builder
	for piece := range slices.Chunk([]byte(text), 4000) {
		framed.WriteString("TOKEN+" + string(piece) + "\n")
	}
	return "TOKEN<\n" + framed.String() + "TOKEN>\n"
}

// feed writes text to a stream, so many bytes at a time.
func feed(t *testing.T, text string, size int) (printed string, messages []message) {
	var output bytes.Buffer
	s := &stream{token: []byte("TOKEN"), print: func(text []byte) { output.Write(text) }, receive: func(m message) { messages = append(messages, m) }}
	for part := range slices.Chunk([]byte(text), size) {
		if _, _ = s.Write(part); len(s.pending) >= maxFrameBytes || len(s.message) > maxMessageBytes {
			t.Fatalf("%d and %d bytes are held", len(s.pending), len(s.message))
		}
	}
	return output.String(), messages
}

func TestABadMessageIsReplacedAndTheNextGoesOn(t *testing.T) {
	for fault, text := range map[string]string{
		"larger than 16 MiB": `{"result":{"text":"` + strings.Repeat("x", maxMessageBytes) + `"}}`,
		"nested":             `{"result":{"json":` + strings.Repeat("[", maxNesting) + strings.Repeat("]", maxNesting) + `}}`,
		"garbled":            `{"result":{"png":"!"}}`,
	} {
		_, got := feed(t, frames(text)+"TOKEN<\nTOKEN+{interrupted\n"+frames(`{"error":{"name":"\"`+strings.Repeat("[", 300)+`"}}`), 1<<16)
		if len(got) != 2 || !strings.Contains(*got[0].Result.Text, fault) || got[1].Error == nil {
			t.Errorf("%s: got %+v", fault, got)
		}
	}
}

// However the pipe divides the bytes, the output and the messages come apart whole, and every event is valid JSON.
func FuzzStream(f *testing.F) {
	f.Add("no newline, TOK", `{"exit":1}`, uint8(0))
	f.Add("TOKEN"+strings.Repeat("x", 5000), `{"result":{"json":["`+"\xff"+`"],"png":"AA=="}}`, uint8(200))
	f.Add("TOKEN>\n€\xe2", `{"error":{"name":"E"},"result":null}`, uint8(1))
	f.Fuzz(func(t *testing.T, noise, text string, size uint8) {
		printed, messages := feed(t, noise+frames(text), int(size)+1)
		if !strings.Contains(noise, "TOKEN") && !strings.Contains(text, "\n") && (printed != noise || len(messages) != 1) {
			t.Errorf("got the output %q, and %d messages", printed, len(messages))
		}
		var joined string
		emit := func(e Event) {
			joined += e.Text
			if line, err := json.Marshal(e); err != nil || !utf8.Valid(line) || bytes.ContainsRune(line, '\n') {
				t.Errorf("an event is %q, %v", line, err)
			}
		}
		e := &execution{emit: emit, streams: [2]lines{{kind: Stdout, emit: emit}}}
		for part := range slices.Chunk([]byte(printed), int(size)+1) {
			e.take(output{text: part})
			e.flush()
		}
		for _, m := range messages {
			e.take(output{message: m})
		}
		if e.streams[0].close(); utf8.ValidString(printed) && joined != printed {
			t.Errorf("%q became %q", printed, joined)
		}
	})
}

func TestWritesAreJoinedIntoLines(t *testing.T) {
	var got []string
	l := lines{emit: func(e Event) { got = append(got, e.Text) }}
	long := strings.Repeat("x", maxLineBytes)
	for _, text := range []string{"hello", "\n", "a\nb\nc", long + "\xe2", "\x82\xac\xff"} {
		l.add([]byte(text))
	}
	if l.close(); !slices.Equal(got, []string{"hello\n", "a\nb\n", "c" + long, "€\ufffd"}) {
		t.Errorf("got %.20q", got)
	}
}

func TestEventsAsJSON(t *testing.T) {
	for want, event := range map[string]Event{
		`{"execution_count":1,"type":"number_of_executions"}`:   {Type: Started, Count: 1},
		`{"text":"a\n","timestamp":2000000000,"type":"stderr"}`: {Type: Stderr, Text: "a\n", Time: time.Unix(2, 0)},
		`{"type":"result","is_main_result":true,"text":""}`:     {Type: Displayed, Result: &Result{Main: true, Text: new(""), Repr: "''"}},
		`{"type":"error","name":"E","value":"","traceback":""}`: {Type: Failed, Error: &Error{Name: "E"}},
	} {
		if got, err := json.Marshal(event); string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}
