// Package advice explains a failure: why a sandbox could not be built, and
// which host files its program looked for but was not given.
package advice

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Diagnose adds the likely cause and the fix to the failure of a step. program
// and dir are the command's first word and its working folder.
func Diagnose(err error, program, dir string) error {
	var step wire.Step
	if failure, ok := errors.AsType[*wire.Failure](err); ok {
		step = failure.Step
	} else if errors.As(err, new(*os.SyscallError)) {
		step = wire.StepOther
	}
	errno, _ := errors.AsType[unix.Errno](err)
	switch {
	case step == wire.StepChdir:
		return step.Wrap(fmt.Errorf("enter the working folder %s: %w inside the sandbox; share it with --ro or --rw, or name another with -C", dir, errno))
	case step == wire.StepExec && errno == unix.ENOMEM:
		return step.Wrap(fmt.Errorf("%s: %w; raise --memory", program, errno))
	case step == wire.StepExec && errno == unix.EAGAIN:
		return step.Wrap(fmt.Errorf("%s: %w; raise --pids", program, errno))
	case step == wire.StepExec && errno == unix.ENOENT:
		return &sandbox.ExecError{Err: fmt.Errorf("%s: not found inside the sandbox, or its interpreter is not (%w)", program, errno)}
	case step == wire.StepExec:
		return &sandbox.ExecError{Err: fmt.Errorf("%s: cannot run: %w; it must be an executable program or script", program, errno)}
	}
	if advice := advise(step, errno); advice != "" {
		return fmt.Errorf("%w: %s", err, advice)
	}
	return err
}

// advise explains a step's failure from what the host says of itself.
func advise(step wire.Step, errno unix.Errno) string {
	const waiveNamespaces = ", or accept less with --without namespaces"
	refused := errno == unix.EPERM || errno == unix.EACCES
	profile := confiningProfile()
	switch {
	case step == "", errno == 0 && isMount(step): // the text has the fix
		return ""
	case step == wire.StepLandlock:
		return "this kernel has no Landlock, or a container hides it; use Linux 5.13 or later with landlock in its lsm= list, or waive it with --without landlock"
	case step == wire.StepSeccomp:
		return "this kernel or container allows no seccomp filter; use a kernel with CONFIG_SECCOMP_FILTER and a container that allows the seccomp call, or waive it with --without seccomp (which cannot go with --rw there)"
	case step == wire.StepNamespaces && errno == unix.ENOSPC:
		return "the host allows no more namespaces; run: sudo sysctl -w user.max_user_namespaces=15000 (and see the other user.max_* settings)" + waiveNamespaces
	case step == wire.StepNamespaces && refused && sysctl("kernel/unprivileged_userns_clone") == "0":
		return "user namespaces are turned off; run: sudo sysctl -w kernel.unprivileged_userns_clone=1" + waiveNamespaces
	case profile != "" && (refused && needsCapability(step) || errno == unix.EACCES && isMount(step)):
		return "the caller is confined by the AppArmor profile " + profile + "; " +
			"give that profile the rules userns, capability, mount, umount and pivot_root" + waiveNamespaces
	case ubuntuRefuses(step, errno):
		const loadProfile = "jailctl doctor --apparmor | sudo tee /etc/apparmor.d/jail && sudo apparmor_parser -r /etc/apparmor.d/jail"
		return "AppArmor lets only programs with a profile use user namespaces; run: " + loadProfile + "; " + containerFix() + waiveNamespaces
	case step == wire.StepNamespaces && errno != unix.EAGAIN && errno != unix.ENOMEM, step == wire.StepIDMaps && refused:
		return "a container, chroot or kernel forbids user namespaces; " + containerFix() + waiveNamespaces
	case refused && needsCapability(step) && !isMount(step): // Podman's filter refuses sethostname
		return "a container's filter or a security module forbids it; " + containerFix() + waiveNamespaces
	case step == wire.StepPivot && errno == unix.EINVAL:
		return "the host's root is an initramfs, which the kernel cannot pivot away from; " +
			"copy it to a tmpfs and switch_root into that" + waiveNamespaces
	case step == wire.StepMountProc && refused:
		return "parts of this container's /proc are masked, so the kernel refuses a fresh one; " +
			"add --security-opt systempaths=unconfined (Docker) or --security-opt unmask=ALL (Podman)" + waiveNamespaces
	case step == wire.StepOverlay:
		return "the kernel offers no overlay to a user namespace; use Linux 5.13 or later and run: sudo modprobe overlay" + waiveNamespaces
	case errno == unix.ENOSYS:
		return "the kernel is too old or a container hides this call; jail needs Linux 5.13 or later"
	case errno == unix.EAGAIN, errno == unix.ENOMEM, errno == unix.EMFILE, errno == unix.ENFILE:
		return "the caller is out of processes, memory or descriptors; run fewer sandboxes at once, or raise its own limits"
	case refused && isMount(step):
		return "a security module or container forbids mounting; " + containerFix() + waiveNamespaces
	}
	return "jailctl doctor shows what this host offers"
}

// containerFix names every option that a container needs, since a run fails
// at the first that is missing. Docker and Podman both take them.
func containerFix() string {
	const options = "--security-opt seccomp=unconfined --security-opt systempaths=unconfined"
	if ubuntuRestricts() { // so an unconfined container gets no user namespace either
		return "for Docker or Podman add " + options + " and, unless it is rootless, " +
			"load the profile from jailctl doctor --apparmor on the container's host and add --security-opt apparmor=jail"
	}
	return "for Docker or Podman add " + options + " --security-opt apparmor=unconfined"
}

// needsCapability reports whether a step is among the first to need a user
// namespace or a capability in it. A host that withholds those shows it there.
func needsCapability(step wire.Step) bool {
	return slices.Contains([]wire.Step{wire.StepNamespaces, wire.StepIDMaps, wire.StepHostname, wire.StepLoopback, wire.StepPrivateMounts}, step)
}

func isMount(step wire.Step) bool {
	return slices.Contains([]wire.Step{wire.StepPrivateMounts, wire.StepMount, wire.StepMountProc, wire.StepOverlay, wire.StepPivot}, step)
}

func ubuntuRestricts() bool { return sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1" }

// ubuntuRefuses reports whether a failure is one that Ubuntu's restriction
// causes. It mostly grants the namespace and withholds its capabilities.
func ubuntuRefuses(step wire.Step, errno unix.Errno) bool {
	// At the namespaces, EPERM comes from a container's filter.
	return ubuntuRestricts() && needsCapability(step) && (errno == unix.EACCES || errno == unix.EPERM && step != wire.StepNamespaces)
}

// confiningProfile returns the AppArmor profile that is enforced on this
// process, unless it is a container engine's default, which nobody edits.
func confiningProfile() string {
	label, _ := os.ReadFile("/proc/self/attr/apparmor/current")
	name, enforced := strings.CutSuffix(strings.TrimSpace(string(label)), " (enforce)")
	engines := []string{"docker-default", "containers-default", "cri-containerd", "crio-default", "nerdctl-default"}
	if !enforced || slices.ContainsFunc(engines, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
		return ""
	}
	return name
}

func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name)
	return strings.TrimSpace(string(value))
}
