package backend

import (
	"encoding/hex"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/nsjail/state"
)

// wasm runs a WebAssembly module under wazero, with every native layer around that.
type wasm struct{ engine }

// maxCompiledBytes bounds the whole cache of compiled modules.
const maxCompiledBytes = 512 << 20

func (w wasm) Features() option.Features { return w.engine.Features() | option.Layering }

func (w wasm) Amend(b *plan.Builder, editor *mounts.Editor) error {
	if cache, err := state.Modules.Path(); err == nil {
		b.Note("wazero runs the module under all of the above; compiled modules are kept in " + cache)
	}
	const threads = 128 // the engine's: a module has none, and no processes
	if err := w.amend(b, editor, threads); err != nil {
		return err
	} else if err := w.refuseDynamicEngine(editor); err != nil {
		return err
	}
	return w.shareRoot(b, editor)
}

func (wasm) Create(init *Init, p *plan.Plan, handles *sandbox.Handles, recorder *sandbox.Recorder) (sandbox.Sandbox, error) {
	s, err := create(init, p, handles, recorder)
	return &engineSandbox{nativeSandbox: s, serve: serveCompiled}, err
}

// serveCompiled gives the engine the module's compiled form, and stores the
// one that it sends back. The cache is not in the sandbox. The engine names the
// module's hash before it parses the module, and answers before it runs it, so
// a module that subverts the compiler can spoil no entry but its own.
func serveCompiled(conn wire.EngineConn, first wire.EngineReport) {
	var name string
	if sum, err := hex.DecodeString(first.Module); err == nil && len(sum) == 32 {
		if dir, err := state.Modules.Make(); err == nil {
			name = path.Join(dir, first.Module)
		}
	}
	sendCompiled(conn, name)
	report, _ := conn.Receive()
	if report.Size <= 0 {
		return
	}
	compiled := io.LimitReader(conn, report.Size)
	if name != "" && report.Size <= maxCompiledBytes/2 {
		pruneCompiled(path.Dir(name), maxCompiledBytes-report.Size)
		state.Modules.Store(first.Module, compiled, report.Size)
	}
	_, _ = io.Copy(io.Discard, compiled)
}

func sendCompiled(conn wire.EngineConn, name string) {
	compiled := io.MultiReader()
	var header wire.EngineReport
	if file, err := os.Open(name); err == nil {
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			compiled, header.Size = file, info.Size()
			_ = os.Chtimes(name, time.Time{}, time.Now())
		}
	}
	_ = conn.Send(header)
	_, _ = io.CopyN(conn, compiled, header.Size)
}

// pruneCompiled removes all but the most recently used files that fit in budget.
func pruneCompiled(dir string, budget int64) {
	entries, _ := os.ReadDir(dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files {
		budget -= file.Size()
		if budget < 0 {
			_ = os.Remove(path.Join(dir, file.Name()))
		}
	}
}
