package harness

import (
	"encoding/json"
	"strings"
	"testing"
)

// Result is the result JSON as a client reads it. It shares nothing with the product's types, so
// that a renamed field fails a test.
type Result struct {
	Schema       int
	ID           string
	Status       string
	Error        string
	ExitCode     int `json:"exit_code"`
	Signal       string
	WallMS       float64 `json:"wall_ms"`
	CPUMS        float64 `json:"cpu_ms"`
	PeakMemory   int64   `json:"peak_memory_bytes"`
	Limits       map[string]float64
	LimitsHit    []string `json:"limits_hit"`
	Enforcement  map[string]string
	Layers       Layers
	Stdout       string
	Stderr       string
	StdoutBase64 []byte `json:"stdout_base64"`
	StderrBase64 []byte `json:"stderr_base64"`
	Truncated    bool
	Denials      []Denial
	Changes      []Change

	// Fields holds every field under its JSON name. For more, decode Text with [Decode].
	Fields map[string]any `json:"-"`
	Text   string         `json:"-"`
}

// Layers is what a run enforced.
type Layers struct {
	Isolation   string
	VMM         string
	Namespaces  []string
	LandlockABI int `json:"landlock_abi"`
	Seccomp     string
	Cgroup      string
	Unconfined  []string
}

// A Denial is something that the program wanted and was refused.
type Denial struct {
	Kind, What, Hint string
	Count            int
}

// A Change is a difference left in a copy-on-write share.
type Change struct {
	Kind, Path string
}

func (r Result) String() string { return clip(strings.TrimSpace(r.Text)) }

// Decode reads text as exactly one JSON value, and ends the test if it is not.
func Decode[T any](t testing.TB, text string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, clip(text))
	}
	return value
}

// ParseResult decodes a result, such as one that --result wrote.
func ParseResult(t testing.TB, text string) Result {
	t.Helper()
	r := Decode[Result](t, text)
	r.Fields, r.Text = Decode[map[string]any](t, text), text
	return r
}

// Result decodes stdout as a result, and checks that it agrees with the exit status.
func (o Output) Result() Result {
	t := o.cmd.caller.t
	t.Helper()
	if !json.Valid([]byte(o.Stdout)) {
		t.Fatalf("want one JSON result on stdout\n%v", o)
	}
	r := ParseResult(t, o.Stdout)
	o.want(o.Code == r.ExitCode, "the status that exit_code gives, %d", r.ExitCode)
	return r
}

// JSON runs jail --json with args, and returns the result.
func (c *Caller) JSON(args ...string) Result {
	c.t.Helper()
	return c.Jail(append([]string{"--json"}, args...)...).Run().Result()
}
