package interpreter

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

// maxBacklogBytes bounds what is kept, for the next cell, of each stream's output between cells.
const maxBacklogBytes = 64 << 10

// A kernel is the process that holds a context's state.
type kernel struct {
	language Language
	cmd      *nsjail.Cmd
	requests io.Writer
	kill     context.CancelFunc
	killed   <-chan struct{}
	// result and err are set once dead is closed.
	dead   chan struct{}
	result *nsjail.Result
	err    error
	// cells belongs to the cell whose turn it is.
	cells int

	outputs chan output
	mutex   sync.Mutex
	// cellOver is nil between cells, and closed at the end of each.
	cellOver chan struct{}
	backlogs [2]backlog
}

// An output is text or a message from a stream, where stdout is 0 and stderr is 1.
type output struct {
	stream  int
	text    []byte
	message message
}

type backlog struct {
	text    []byte
	dropped int
}

func startKernel(sandbox *pool.Sandbox, language Language, dir string, options Options) (*kernel, error) {
	ctx, kill := context.WithCancel(context.Background())
	args, env := language.command()
	reader, writer := io.Pipe()
	k := &kernel{
		language: language, cmd: sandbox.Session.Command(ctx, args[0], args[1:]...), requests: writer,
		kill: kill, killed: ctx.Done(), dead: make(chan struct{}), outputs: make(chan output),
	}
	k.cmd.Foreign = true
	token := rand.Text()
	var streams [2]*stream
	for i := range streams {
		streams[i] = &stream{
			token:   []byte(token),
			print:   func(text []byte) { k.deliver(output{stream: i, text: bytes.Clone(text)}) },
			receive: func(m message) { k.deliver(output{stream: i, message: m}) },
		}
	}
	k.cmd.Stdin, k.cmd.Stdout, k.cmd.Stderr = io.MultiReader(strings.NewReader(token+"\n"), reader), streams[0], streams[1]
	k.cmd.Policy = nsjail.Policy{Dir: dir, Env: slices.Concat(options.Env, env), CPUTime: options.CPUTime}
	wait := func() {
		k.result, k.err = k.cmd.Wait()
		for _, s := range streams {
			s.pass(len(s.pending))
		}
		kill()
		reader.Close()
		close(k.dead)
	}
	if err := k.cmd.Start(); err != nil {
		wait()
		if setup, failed := errors.AsType[*nsjail.SetupError](err); failed && setup.Step == nsjail.StepChdir {
			errno, _ := errors.AsType[syscall.Errno](err)
			return nil, fmt.Errorf("%w: enter the working folder %q: %w", pool.ErrInvalid, dir, errno)
		}
		return nil, err
	}
	go wait()
	return k, nil
}

func (k *kernel) isDead() bool {
	select {
	case <-k.dead:
		return true
	default:
		return false
	}
}

// deliver waits for the running cell to take an output. Between cells it never
// waits, since that would stop a background process once its pipe was full.
func (k *kernel) deliver(o output) {
	for {
		k.mutex.Lock()
		over := k.cellOver
		if over == nil {
			b := &k.backlogs[o.stream]
			kept := min(len(o.text), maxBacklogBytes-len(b.text))
			b.text, b.dropped = append(b.text, o.text[:kept]...), b.dropped+len(o.text)-kept
			k.mutex.Unlock()
			return
		}
		k.mutex.Unlock()
		select {
		case k.outputs <- o:
			return
		case <-k.killed:
			return
		case <-over:
		}
	}
}

// beginCell turns the streams to k.outputs, and returns what they have printed since the last cell.
func (k *kernel) beginCell() (earlier [2][]byte) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	for i, b := range k.backlogs {
		earlier[i] = b.text
		if b.dropped > 0 {
			earlier[i] = fmt.Appendf(b.text, "\n[... %d bytes printed between cells were left out ...]\n", b.dropped)
		}
	}
	k.cellOver, k.backlogs = make(chan struct{}), [2]backlog{}
	return earlier
}

func (k *kernel) endCell() {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	close(k.cellOver)
	k.cellOver = nil
}
