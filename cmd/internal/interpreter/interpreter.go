// Package interpreter runs cells of code in a sandbox, as a notebook does, for
// jailctl serve and jailctl mcp. docs/interpreter.md says what a cell can do.
//
// A context's state is in a kernel: a process in the sandbox that runs the
// sources in kernels/. Code in a cell can make it send anything.
//
// Everything here is safe for concurrent use. An error may name a path of the
// host's, so pass it through a sandbox.Redactor before a client sees it.
package interpreter

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
)

// ErrNoContext is a context that never was, or has been removed. Other errors
// may wrap pool.ErrInvalid, pool.ErrFull, pool.ErrPaused and pool.ErrEnded.
var ErrNoContext = errors.New("there is no such context")

const maxContexts = 64

// Options apply to all of a sandbox's contexts.
type Options struct {
	// Dir is where a context starts unless it says otherwise. If it is empty, that is the sandbox's own folder.
	Dir string
	// Env adds to the sandbox's variables, each NAME=VALUE.
	Env []string
	// CPUTime bounds a kernel over all its cells. If it is 0, only the sandbox's limit does.
	CPUTime time.Duration
}

// An Interpreter is the contexts of one sandbox. They end with it.
type Interpreter struct {
	sandbox *pool.Sandbox
	options Options

	mutex    sync.Mutex
	contexts []*Context // oldest first
	defaults map[Language]*Context
}

// New starts no process. The default contexts of Python and JavaScript are listed from the start.
//
// A kernel is one command of the sandbox, so a limit on each command's time or
// output bounds its whole life. Lift those, and set them on each [Cell].
func New(sandbox *pool.Sandbox, options Options) *Interpreter {
	in := &Interpreter{sandbox: sandbox, options: options, defaults: map[Language]*Context{}}
	in.Default(Python)
	in.Default(JavaScript)
	return in
}

// Default returns the context for cells that name only a language. If it was removed, there is a new one.
func (in *Interpreter) Default(language Language) *Context {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if in.defaults[language] == nil {
		in.defaults[language] = in.add(language, "")
	}
	return in.defaults[language]
}

// Create adds a context and starts its kernel. A relative dir, or none, starts at [Options.Dir].
func (in *Interpreter) Create(language Language, dir string) (*Context, error) {
	in.mutex.Lock()
	if len(in.contexts) >= maxContexts {
		in.mutex.Unlock()
		return nil, fmt.Errorf("%w: a sandbox may have %d contexts; remove one", pool.ErrFull, maxContexts)
	}
	c := in.add(language, dir)
	in.mutex.Unlock()
	if _, _, err := c.liveKernel(); err != nil {
		c.Remove()
		return nil, err
	}
	return c, nil
}

func (in *Interpreter) add(language Language, dir string) *Context {
	if dir != "" && !path.IsAbs(dir) {
		dir = path.Join(in.options.Dir, dir)
	}
	c := &Context{
		ID: strings.ToLower(rand.Text()), Language: language, Dir: cmp.Or(dir, in.options.Dir),
		interpreter: in, turn: make(chan struct{}, 1),
	}
	in.contexts = append(in.contexts, c)
	return c
}

// Context finds one by its ID, or returns [ErrNoContext].
func (in *Interpreter) Context(id string) (*Context, error) {
	for _, c := range in.Contexts() {
		if c.ID == id {
			return c, nil
		}
	}
	return nil, ErrNoContext
}

// Contexts lists them, oldest first.
func (in *Interpreter) Contexts() []*Context {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	return slices.Clone(in.contexts)
}

func (in *Interpreter) forget(c *Context) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	in.contexts = slices.DeleteFunc(in.contexts, func(other *Context) bool { return other == c })
	if in.defaults[c.Language] == c {
		delete(in.defaults, c.Language)
	}
}
