package serve

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

type commandConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct{ Cols, Rows uint16 }
}

func (t *terminal) size() pool.Size { return pool.Size{Columns: t.Size.Cols, Rows: t.Size.Rows} }

type startRequest struct {
	Process commandConfig
	Pty     *terminal
	Stdin   *bool
	Tag     string
}

// folder makes a working folder absolute. Only the ordinary user's is left to the policy when it is not given.
func (c call) folder(given string) string {
	home := "/home/user"
	if c.root {
		home = "/root"
	}
	switch {
	case path.IsAbs(given), given == "" && !c.root:
		return given
	case given == "~", strings.HasPrefix(given, "~/"):
		return home + given[1:]
	}
	return path.Join(home, given)
}

func (c call) command(request startRequest) (pool.Command, error) {
	config := request.Process
	variables, err := assignments(config.Envs)
	command := pool.Command{Args: append([]string{config.Cmd}, config.Args...), Env: append(c.box.environment(), variables...),
		Dir: c.folder(config.Cwd), Root: c.root, Stdin: !isFalse(request.Stdin)}
	if request.Pty != nil {
		command.Terminal = new(request.Pty.size())
	}
	if config.Cmd == "" || strings.Contains(strings.Join(command.Args, "")+command.Dir, "\x00") {
		return command, invalid("a command needs a program, and neither its words nor its folder may hold a NUL")
	} else if len(request.Tag) > maxTagBytes {
		return command, invalid("a command's tag may be at most %d bytes", maxTagBytes)
	}
	return command, err
}

func startCommand(c call, request startRequest, out *stream) error {
	command, err := c.command(request)
	if err != nil {
		return err
	}
	milliseconds, err := strconv.ParseUint(cmp.Or(c.Header.Get("Connect-Timeout-Ms"), "0"), 10, 40)
	if err != nil {
		return invalid("Connect-Timeout-Ms must be a number of milliseconds")
	}
	first := newListener()
	p, err := c.box.start(command, request, time.Duration(milliseconds)*time.Millisecond, first)
	if err != nil {
		return startError(err)
	}
	if err := p.relay(c, first, out); err != nil {
		return err
	} else if p.killedBy == errCallTimeout { // after an end event, the SDKs would report an exit
		return refuse(http.StatusGatewayTimeout, "the command was killed at its timeout of %d ms", milliseconds)
	}
	return out.send(event("end", p.end))
}

// startError passes on the words about a folder that cannot be entered, whose path is the client's own.
func startError(err error) error {
	if setup, failed := errors.AsType[*nsjail.SetupError](err); failed && setup.Step == nsjail.StepChdir {
		return invalid("%v", err)
	}
	return err
}

func connectCommand(c call, request struct{ Process selector }, out *stream) error {
	p, err := c.box.process(request.Process, true)
	if err != nil {
		return err
	}
	l := newListener()
	p.attach(l)
	if err := p.relay(c, l, out); err != nil {
		return err
	}
	return out.send(event("end", p.end))
}

func event(kind string, fields object) object { return object{"event": object{kind: fields}} }

// relay sends every event but the last, and returns nil once the command has ended.
func (p *process) relay(c call, l *listener, out *stream) error {
	defer p.detach(l)
	err := out.send(event("start", object{"pid": p.Pid}))
	for err == nil {
		select {
		case <-c.Context().Done():
			return c.Context().Err()
		case <-out.quiet.C:
			err = out.send(event("keepalive", object{}))
		case next, more := <-l.chunks:
			if !more && l.dropped != nil {
				return l.dropped
			} else if !more {
				return p.failure()
			}
			err = out.send(event("data", object{next.stream: next.data}))
		}
	}
	return err
}

// A selector names a command by its pid, or else by its tag.
type selector struct {
	Pid int
	Tag string
}

func (b *box) process(which selector, evenEnded bool) (*process, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.forgetEnded()
	var found *process
	for _, p := range b.processes {
		named := p.Pid == which.Pid || which.Pid == 0 && which.Tag != "" && p.tag == which.Tag
		if named && (p.endedAt.IsZero() || evenEnded && found == nil) {
			found = p
		}
	}
	if found == nil {
		return nil, noProcess(which)
	}
	return found, nil
}

func noProcess(which selector) error {
	if which.Pid == 0 {
		return refuse(http.StatusNotFound, "no command has the tag %.100q", which.Tag)
	}
	return refuse(http.StatusNotFound, "no command has the pid %d; it may have ended", which.Pid)
}

func listCommands(c call, _ struct{}) (object, error) {
	c.box.mutex.Lock()
	defer c.box.mutex.Unlock()
	running := []object{}
	for _, pid := range slices.Sorted(maps.Keys(c.box.processes)) {
		if p := c.box.processes[pid]; p.endedAt.IsZero() {
			info := object{"pid": pid, "config": p.config}
			if p.tag != "" {
				info["tag"] = p.tag
			}
			running = append(running, info)
		}
	}
	return object{"processes": running}, nil
}

type input struct{ Stdin, Pty []byte }

func sendInput(c call, request struct {
	Process selector
	Input   input
}) (object, error) {
	p, err := c.box.process(request.Process, false)
	if err != nil {
		return nil, err
	}
	return object{}, p.write(c.Context(), request.Input)
}

func streamInput(c call, out *stream) error {
	// Otherwise net/http would wait for the rest of the body before it sent an error.
	if err := http.NewResponseController(out.w).EnableFullDuplex(); err != nil {
		return err
	}
	out.w.Header().Set("Connection", "close")
	var p *process
	for {
		var frame struct {
			Start *struct{ Process selector }
			Data  *struct{ Input input }
		}
		chargeOf(c.Request).release() // the last frame has been written
		err := readFrame(charged(c.Request, c.Body), &frame)
		switch {
		case err == io.EOF:
			return out.send(object{})
		case err != nil:
		case frame.Start != nil:
			p, err = c.box.process(frame.Start.Process, false)
		case frame.Data != nil && p == nil:
			err = invalid("the first frame must name the command")
		case frame.Data != nil:
			err = p.write(c.Context(), frame.Data.Input)
		}
		if err != nil {
			return err
		}
	}
}

func closeStdin(c call, request struct{ Process selector }) (object, error) {
	p, err := c.box.process(request.Process, false)
	if err != nil {
		return nil, err
	} else if p.Stderr == nil {
		return nil, invalid("a terminal's input cannot be closed; send it Ctrl-D")
	} else if p.Stdin != nil {
		p.Stdin.Close()
	}
	return object{}, nil
}

func sendSignal(c call, request struct {
	Process selector
	Signal  any
}) (object, error) {
	var signal syscall.Signal
	switch request.Signal { // protobuf's JSON gives an enum by name or by number
	case "SIGNAL_SIGKILL", float64(syscall.SIGKILL):
		signal = syscall.SIGKILL
	case "SIGNAL_SIGTERM", float64(syscall.SIGTERM):
		signal = syscall.SIGTERM
	default:
		return nil, invalid("the signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM")
	}
	p, err := c.box.process(request.Process, false)
	if err != nil {
		return nil, err
	}
	if err := p.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return nil, err
	}
	p.stopWaiting()
	if signal == syscall.SIGKILL {
		_, _ = p.Wait() // so that the caller's next command finds it gone
	}
	return object{}, nil
}

func resize(c call, request struct {
	Process selector
	Pty     *terminal
}) (object, error) {
	p, err := c.box.process(request.Process, false)
	if err == nil && request.Pty != nil {
		err = p.Resize(request.Pty.size())
	}
	return object{}, err
}
