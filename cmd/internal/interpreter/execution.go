package interpreter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

// A cell that must stop is interrupted this often, and then its kernel is killed.
const (
	maxInterrupts  = 6
	interruptEvery = 500 * time.Millisecond
)

// minResultBytes is the least bound on a cell's results, so that a low one on its text leaves room for pictures.
const minResultBytes = 64 << 20

// An execution is a cell while it runs.
type execution struct {
	kernel *kernel
	cell   Cell
	emit   func(Event)

	streams     [2]lines
	ended       [2]bool
	resultBytes int64
	exitCode    int
	failed      bool
	// stopped is why the cell is being interrupted.
	stopped *nsjail.Result
	// Each timer is nil unless it is set.
	interruptAt, flushAt <-chan time.Time
}

// run returns once the cell has ended on both streams, or the kernel has.
func (k *kernel) run(ctx context.Context, request []byte, cell Cell, emit func(Event)) nsjail.Result {
	e := &execution{kernel: k, cell: cell, emit: emit, streams: [2]lines{{kind: Stdout, emit: emit}, {kind: Stderr, emit: emit}}}
	earlier := k.beginCell()
	defer k.endCell()
	for i, text := range earlier {
		e.streams[i].add(text)
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = k.requests.Write(request) // a kernel that has ended shows in await
	}()
	died := e.await(ctx, sent)
	for i := range e.streams {
		e.streams[i].close()
	}
	result := cmp.Or(e.stopped, &nsjail.Result{Status: nsjail.StatusExited, ExitCode: e.exitCode})
	if died {
		result = cmp.Or(e.stopped, k.result)
	}
	sandboxEnded := died && errors.Is(k.err, pool.ErrEnded)
	if result.ExitCode != 0 && (died || !e.failed) && !sandboxEnded {
		emit(Event{Type: Failed, Error: failure(k.language, result, died)})
	}
	return *result
}

// await reports whether the kernel died. It also waits for the request to have
// been sent, or else forged ends would leave one in memory for every cell.
func (e *execution) await(ctx context.Context, sent <-chan struct{}) (died bool) {
	var deadline <-chan time.Time
	if e.cell.Timeout > 0 {
		deadline = time.After(e.cell.Timeout)
	}
	cancelled, interrupts := ctx.Done(), 0
	for !e.ended[0] || !e.ended[1] || sent != nil {
		select {
		case o := <-e.kernel.outputs:
			e.take(o)
		case <-sent:
			sent = nil
		case <-e.flushAt:
			e.flush()
		case <-deadline:
			e.stop(nsjail.StatusTimeout, 124)
		case <-cancelled:
			cancelled = nil
			e.stop(nsjail.StatusCancelled, 137)
		case <-e.interruptAt:
			interrupts++
			if interrupts > maxInterrupts {
				e.kernel.kill()
			}
			_ = e.kernel.cmd.Signal(syscall.SIGINT) // it may have just ended
			e.interruptAt = time.After(interruptEvery)
		case <-e.kernel.dead:
			return true
		}
	}
	return false
}

func (e *execution) stop(status nsjail.Status, exitCode int) {
	if e.stopped == nil {
		e.stopped = &nsjail.Result{Status: status, ExitCode: exitCode}
		e.stopped.Limits.TimeoutMS, e.stopped.Limits.MaxOutputBytes = e.cell.Timeout.Seconds()*1e3, e.cell.MaxOutput
		e.interruptAt = time.After(0)
	}
}

func (e *execution) flush() {
	e.flushAt = nil
	for i := range e.streams {
		e.streams[i].flush()
	}
}

func (e *execution) take(o output) {
	stream, m := &e.streams[o.stream], o.message
	e.resultBytes += int64(m.size)
	switch {
	case m.Exit != nil:
		e.ended[o.stream], e.exitCode = true, int(*m.Exit)
		return
	case m.Error != nil:
		e.flush()
		e.failed = true
		e.emit(Event{Type: Failed, Error: m.Error})
	case m.Result != nil:
		e.flush()
		stream.total += int64(len(*cmp.Or(m.Result.Text, new(""))))
		e.emit(Event{Type: Displayed, Result: m.Result})
	default:
		stream.add(o.text)
		if len(e.streams[0].partial)+len(e.streams[1].partial) == 0 {
			e.flushAt = nil
		} else if e.flushAt == nil {
			e.flushAt = time.After(linePatience)
		}
	}
	if limit := e.cell.MaxOutput; limit > 0 && (stream.total > limit || e.resultBytes > max(limit, minResultBytes)) {
		e.stop(nsjail.StatusOutput, 137)
	}
}

// failure describes an end for which the kernel gave no error of its own. It has no traceback.
func failure(language Language, result *nsjail.Result, died bool) *Error {
	how := fmt.Sprintf("exit code %d", result.ExitCode)
	if result.Status != nsjail.StatusExited {
		how = strings.TrimSpace(string(result.Status) + " " + result.Signal)
	}
	switch {
	case died:
		return &Error{Name: "KernelDied", Value: fmt.Sprintf("%s ended (%s), so its variables are lost", language, how)}
	case result.Status != nsjail.StatusExited:
		return &Error{Name: "Interrupted", Value: how}
	}
	return &Error{Name: "ExitCode", Value: fmt.Sprint(result.ExitCode)}
}
