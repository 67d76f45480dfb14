package wire

import "time"

// What the microVM's engine finds in the sandbox.
const (
	// EngineVMM holds the VMM, with its libraries and firmware.
	EngineVMM = EngineDir + "/vmm"
	// EngineKernel is the folder of a kernels.Kernel.
	EngineKernel = EngineDir + "/kernel"
	// EngineLibraries holds those of a jailctl that is not static.
	EngineLibraries = EngineDir + "/lib"
	// EngineDevices holds the node that KVM leads to, where root has made one.
	EngineDevices = EngineDir + "/dev"
	KVM           = "/dev/kvm"
)

// The VMMs, as --vmm names them.
const (
	Firecracker  = "firecracker"
	QEMU         = "qemu"
	EmulatedQEMU = "qemu-tcg"
)

// BootTimeoutVariable replaces the time that a guest has to boot.
const BootTimeoutVariable = "JAIL_BOOT_TIMEOUT"

// MachineTimedOut is the engine's exit status when it has kept [Machine.Timeout].
const MachineTimedOut = 124

// A Machine is the microVM for the engine to boot.
type Machine struct {
	// VMM is its name, and Command starts it.
	VMM     string
	Command []string
	// Modules are for the guest to load, in this order.
	Modules []string
	// DiskGuard, if set, refuses Landlock rulesets, so the engine loads it once it has made the VMM's.
	DiskGuard []byte
	// Landlock says that the layer is not waived.
	Landlock    bool
	MemoryBytes int64
	CPUs        int
	BootTimeout time.Duration
	// Timeout is a sole program's, or 0. PID 1 cannot keep it, since it knows nothing of the boot.
	Timeout time.Duration
}

// A Survey is jailctl's answer to what a VMM and jailctl itself need of the host.
type Survey struct {
	// Files maps places in the sandbox to host paths.
	Files map[string]string
	// Command starts the VMM from those places.
	Command []string
	// Drivers are those that the guest's kernel must have.
	Drivers []string
}
