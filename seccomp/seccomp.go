// Package seccomp holds the sandbox's system call filters, already compiled,
// and answers the calls that they refuse.
//
// The profiles are allow-lists, written as data in internal/policy. Each
// program has a readable listing beside it in programs/. So has each prefix
// that is put before a program at run time. A call has one of five outcomes:
//
//	listed                            runs
//	known but not listed              is sent to the listener, for [Refuse]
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
