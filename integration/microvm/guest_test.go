package microvm

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
)

func TestWhatAGuestSees(t *testing.T) {
	eachBooting(t, func(t *testing.T, c *harness.Caller) {
		before := time.Now().Unix()
		// The kernel asks modprobe about a program of an unknown format.
		c.Shell(`mkdir sbin; printf '#!/bin/sh\n: >/tmp/ran\n' >sbin/modprobe; printf '\1\2\3\4' >sbin/unknown; chmod +x sbin/*`)
		// A variable for the loader or for QEMU would stop the VMM if it got there.
		r := c.JSON(emulated("--cpus", "1", "--env", "QEMU_MODULE_DIR=/none", "--env", "LD_LIBRARY_PATH=/none", "--ro", "sbin:/usr/sbin", "bash", "-c", `
			uname -r; echo $EPOCHSECONDS; echo $UID; nproc
			echo /dev/*; echo /sys/* /sys/*/*
			for hidden in /.jail /.jail/jailctl /dev/shm/../../.jail /proc/1; do test -e $hidden && echo $hidden shows; done
			pids=(/proc/[0-9]*); echo ${#pids[@]} process
			mapfile -t status </proc/self/status; printf '%s\n' "${status[@]}" | grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):'
			/usr/sbin/unknown 2>/dev/null; test -e /tmp/ran && echo the kernel ran a file of the sandbox
			: 2>/dev/null >/dev/new || echo /dev is closed`)...)
		release, rest, _ := strings.Cut(r.Stdout, "\n")
		if want := c.UseGuestKernel().Release; release != want {
			t.Fatalf("the release is not %s: %v", want, r)
		}
		now, rest, _ := strings.Cut(rest, "\n")
		if seconds := harness.Decode[int64](t, now); seconds < before || seconds > time.Now().Unix() {
			t.Errorf("the guest's clock read %d in a run that began at %d", seconds, before)
		}
		const want = "1000\n1\n" +
			"/dev/fd /dev/full /dev/mqueue /dev/null /dev/ptmx /dev/pts /dev/random /dev/shm /dev/stderr /dev/stdin /dev/stdout /dev/tty /dev/urandom /dev/zero\n" +
			"/sys/class /sys/devices /sys/kernel /sys/class/net /sys/devices/system /sys/devices/virtual /sys/kernel/mm\n" +
			"1 process\nCapEff:\t0000000000000000\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n/dev is closed\n"
		if rest != want {
			t.Errorf("got\n%swant\n%s", rest, want)
		}
		if l := r.Layers; l.Isolation != "microvm" || l.VMM != "qemu-tcg" || l.LandlockABI == 0 || !strings.Contains(strings.Join(l.Unconfined, "\n"), "no security boundary") {
			t.Errorf("the layers are %+v", l)
		}
	})
}

func TestLimitsInTheGuest(t *testing.T) {
	eachBooting(t, func(t *testing.T, c *harness.Caller) {
		r := c.JSON(emulated("--memory", "32M", "--disk", "1M", "--pids", "6", "bash", "-c", `
			head -c 600K /dev/zero >/tmp/a && echo fits
			head -c 600K /dev/zero >/dev/shm/b || echo full
			sh -c 'for i in 1 2 3 4 5 6 7 8; do sleep 600 & done' || echo refused
			exec dd if=/dev/zero of=/dev/null bs=64M count=1`)...)
		if r.Status != "memory" || r.ExitCode != 137 || r.Stdout != "fits\nfull\nrefused\n" ||
			!slices.Equal(r.LimitsHit, []string{"disk", "memory", "pids"}) || r.Limits["memory_bytes"] != 32<<20 {
			t.Errorf("got %v", r)
		}
	})
}

func TestAKillInTheGuestHoldsAFileBack(t *testing.T) {
	eachBooting(t, func(t *testing.T, c *harness.Caller) {
		r := c.JSON(emulated("--cow", c.Mkdir("tree")+":/tree", "--keep", "--memory", "32M", "bash", "-c", `
			echo all >/tree/whole
			(exec 3>/tree/half; echo some >&3; sleep 2; exec dd if=/dev/zero of=/dev/null bs=64M count=1)
			sleep 0.5`)...)
		c.Ctl("apply", "last").Run().WantStderr("held back")
		if !c.Exists("tree/whole") || c.Exists("tree/half") {
			t.Errorf("want the finished file applied, and the other held back, after %v", r)
		}
	})
}

func TestTimeoutLeavesOutTheBoot(t *testing.T) {
	eachBooting(t, func(t *testing.T, c *harness.Caller) {
		const timeout, held = time.Second, 2 * time.Second
		began := time.Now()
		run := c.Jail(emulated("--json", "--timeout", timeout.String(), "sleep", "600")...).Start()
		vmm := awaitProcess(t, c, "-machine")
		c.Check(syscall.Kill(vmm.Pid, syscall.SIGSTOP))
		time.Sleep(held)
		c.Check(syscall.Kill(vmm.Pid, syscall.SIGCONT)) // which fails if the time limit has ended it
		r := harness.ParseResult(t, run.Wait().Stdout)
		if wall := time.Duration(r.WallMS * 1e6); r.Status != "timeout" || wall < timeout || wall > time.Since(began)-held {
			t.Errorf("after %v in all, got %v", time.Since(began), r)
		}
	})
}

func TestTimeoutHoldsWhileJailIsStopped(t *testing.T) {
	eachBooting(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("JAIL_BOOT_TIMEOUT", "1h") // which PID 1 adds to its own limit
		run := c.Jail(emulated("--json", "--timeout", "1s", "sleep", "600")...).Start()
		vmm := awaitProcess(t, c, "-machine")
		run.Signal(syscall.SIGSTOP)
		harness.Eventually(t, "the end of the VMM", func() bool { return vmm.Read("cmdline") == "" })
		run.Signal(syscall.SIGCONT)
		if r := harness.ParseResult(t, run.Wait().Stdout); r.Status != "timeout" {
			t.Errorf("got %v", r)
		}
	})
}

func TestCPUTimeLeavesOutTheBoot(t *testing.T) {
	eachBooting(t, func(t *testing.T, c *harness.Caller) {
		cmd := c.Jail(emulated("--json", "--cpu-time", "300ms", "sh", "-c", "while :; do :; done")...)
		r := harness.ParseResult(t, cmd.Run().Stdout)
		// A boot takes several times the limit.
		if all := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(); r.Status != "cpu_time" || r.CPUMS < 300 || time.Duration(r.CPUMS*1e6) > all/2 {
			t.Errorf("with %v of CPU time in all, got %v", all, r)
		}
	})
}

func TestImageSuppliesNothingToTheVMM(t *testing.T) {
	eachBooting(t, func(t *testing.T, c *harness.Caller) {
		harness.Need(t, "busybox")
		harness.NeedStatic(t)
		for _, name := range []string{"lib64/ld-linux-x86-64.so.2", "lib/x86_64-linux-gnu/libc.so.6", "usr/bin/" + qemu, "usr/share/qemu/bios-microvm.bin"} {
			c.WriteFile("tree/"+name, "the image's own\n")
		}
		c.Shell(`cp "$(command -v busybox)" tree/; $JCTL image import small tree >/dev/null 2>&1`)
		c.Jail(emulated("--image", "small", "/busybox", "cat", "/usr/bin/"+qemu)...).Run().Want(0, "the image's own\n")
	})
}

func TestKilledAtAnyMomentLeavesNothing(t *testing.T) {
	eachBooting(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("TMPDIR", c.Mkdir("tmp"))
		files := func() string {
			return c.Bash(`find "$HOME" . ! -type d ! -path "$JAIL_HOME/log/*" | sort`).Run().WantCode(0).Stdout
		}
		before := files()
		for moment, await := range map[string]func(*harness.Background){
			"the engine starts": func(*harness.Background) { awaitProcess(t, c, "/.jail/jailctl") },
			"the VMM starts":    func(*harness.Background) { awaitProcess(t, c, "-machine") },
			"the kernel boots": func(*harness.Background) {
				vmm := awaitProcess(t, c, "-machine")
				harness.Eventually(t, "the guest to fill its memory", func() bool { return harness.Decode[int](t, vmm.Status("VmRSS")[0]) > 200<<10 })
			},
			"the program runs": func(run *harness.Background) { run.Await("running") },
		} {
			run := c.Jail(emulated("sh", "-c", "echo running >/tmp/f; cat /tmp/f; sleep 600")...).Start()
			await(run)
			run.Signal(syscall.SIGKILL)
			run.Wait()
			c.WantNoProcesses()
			sockets, err := os.ReadFile("/proc/net/unix")
			c.Check(err)
			if after := files(); after != before || strings.Contains(string(sockets), c.Home) {
				t.Errorf("killed as %s, jail left\n%s\nin place of\n%s", moment, after, before)
			}
		}
	})
}
