// Package landlock turns a list of paths into a Landlock ruleset.
//
// It handles every file right that the running kernel knows and never falls back
// to less in silence: the caller gets a ruleset and its ABI, or an error.
//
// It is not an API, and may change in any release. Use package nsjail.
package landlock

import ll "github.com/landlock-lsm/go-landlock/landlock/syscall"

type Access int

const (
	// List allows listing folders.
	List Access = iota
	// Read allows listing, reading and executing.
	Read
	// Device allows reading, writing and controlling what is already there.
	Device
	// Write allows everything but making devices and reaching sockets that
	// were made outside.
	Write
	// Edit allows reading and writing the files that are already there.
	Edit
)

func (a Access) String() string { return [...]string{"list", "read", "device", "write", "edit"}[a] }

// A Rule allows access beneath a path. A path that does not exist allows nothing.
type Rule struct {
	Path   string
	Access Access
}

// A Policy denies all file access that its rules do not allow. From ABI 6 it
// also keeps signals and abstract sockets among the processes under it.
type Policy struct {
	Rules []Rule
}

const (
	readRights   = ll.AccessFSReadDir | ll.AccessFSReadFile | ll.AccessFSExecute
	deviceRights = ll.AccessFSReadDir | ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSIoctlDev
	editRights   = readRights | ll.AccessFSWriteFile | ll.AccessFSTruncate
	writeRights  = readRights | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSRefer |
		ll.AccessFSRemoveDir | ll.AccessFSRemoveFile | ll.AccessFSMakeDir | ll.AccessFSMakeReg |
		ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym
	// fileRights are the only ones that a rule on a file may carry.
	fileRights = ll.AccessFSReadFile | ll.AccessFSExecute | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSIoctlDev
)

// Caveat says what breaks for ordinary programs under an ABI and, after a
// semicolon, what to do. It is empty where nothing does.
func Caveat(abi int) string {
	// ABI 2 added the right to reparent a file, which until then is always denied.
	if abi != 1 {
		return ""
	}
	return "under Landlock ABI 1 no file can be renamed or linked into another folder (EXDEV, invalid cross-device link), " +
		"which breaks some build tools; use Linux 5.19 or later, or waive the layer with --without landlock"
}
