// Package engine is what the engines of the isolation levels share. An engine
// is a job of jailctl's that PID 1 starts in the program's place.
//
// It is not an API, and may change in any release.
package engine

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// Accept takes the job from the socket whose number is the engine's argument.
func Accept(args []string) (supervisor wire.EngineConn, job wire.EngineJob, err error) {
	fd, err := strconv.Atoi(strings.Join(args, " "))
	if err != nil {
		return supervisor, job, errors.New("an engine is started by jail --isolation")
	}
	unix.CloseOnExec(fd)
	supervisor.ReadWriteCloser = os.NewFile(uintptr(fd), "supervisor")
	if job, err = supervisor.ReceiveJob(); err != nil {
		return supervisor, job, fmt.Errorf("receive the command: %w", err)
	}
	return supervisor, job, nil
}
