// Package report turns a run's result into messages for people.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/nsjail"
)

// Printable escapes whatever in text could steer a terminal or forge a line.
func Printable(text string) string {
	var out strings.Builder
	for text != "" {
		c, size := utf8.DecodeRuneInString(text)
		if strconv.IsGraphic(c) && (c != utf8.RuneError || size > 1) {
			out.WriteRune(c)
		} else {
			quoted := strconv.Quote(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}

// Say writes one line to stderr in a program's name.
func Say(program, message string) { fmt.Fprintf(os.Stderr, "%s: %s\n", program, Printable(message)) }

// JSON writes a value as one line.
func JSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Duration converts the milliseconds of a result.
func Duration(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }

// Lines describes the limits and denials that may explain how a run ended. A clean run has none.
func Lines(result *nsjail.Result) (lines []string) {
	if ending := ending(result); ending != "" {
		lines = append(lines, ending)
	}
	if slices.Contains(result.LimitsHit, "memory") && result.Status != nsjail.StatusMemory {
		lines = append(lines, "a process was killed at the memory limit of "+flags.FormatSize(result.Limits.MemoryBytes)+"; raise it with --memory")
	}
	if result.ExitCode == 0 {
		return lines
	}
	if slices.Contains(result.LimitsHit, "pids") {
		lines = append(lines, fmt.Sprintf("the limit of %d processes and threads was reached; raise it with --pids", result.Limits.Pids))
	}
	if slices.Contains(result.LimitsHit, "disk") && result.Status != nsjail.StatusDisk {
		lines = append(lines, "the scratch space of "+flags.FormatSize(result.Limits.DiskBytes)+" was full; raise it with --disk")
	}
	return append(lines, Denials(result)...)
}

// Denials describes only the first few, to keep a noisy failure readable.
func Denials(result *nsjail.Result) (lines []string) {
	const maxDenialLines = 8
	for i, denial := range result.Denials {
		if i == maxDenialLines {
			return append(lines, fmt.Sprintf("and %d more denials; --json lists them", len(result.Denials)-i))
		}
		lines = append(lines, Denial(denial))
	}
	return lines
}

func Denial(denial nsjail.Denial) string {
	line := "refused " + denial.Kind + " " + denial.What
	if denial.Kind == "file" {
		line = denial.What + " is on the host but not in the sandbox"
	}
	if denial.Hint != "" {
		line += "; allow it with " + denial.Hint
	}
	return line
}

func ending(result *nsjail.Result) string {
	switch limits := result.Limits; result.Status {
	case nsjail.StatusError:
		return result.Error
	case nsjail.StatusTrap:
		return "the module trapped: " + result.Trap
	case nsjail.StatusTimeout:
		return "ended at the time limit of " + Duration(limits.TimeoutMS).String() + "; raise it with --timeout"
	case nsjail.StatusCPUTime:
		return "ended at the CPU time limit of " + Duration(limits.CPUTimeMS).String() + "; raise it with --cpu-time"
	case nsjail.StatusMemory:
		return "ended at the memory limit of " + flags.FormatSize(limits.MemoryBytes) + "; raise it with --memory"
	case nsjail.StatusDisk:
		return "ended at the disk limit of " + flags.FormatSize(limits.DiskBytes) + "; raise it with --disk"
	case nsjail.StatusOutput:
		return "ended at the output limit of " + flags.FormatSize(limits.MaxOutputBytes) + "; raise it with --max-output"
	}
	return ""
}
