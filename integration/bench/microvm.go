package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/jail/jail/integration/internal/stage"
	"github.com/jail/jail/nsjail/kernels"
)

func init() { register("microvm", "start-up of an emulated microVM", microVMStartup) }

// rebooter is a static program for amd64 that only calls reboot(2).
const rebooter = "\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\x3e\x00\x01\x00\x00\x00" +
	"\x78\x00\x40\x00\x00\x00\x00\x00\x40\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00" + // the entry, and where the tables are
	"\x00\x00\x00\x00\x40\x00\x38\x00\x01\x00\x00\x00\x00\x00\x00\x00" +
	"\x01\x00\x00\x00\x05\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00" + // one segment, which is the whole file
	"\x00\x00\x40\x00\x00\x00\x00\x00\x00\x00\x40\x00\x00\x00\x00\x00" +
	"\x90\x00\x00\x00\x00\x00\x00\x00\x90\x00\x00\x00\x00\x00\x00\x00\x00\x10\x00\x00\x00\x00\x00\x00" +
	"\xb8\xa9\x00\x00\x00\xbf\xad\xde\xe1\xfe\xbe\x69\x19\x12\x28\xba\x67\x45\x23\x01\x0f\x05\x90\x90"

func microVMStartup(b *bench) error {
	qemu := stage.LookPath("qemu-system-x86_64")
	if qemu == "" {
		note("QEMU is not installed")
		return nil
	}
	if output, err := b.command("bash", "-c", "PATH="+filepath.Dir(b.jailctl)+":$PATH; "+getKernel).CombinedOutput(); err != nil {
		note("there is no guest kernel: %s", strings.TrimSpace(string(output)))
		return nil
	}
	jail := []string{b.jail, "--isolation", "microvm", "--vmm", "qemu-tcg"}
	bare, err := b.bareBoot(qemu, jail)
	if err != nil {
		return err
	}
	contenders := []contender{b.contender("microvm", append(jail, "/bin/true")...), b.contender("QEMU to a trivial init", bare...)}
	used := make([]time.Duration, len(contenders))
	for i, c := range contenders {
		contenders[i].run = func() error {
			before := childrenCPUTime()
			defer func() { used[i] += childrenCPUTime() - before }()
			return c.run()
		}
	}
	median, err := race(5, contenders...)
	if err == nil {
		atMost("microvm / QEMU", ratio(median[contenders[0].name], median[contenders[1].name]), 1.3, "x")
		atMost("the same, by CPU time", ratio(used[0], used[1]), 1.3, "x") // which a busy host disturbs less
	}
	return err
}

// getKernel imports the package that the tests use.
const getKernel = `apt-get -qq download $(apt-cache depends linux-image-6.12-cloud-amd64 linux-image-cloud-amd64 | grep -oPm1 'Depends: \Klinux-image-.*') &&
	jailctl kernel import ./*.deb`

// bareBoot returns a command that boots jail's kernel on the same machine, with the same memory, processors and arguments.
func (b *bench) bareBoot(qemu string, jail []string) ([]string, error) {
	plan, err := b.command(append(jail, "--plan", "true")...).CombinedOutput()
	size := regexp.MustCompile(`Linux (\S+) with (\d+) MiB and (\d+) vCPUs`).FindStringSubmatch(string(plan))
	kernel := regexp.MustCompile(`share of (/.*/` + kernels.Image + `),`).FindStringSubmatch(string(plan))
	if size == nil || kernel == nil {
		return nil, fmt.Errorf("the plan names no machine (%w): %s", err, plan)
	}
	note("%s, emulated", size[0])
	line, err := b.command(append(jail, "cat", "/proc/cmdline")...).Output()
	if err != nil {
		return nil, err
	}
	arguments, _, _ := strings.Cut(string(line), " -- ")
	member := func(name, content string) string { // in cpio's newc format; both lengths need no padding
		return fmt.Sprintf("070701%08x%08x%032x%08x%032x%08x%08x%s\x00%s", 0, syscall.S_IFREG|0o755, 0, len(content), 0, len(name)+1, 0, name, content)
	}
	if err := b.write("initramfs", member("/init", rebooter)); err != nil {
		return nil, err
	}
	// In a session of its own, as jail's is, since a busy host shares its processors by session; see sched(7).
	bare := []string{
		"setsid", "--wait", qemu, "-machine", "microvm", "-accel", "tcg,thread=single,tb-size=128", "-cpu", "Nehalem-v1,+rdrand", "-m", size[2], "-smp", size[3],
		"-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-kernel", kernel[1], "-initrd", "initramfs", "-append", arguments,
	}
	// A panic would end QEMU just as well.
	if console, err := b.command(bare...).CombinedOutput(); err != nil || !strings.Contains(string(console), "Restarting system") {
		return nil, errors.Join(err, fmt.Errorf("the trivial init did not run: %s", console))
	}
	return bare, nil
}

func childrenCPUTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage) // it fails only for a bad address
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
