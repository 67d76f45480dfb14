package nsjail

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// A field that is added to Policy must reach the log.
func TestEveryPolicyFieldIsLogged(t *testing.T) {
	for field := range reflect.TypeFor[Policy]().Fields() {
		var policy Policy
		switch value := reflect.ValueOf(&policy).Elem().FieldByIndex(field.Index); value.Kind() {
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
		if logged := loggedPolicy(&policy); len(logged) != 1 || strings.Contains(string(encodeLine(logged)), "canary") {
			t.Errorf("%s is logged as %v", field.Name, logged)
		}
	}
}

func TestLoginsAreNotLogged(t *testing.T) {
	got := withoutLogins(`dial http://user:can@ary@proxy:3128/ and https://example.com/a: refused for npm:@scope/x`)
	if want := `dial http://proxy:3128/ and https://example.com/a: refused for npm:@scope/x`; got != want {
		t.Errorf("got %s", got)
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
	r := newRun(Command("true"))
	id := r.result.ID
	for _, value := range []any{&r.cmd.Args, &r.cmd.Policy, &r.result} {
		inflate(reflect.ValueOf(value).Elem())
	}
	r.result.ID, r.spec = id, &spec{}
	r.files.inputs = slices.Repeat([]*input{{place: strings.Repeat("x", 4000)}}, 100)
	before := encodeLine(r.result)
	for field, record := range map[string]logRecord{"policy.ro": r.startRecord(), "inputs": r.inputsRecord(), "layers.unconfined": r.endRecord()} {
		line := encodeRecord(record)
		var got struct {
			ID string
			omissions
		}
		if err := json.Unmarshal(line, &got); err != nil || len(line) > maxRecordBytes || got.ID != id || got.Entries[field] == 0 {
			t.Errorf("%s: %d bytes, %+v, %v", field, len(line), got, err)
		}
	}
	if !slices.Equal(before, encodeLine(r.result)) {
		t.Error("cutting the record changed the caller's result")
	}
}

func TestWhatIsCutIsCounted(t *testing.T) {
	r := newRun(Command("true"))
	r.result.Error = "x" + strings.Repeat("é", 100_000)
	r.result.Changes = slices.Repeat([]Change{{Kind: "added", Path: strings.Repeat("x", 500)}}, 5000)
	var got endRecord
	if err := json.Unmarshal(encodeRecord(r.endRecord()), &got); err != nil {
		t.Fatal(err)
	}
	if kept := len(got.Result.Changes); kept == 0 || kept+got.Entries["changes"] != 5000 {
		t.Errorf("%d changes are logged, and %v omitted", kept, got.Entries)
	}
	kept, marked := strings.CutSuffix(got.Result.Error, cutMark)
	if !marked || !strings.HasPrefix(r.result.Error, kept) || len(kept)+got.Bytes["error"] != len(r.result.Error) {
		t.Errorf("%d bytes of the error are logged, and %v omitted", len(kept), got.Bytes)
	}
}
