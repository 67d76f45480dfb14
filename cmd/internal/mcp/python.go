package mcp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // for kernel.py
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jail/jail/nsjail"
)

//go:embed kernel.py
var kernelSource string

// A python is a running kernel.py.
type python struct {
	cmd            *nsjail.Cmd
	kill           context.CancelFunc
	requests       io.Writer
	stdout, stderr *cellStream
	flooded        chan struct{}
	// result and err are set once dead is closed.
	dead   chan struct{}
	result *nsjail.Result
	err    error
}

func (b *box) startPython() *python {
	ctx, kill := context.WithCancel(context.Background())
	reader, writer := io.Pipe()
	token := rand.Text()
	p := &python{
		cmd:  b.session.Command(ctx, "python3", "-u", "-c", kernelSource),
		kill: kill, requests: writer, flooded: make(chan struct{}, 1), dead: make(chan struct{}),
	}
	stream := func() *cellStream {
		return &cellStream{token: []byte(token), ended: make(chan []byte, 1), flooded: p.flooded, maxBytes: b.maxOutput, output: clip{maxBytes: b.truncateAt}}
	}
	p.stdout, p.stderr = stream(), stream()
	p.cmd.Stdin = io.MultiReader(strings.NewReader(token+"\n"), reader)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Policy.CPUTime = p.stdout, p.stderr, b.cpuTime
	_ = p.cmd.Start() // Wait gives the error as a result
	go func() {
		p.result, p.err = p.cmd.Wait()
		kill()
		reader.Close()
		close(p.dead)
	}()
	return p
}

// runPython runs one cell, after any that came before it.
func (b *box) runPython(ctx context.Context, code string, timeout time.Duration) (*outcome, error) {
	select {
	case b.pythonTurn <- struct{}{}:
		defer func() { <-b.pythonTurn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	var notes []string
	if b.python != nil && isClosed(b.python.dead) {
		b.python = nil
		notes = append(notes, "Python had ended since the last call, so this ran in a new one, without the earlier variables.")
	}
	if b.python == nil {
		b.python = b.startPython()
	}
	p, earlier, began := b.python, b.session.Denials(), time.Now()
	result, figures := p.runCell(ctx, code, timeout)
	if isClosed(p.dead) && errors.Is(p.err, nsjail.ErrSessionEnded) {
		return nil, errors.New(b.whyEnded())
	}
	result.Error = b.server.redact.Text(result.Error)
	result.WallMS = float64(time.Since(began).Microseconds()) / 1e3
	result.Limits.TimeoutMS, result.Limits.MaxOutputBytes = timeout.Seconds()*1e3, b.maxOutput
	result.Denials = denialsSince(earlier, b.session.Denials())
	if isClosed(p.dead) {
		b.python = nil
		if result.Status != nsjail.StatusError {
			notes = append(notes, "Python ended, so its variables are lost. Files are kept.")
		}
	} else if result.Status != nsjail.StatusExited {
		notes = append(notes, "Python was interrupted. Its variables are kept.")
	}
	if len(figures) > 0 { // some clients show a model only the structured result
		notes = append(notes, fmt.Sprintf("Figures returned as images: %d.", len(figures)))
	}
	o := newOutcome(&result, p.stdout.take(), p.stderr.take())
	o.Notes, o.figures = append(o.Notes, notes...), figures
	return o, nil
}

// runCell returns once the cell has ended on both streams, or Python has.
func (p *python) runCell(ctx context.Context, code string, timeout time.Duration) (result nsjail.Result, figures [][]byte) {
	select {
	case <-p.flooded: // by the last cell
	default:
	}
	go func() { _ = json.NewEncoder(p.requests).Encode(code) }() // a Python that has ended shows below

	var deadline, again <-chan time.Time
	if timeout > 0 {
		deadline = time.After(timeout)
	}
	var stopped *nsjail.Result
	var reply []byte
	cancelled, flooded, stdout, stderr := ctx.Done(), p.flooded, p.stdout.ended, p.stderr.ended
	stop := func(status nsjail.Status, exitCode int) {
		stopped, again = &nsjail.Result{Status: status, ExitCode: exitCode}, time.After(0)
		cancelled, flooded, deadline = nil, nil, nil
	}
	for interrupts := 0; stdout != nil || stderr != nil; {
		select {
		case reply = <-stdout:
			stdout = nil
		case <-stderr:
			stderr = nil
		case <-deadline:
			stop(nsjail.StatusTimeout, 124)
		case <-cancelled:
			stop(nsjail.StatusCancelled, 137)
		case <-flooded:
			stop(nsjail.StatusOutput, 137)
		case <-again:
			const maxInterrupts = 6 // for a cell that must stop, before its Python is killed
			interrupts++
			if interrupts > maxInterrupts {
				p.kill()
			}
			_ = p.cmd.Signal(syscall.SIGINT) // it may have just ended
			again = time.After(500 * time.Millisecond)
		case <-p.dead:
			return *cmp.Or(stopped, p.result), nil
		}
	}
	var decoded struct {
		ExitCode int `json:"exit_code"`
		Figures  [][]byte
	}
	if err := json.Unmarshal(reply, &decoded); err != nil {
		p.kill()
		<-p.dead
		return *nsjail.Refusal(errors.New("the code garbled Python's reply, so Python was ended and its variables are lost")), nil
	}
	return *cmp.Or(stopped, &nsjail.Result{Status: nsjail.StatusExited, ExitCode: decoded.ExitCode}), decoded.Figures
}

func denialsSince(earlier, now []nsjail.Denial) []nsjail.Denial {
	for i := range now {
		for _, old := range earlier {
			if old.Kind == now[i].Kind && old.What == now[i].What {
				now[i].Count -= old.Count
			}
		}
	}
	return slices.DeleteFunc(now, func(denial nsjail.Denial) bool { return denial.Count <= 0 })
}

const (
	maxFrameBytes = 4096
	maxReplyBytes = 40 << 20
)

// A cellStream is one of Python's streams. It separates what cells print from the
// lines that kernel.py marks with the token. Code inside can forge those, so
// they decide nothing but what that same code's result says.
type cellStream struct {
	token []byte
	// ended gets a reply at the end of each cell; flooded, a signal once one passes maxBytes.
	ended    chan []byte
	flooded  chan<- struct{}
	maxBytes int64

	mutex   sync.Mutex
	pending []byte // may be the start of a marked line
	reply   []byte
	output  clip
}

func (s *cellStream) Write(data []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.pending = append(s.pending, data...)
	for {
		start := bytes.Index(s.pending, s.token)
		if start < 0 {
			withheld := min(len(s.pending), len(s.token)-1)
			for !bytes.HasPrefix(s.token, s.pending[len(s.pending)-withheld:]) {
				withheld--
			}
			s.print(len(s.pending) - withheld)
			return len(data), nil
		}
		s.print(start)
		frame, rest, whole := bytes.Cut(s.pending[len(s.token):], []byte("\n"))
		switch {
		case len(frame) > maxFrameBytes:
			s.print(len(s.token))
			continue
		case !whole:
			return len(data), nil
		case string(frame) == ".":
			select {
			case s.ended <- s.reply:
			default:
			}
			s.reply = nil
		case len(frame) > 0 && len(s.reply) < maxReplyBytes:
			s.reply = append(s.reply, frame[1:]...)
		}
		s.pending = rest
	}
}

func (s *cellStream) print(n int) {
	_, _ = s.output.Write(s.pending[:n])
	s.pending = s.pending[n:]
	if s.maxBytes > 0 && s.output.total > s.maxBytes {
		select {
		case s.flooded <- struct{}{}:
		default:
		}
	}
}

// take returns what has been printed since it was last called.
func (s *cellStream) take() *clip {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	output := s.output
	s.output = clip{maxBytes: output.maxBytes}
	return &output
}
