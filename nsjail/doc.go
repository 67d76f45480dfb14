// Package nsjail runs a command in a disposable Linux sandbox: new namespaces,
// an ephemeral root, Landlock, a seccomp allow-list and cgroup limits.
//
// It reads like os/exec. The zero [Policy] is the safe default, with none of
// the caller's files, environment or network:
//
//	func main() {
//		nsjail.Init()
//		result, err := nsjail.Command("python3", "-c", "print(6*7)").Run()
//		...
//	}
//
// Three processes take part. The supervisor is the caller: it checks the
// policy, makes the cgroup, and owns the streams, the clock and the result.
// PID 1 is a second execution of the caller, or of [Cmd.Launcher], in the new
// namespaces: it builds the root and forks the program. The program passes
// through a fixed checklist of system calls before its first instruction.
//
// Any number of goroutines may each run a [Cmd] of their own.
package nsjail

import "github.com/jail/jail/nsjail/internal/wire"

// Version is this release of the library and of the programs built on it.
const Version string = wire.Version
