package backend

import "github.com/jail/jail/nsjail/internal/wire"

// MachineNeeds are what the microVM level needs of the host, apart from a kernel. A run stops at the first that is lacking.
type MachineNeeds struct {
	// VMM is its name for --vmm, and Program its file.
	VMM, Program string
	Emulated     bool
	NoVMM, NoKVM error
}

// CheckMachine takes the value of --vmm, and boots nothing.
func CheckMachine(asked string) (needs MachineNeeds) {
	needs.VMM, needs.Program, needs.NoVMM = findVMM(asked)
	needs.Emulated, needs.NoKVM = asked == wire.EmulatedQEMU, checkKVM()
	return needs
}
