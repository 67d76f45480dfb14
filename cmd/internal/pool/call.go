package pool

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/hosted"
)

// A file call is one run of jailctl inside the sandbox, as a command like any other. It reads a
// request, and writes replies, each a line of JSON. A file's bytes follow the one or the other.

// The bounds on one sandbox's file calls. Each call is a process, which counts against its limits.
const (
	maxFileCalls      = 8 // at once; more wait
	maxWatchers       = 16
	maxWatchedFolders = 8192 // by one watcher
	maxListed         = 100_000
	maxListingBytes   = 64 << 20
	maxLineBytes      = 256 << 10
	// maxAttributeBytes is for all of one file's names and values, and keeps its entry within a line.
	maxAttributeBytes = 16 << 10
)

type op string

const (
	opStat    op = "stat"
	opList    op = "list"
	opRead    op = "read"
	opWrite   op = "write"
	opMakeDir op = "mkdir"
	opMove    op = "move"
	opRemove  op = "remove"
	opWatch   op = "watch"
)

type request struct {
	Op       op
	Path, To string
	// User is the name to give the sandbox's own user and group.
	User      string
	Depth     int
	Recursive bool
	WriteOptions
}

// A reply with nothing in it ends a listing, and begins a watch.
type reply struct {
	Entry *Entry    `json:",omitempty"`
	Name  string    `json:",omitempty"`
	Kind  EventKind `json:",omitempty"`
	// A failure is an Errno at the path Name, or the bound that was Passed.
	Errno  syscall.Errno `json:",omitempty"`
	Passed string        `json:",omitempty"`
}

type call struct {
	sandbox *Sandbox
	ctx     context.Context
	cancel  context.CancelFunc
	op      op
	process *hosted.Process
	// replies are hostile, since they come from inside.
	replies    *bufio.Reader
	replyBytes int
	// answered says that the job has no more to do, and so is left to exit. The log would otherwise call it cancelled.
	answered atomic.Bool
}

func (f Files) call(ctx context.Context, r request) (*call, error) {
	s := f.sandbox
	command := hosted.Command{Args: []string{"(file " + string(r.Op) + ")", r.Path}, Dir: "/", Stdin: true, Unbounded: true}
	if r.To != "" {
		command.Args = append(command.Args, r.To)
	}
	if r.User = "sandbox"; s.pool.config.Hosted {
		r.User = hosted.User
	}
	if f.root {
		r.User, command.Env = hosted.Root, []string{"HOME=" + hosted.RootHome}
	}
	if err := cmp.Or(s.checkRunning(), r.check()); err != nil {
		return nil, err
	}
	release, err := s.admit(ctx, r.Op)
	if err != nil {
		return nil, err
	}
	c := &call{sandbox: s, op: r.Op}
	c.ctx, c.cancel = context.WithCancel(ctx)
	if c.process, err = s.startJob(c.ctx, command); err != nil {
		defer c.cancel()
		release()
		return nil, c.explainStart(err)
	}
	// A frozen job cannot die, so its caller is set free by closing the pipes.
	context.AfterFunc(c.ctx, func() {
		c.process.Stdin.Close()
		c.process.Stdout.Close()
	})
	go func() {
		_, _ = c.process.Wait()
		release()
	}()
	c.replies = bufio.NewReaderSize(c.process.Stdout, 16<<10)
	_ = json.NewEncoder(c.process.Stdin).Encode(r) // a job that has gone gives no reply either
	return c, nil
}

func (r *request) check() error {
	if paths := r.Path + r.To; strings.Contains(paths, "\x00") || max(len(r.Path), len(r.To)) >= syscall.PathMax {
		return errorOf(ErrInvalid, "a path must be under %d bytes, and hold no NUL", syscall.PathMax)
	}
	size := len(r.DropAttributes)
	for name, value := range r.Attributes {
		if size += len(name) + len(value); !strings.HasPrefix(name, attributePrefix) || size > maxAttributeBytes {
			return errorOf(ErrInvalid, "a file's attributes must be named %s*, and take at most %d bytes", attributePrefix, maxAttributeBytes)
		}
	}
	return nil
}

func (s *Sandbox) admit(ctx context.Context, op op) (release func(), err error) {
	if op == opWatch {
		select {
		case s.watchers <- struct{}{}:
			return func() { <-s.watchers }, nil
		default:
			return nil, errorOf(ErrFull, "the sandbox already has its limit of %d watchers; stop one", maxWatchers)
		}
	}
	select {
	case s.fileCalls <- struct{}{}:
		return func() { <-s.fileCalls }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// explainStart tells only the operator the cause, which may name a path of the host's.
func (c *call) explainStart(err error) error {
	if c.ctx.Err() != nil || errors.Is(err, ErrEnded) {
		return cmp.Or(c.ctx.Err(), ErrEnded)
	}
	message := "a file call could not start: " + err.Error()
	if errors.As(err, new(*nsjail.ExecError)) {
		message += "; jailctl must be static for an image (build it with make)"
	}
	c.sandbox.pool.config.Say(message)
	return errors.New("the file call could not start; see whether the sandbox is at a limit, or else the server's messages")
}

// ask makes a call that has one reply.
func (f Files) ask(ctx context.Context, r request) (Entry, error) {
	c, err := f.call(ctx, r)
	if err != nil {
		return Entry{}, err
	}
	defer c.Close()
	return c.entry()
}

func (c *call) entry() (Entry, error) {
	r, err := c.next()
	return *cmp.Or(r.Entry, new(Entry)), err
}

func (c *call) next() (r reply, err error) {
	var line []byte
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull) && len(line) < maxLineBytes; {
		var part []byte
		part, err = c.replies.ReadSlice('\n')
		line = append(line, part...)
	}
	if c.replyBytes += len(line); err != nil || json.Unmarshal(line, &r) != nil {
		return reply{}, c.brokeOff()
	}
	switch {
	case r.Errno != 0:
		err = &fs.PathError{Op: string(c.op), Path: r.Name, Err: r.Errno}
	case r.Passed != "":
		err = errorOf(ErrFull, "%s", r.Passed)
	}
	more := c.op == opWatch || c.op == opList && r.Entry != nil || c.op == opRead && r.Entry != nil && r.Entry.Size > 0
	c.answered.Store(err != nil || !more)
	return r, err
}

// brokeOff says why the replies ended early.
func (c *call) brokeOff() error {
	if err := c.ctx.Err(); err != nil {
		return err
	} else if err := c.sandbox.checkRunning(); err != nil {
		return err
	}
	return errors.New("the file call broke off; see whether the file was changing, a program killed the call, or the sandbox is at its limit on memory or processes")
}

// Close kills the job, unless it is about to exit.
func (c *call) Close() error {
	if c.answered.Load() {
		go func() {
			_, _ = c.process.Wait()
			c.cancel()
		}()
	} else {
		c.cancel()
	}
	return nil
}
