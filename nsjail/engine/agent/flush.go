package agent

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/wire"
)

// flushMappings sends the host what programs have stored in shared mappings of its files. The kernel holds
// back nothing else, and sync(2) would not wait for FUSE. A file that cannot be written keeps its error for
// the program's own msync(2).
func flushMappings() {
	var proc procfs.Reader
	flushed := map[string]bool{}
	pids, _ := marked(wire.AnyMark)
	for _, pid := range pids {
		for line := range strings.Lines(string(proc.Read(strconv.Itoa(pid) + "/maps"))) {
			var start, end, offset uint64
			var rights, device, inode string
			_, _ = fmt.Sscanf(line, "%x-%x %s %x %s %s", &start, &end, &rights, &offset, &device, &inode)
			if !strings.HasSuffix(rights, "s") || flushed[device+" "+inode] {
				continue
			}
			if fd, err := proc.Open(fmt.Sprintf("%d/map_files/%x-%x", pid, start, end)); err == nil {
				_ = unix.Fdatasync(fd)
				unix.Close(fd)
				flushed[device+" "+inode] = true
			}
		}
	}
}
