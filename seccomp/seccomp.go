// Package seccomp holds the sandbox's system call filters, already compiled,
// and answers the calls that they refuse.
//
// The profiles are allow-lists, written as data in internal/policy. Each
// program has a readable listing beside it in programs/. So has each prefix
// that is put before a program at run time. A call has one of five outcomes:
//
//	listed                            runs
//	known but not listed              is sent to the listener, for [Answer]
//	a harmless probe, such as clone3  fails with an errno, unreported
//	an unknown number                 fails with ENOSYS
//	a foreign architecture, or x32    kills the process
//
// It is not an API, and may change in any release. Use package nsjail.
package seccomp

import "github.com/jail/jail/seccomp/internal/abi"

//go:generate go run -tags libseccomp ./internal/generate

// InitIDs is the first id that the program's processes may have. Those below
// it are for PID 1's threads, which is how [Shield] knows them.
const InitIDs = abi.InitIDs

// UserID is the one user and group that [OwnIDsOnly] knows.
const UserID = abi.UserID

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
