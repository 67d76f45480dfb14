package flags

import (
	"strings"
	"testing"
	"time"

	"github.com/jail/jail/nsjail"
)

// check parses each good text to its value, and each bad one to an error.
func check[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); err != nil || got != want {
			t.Errorf("%q: %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range bad {
		if got, err := parse(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func TestValues(t *testing.T) {
	check(t, func(text string) (int64, error) { return ParseSize(text, true) },
		map[string]int64{"512M": 512 << 20, "512MiB": 512 << 20, "256 mb": 256 << 20, "1.5g": 3 << 29, "0": 0, "7B": 7, "0.0001k": 1},
		"", "512", "-1M", "1,5G", "1e3M", "1MM", "M", "9999999P")
	check(t, ParseDuration,
		map[string]time.Duration{"500ms": 500 * time.Millisecond, "1m 30s": 90 * time.Second, "0.5": time.Second / 2, "0": 0, "0.0000000001": 1},
		"", "-1", "soon", "1d", "999999999999h")
	check(t, parseCPUs, map[string]float64{"0.5": 0.5, "2": 2}, "", "NaN", "inf", "-1", "500m")
	check(t, parseCount, map[string]int{"64": 64}, "", "-1", "1.5", "4294967296")
	check(t, parseShare, map[string]nsjail.Share{"a": {Source: "a"}, "a:/b": {Source: "a", Target: "/b"}, "a:b:/c": {Source: "a:b", Target: "/c"}},
		"", ":/b", "a:", "a:/b:ro")
}

func TestNearest(t *testing.T) {
	for word, want := range map[string]string{"memroy": "memory", "emmroy": "memory", "MEM": "memory", "time-out": "timeout", "elephant": ""} {
		if got := Nearest(word, []string{"memory", "timeout"}); got != want {
			t.Errorf("%s: %q, want %q", word, got, want)
		}
	}
}

func FuzzValues(f *testing.F) {
	for _, text := range []string{"1.5 GiB", "1m30s", "a:b", "0.5"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text, false); err == nil && size < 0 {
			t.Errorf("the size %d", size)
		}
		if duration, err := ParseDuration(text); err == nil && duration < 0 {
			t.Errorf("the duration %v", duration)
		}
		if cpus, err := parseCPUs(text); err == nil && !(cpus >= 0) {
			t.Errorf("%v CPUs", cpus)
		}
		if share, err := parseShare(text); err == nil && strings.TrimSuffix(share.Source+":"+share.Target, ":") != text {
			t.Errorf("the share %q", share)
		}
	})
}
