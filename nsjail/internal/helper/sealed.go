package helper

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// Sealed returns a copy of jailctl in a sealed memfd, for a sandbox to execute. Landlock
// has no rule for a memfd, and the descriptor leads to no file of the host's.
func (p Programs) Sealed(flag string) (*os.File, error) {
	name, err := p.Find(flag)
	if err != nil {
		return nil, err
	}
	program, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate(Name, flags|unix.MFD_EXEC)
	if err == unix.EINVAL { // before Linux 6.3 every memfd can be executed
		fd, err = unix.MemfdCreate(Name, flags)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: make a memfd to execute: %w; vm.memfd_noexec must be under 2", flag, err)
	}
	sealed := os.NewFile(uintptr(fd), Name)
	if _, err = io.Copy(sealed, program); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		sealed.Close()
		return nil, fmt.Errorf("%s: copy %s: %w", flag, name, err)
	}
	return sealed, nil
}

// JobPath is the program of a command that [AsJob] has made.
const JobPath = "/proc/self/fd/2"

// AsJob has a command of a session run one of jailctl's internal jobs. The session has no file
// of jailctl's, and may have no program at all, so descriptor 2 must be a [Programs.Sealed] copy.
func AsJob(spawn *wire.Spawn, job string, args ...string) {
	spawn.Args = append([]string{JobPath}, Args(job, args...)...)
	spawn.Env = append(slices.DeleteFunc(spawn.Env, func(v string) bool { return !strings.HasPrefix(v, "HOME=") }), "GOMAXPROCS=1")
}
