package seccomp

// HostGuard is [SetIDGuard] for a program with no namespaces. It also refuses
// sockets, System V IPC, and tuning other processes.
func HostGuard() []byte {
	program, _ := embedded("host-guard")
	return program
}
