package nsjail

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1"
	"github.com/jail/jail/nsjail/internal/wire"
)

// diagnose adds the likely cause and the fix to the failure of a step.
func (r *run) diagnose(err error) error {
	var step string
	if failure, ok := errors.AsType[*wire.Failure](err); ok {
		step = failure.Step
	} else if call, ok := errors.AsType[*os.SyscallError](err); ok {
		step = call.Syscall
	}
	errno, _ := errors.AsType[unix.Errno](err)
	switch step {
	case fork.StepExec:
		return r.diagnoseExec(errno)
	case pid1.StepChdir:
		return fmt.Errorf("enter the working folder %s: %w inside the sandbox; share it with --ro or --rw, or name another with -C", r.spawn.Dir, errno)
	}
	if advice := advise(step, errno); advice != "" {
		return fmt.Errorf("%w: %s", err, advice)
	}
	return err
}

func (r *run) diagnoseExec(errno unix.Errno) error {
	name := r.cmd.Args[0]
	switch errno {
	case unix.ENOENT:
		return execError{fmt.Errorf("%s: not found inside the sandbox, or its interpreter is not (%w)", name, errno)}
	case unix.ENOMEM:
		return fmt.Errorf("%s: %w; raise --memory", name, errno)
	case unix.EAGAIN:
		return fmt.Errorf("%s: %w; raise --pids", name, errno)
	}
	return execError{fmt.Errorf("%s: cannot run: %w; it must be an executable program or script", name, errno)}
}

// advise explains a step's failure from what the host says of itself.
func advise(step string, errno unix.Errno) string {
	const waiveNamespaces = ", or accept less with --without namespaces"
	refused := errno == unix.EPERM || errno == unix.EACCES
	switch {
	case step == "", errno == 0 && strings.Contains(step, "mount"): // the text has the fix
		return ""
	case strings.Contains(step, "Landlock"):
		return "this kernel has no Landlock, or a container hides it; use Linux 5.13 or later with landlock in its lsm= list, or waive it with --without landlock"
	case step == fork.StepSeccomp:
		return "this kernel or container allows no seccomp filter; use a kernel with CONFIG_SECCOMP_FILTER and a container that allows the seccomp call, or waive it with --without seccomp (which cannot go with --rw there)"
	case appArmorRefuses(step, errno) && sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor lets only programs with a profile use user namespaces; run: jailctl doctor --apparmor | " +
			"sudo tee /etc/apparmor.d/jail && sudo apparmor_parser -r /etc/apparmor.d/jail" + waiveNamespaces
	case step == stepNamespaces && errno == unix.ENOSPC:
		return "the host allows no more namespaces; run: sudo sysctl -w user.max_user_namespaces=15000 (and see the other user.max_* settings)" + waiveNamespaces
	case step == stepNamespaces && refused && sysctl("kernel/unprivileged_userns_clone") == "0":
		return "user namespaces are turned off; run: sudo sysctl -w kernel.unprivileged_userns_clone=1" + waiveNamespaces
	case step == stepNamespaces && errno != unix.EAGAIN && errno != unix.ENOMEM, step == stepMapIDs && refused:
		return "a container, chroot or kernel forbids user namespaces; for Docker add " +
			"--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined" + waiveNamespaces
	case step == "mount proc on" && refused:
		return "parts of this container's /proc are masked, so the kernel refuses a fresh one; " +
			"add --security-opt systempaths=unconfined (Docker) or --security-opt unmask=ALL (Podman)" + waiveNamespaces
	case step == "mount the overlay on":
		return "the kernel offers no overlay to a user namespace; use Linux 5.13 or later and run: sudo modprobe overlay" + waiveNamespaces
	case errno == unix.ENOSYS:
		return "the kernel is too old or a container hides this call; jail needs Linux 5.13 or later"
	case errno == unix.EAGAIN, errno == unix.ENOMEM, errno == unix.EMFILE, errno == unix.ENFILE:
		return "the caller is out of processes, memory or descriptors; run fewer sandboxes at once, or raise its own limits"
	case refused && strings.Contains(step, "mount"):
		return "a security module or container forbids mounting; for Docker add --security-opt apparmor=unconfined" + waiveNamespaces
	}
	return "jailctl doctor shows what this host offers"
}

// appArmorRefuses reports whether a failure is one that Ubuntu's restriction
// causes. It mostly grants the namespace and withholds its capabilities, so it
// shows at the first step that needs one, and never once such a step has passed.
func appArmorRefuses(step string, errno unix.Errno) bool {
	switch step {
	case stepNamespaces:
		return errno == unix.EACCES // a container's filter gives EPERM
	case stepMapIDs, "set the host name", "raise the loopback", "make private the mounts under":
		return errno == unix.EPERM || errno == unix.EACCES
	}
	return false
}

func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name)
	return strings.TrimSpace(string(value))
}
