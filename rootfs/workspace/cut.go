package workspace

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A Cut is an event that may have left files half written: processes were
// killed, or a disk was full. A file that is written after it is whole again.
type Cut struct {
	// Open are the paths, inside the sandbox, that were open for writing.
	Open []string
	// Since, if set, also makes suspect each file written from then on whose size is a
	// multiple of the block size, since a full disk or a lost buffer ends a file there.
	Since time.Time
	// Lasting says that the event is not over. A later Cut with the same Since ends it.
	Lasting bool
}

// cutLine is a Cut as it is stored, one to a line.
type cutLine struct {
	Open    []Text `json:"open,omitempty"`
	SinceNS int64  `json:"since_ns,omitempty"`
	UntilNS int64  `json:"until_ns"`
}

// maxCutLog bounds the log, which a program can add to by having its commands killed.
const maxCutLog = 16 << 20

// LogCut appends an event that has just happened. If that fails, as on a full
// disk, there is nobody to tell: the diff still shows each file as it is.
func LogCut(log *os.File, cut Cut) {
	line := cutLine{Open: convert[Text](slices.Compact(slices.Sorted(slices.Values(cut.Open)))), UntilNS: time.Now().UnixNano()}
	if !cut.Since.IsZero() {
		line.SinceNS = cut.Since.UnixNano()
	}
	if cut.Lasting {
		line.UntilNS = math.MaxInt64
	}
	text, _ := json.Marshal(line)
	var stat unix.Stat_t
	if unix.Fstat(int(log.Fd()), &stat) == nil && stat.Size+int64(len(text)) < maxCutLog {
		_, _ = log.Write(append([]byte("\n"), text...)) // the line before may be half written
	}
}

// cuts are the events of one run.
type cuts struct {
	// open and spans give the end of the last event, by path and by its start.
	open  map[string]int64
	spans map[int64]int64
}

// readCuts strips prefix, which is [Run.CutPrefix], from the paths in the log.
func readCuts(log *os.File, prefix string) cuts {
	c := cuts{map[string]int64{}, map[int64]int64{}}
	text, _ := io.ReadAll(io.NewSectionReader(log, 0, maxCutLog)) // a nil log reads as empty
	for text := range bytes.Lines(text) {
		var line cutLine
		if json.Unmarshal(text, &line) != nil {
			continue
		}
		for _, path := range line.Open {
			c.open[strings.TrimPrefix(string(path), prefix)] = line.UntilNS
		}
		if line.SinceNS != 0 {
			c.spans[line.SinceNS] = line.UntilNS
		}
	}
	return c
}

// whySuspect says why a file may be half written, or returns "". inside is its path in the sandbox.
func (c cuts) whySuspect(inside string, file *entry) string {
	// The smallest block of a disk, and how far a file's times may lag behind the clock.
	const block, lag = 1024, int64(10 * time.Millisecond)
	written := file.stat.Ctim.Nano()
	// The log has each path as /proc showed it for the process that had the file open.
	// Under gVisor that is its file server, which has the sandbox's root at /root.
	// A pending run does not record its isolation level, so both forms are tried.
	if written <= max(c.open[inside], c.open["/root"+inside]) {
		return "it was open for writing when its process was killed, so it may be cut short"
	}
	for since, until := range c.spans {
		if file.stat.Size%block == 0 && since-lag <= written && written <= until {
			return "it was written as the disk or memory ran out, or as the sandbox was killed, so it may be cut short"
		}
	}
	return ""
}
