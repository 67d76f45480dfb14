package audit

import "testing"

func TestLoginsAreNotLogged(t *testing.T) {
	got := withoutLogins(`dial http://user:can@ary@proxy:3128/ and https://example.com/a: refused for npm:@scope/x`)
	if want := `dial http://proxy:3128/ and https://example.com/a: refused for npm:@scope/x`; got != want {
		t.Errorf("got %s", got)
	}
}
