package mcp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/interpreter"
	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/nsjail/option"
)

// A box is one client's session.
type box struct {
	server      *Server
	sandbox     *pool.Sandbox
	interpreter *interpreter.Interpreter
	jobs        jobs
	callLimits
	// ended is closed once the session has ended and its result is set.
	ended  chan struct{}
	result *nsjail.Result
	kept   bool
	// endReported says that a call has reported the end.
	endReported atomic.Bool
	// editing keeps one edit_file from undoing another.
	editing sync.Mutex
}

// callLimits bound each tool call, and are 0 where lifted. They are not the
// session's limits, which would bound the whole life of an interpreter.
type callLimits struct {
	wallTime, cpuTime time.Duration
	maxOutput         int64
	// truncateAt takes the place of maxOutput under --truncate.
	truncateAt int64
}

func callLimitsOf(policy nsjail.Policy) callLimits {
	const defaultMaxOutput = 64 << 20 // ends a runaway loop long before the time limit would
	l := callLimits{
		wallTime: max(cmp.Or(policy.Timeout, option.DefaultTimeout), 0), cpuTime: max(policy.CPUTime, 0),
		maxOutput: max(cmp.Or(policy.MaxOutput, defaultMaxOutput), 0),
	}
	if policy.Truncate { // a clip keeps the head and tail, and must see every byte to count the rest
		l.truncateAt, l.maxOutput = l.maxOutput, 0
	}
	return l
}

func (s *Server) startBox() (*box, error) {
	if err := s.kept.checkSpace(); err != nil {
		return nil, err
	}
	sandbox, err := s.pool.Create(context.Background(), pool.Spec{})
	if err != nil {
		return nil, errors.New(s.redact.Text(err.Error()))
	}
	b := &box{server: s, sandbox: sandbox, callLimits: callLimitsOf(s.policy), ended: make(chan struct{})}
	b.interpreter = interpreter.New(sandbox, interpreter.Options{CPUTime: b.cpuTime})
	if s.policy.Keep { // said now, since a client that exits may kill the server before the sandbox ends
		s.say("keeping a new sandbox's changes; once it has ended, review them with " + howToReview(sandbox.Session.ID()))
	}
	go b.awaitEnd()
	return b, nil
}

func (b *box) awaitEnd() {
	defer close(b.ended)
	s := b.server
	result, err := b.sandbox.Wait()
	b.result = result
	if err != nil {
		s.say("a sandbox failed: " + err.Error())
	} else if result.Status == nsjail.StatusDisk {
		s.say("a sandbox was ended, far past the disk limit of " + flags.FormatSize(result.Limits.DiskBytes) + "; raise it with --disk")
	}
	if !s.policy.Keep {
		return
	}
	s.kept.add(result)
	// After a failure they may be kept and yet not listed.
	b.kept = len(result.Changes) > 0 || err != nil && kept.Bytes(result.ID) > 0
	if b.kept {
		s.say("kept the changes; review them with " + howToReview(result.ID))
	}
}

func howToReview(id string) string {
	return "jailctl diff " + id + ", then jailctl apply " + id
}

// whyEnded waits for the sandbox's end, and tells its client of it.
func (b *box) whyEnded() string {
	<-b.ended
	b.endReported.Store(true)
	text := "the sandbox has ended"
	if b.result.Status == nsjail.StatusDisk {
		text += " far past the disk limit of " + flags.FormatSize(b.result.Limits.DiskBytes)
	}
	text += ", and its files and variables with it"
	if b.kept {
		text += "; its changes are kept, for a person to review with jailctl diff " + b.result.ID
	}
	return text + "; call again to get a new one"
}

// explain words a failure of the sandbox's for a client.
func (b *box) explain(err error) error {
	if errors.Is(err, pool.ErrEnded) {
		return errors.New(b.whyEnded())
	}
	return errors.New(b.server.redact.Text(err.Error()))
}

// finish waits for a command that was started, or that failed to.
func (b *box) finish(cmd *nsjail.Cmd) *nsjail.Result {
	result, err := cmd.Wait()
	if errors.Is(err, nsjail.ErrSessionEnded) {
		result.Error = b.whyEnded()
	}
	result.Error = b.server.redact.Error(result.Error, err)
	return result
}

// timeout is the time limit for a call that asked for so many seconds.
func (b *box) timeout(seconds float64) time.Duration {
	if seconds <= 0 {
		return b.wallTime
	}
	asked := max(time.Duration(min(seconds, 1e9)*float64(time.Second)), time.Millisecond)
	limit, _ := option.Lower(asked, b.wallTime) // a call that asks for too much gets the limit
	return limit
}

func (b *box) command(ctx context.Context, timeout time.Duration, stdin string, argv ...string) *nsjail.Cmd {
	cmd := b.sandbox.Session.Command(ctx, argv[0], argv[1:]...)
	cmd.Policy.Timeout, cmd.Policy.CPUTime, cmd.Foreign = timeout, b.cpuTime, true
	if stdin != "" {
		cmd.Stdin = strings.NewReader(stdin)
	}
	return cmd
}

// script runs a file tool's shell script, and returns its failure in words.
func (b *box) script(ctx context.Context, stdin string, stdout io.Writer, script string, args ...string) error {
	var stderr clip
	cmd := b.command(ctx, b.wallTime, stdin, append([]string{"/bin/sh", "-c", script, "sandbox"}, args...)...)
	cmd.Stdout, cmd.Stderr, cmd.Policy.MaxOutput = stdout, &stderr, 2*maxEditBytes
	_ = cmd.Start() // finish gives the error as a result
	if result := b.finish(cmd); result.ExitCode != 0 {
		o := newOutcome(result, &clip{}, &stderr)
		return errors.New(o.Stderr + strings.Join(o.Notes, "\n"))
	}
	return nil
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
