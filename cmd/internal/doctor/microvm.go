package doctor

import (
	"cmp"
	"slices"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/hosted"
	"github.com/jail/jail/nsjail/kernels"
)

// tryMicroVM names every lack that shows without a boot. If there is none it boots a guest, since
// KVM can open and then run nothing. The run has the library's deadline for that.
func (e *examination) tryMicroVM(vmm string) {
	needs := hosted.CheckMachine(vmm)
	e.record("vmm", false, needs.VMM+", at "+needs.Program, needs.NoVMM)
	e.record("kvm", false, "/dev/kvm opens", needs.NoKVM)
	kernel, noKernel := kernels.Find()
	var found string
	if noKernel == nil {
		found = kernel.Release + ", " + cmp.Or(kernel.Installed, "imported")
	}
	e.record("vm-kernel", false, found, noKernel)

	if needs.NoVMM != nil || needs.NoKVM != nil && !needs.Emulated || noKernel != nil || slices.Contains(e.waived, nsjail.Namespaces) {
		e.untested("microvm", false)
		return
	}
	found = "--isolation microvm boots a guest with KVM, and runs a program"
	if needs.Emulated {
		found = "--isolation microvm boots a guest in software emulation, which is no security boundary"
	}
	_, err := e.start(nsjail.Policy{Isolation: "microvm", VMM: vmm}, e.waived...)
	e.record("microvm", false, found, err)
}
