package selftest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// lingering bounds the life of a probe that waits to be killed.
const lingering = 2 * time.Minute

// Probe is the program under test. It runs both unconfined and in the sandbox.
// One that waits prints a line first.
func Probe(args []string) error {
	switch {
	case len(args) == 4 && args[0] == "try":
		return tryFrom(args[1], args[2], args[3])
	case len(args) == 4 && args[0] == "flood":
		return flood(args[1], args[2], args[3])
	case len(args) == 2 && args[0] == "wasm":
		return runModule(args[1])
	case len(args) == 2 && args[0] == "supervise":
		return supervise(args[1])
	case len(args) == 1 && args[0] == "spin":
		go spinAndTell()
		return awaitEOF()
	case len(args) == 1 && args[0] == "wait":
		return awaitEOF()
	case len(args) == 2 && args[0] == "linger":
		return linger()
	case len(args) == 3 && args[0] == "detach":
		if _, err := detach(args[1]); err != nil {
			return err
		}
		return choose(args[2] == "linger", linger, awaitEOF)()
	}
	return errors.New("no such probe")
}

func awaitEOF() error {
	fmt.Println(kernelRelease())
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func linger() error {
	fmt.Println()
	time.Sleep(lingering)
	return nil
}

// detach starts a lingering probe in a Unix session of its own, and returns once that runs.
func detach(mark string) (*os.Process, error) {
	args := probeArgs("linger", mark)
	child := exec.Command(args[0], args[1:]...)
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdout, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err == nil {
		_, err = stdout.Read(make([]byte, 1))
	}
	return child.Process, err
}
