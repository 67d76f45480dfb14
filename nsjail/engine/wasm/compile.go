package wasm

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/tetratelabs/wazero"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// wazero caches only in a folder, so a compiled module passes through the
// scratch space on its way from or to the supervisor. There it is one blob:
// the name of wazero's file, and then its content. wazero checks both.
const (
	cacheDir  = wire.EngineScratch + "/cache"
	nameBytes = 64
	// maxGrowth is how many times larger than a module its compiled form is taken to be.
	maxGrowth = 16
)

// compile takes the supervisor's compiled form of the module if it is good,
// and otherwise sends a new one. The supervisor accepts nothing after that.
func compile(ctx context.Context, supervisor wire.EngineConn, module []byte) (wazero.Runtime, wazero.CompiledModule, error) {
	offered, err := supervisor.Receive()
	if err != nil {
		return nil, nil, err
	}
	blob := io.LimitReader(supervisor, offered.Size)
	cache, folder := openCache(maxGrowth * int64(len(module)))
	defer os.RemoveAll(cacheDir)
	var unpacked os.FileInfo
	if cache != nil {
		unpacked = unpack(blob, folder)
	}
	if _, err := io.Copy(io.Discard, blob); err != nil {
		return nil, nil, err
	}

	attempt := func(config wazero.RuntimeConfig) (wazero.Runtime, wazero.CompiledModule, error) {
		runtime := wazero.NewRuntimeWithConfig(ctx, config)
		compiled, err := runtime.CompileModule(ctx, module)
		return runtime, compiled, err
	}
	config := wazero.NewRuntimeConfig().WithDebugInfoEnabled(false)
	if cache != nil {
		runtime, compiled, err := attempt(config.WithCompilationCache(cache))
		if err != nil && unpacked != nil { // it may be damaged
			_ = os.Remove(filepath.Join(folder, unpacked.Name()))
			runtime, compiled, err = attempt(config.WithCompilationCache(cache))
		}
		if err == nil {
			return runtime, compiled, sendNew(supervisor, folder, unpacked)
		}
	}
	if err := supervisor.Send(wire.EngineReport{}); err != nil {
		return nil, nil, err
	}
	return attempt(config)
}

// openCache returns nil if the scratch space has not that many bytes free.
func openCache(size int64) (cache wazero.CompilationCache, folder string) {
	var space unix.Statfs_t
	if unix.Statfs(wire.EngineScratch, &space) != nil || space.Blocks > 0 && int64(space.Bavail)*space.Bsize < size+1<<16 {
		return nil, ""
	}
	cache, err := wazero.NewCompilationCacheWithDir(cacheDir)
	folders, _ := filepath.Glob(cacheDir + "/*")
	if err != nil || len(folders) != 1 {
		return nil, ""
	}
	return cache, folders[0]
}

// unpack returns the file that it made of a blob, or nil.
func unpack(blob io.Reader, folder string) os.FileInfo {
	name := make([]byte, nameBytes)
	if _, err := io.ReadFull(blob, name); err != nil {
		return nil
	}
	file, err := os.Create(filepath.Join(folder, filepath.Base(string(name))))
	if err != nil {
		return nil
	}
	defer file.Close()
	_, _ = io.Copy(file, blob) // wazero will find it short
	info, _ := file.Stat()
	return info
}

// sendNew sends the file that wazero has added, or an empty report.
func sendNew(supervisor wire.EngineConn, folder string, unpacked os.FileInfo) error {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || len(entry.Name()) != nameBytes || os.SameFile(info, unpacked) {
			continue
		}
		file, err := os.Open(filepath.Join(folder, entry.Name()))
		if err != nil {
			continue
		}
		defer file.Close()
		if err := supervisor.Send(wire.EngineReport{Size: nameBytes + info.Size()}); err != nil {
			return err
		}
		_, err = io.Copy(supervisor, io.MultiReader(strings.NewReader(entry.Name()), file))
		return err
	}
	return supervisor.Send(wire.EngineReport{})
}
