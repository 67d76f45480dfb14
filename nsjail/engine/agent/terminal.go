package agent

import (
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/wire"
)

// openTerminal makes a pseudo-terminal. With ours, it controls the agent's Unix session, which a sole program is in.
func (a *agent) openTerminal(wanted *wire.Terminal, ours bool) (master, slave *os.File, err error) {
	if master, slave, err = descriptor.OpenTerminal(&wanted.Modes, &wanted.Size); err != nil {
		return nil, nil, err
	}
	_ = slave.Chown(a.Owner, a.Owner)
	if ours && !a.GVisor {
		_, _ = unix.Setsid() // which fails only for a process that leads one already
		if err = unix.IoctlSetInt(int(slave.Fd()), unix.TIOCSCTTY, 0); err != nil {
			wire.CloseAll(master, slave)
			return nil, nil, err
		}
	}
	return master, slave, nil
}

// releaseTerminal closes the terminal once the command has no process, since gVisor does not tell a master that its slave has closed.
func (c *command) releaseTerminal() {
	for pause := wire.Tick; signalMarked(c.Mark, 0); pause = min(2*pause, time.Minute) {
		time.Sleep(pause)
	}
	c.streams.ours[transport.TerminalIndex].Close()
}

// passKeys hangs the terminal up when the engine's has been.
func (c *command) passKeys(stream *transport.Stream, master *os.File) {
	defer master.Close()
	for {
		var typed transport.Typed
		if wire.Read(stream, math.MaxUint16, &typed) != nil {
			return
		}
		_ = descriptor.Control(master, func(fd int) error {
			if typed.Size != nil && unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, typed.Size) == nil && c.agent.GVisor {
				c.signalSession(unix.SIGWINCH) // which gVisor does not send
			}
			typed.Keys = c.actOnKeys(typed.Keys, fd)
			return nil
		})
		_, _ = master.Write(typed.Keys) // output.copy sees a terminal that nobody has open
	}
}

// actOnKeys does what the guest's terminal would leave undone for Ctrl-C, Ctrl-\ and Ctrl-Z, and returns the keys to pass on.
func (c *command) actOnKeys(keys []byte, master int) []byte {
	modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil || modes.Lflag&unix.ISIG == 0 {
		return keys
	}
	signals := map[byte]unix.Signal{modes.Cc[unix.VINTR]: unix.SIGINT, modes.Cc[unix.VQUIT]: unix.SIGQUIT, modes.Cc[unix.VSUSP]: unix.SIGTSTP}
	delete(signals, 0) // which turns a key off
	return slices.DeleteFunc(keys, func(key byte) bool {
		number, found := signals[key]
		if found && c.agent.MuteTerminals {
			c.signalSession(number)
			return true
		} else if number == unix.SIGTSTP && !c.agent.GVisor {
			c.suspend(master)
		}
		return false
	})
}

// signalSession stands in for a signal to the foreground, which gVisor does not name. It spares a daemon.
func (c *command) signalSession(number unix.Signal) {
	pids, _ := marked(c.Mark)
	for _, pid := range pids {
		if session, _ := unix.Getsid(pid); session == c.pid {
			_ = unix.Kill(pid, number)
		}
	}
}

// suspend stops a program that Ctrl-Z would stop elsewhere. Linux takes the group of a
// child of the machine's init for orphaned, and discards a SIGTSTP that would stop it.
func (c *command) suspend(master int) {
	status := new(procfs.Reader).Read(strconv.Itoa(c.pid) + "/status")
	handled := (procfs.Number(status, "SigIgn:", 16)|procfs.Number(status, "SigCgt:", 16))&(1<<(unix.SIGTSTP-1)) != 0
	if foreground, _ := unix.IoctlGetUint32(master, unix.TIOCGPGRP); int(foreground) == c.pid && !handled {
		_ = unix.Kill(-c.pid, unix.SIGSTOP)
	}
}
