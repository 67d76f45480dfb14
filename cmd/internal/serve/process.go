package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

const (
	// rememberEnd is how long a client can still connect to a command that has ended, to learn how.
	rememberEnd = 30 * time.Second
	// lastOutput is how long a killed command's pipes are still read, if others hold them open.
	lastOutput = 200 * time.Millisecond
)

// Why the server killed a command.
var (
	errCallTimeout = errors.New("the call's timeout")
	errTimeLimit   = errors.New("the server's --timeout")
	errOutputLimit = errors.New("the server's --max-output")
)

// A process is a command and its listeners. It outlives the call that started it.
type process struct {
	*pool.Process
	box *box
	tag string
	// config and endedAt are under the box's mutex.
	config  commandConfig
	endedAt time.Time
	kill    context.CancelCauseFunc
	// stopWaiting lets the command end without waiting for its pipes to close.
	stopWaiting func()
	// writing is held for a write to the input, which may outlast its call.
	writing chan struct{}

	// mutex guards listeners, which is nil after the end. The fields that follow are set by then.
	mutex     sync.Mutex
	listeners map[*listener]bool
	end       object
	err       error
	killedBy  error
}

// A listener gets a command's output from when it is attached. Output with no listener is lost.
type listener struct {
	// chunks is closed at the end, or when the listener is dropped.
	chunks  chan chunk
	dropped error
	gone    chan struct{}
}

type chunk struct {
	stream string
	data   []byte
}

func newListener() *listener {
	return &listener{chunks: make(chan chunk, maxUnreadChunks), gone: make(chan struct{})}
}

// start kills the command after timeout, unless that is 0.
func (b *box) start(command pool.Command, request startRequest, timeout time.Duration, first *listener) (*process, error) {
	if err := b.commands.take(); err != nil {
		return nil, err
	}
	ctx, kill := context.WithCancelCause(context.Background())
	started, err := b.Start(ctx, command)
	if err != nil {
		kill(nil)
		b.commands.release()
		return nil, err
	}
	waiting, stopWaiting := context.WithCancel(ctx)
	p := &process{Process: started, box: b, tag: request.Tag, config: request.Process, kill: kill, stopWaiting: stopWaiting,
		writing: make(chan struct{}, 1), listeners: map[*listener]bool{first: true}}
	b.mutex.Lock()
	b.forgetEnded()
	b.processes[p.Pid] = p
	b.mutex.Unlock()
	go func() {
		defer b.commands.release()
		defer kill(nil)
		for cause, after := range map[error]time.Duration{errCallTimeout: timeout, errTimeLimit: b.limits.time} {
			if after > 0 {
				defer time.AfterFunc(after, func() { kill(cause) }).Stop()
			}
		}
		p.follow(ctx, waiting)
	}()
	return p, nil
}

// forgetEnded needs the mutex. A flood of short commands is forgotten sooner.
func (b *box) forgetEnded() {
	keep := rememberEnd
	if len(b.processes) > 4*maxCommands {
		keep = 0
	}
	maps.DeleteFunc(b.processes, func(_ int, p *process) bool { return !p.endedAt.IsZero() && time.Since(p.endedAt) > keep })
}

// follow returns once the program has ended and its pipes have closed. They are read until then even
// if the end has been told, since closing them would send SIGPIPE to what the command left running.
func (p *process) follow(ctx, waiting context.Context) {
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		if p.Stderr == nil {
			p.pump("pty", p.Stdout)
			return
		}
		var other sync.WaitGroup
		other.Go(func() { p.pump("stderr", p.Stderr) })
		p.pump("stdout", p.Stdout)
		other.Wait()
	}()
	result, err := p.Wait()
	if p.Stdin != nil {
		p.Stdin.Close()
	}
	select {
	case <-drained:
	case <-waiting.Done():
		select {
		case <-drained:
		case <-time.After(lastOutput):
		}
	}
	if result != nil && result.Status != nsjail.StatusError && !errors.Is(err, pool.ErrEnded) {
		err = nil
	}
	p.finish(result, err, context.Cause(ctx))
	<-drained
}

func (p *process) finish(result *nsjail.Result, err error, killedBy error) {
	p.box.mutex.Lock()
	p.config, p.endedAt = commandConfig{}, time.Now()
	p.box.mutex.Unlock()
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.err, p.killedBy = err, killedBy; err == nil {
		p.end = describeEnd(result, killedBy)
	}
	for l := range p.listeners {
		close(l.chunks)
	}
	p.listeners = nil
}

// failure is why an ended command has no end event, if it has none.
func (p *process) failure() error {
	if p.box.ended() {
		return pool.ErrEnded
	}
	return p.err
}

var limitFlags = map[nsjail.Status]string{nsjail.StatusMemory: "--memory", nsjail.StatusCPUTime: "--cpu-time", nsjail.StatusDisk: "--disk"}

// describeEnd words an end as package os does, which is what the SDKs' callers match.
func describeEnd(result *nsjail.Result, killedBy error) object {
	status, code, why := "signal: killed", -1, ""
	switch {
	case killedBy == errTimeLimit, killedBy == errOutputLimit:
		why = ", at " + killedBy.Error()
	case limitFlags[result.Status] != "":
		why = ", at the server's " + limitFlags[result.Status]
	case result.Status == nsjail.StatusExited:
		status, code = fmt.Sprint("exit status ", result.ExitCode), result.ExitCode
	case result.Status == nsjail.StatusSignaled:
		status = "signal: " + syscall.Signal(result.ExitCode-128).String()
	}
	end := object{"exitCode": code, "exited": code >= 0, "status": status}
	if code != 0 {
		end["error"] = status + why
	}
	return end
}

func (p *process) pump(stream string, pipe io.ReadCloser) {
	defer pipe.Close()
	buffer := make([]byte, chunkBytes)
	for left := cmp.Or(p.box.limits.output, math.MaxInt64); ; {
		n, err := pipe.Read(buffer)
		if int64(n) > left {
			p.kill(errOutputLimit)
			n, err = int(left), errOutputLimit
		}
		left -= int64(n)
		if n > 0 {
			p.broadcast(chunk{stream, slices.Clone(buffer[:n])})
		}
		if err != nil {
			return
		}
	}
}

// broadcast holds the program back for a slow listener, but not for longer than maxStall.
func (p *process) broadcast(next chunk) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for l := range p.listeners {
		select {
		case l.chunks <- next:
		case <-l.gone:
		case <-time.After(maxStall):
			l.dropped = refuse(http.StatusTooManyRequests, "the command's output went unread for %v, so this stream lost the rest; "+
				"the command goes on, and you can connect to it again", maxStall)
			close(l.chunks)
			delete(p.listeners, l)
		}
	}
}

func (p *process) attach(l *listener) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.listeners == nil {
		close(l.chunks)
		return
	}
	p.listeners[l] = true
}

func (p *process) detach(l *listener) {
	close(l.gone) // first, since a broadcast may hold the mutex while it waits for l
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delete(p.listeners, l)
}

// write waits while the program does not read, but no longer than the call lasts.
func (p *process) write(ctx context.Context, in input) error {
	if p.Stdin == nil {
		return invalid("the command takes no input; start it with stdin: true")
	}
	select {
	case p.writing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	written := make(chan error, 1)
	go func() {
		defer func() { <-p.writing }()
		_, err := p.Stdin.Write(append(in.Stdin, in.Pty...))
		written <- err
	}()
	select {
	case err := <-written:
		if err != nil {
			return invalid("the command's input is closed")
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
