package guest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

// arm64Cases are scripts for busybox's shell. They exercise what is written for
// each architecture: the filter, and the assembly in rootfs/script.
var arm64Cases = []struct{ name, script, want string }{
	{"identity", `jail sh -c 'uname -m; id -u; grep -E "^(CapEff|NoNewPrivs|Seccomp):" /proc/self/status | xargs'`,
		"aarch64\n1000\nCapEff: 0000000000000000 NoNewPrivs: 1 Seccomp: 2"},
	{"endings", `jail sh -c 'exit 7'; echo $?; jail /nonexistent; echo $?; jail /etc/passwd; echo $?; jail -t 1s sleep 60; echo $?`,
		"7\n127\n126\n124"},
	{"scripted PID 1", `jail sh -c 'grep Threads /proc/1/status | xargs; cat /proc/self/timerslack_ns'`, "Threads: 1\n50000"},
	{"forwarded signal", `mkfifo up; jail sh -c 'trap "exit 9" TERM; echo up; sleep 50 & wait' >up & read _ <up; kill $!; wait $!; echo $?`, "9"},
	{"filter", `jail unshare -U true 2>&1 | grep -o 'refused syscall unshare'`, "refused syscall unshare"},
	{"no interpreter line", `echo 'echo "ran $1 $2"' >s; chmod +x s; jail --ro . ./s a b`, "ran a b"},
	{"session", `id=$(jailctl session start); echo 'echo "ran $1"' | jail --session $id sh -c 'cat >s; chmod +x s'
		jail --session $id ./s a; jail --session $id /nonexistent; echo $?; jailctl session stop $id >&2; echo $?`,
		"ran a\n127\n0"},
	{"keep and apply", `echo old >f; jail --cow . --keep sh -c 'echo new >f'; cat f; jailctl apply last >&2; cat f`, "old\nnew"},
	{"without namespaces", `jail --without namespaces echo ran`, "ran"},
	{"gvisor", `kernel=$(jail --isolation gvisor uname -r) && [ "$kernel" != "$(uname -r)" ] && echo another kernel`, "another kernel"},
}

// testArm64 boots Debian 12's arm64 kernel on a root that holds only busybox, runsc and the two programs.
func testArm64(t *testing.T) {
	t.Parallel()
	harness.Need(t, "qemu-system-aarch64", "cpio", "mke2fs")
	debian := unpack(t, "bookworm", "arm64", "busybox-static", "runsc", "?reverse-depends(?exact-name(linux-image-cloud-arm64))")
	work := t.TempDir()
	scripts := map[string]string{"root/selftest": "jailctl selftest --json"}
	for i, tc := range arm64Cases {
		scripts[fmt.Sprint("root/", i)], scripts[fmt.Sprint("user/", i)] = tc.script, tc.script
	}
	for name, script := range scripts {
		name = filepath.Join(work, "root/cases", name)
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		must(t, os.WriteFile(name, []byte(script+"\n"), 0o644))
	}
	pack := exec.CommandContext(t.Context(), "sh", "-ec", `
		GOARCH=arm64 CGO_ENABLED=0 go build -ldflags="-s $4" -o "$1/root/opt/" ../../cmd/jail ../../cmd/jailctl
		install testdata/arm64-init "$1/root/init"
		cd "$1/root"; mkdir bin; cp "$2/bin/busybox" bin; ln -s busybox bin/sh; cp "$2/usr/bin/runsc" opt
		cp "$2"/lib/modules/*/kernel/fs/overlayfs/overlay.ko .; ln -s "$2"/boot/vmlinuz-* ../kernel
		chmod -R a+rX .; find . | cpio -o -H newc -R 0:0 --quiet >../initrd
		"$3" -q -t ext4 -O ^has_journal ../disk 2G`, "-", work, debian, stage.LookPath("mke2fs"), stage.Entry)
	if out, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	printed := bootArm64(t, work)
	if got := printed["initramfs"]; !strings.Contains(got, "is an initramfs") || !strings.Contains(got, "switch_root") {
		t.Errorf("from the initramfs, jail said %q", got)
	}
	for i, tc := range arm64Cases {
		for _, caller := range []string{"root", "user"} {
			if got := printed[fmt.Sprint(caller, "/", i)]; got != tc.want+"\n" {
				t.Errorf("%s/%d, %s: got %q, want %q", caller, i, tc.name, got, tc.want)
			}
		}
	}
	wantSelftestHeld(t, printed["root/selftest"])
}

// bootArm64 runs the kernel, initrd and disk in a folder, and returns each case's output by its name.
func bootArm64(t *testing.T, dir string) map[string]string {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	qemu := exec.CommandContext(ctx, "qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a72", "-smp", "2", "-m", "1536",
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "stdio", "-kernel", "kernel", "-initrd", "initrd",
		"-drive", "file=disk,format=raw,if=none,id=disk,cache=unsafe", "-device", "nvme,drive=disk,serial=1", // whose driver is built in
		"-append", "console=ttyAMA0 loglevel=1 panic=-1 mitigations=off cryptomgr.notests")
	qemu.Dir, qemu.SysProcAttr = dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := qemu.CombinedOutput()
	console := strings.ReplaceAll(string(out), "\r", "")
	t.Log(console)
	printed := map[string]string{}
	for line := range strings.Lines(console) {
		if name, text, _ := strings.Cut(line, " "); strings.HasPrefix(name, "@") {
			printed[name[1:]] += text
		}
	}
	if err != nil || printed["end"] == "" {
		t.Fatalf("the guest did not finish: %v", cmp.Or(ctx.Err(), err))
	}
	return printed
}
