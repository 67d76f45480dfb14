package agent

import (
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/descriptor"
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

// keySignals is nil unless the agent must do the terminal's part. It cannot tell the foreground, so all of the command gets the signal.
func (c *command) keySignals() func(unix.Signal) {
	if !c.agent.MuteTerminals {
		return nil
	}
	return func(number unix.Signal) { signalMarked(c.Mark, number) }
}

// withoutSignalKeys sends the signals of Ctrl-C and Ctrl-\, if the terminal's modes ask for those, and returns the other keys.
func withoutSignalKeys(keys []byte, master *os.File, send func(unix.Signal)) []byte {
	var modes *unix.Termios
	err := descriptor.Control(master, func(fd int) (err error) {
		modes, err = unix.IoctlGetTermios(fd, unix.TCGETS)
		return err
	})
	if err != nil || modes.Lflag&unix.ISIG == 0 {
		return keys
	}
	signals := map[byte]unix.Signal{modes.Cc[unix.VINTR]: unix.SIGINT, modes.Cc[unix.VQUIT]: unix.SIGQUIT}
	return slices.DeleteFunc(keys, func(key byte) bool {
		number, found := signals[key]
		if found = found && key != 0; found { // 0 turns a key off
			send(number)
		}
		return found
	})
}

// passKeys hangs the terminal up when the engine's has been.
func passKeys(stream *transport.Stream, master *os.File, signalKey func(unix.Signal)) {
	defer master.Close()
	for {
		var typed transport.Typed
		if wire.Read(stream, math.MaxUint16, &typed) != nil {
			return
		}
		if typed.Size != nil {
			_ = descriptor.Control(master, func(fd int) error { return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, typed.Size) })
		}
		if signalKey != nil {
			typed.Keys = withoutSignalKeys(typed.Keys, master, signalKey)
		}
		_, _ = master.Write(typed.Keys) // output.copy sees a terminal that nobody has open
	}
}
