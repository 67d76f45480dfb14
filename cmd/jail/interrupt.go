package main

import (
	"os"
	"os/signal"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
)

// shareInterrupt makes jail die of SIGINT if the program did, in the foreground
// of a shell's terminal. The shell reports 130 either way, but gives up its
// loop or script only for a command that died of the signal.
func shareInterrupt(result *nsjail.Result) {
	if result.Status != nsjail.StatusSignaled || result.Signal != "SIGINT" {
		return
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return
	}
	defer terminal.Close()
	foreground, _ := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	if session, _ := unix.Getsid(0); int(foreground) == unix.Getpgrp() && session != os.Getpid() {
		signal.Reset(unix.SIGINT)
		runtime.LockOSThread()
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGINT)
	}
}
