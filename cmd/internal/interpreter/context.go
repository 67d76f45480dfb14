package interpreter

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

const maxCellBytes = 16 << 20

// A Context runs one cell at a time, and keeps their variables. Its exported fields never change.
type Context struct {
	ID       string
	Language Language
	// Dir is where its kernel starts. A cell may move on from there.
	Dir string

	interpreter *Interpreter
	// turn is full while a cell runs.
	turn chan struct{}

	mutex   sync.Mutex
	kernel  *kernel // nil until it is needed
	removed bool
}

// A Cell is code to run.
type Cell struct {
	Code string
	// Env holds variables for this cell alone.
	Env map[string]string
	// Timeout counts from the cell's turn, and MaxOutput is in bytes for each stream, where the text
	// of results counts as stdout. Passing either interrupts the cell. If one is 0, there is no limit.
	Timeout   time.Duration
	MaxOutput int64
	// AsScript makes a cell of JavaScript or bash end as a script does, though its variables stay.
	// docs/interpreter.md lists what that means.
	AsScript bool
	// HideSaved keeps Python from showing the Pillow images that the cell saves by name.
	HideSaved bool
}

// An Outcome is how a cell ended.
type Outcome struct {
	// Result has at least the Status, ExitCode and WallMS. A cell that raised has exited with 1.
	// If the kernel ended by itself, this is its whole result.
	Result nsjail.Result
	// Lost says that the kernel has ended, and its variables with it. LostBefore
	// says that one had ended since the last cell, so that this ran in a new one.
	Lost, LostBefore bool
}

// Run waits for the cell's turn, runs it, and returns when it has ended. It calls emit, on the
// caller's goroutine, first with Started. The cell waits while emit does, so nothing piles up.
// A cell that fails in any way, even by the death of its kernel, has a Failed event and is no error.
//
// When ctx is done the cell is interrupted, which keeps the variables. If it has not stopped
// 3 seconds later, its kernel is killed.
//
// An error comes before any event, unless it wraps pool.ErrEnded. A missing program is a [*nsjail.ExecError].
func (c *Context) Run(ctx context.Context, cell Cell, emit func(Event)) (Outcome, error) {
	request, err := c.Language.request(cell)
	if err != nil {
		return Outcome{}, err
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return Outcome{}, context.Cause(ctx)
	}
	k, replaced, err := c.liveKernel()
	if err != nil {
		return Outcome{}, err
	}
	logEnd, err := c.interpreter.sandbox.Record("("+string(c.Language)+" cell)", strings.ReplaceAll(cell.Code, "\x00", "\ufffd"))
	if err != nil {
		return Outcome{}, err
	}
	var outcome Outcome
	defer logEnd(&outcome.Result)
	began := time.Now()
	k.cells++
	emit(Event{Type: Started, Count: k.cells})
	outcome = Outcome{Result: k.run(ctx, request, cell, emit), Lost: k.isDead(), LostBefore: replaced}
	outcome.Result.WallMS = float64(time.Since(began).Microseconds()) / 1e3
	if outcome.Lost {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		if c.kernel == k {
			c.kernel = nil // the caller knows now, so the next cell is not LostBefore
		}
		if errors.Is(k.err, pool.ErrEnded) {
			return outcome, k.err
		}
	}
	return outcome, nil
}

// liveKernel starts a kernel if there is none, and reports whether it replaces one that died.
func (c *Context) liveKernel() (_ *kernel, replaced bool, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	switch {
	case c.removed:
		return nil, false, ErrNoContext
	case c.interpreter.sandbox.Paused():
		return nil, false, pool.ErrPaused
	case c.kernel == nil || c.kernel.isDead():
		replaced = c.kernel != nil
		c.kernel, err = startKernel(c.interpreter.sandbox, c.Language, c.Dir, c.interpreter.options)
	}
	return c.kernel, replaced, err
}

// Restart drops the variables, and ends a running cell and every process that cells started. Files stay.
func (c *Context) Restart() { c.stopKernel(false) }

// Remove is like Restart, and then the context is gone.
func (c *Context) Remove() {
	c.interpreter.forget(c)
	c.stopKernel(true)
}

func (c *Context) stopKernel(remove bool) {
	c.mutex.Lock()
	k := c.kernel
	c.kernel, c.removed = nil, c.removed || remove
	c.mutex.Unlock()
	if k != nil {
		k.kill()
		<-k.dead
	}
}
