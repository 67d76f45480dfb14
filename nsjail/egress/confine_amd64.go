package egress

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// archCalls are what only this architecture needs: a new thread sets its storage with arch_prctl.
func archCalls() []uint32 { return []uint32{unix.SYS_ARCH_PRCTL} }
