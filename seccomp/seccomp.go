// Package seccomp holds the sandbox's system call filters, already compiled,
// and answers the calls that they refuse.
//
// The profiles are allow-lists, written as data in internal/policy. Each
// program has a readable listing beside it in programs/. A call meets one of
// five fates:
//
//	listed                            runs
//	known but not listed              is sent to the listener, for [Refuse]
//	a harmless probe, such as clone3  fails with an errno, unreported
//	an unknown number                 fails with ENOSYS
//	a foreign architecture, or x32    kills the process
//
// It is not an API, and may change in any release. Use package nsjail.
package seccomp

import (
	"embed"
	"runtime"
)

//go:generate go run -tags libseccomp ./internal/generate

//go:embed programs/*.bpf
var programs embed.FS

// Builtin returns the program of the profile "default" or "strict", as the
// bytes of a struct sock_filter[], to load with SECCOMP_FILTER_FLAG_NEW_LISTENER.
// With noSetID it also refuses every way to create a set-id file or a file
// capability. ok is false for any other name, and on architectures other than
// amd64 and arm64.
func Builtin(name string, noSetID bool) (program []byte, ok bool) {
	if name != "default" && name != "strict" {
		return nil, false
	}
	if noSetID {
		name += "-nosetid"
	}
	return embedded(name)
}

// SetIDGuard returns a program that refuses only the ways to create a set-id
// file or a file capability, among them calls too new to be known. It needs no
// listener, and may be stacked with any other filter. It is nil on
// architectures other than amd64 and arm64.
func SetIDGuard() []byte {
	program, _ := embedded("setid-guard")
	return program
}

// NestedGuard is like [SetIDGuard], but allows user namespaces and refuses to
// write any extended attribute. It is for running another sandbox.
func NestedGuard() []byte {
	program, _ := embedded("nested-guard")
	return program
}

func embedded(name string) (program []byte, ok bool) {
	program, err := programs.ReadFile("programs/" + name + "." + runtime.GOARCH + ".bpf")
	return program, err == nil
}
