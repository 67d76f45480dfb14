package pid1

import (
	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/rootfs/workspace"
)

// openForWriting is [procfs.StopAndListWrites], if there is a log to tell.
func (s *sandbox) openForWriting(list func() []int, appending bool) (paths []string) {
	if s.cutLog == nil {
		return nil
	}
	return procfs.StopAndListWrites(list, appending)
}

// logCut follows the death of the processes, so that a later write shows a file to be whole again.
func (s *sandbox) logCut(paths []string) {
	if len(paths) > 0 {
		workspace.LogCut(s.cutLog, workspace.Cut{Open: paths})
	}
}
