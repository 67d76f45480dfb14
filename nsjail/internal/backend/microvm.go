package backend

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/kernels"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/rootfs"
)

// microVM runs the program under a kernel of its own. The VMM and the file
// server have every native layer, and the program's filter is loaded in the guest.
type microVM struct {
	engine
	kernel *kernels.Kernel
}

const (
	// microVMTasks are the threads of the VMM, and of a file server whose calls may wait.
	microVMTasks = 1024
	// guestOwnBytes is for the guest's kernel and agent, and vmmBytes for the VMM and the file server.
	guestOwnBytes = 192 << 20
	vmmBytes      = 320 << 20
	// maxGuestCPUs is Firecracker's limit.
	maxGuestCPUs = 32

	bootTimeout         = 30 * time.Second
	emulatedBootTimeout = 3 * time.Minute
)

func (m *microVM) Features() option.Features {
	return m.engine.Features() | option.Syscalls | option.Layering | option.Machine
}

func (m *microVM) Amend(b *plan.Builder, editor *mounts.Editor) error {
	if runtime.GOARCH != "amd64" {
		return errors.New("--isolation microvm runs only on amd64; use --isolation gvisor")
	}
	name, program, err := findVMM(m.VMM)
	if err != nil {
		return err
	}
	// Listing its libraries runs its loader, outside any sandbox.
	if folder := editor.CouldPlant(program); folder != "" {
		return errors.New("--isolation microvm: " + program + " is in " + folder + ", where an earlier program could have put it; " +
			"remove it if it is not yours, or install it outside every folder that programs write, such as in /usr/local/bin")
	}
	program = hostfs.ResolveExisting(program)
	if err := m.amend(b, editor, microVMTasks); err != nil {
		return err
	}
	machine := &b.Engine.Job.Machine
	machine.VMM, machine.Landlock, b.Engine.Boots = name, !b.NoLandlock, true
	if b.Engine.Job.Mounts, err = m.servedPlaces(editor); err != nil {
		return err
	} else if err := sizeMachine(b.Engine, b.Limits); err != nil {
		return err
	}
	if name == wire.EmulatedQEMU {
		b.Unconfine("--vmm qemu-tcg is software emulation, which is no security boundary; only the native layers around it are")
	} else if err := checkKVM(); err != nil {
		return err
	} else {
		addKVM(editor, b.Identity)
	}
	// Only Landlock keeps the VMM's libraries from settings in the root, which can name more code to load.
	if b.NoLandlock {
		if err := m.refuseDynamic(editor, program, "drop --without landlock, or use Firecracker"); err != nil {
			return err
		}
	}
	if err := m.addHostFiles(editor, machine, program); err != nil {
		return err
	} else if err := m.refuseDynamicEngine(editor); err != nil {
		return err
	}
	if b.NoLandlock {
		b.Unconfine("without Landlock, the VMM can reach the program's files, and its libraries read the sandbox's /etc")
	}
	b.Note(fmt.Sprintf("%s (%s) runs Linux %s with %d MiB and %d vCPUs, and has %v to boot it",
		name, program, m.kernel.Release, machine.MemoryBytes>>20, machine.CPUs, machine.BootTimeout))
	b.Note("the guest has these mounts through FUSE, with a /proc, /dev, /sys and loopback of its own, and enforces the filter and the memory and pids limits")
	if b.Engine.MemoryBytes > 0 {
		b.Note(fmt.Sprintf("the VMM, the guest and the scratch files together may use %d MiB", b.Engine.MemoryBytes>>20))
	}
	return m.shareRoot(b, editor)
}

// servedPlaces lists those that may change. It refuses a share that the guest's own mounts would cover.
func (m *microVM) servedPlaces(editor *mounts.Editor) ([]string, error) {
	for _, share := range editor.Shares() {
		if rootfs.Within(share.Path, "/proc") || rootfs.Within(share.Path, "/dev") && !rootfs.Within(share.Path, "/dev/shm") {
			return nil, fmt.Errorf("--isolation microvm cannot show a share at %q; give it another place with SRC:DST", share.Path)
		}
	}
	places, err := m.changingPlaces(editor.Entries())
	if editor.WritesRoot() {
		places = append(places, "/")
	}
	return places, err
}

// sizeMachine fits the guest to the program's limits, and the host's limit to the guest.
func sizeMachine(e *plan.Engine, limits plan.Limits) (err error) {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // it fails only for a bad address
	machine, hostBytes := &e.Job.Machine, int64(host.Totalram)*int64(host.Unit)
	programBytes := min(limits.MemoryBytes, hostBytes)
	if programBytes == 0 {
		programBytes = hostBytes / 2
	}
	// Linux keeps 64 bytes for each page of 4 KiB, and each thread takes some of its own.
	machine.MemoryBytes = (programBytes + programBytes/32 + guestOwnBytes) >> 20 << 20
	if limits.MemoryBytes > 0 {
		// The guest fills its RAM with cached files, so scratch files need room beside it.
		scratchBytes := programBytes
		if limits.DiskBytes > 0 {
			scratchBytes = min(scratchBytes, limits.DiskBytes)
		}
		e.MemoryBytes = machine.MemoryBytes + vmmBytes + scratchBytes
	}

	machine.CPUs, machine.BootTimeout = min(runtime.NumCPU(), maxGuestCPUs), bootTimeout
	if machine.VMM == wire.EmulatedQEMU {
		machine.BootTimeout = emulatedBootTimeout
	}
	if limits.CPUs > 0 {
		machine.CPUs = min(machine.CPUs, int(math.Ceil(limits.CPUs)))
		machine.BootTimeout = time.Duration(float64(machine.BootTimeout) / min(limits.CPUs, 1)).Round(time.Second)
	}
	if text := os.Getenv(wire.BootTimeoutVariable); text != "" {
		if machine.BootTimeout, err = time.ParseDuration(text); err != nil || machine.BootTimeout <= 0 {
			return fmt.Errorf("%s is %q but must be a positive time, such as 90s", wire.BootTimeoutVariable, text)
		}
	}
	return nil
}

// addHostFiles shows the kernel, and the VMM with all that it loads. None comes from the sandbox's own root.
func (m *microVM) addHostFiles(editor *mounts.Editor, machine *wire.Machine, program string) (err error) {
	if m.kernel, err = kernels.Find(); err != nil {
		return fmt.Errorf("--isolation microvm: %w", err)
	} else if !m.DryRun {
		if err := m.kernel.Unpack(m.Programs); err != nil {
			return err
		}
	}
	answer, err := m.Programs.Ask("--isolation microvm", nil, "microvm-survey", machine.VMM, program)
	if err != nil {
		return err
	}
	var survey wire.Survey
	if err := json.Unmarshal(answer, &survey); err != nil {
		return err
	}
	machine.Command, machine.Modules = survey.Command, m.kernel.ModulesFor(survey.Drivers...)
	for _, place := range slices.Sorted(maps.Keys(survey.Files)) {
		// The next run finds each file by this name again, which may lead through symlinks.
		if err := editor.ProtectRules([]string{survey.Files[place]}); err != nil {
			return err
		} else if err := editor.AddProgram(survey.Files[place], place); err != nil {
			return err
		}
	}
	if m.kernel.Dir == "" {
		editor.Plan.Note("the run will unpack " + m.kernel.Installed + " into the cache, and show it at " + wire.EngineKernel)
		return nil
	}
	for _, name := range machine.Modules {
		err = errors.Join(err, m.addKernelFile(editor, kernels.ModuleFile(name)))
	}
	return errors.Join(err, m.addKernelFile(editor, kernels.Image))
}

func (m *microVM) addKernelFile(editor *mounts.Editor, name string) error {
	return editor.AddProgram(m.kernel.Dir+"/"+name, wire.EngineKernel+"/"+name)
}
