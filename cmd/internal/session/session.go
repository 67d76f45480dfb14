// Package session keeps a lasting sandbox in a process of its own.
package session

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"reflect"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/state"
)

// A request goes to the daemon's stdin. It is not in its arguments, where
// every user could read the values of --env for as long as it lives.
type request struct {
	Policy nsjail.Policy
	Idle   time.Duration
}

// A reply comes from its stdout: any number of warnings, then an ID or an error.
type reply struct{ Warning, ID, Error string }

// Start starts a daemon that serves a session, and returns the session's ID.
// The daemon has none of the caller's descriptors, nor its terminal.
func Start(policy nsjail.Policy, idle time.Duration, warn func(string)) (id string, err error) {
	text, err := json.Marshal(request{policy, idle})
	var same request
	if err != nil || json.Unmarshal(text, &same) != nil || !reflect.DeepEqual(same.Policy, policy) {
		return "", errors.New("a session's flags must be UTF-8; rename the file, or pass the variable by name with --env NAME")
	}
	if err := unix.CloseRange(3, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return "", fmt.Errorf("close the caller's descriptors: %w; jail needs Linux 5.13 or later", err)
	}
	self, _ := sandbox.Programs()
	daemon := exec.Command(self, "internal", nsjail.Version, "session")
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	daemon.Stdin = bytes.NewReader(text)
	replies, err := daemon.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := daemon.Start(); err != nil {
		return "", err
	}
	for decoder := json.NewDecoder(replies); ; {
		var got reply
		switch err := decoder.Decode(&got); {
		case err != nil:
			return "", errors.Join(errors.New("the session's process ended before the sandbox was built"), daemon.Wait())
		case got.Error != "":
			_ = daemon.Wait()
			return "", errors.New(got.Error)
		case got.ID != "":
			return got.ID, nil
		}
		warn(got.Warning)
	}
}

// Serve is the daemon's main function. It returns when the session has ended.
func Serve() error {
	var asked request
	if err := json.NewDecoder(os.Stdin).Decode(&asked); err != nil {
		return err
	}
	// Once the caller of Start has exited, a reply must fail without killing the daemon.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	replies := json.NewEncoder(os.Stdout)
	err := serve(asked, replies)
	if err != nil {
		_ = replies.Encode(reply{Error: err.Error()})
	}
	return err
}

func serve(asked request, replies *json.Encoder) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	// The folder must be there by now, to be hidden in any share that shows it.
	if _, err := state.Sessions.Make(); err != nil {
		return err
	}
	template := sandbox.Command(context.Background(), asked.Policy, "")
	template.Warn = func(warning string) { _ = replies.Encode(reply{Warning: warning}) }
	session, err := nsjail.StartSession(context.Background(), template)
	if err != nil {
		return err
	}
	defer func() { _, _ = session.Close() }()
	go func() {
		<-signals
		_, _ = session.Close()
	}()
	_, err = session.Serve(asked.Idle, func() {
		if replies.Encode(reply{ID: session.ID()}) != nil {
			_, _ = session.Close() // nobody has learnt its ID, so nobody could stop it
		}
	})
	return err
}
