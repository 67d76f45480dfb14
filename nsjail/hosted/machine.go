package hosted

import "github.com/jail/jail/nsjail/internal/backend"

// CheckMachine is [backend.CheckMachine], for doctor.
func CheckMachine(vmm string) backend.MachineNeeds { return backend.CheckMachine(vmm) }
