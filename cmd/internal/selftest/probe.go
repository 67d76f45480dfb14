package selftest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// Probe is the program under test. It runs both unconfined and in the sandbox.
func Probe(args []string) error {
	switch {
	case len(args) == 3 && args[0] == "try":
		return tryFrom(args[1], args[2])
	case len(args) == 4 && args[0] == "flood":
		return flood(args[1], args[2], args[3])
	case len(args) == 2 && args[0] == "detach":
		words := probeArgs("linger", args[1])
		child := exec.Command(words[0], words[1:]...)
		child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		if err := child.Start(); err != nil {
			return err
		}
		fmt.Println(child.Process.Pid)
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	case len(args) == 2 && args[0] == "wasm":
		return runModule(args[1])
	case len(args) == 2 && args[0] == "linger":
		time.Sleep(time.Minute)
		return nil
	case len(args) == 1 && args[0] == "wait":
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}
	return errors.New("no such probe")
}

// tryFrom prints a verdict for each attempt from the one numbered first.
func tryFrom(first, encoded string) error {
	var t targets
	start, err := strconv.Atoi(first)
	if err = errors.Join(err, json.Unmarshal([]byte(encoded), &t)); err != nil {
		return err
	}
	// Otherwise the attempts on the share would fail for the wrong reason.
	if err := t.read(t.Shared + "/file"); err != nil {
		return fmt.Errorf("the probe cannot read its share: %w", err)
	}
	for _, attempt := range attempts()[start:] {
		if err := json.NewEncoder(os.Stdout).Encode(verdictOf(attempt.try(&t))); err != nil {
			return err
		}
	}
	return nil
}
