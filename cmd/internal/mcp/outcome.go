package mcp

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/cmd/internal/interpreter"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

// An outcome is the result of run_command, run_code and job.
type outcome struct {
	Status    nsjail.Status   `json:"status" jsonschema:"what ended the run, such as exited, signaled, timeout, cpu_time, memory, disk, output or error; or running, for a job"`
	ExitCode  int             `json:"exit_code"`
	Signal    string          `json:"signal,omitempty"`
	WallMS    float64         `json:"wall_ms"`
	Stdout    string          `json:"stdout"`
	Stderr    string          `json:"stderr"`
	Truncated bool            `json:"truncated" jsonschema:"whether the middle of a long stream was left out"`
	LimitsHit []string        `json:"limits_hit"`
	Denials   []nsjail.Denial `json:"denials" jsonschema:"what the sandbox refused"`
	Notes     []string        `json:"notes" jsonschema:"what happened, in words"`
	Value     string          `json:"value,omitempty" jsonschema:"that of the last expression, in JavaScript or TypeScript"`
	Images    []picture       `json:"images,omitempty"`
	Job       string          `json:"job,omitempty" jsonschema:"the id of a background command"`

	pictures []*sdk.ImageContent
	// expected says that an exit code other than 0 is no failure.
	expected bool
}

// A picture is an image again, for clients that read only the structured result.
type picture struct {
	MIMEType string `json:"mime_type"`
	Data     string `json:"data,omitempty" jsonschema:"in base64, unless a second copy would make the result too large"`
}

func newOutcome(result *nsjail.Result, stdout, stderr *clip) *outcome {
	o := &outcome{
		Status: result.Status, ExitCode: result.ExitCode, Signal: result.Signal, WallMS: result.WallMS,
		Stdout: stdout.String(), Stderr: stderr.String(), Truncated: stdout.cut() || stderr.cut() || result.Truncated,
		LimitsHit: append([]string{}, result.LimitsHit...), Denials: append([]nsjail.Denial{}, result.Denials...), Notes: []string{},
	}
	if len(o.LimitsHit) == 0 && (o.Status == nsjail.StatusTimeout || o.Status == nsjail.StatusOutput) {
		o.LimitsHit = append(o.LimitsHit, string(o.Status))
	}
	if stdout.overLimit() || stderr.overLimit() {
		o.LimitsHit = append(o.LimitsHit, string(nsjail.StatusOutput))
	}
	lines := report.Lines(result)
	if result.ExitCode == 0 {
		lines = append(lines, report.Denials(result)...)
	}
	// The advice names flags, which only the operator can change.
	reword := strings.NewReplacer("; raise it with", "; the server's operator sets the most with", "; allow it with", "; only the server's operator can allow it, with")
	for _, line := range lines {
		o.Notes = append(o.Notes, "Sandbox: "+reword.Replace(line)+".")
	}
	switch {
	case o.Status == nsjail.StatusDisk:
		o.Notes = append(o.Notes, "Every process in the sandbox was killed. Its files are still there; remove some before writing more.")
	case o.Status == nsjail.StatusSignaled:
		o.Notes = append(o.Notes, "Killed by "+o.Signal+".")
	case o.Status == nsjail.StatusExited && o.ExitCode != 0:
		o.Notes = append(o.Notes, fmt.Sprintf("Exit code %d.", o.ExitCode))
	}
	if o.Truncated {
		o.Notes = append(o.Notes, "Only the start and end of the output are shown. To see it all, send it to a file and use read_file.")
	}
	return o
}

// toolResult says the same as text, for clients that show a model nothing else.
func (o *outcome) toolResult() *sdk.CallToolResult {
	var text string
	for _, section := range [][2]string{{"", o.Stdout}, {"[value]\n", o.Value}, {"[stderr]\n", o.Stderr}, {"[result]\n", strings.Join(o.Notes, "\n")}} {
		if section[1] != "" {
			text += section[0] + strings.TrimSuffix(section[1], "\n") + "\n"
		}
	}
	result := textResult(cmp.Or(text, "Finished with no output."))
	result.IsError = o.ExitCode != 0 && !o.expected
	for _, image := range o.pictures {
		result.Content = append(result.Content, image)
	}
	return result
}

func textResult(text string) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}
}

// clipBytes is how much is kept of each end of a long stream.
const clipBytes = 8 << 10

// A clip keeps the head and the tail of what is written to it.
type clip struct {
	head, tail []byte
	total      int64
	// maxBytes, unless it is 0, bounds the head and tail together.
	maxBytes int64
}

func (c *clip) endBytes() int {
	if c.maxBytes == 0 {
		return clipBytes
	}
	return int(min(clipBytes, (c.maxBytes+1)/2))
}

func (c *clip) overLimit() bool { return c.maxBytes > 0 && c.total > c.maxBytes }

func (c *clip) Write(data []byte) (int, error) {
	c.total += int64(len(data))
	n := min(len(data), c.endBytes()-len(c.head))
	c.head = append(c.head, data[:n]...)
	c.tail = append(c.tail, data[n:]...)
	c.tail = slices.Delete(c.tail, 0, max(len(c.tail)-c.endBytes(), 0))
	return len(data), nil
}

func (c *clip) cut() bool { return c.total > 2*int64(c.endBytes()) }

func (c *clip) String() string {
	text := string(c.head) + string(c.tail)
	if c.cut() {
		head, tail := interpreter.WholeRunes(c.head), c.tail
		for i := 1; i < utf8.UTFMax && len(tail) > 0 && !utf8.RuneStart(tail[0]); i++ {
			tail = tail[1:]
		}
		text = fmt.Sprintf("%s\n[... %d bytes left out ...]\n%s", head, c.total-int64(len(head)+len(tail)), tail)
	}
	return strings.ToValidUTF8(text, "\ufffd")
}
