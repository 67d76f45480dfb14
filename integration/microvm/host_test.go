package microvm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

func TestRefusals(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		harness.GuestKernel(t)
		refused := func(args []string, parts ...string) {
			t.Helper()
			c.Jail(append(args, "true")...).Run().WantRefusal(parts...)
		}
		refused(emulated(), "no guest kernel", "jailctl kernel import")
		c.UseGuestKernel()
		refused([]string{"--vmm", "qemu"}, "--vmm is for --isolation microvm")
		refused([]string{"--isolation", "wasm", "--vmm", "qemu-tcg"}, "--vmm is for --isolation microvm")
		refused([]string{"--isolation", "microvm", "--vmm", "bochs"}, "firecracker", "qemu-tcg")
		refused(emulated("--trace"), "cannot honour --trace")
		refused(emulated("--without", "namespaces"), "--isolation")
		for _, place := range []string{"/.jail/x", "/dev/x", "/sys/x"} {
			refused(emulated("--ro", c.Mkdir("d")+":"+place), "another place")
		}
		c.Check(os.Symlink("/.jail/vmm/lib", c.Mkdir("outer")+"/link"))
		refused(emulated("--ro", "outer:/w", "--ro", "d:/w/link"), "has the symlink", "another destination")
		c.Check(os.Symlink(filepath.Base(c.Mkdir("outer/real")), c.Path("outer/near")))
		c.Jail(emulated("--ro", "outer:/w", "--ro", "d:/w/near", "--plan", "true")...).Run().WantCode(0)
		// Emulation is never chosen, whether or not this host has KVM.
		if out := c.Jail("--isolation", "microvm", "--plan", "true").Run(); out.Code != 0 {
			out.WantRefusal("needs KVM", "--isolation gvisor")
		} else if strings.Contains(out.Stdout, "qemu-tcg") || !strings.Contains(out.Stdout, "/dev/kvm") {
			t.Errorf("got %v", out)
		}
		if out := c.Jail(emulated("--plan", "true")...).Run().WantCode(0); strings.Contains(out.Stdout, "/dev/kvm") {
			t.Errorf("emulation is given KVM: %v", out)
		}
		c.Setenv("JAIL_BOOT_TIMEOUT", "soon")
		refused(emulated(), "JAIL_BOOT_TIMEOUT", "such as 90s")
	})
}

// hang stands in for a VMM whose guest never boots. It says what it can reach, and floods the console.
func hang() {
	status, _ := os.ReadFile("/proc/self/status")
	_, err := os.ReadFile("/etc/passwd")
	_, traceErr := os.Readlink(fmt.Sprintf("/proc/%d/exe", os.Getppid())) // which takes the right to trace; see proc(5)
	fmt.Printf("filtered=%t reads=%t traces=%t canary=%q \x9b\n", strings.Contains(string(status), "Seccomp:\t2"), err == nil, traceErr == nil, os.Getenv("CANARY"))
	fmt.Print(strings.Repeat("\x1b[2J flood\n", 100_000))
	time.Sleep(10 * time.Minute)
	os.Exit(1)
}

// useStandIn puts [hang] first on the caller's PATH, in the folder vmm.
func useStandIn(c *harness.Caller) {
	c.UseGuestKernel()
	c.Check(stage.CopyProgram("/proc/self/exe", c.Mkdir("vmm/bin")+"/"+qemu))
	c.Check(os.Symlink("/usr/share", c.Path("vmm/share")))
	c.Setenv("PATH", c.Path("vmm/bin")+":"+stage.Path)
}

func TestBootDeadline(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		useStandIn(c)
		// The stand-in has to start in time to say anything, which is no part of the test.
		for deadline := time.Second; ; deadline *= 2 {
			c.Setenv("JAIL_BOOT_TIMEOUT", deadline.String())
			// With one processor, the engine is most likely to start the VMM from its main thread.
			out := c.Jail(emulated("--cpus", "1", "--without", "cgroup", "--without", "seccomp", "--timeout", "100ms", "--disk", "64K", "--env", "CANARY=alive", "true")...).Run()
			out.WantRefusal("did not boot within "+deadline.String(), "JAIL_BOOT_TIMEOUT")
			if !t.Failed() && strings.Contains(out.Stderr, "shows nothing") && deadline < harness.Patience() {
				continue
			}
			out.WantStderr(`filtered=true reads=false traces=false canary=""`)
			if len(out.Stderr) > 4<<10 || strings.Contains(out.Stderr, "\x1b") || strings.Contains(out.Stderr, "\x9b") {
				t.Errorf("the console came through raw: %q", out.Stderr[:200])
			}
			return
		}
	})
}

func TestVMMIsProtected(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		useStandIn(c)
		c.Check(os.Remove(c.Path("vmm/share")))
		for _, name := range []string{"bios-microvm.bin", "pvh.bin", "kvmvapic.bin", "linuxboot_dma.bin"} {
			c.WriteFile("vmm/share/qemu/"+name, "firmware")
		}
		plan := strings.Join(strings.Fields(c.Jail(emulated("--rw", "vmm/share:/w", "--plan", "true")...).Run().WantCode(0).Stdout), " ")
		if !strings.Contains(plan, "/w/qemu/pvh.bin held in place, read-only") {
			t.Errorf("the program could change the firmware: %s", plan)
		}
		for _, flags := range [][]string{{"--rw", "vmm"}, {"--out", "vmm/bin"}, {"--cow", "vmm", "--keep"}} {
			c.Jail(emulated(append(flags, "--plan", "true")...)...).Run().WantRefusal(qemu, "an earlier program could have put it")
		}
		c.Check(os.Symlink(c.Path("vmm/bin/"+qemu), c.Mkdir("links")+"/"+qemu))
		c.Setenv("PATH", c.Path("links")+":"+stage.Path)
		c.Jail(emulated("--rw", "links", "--plan", "true")...).Run().WantRefusal("an earlier program could have put it")
	})
}
