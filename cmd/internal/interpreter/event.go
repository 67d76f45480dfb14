package interpreter

import (
	"encoding/json"
	"errors"
	"time"
)

// An Event is something that a cell did. As JSON it is a line of the reply to
// E2B's /execute, except that characters outside ASCII are not escaped.
type Event struct {
	Type EventType
	// Count numbers the cells of a context from 1, in a Started event.
	Count int
	// Text and Time belong to Stdout and Stderr. Text is valid UTF-8, and
	// whole lines unless the program paused within one or it is very long.
	Text string
	Time time.Time
	// Result belongs to Displayed, and Error to Failed.
	Result *Result
	Error  *Error
}

// An EventType says which of an event's fields are set.
type EventType string

const (
	Started   EventType = "number_of_executions"
	Stdout    EventType = "stdout"
	Stderr    EventType = "stderr"
	Displayed EventType = "result"
	Failed    EventType = "error"
)

// A Result is a value or a display, in each form that it has.
type Result struct {
	// Main marks the value of the cell's last expression.
	Main bool `json:"is_main_result"`
	// Text is the value as a prompt would show it, but a string is itself. Repr then has it with its quotes.
	Text       *string `json:"text,omitempty"`
	Repr       string  `json:"repr,omitempty"`
	HTML       string  `json:"html,omitempty"`
	Markdown   string  `json:"markdown,omitempty"`
	SVG        string  `json:"svg,omitempty"`
	LaTeX      string  `json:"latex,omitempty"`
	JavaScript string  `json:"javascript,omitempty"`
	PNG        []byte  `json:"png,omitempty"`
	JPEG       []byte  `json:"jpeg,omitempty"`
	PDF        []byte  `json:"pdf,omitempty"`
	// These are valid JSON of any shape. Data maps a table's columns to
	// lists, Chart is what a figure plots, and Extra has other forms by MIME type.
	JSON  json.RawMessage `json:"json,omitempty"`
	Data  json.RawMessage `json:"data,omitempty"`
	Chart json.RawMessage `json:"chart,omitempty"`
	Extra json.RawMessage `json:"extra,omitempty"`
}

// An Error is what a cell raised. Traceback is all that a prompt would print of it.
type Error struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// MarshalJSON gives the type and the fields that belong to it, side by side.
func (e Event) MarshalJSON() ([]byte, error) {
	switch e.Type {
	case Started:
		return json.Marshal(map[string]any{"type": e.Type, "execution_count": e.Count})
	case Stdout, Stderr:
		return json.Marshal(map[string]any{"type": e.Type, "text": e.Text, "timestamp": e.Time.UnixNano()})
	case Displayed:
		result := *e.Result
		result.Repr = "" // E2B's clients would list it as a format
		return json.Marshal(struct {
			Type EventType `json:"type"`
			Result
		}{e.Type, result})
	case Failed:
		return json.Marshal(struct {
			Type EventType `json:"type"`
			*Error
		}{e.Type, e.Error})
	}
	return nil, errors.New("an event has no type")
}
