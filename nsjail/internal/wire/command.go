package wire

import (
	"os"
)

// A Command asks a resident PID 1 to fork a program. From Started to Exited,
// all about it is said on Socket. There, Everyone means the command's own
// processes, end of file kills them, and Exited does not wait for them.
type Command struct {
	Spawn  Spawn
	Socket *os.File
	// Mark tells the command's processes from the session's others. It is their
	// hard limit on file locks, which Linux does not use but passes on through every
	// fork, setsid and exec, and shows to all.
	Mark uint64
}

// AnyMark stands for the marks of all commands, and for none.
const AnyMark = ^uint64(0)
