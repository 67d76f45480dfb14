package netrule

import (
	"fmt"
	"testing"
)

func rulesOf(t *testing.T, texts ...string) (rules Rules) {
	t.Helper()
	for _, text := range texts {
		more, err := ParseRule(text)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		rules = append(rules, more...)
	}
	return rules
}

func TestParseRule(t *testing.T) {
	for text, want := range map[string]string{
		"Example.TEST.":       "[example.test:80 example.test:443]",
		"*.a.test:8443":       "[*.a.test:8443]",
		"::1":                 "[[::1]:80 [::1]:443]",
		"[2001:DB8::0:1]:53":  "[[2001:db8::1]:53]",
		"[::ffff:10.0.0.1]:1": "[10.0.0.1:1]",
		"_db.0xample:5432":    "[_db.0xample:5432]",
	} {
		if got := fmt.Sprint(rulesOf(t, text)); got != want {
			t.Errorf("%q gave %s, want %s", text, got, want)
		}
	}
	for _, text := range []string{
		"", ".", "*", "*.", "a b", "a..b", ".a", "a:", ":80", "a:0", "a:65536", "a:+1", "a*.b", "*.*.a", "*.10.0.0.1", "a/b", "10.0.0.0/8",
		"a@b", "bücher.test", "\u212a.test", "a\x00", "2130706433", "0x7f.1", "127.1", "010.0.0.1", "0.0.0.0", "::", "fe80::1%lo", "[a]", "224.0.0.1",
	} {
		if rules, err := ParseRule(text); err == nil {
			t.Errorf("%q gave %v", text, rules)
		}
	}
}

func TestAllow(t *testing.T) {
	rules := rulesOf(t, "a.test", "*.b.test:22")
	for target, want := range map[Target]bool{
		{"a.test", 443}: true, {"a.test", 22}: false, {"x.a.test", 443}: false, {"xa.test", 443}: false, {"a.test.x", 443}: false,
		{"x.b.test", 22}: true, {"x.y.b.test", 22}: true, {"b.test", 22}: false, {"xb.test", 22}: false, {"x.b.test", 443}: false,
	} {
		if rules.Allow(target) != want || Rules(nil).Allow(target) {
			t.Errorf("%v: want %v", target, want)
		}
	}
}

func TestListeners(t *testing.T) {
	got := fmt.Sprint(rulesOf(t, "a.test", "b.test:5432", "localhost:3000", "10.0.0.1:6379", "*.c.test:8443", "a.test:8443").Listeners())
	if want := "[0.0.0.0:80 0.0.0.0:443 127.77.0.2:5432 127.0.0.1:3000 [::1]:3000 10.0.0.1:6379 0.0.0.0:8443]"; got != want {
		t.Errorf("got %s", got)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"*.a.test:1", "[::1]:80", "a.test:10.0.0.1", "8080:3000", "1.2.3.4."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseHostOverride(text)
		_, _ = ParsePublication(text)
		rules, _ := ParseRule(text)
		for _, rule := range rules {
			if again, err := ParseRule(rule.String()); err != nil || len(again) != 1 || again[0] != rule {
				t.Errorf("%v read back as %v, %v", rule, again, err)
			}
		}
		rules.Listeners()
	})
}
