package egress

import (
	"os"
	"path/filepath"
	"syscall"

	golandlock "github.com/landlock-lsm/go-landlock/landlock"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// confine leaves the gateway with its sockets, the means to make more, and
// the files that name resolution reads. It parses what a hostile program sends,
// so it must have read the caller's settings and certificates by now.
func confine(config *wire.Gateway) error {
	os.Clearenv()
	if err := os.Chdir("/"); err != nil {
		return err
	}
	if id := config.RemapID; id != 0 {
		for _, err := range []error{syscall.Setgroups(nil), syscall.Setresgid(id, id, id), syscall.Setresuid(id, id, id)} {
			if err != nil {
				return os.NewSyscallError("stop being root", err)
			}
		}
	}
	if config.Landlock {
		if _, err := landlock.ABI(); err != nil {
			return err
		}
		rules := []golandlock.Rule{golandlock.ROFiles("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf").IgnoreIfMissing()}
		// A network manager replaces its file when the network changes.
		if managed, err := filepath.EvalSymlinks("/etc/resolv.conf"); err == nil && filepath.Dir(filepath.Dir(managed)) != "/" {
			rules = append(rules, golandlock.RODirs(filepath.Dir(managed)))
		}
		if err := golandlock.V5.BestEffort().RestrictPaths(rules...); err != nil {
			return err
		}
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return os.NewSyscallError("forbid tracing", err)
	}
	if config.Seccomp {
		return seccomp.Confine(seccomp.Gateway(os.Getpid()))
	}
	return nil
}
