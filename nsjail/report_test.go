package nsjail

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/state"
)

type loggedRecord struct {
	ID           string
	Policy       map[string]any
	Result       Result
	Omitted      map[string]int
	OmittedBytes map[string]int `json:"omitted_bytes"`
	line         string
}

// logOf returns the start, inputs and end records of a report.
func logOf(t *testing.T, r *report, inputs []state.Input) (records [3]loggedRecord) {
	t.Helper()
	name := filepath.Join(t.TempDir(), "log")
	var err error
	if r.log, err = audit.Begin(name, r.result.ID, false, r.cmd.Args, &r.cmd.Policy, r.result.Limits); err != nil {
		t.Fatal(err)
	}
	err = errors.Join(r.log.Inputs(inputs), r.logEnd())
	text, readErr := os.ReadFile(name)
	lines := slices.Collect(strings.Lines(string(text)))
	if err != nil || readErr != nil || len(lines) != len(records) {
		t.Fatalf("%d lines: %v, %v", len(lines), err, readErr)
	}
	for i, line := range lines {
		records[i].line = line
		if err := json.Unmarshal([]byte(line), &records[i]); err != nil {
			t.Fatal(err)
		}
	}
	return records
}

// A field that is added to Policy must reach the log.
func TestEveryPolicyFieldIsLogged(t *testing.T) {
	for field := range reflect.TypeFor[Policy]().Fields() {
		r := newReport(Command("true"))
		switch value := reflect.ValueOf(&r.cmd.Policy).Elem().FieldByIndex(field.Index); value.Kind() {
		case reflect.String:
			value.SetString("x")
		case reflect.Bool:
			value.SetBool(true)
		case reflect.Slice:
			value.Set(reflect.MakeSlice(field.Type, 1, 1))
		case reflect.Map:
			value.Set(reflect.ValueOf(map[string]string{"name": "canary"}))
		default:
			continue // a limit, which is logged with its default filled in
		}
		if start := logOf(t, r, nil)[0]; len(start.Policy) != 1 || strings.Contains(start.line, "canary") {
			t.Errorf("%s is logged as %v", field.Name, start.Policy)
		}
	}
}

// inflate makes every text and list in a value large, with bytes that JSON spells six times as long.
func inflate(value reflect.Value) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(strings.Repeat("\x01", 30_000))
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 3, 3))
		for _, item := range value.Seq2() {
			inflate(item)
		}
	case reflect.Struct:
		for _, field := range value.Fields() {
			inflate(field)
		}
	}
}

func TestEveryFieldOfARecordIsBounded(t *testing.T) {
	r := newReport(Command("true"))
	id := r.result.ID
	for _, value := range []any{&r.cmd.Args, &r.cmd.Policy, &r.result} {
		inflate(reflect.ValueOf(value).Elem())
	}
	r.result.ID = id
	before := fmt.Sprint(r.result)
	records := logOf(t, r, slices.Repeat([]state.Input{{Path: strings.Repeat("x", 4000)}}, 100))
	for i, field := range []string{"policy.ro", "inputs", "layers.unconfined"} {
		if got := records[i]; len(got.line) > 128<<10 || got.ID != id || got.Omitted[field] == 0 {
			t.Errorf("%s: %d bytes, ID %s, omitted %v", field, len(got.line), got.ID, got.Omitted)
		}
	}
	if before != fmt.Sprint(r.result) {
		t.Error("cutting the record changed the caller's result")
	}
}

func TestWhatIsCutIsCounted(t *testing.T) {
	r := newReport(Command("true"))
	r.result.Error = "x" + strings.Repeat("é", 100_000)
	r.result.Changes = slices.Repeat([]Change{{Kind: "added", Path: strings.Repeat("x", 500)}}, 5000)
	got := logOf(t, r, nil)[2]
	if kept := len(got.Result.Changes); kept == 0 || kept+got.Omitted["changes"] != 5000 {
		t.Errorf("%d changes are logged, and %v omitted", kept, got.Omitted)
	}
	kept, marked := strings.CutSuffix(got.Result.Error, "…")
	if !marked || !strings.HasPrefix(r.result.Error, kept) || len(kept)+got.OmittedBytes["error"] != len(r.result.Error) {
		t.Errorf("%d bytes of the error are logged, and %v omitted", len(kept), got.OmittedBytes)
	}
}
