package seccomp

// SetIDGuard returns a program that refuses only the ways to create a set-id
// file or a file capability, among them calls too new to be known. It needs no
// listener, and may be stacked with any other filter. It is nil on
// architectures other than amd64 and arm64.
func SetIDGuard() []byte { return embedded("setid-guard") }

// NestedGuard is like [SetIDGuard], but allows user namespaces and refuses to
// write any extended attribute. It is for running another sandbox.
func NestedGuard() []byte { return embedded("nested-guard") }

// HostGuard is [SetIDGuard] for a program with no namespaces. It also refuses
// sockets, System V IPC, and tuning other processes.
func HostGuard() []byte { return embedded("host-guard") }

// SessionInit returns the filter of a PID 1 that forks commands under the built-in profiles.
func SessionInit() []byte { return embedded("session-init") }

// WasmEngine returns a program that refuses sockets, new processes and tracing.
func WasmEngine() []byte { return embedded("wasm-engine") }

// NoReserving returns a program that refuses to allocate disk space without writing it.
func NoReserving() []byte { return embedded("no-reserving") }

// GVisorInitGuard returns a program, for gVisor's kernel only, that refuses
// the calls which could kill, stop or starve PID 1 there.
func GVisorInitGuard() []byte { return embedded("gvisor-init-guard") }

// GVisorStatFix returns a program, for gVisor's kernel only, that stops a stat
// with AT_NO_AUTOMOUNT for its tracer. The event's message is the position of
// the flags argument.
func GVisorStatFix() []byte { return embedded("gvisor-stat-fix") }
