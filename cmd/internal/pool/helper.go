package pool

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail/hosted"
)

// A helperCopy is the jailctl that file calls run. It is made when it is first needed.
type helperCopy struct {
	shared bool

	mutex   sync.Mutex
	program *os.File
	closed  bool
}

var sharedHelper = helperCopy{shared: true}

func (h *helperCopy) open() (_ *os.File, err error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.closed {
		return nil, ErrEnded
	} else if h.program == nil {
		helper, _ := sandbox.Programs()
		h.program, err = hosted.SealHelper(helper, h.shared)
	}
	return h.program, err
}

func (h *helperCopy) close() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.closed = true; h.program != nil {
		h.program.Close()
	}
}

// startJob turns to a copy of the sandbox's own if the shared one may not be executed. A jailctl that is not static
// runs a sandbox's loader, and so its code, which under an ordinary user owns the copy and can change its mode.
func (s *Sandbox) startJob(ctx context.Context, command hosted.Command) (process *hosted.Process, err error) {
	for _, helper := range []*helperCopy{&sharedHelper, &s.ownHelper} {
		command.Job = &hosted.Job{Name: FilesJob}
		if command.Job.Program, err = helper.open(); err != nil {
			break
		} else if process, err = s.hosted.Start(ctx, command); !errors.Is(err, fs.ErrPermission) {
			break
		}
	}
	return process, err
}
