package microvm

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/kernels"
)

// Places in the initramfs.
const (
	initPath     = "/init"
	librariesDir = "/lib"
	// modulesDir has names that sort in the order of loading.
	modulesDir = "/modules"
)

// writeInitramfs returns a file in memory that holds jailctl, and the modules that the guest needs.
func writeInitramfs(modules []string) (*os.File, error) {
	fd, err := unix.MemfdCreate("initramfs", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	a := &archive{file: os.NewFile(uintptr(fd), "initramfs")}
	a.addInit()
	for i, module := range modules {
		a.addFile(fmt.Sprintf("%s/%03d-%s", modulesDir, i, module), wire.EngineKernel+"/"+kernels.ModuleFile(module), wholeFile)
	}
	a.add("TRAILER!!!", 0, nil, 0)
	return a.file, a.err
}

// An archive is in cpio's "newc" format; see the kernel's driver-api/early-userspace/buffer-format.
type archive struct {
	file    *os.File
	folders []string
	err     error
}

// add pads the header and the content to four bytes each.
func (a *archive) add(name string, mode uint32, content io.Reader, size int64) {
	const padding = "\x00\x00\x00"
	header := fmt.Sprintf("070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s\x00", 0, mode, 0, 1, 0, size, 0, len(name)+1, 0, name)
	_, err := io.WriteString(a.file, header+padding[:-len(header)&3])
	if err == nil && size > 0 {
		_, err = io.CopyN(a.file, content, size)
	}
	if err == nil {
		_, err = io.WriteString(a.file, padding[:-size&3])
	}
	a.err = errors.Join(a.err, err)
}

func (a *archive) addFolder(name string) {
	if name != "/" && !slices.Contains(a.folders, name) {
		a.addFolder(path.Dir(name))
		a.folders = append(a.folders, name)
		a.add(name, unix.S_IFDIR|0o755, nil, 0)
	}
}

// addFile takes no more than limit bytes of source.
func (a *archive) addFile(name, source string, limit int64) {
	file, err := os.Open(source)
	if err != nil {
		a.err = errors.Join(a.err, err)
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		a.err = errors.Join(a.err, err)
		return
	}
	a.addFolder(path.Dir(name))
	a.add(name, unix.S_IFREG|0o755, file, min(info.Size(), limit))
}

const wholeFile = 1 << 32

// addInit leaves out the symbols that follow jailctl's segments, since the guest must copy every byte.
func (a *archive) addInit() {
	program, err := elf.Open(wire.EngineProgram)
	if err != nil {
		a.err = errors.Join(a.err, err)
		return
	}
	defer program.Close()
	var loaded uint64
	for _, segment := range program.Progs {
		loaded = max(loaded, segment.Off+segment.Filesz)
	}
	a.addFile(initPath, wire.EngineProgram, int64(loaded))
	loader := loaderOf(program)
	libraries, _ := os.ReadDir(wire.EngineLibraries) // a static jailctl has none
	for _, library := range libraries {
		name := librariesDir + "/" + library.Name()
		if library.Name() == path.Base(loader) {
			name = loader
		}
		a.addFile(name, wire.EngineLibraries+"/"+library.Name(), wholeFile)
	}
}
