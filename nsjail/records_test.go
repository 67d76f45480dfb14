package nsjail

import (
	"reflect"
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
