package pid1

import (
	"os"
	"runtime/coverage"
)

// This file is added to a copy of the source, and only there. PID 1 has no GOCOVERDIR, and by its
// end it has left the host's files and may open none, so it opens this one as it starts.

var (
	countersPath string // set by the linker
	countersFile *os.File
)

func init() {
	if os.Getpid() == 1 {
		countersFile, _ = os.OpenFile(countersPath, os.O_WRONLY, 0)
	}
}

// afterCounters wraps each os.Exit of this package. The test fails if nothing was written.
func afterCounters(exit func(int)) func(int) {
	if countersFile != nil {
		_ = coverage.WriteCounters(countersFile)
	}
	return exit
}
