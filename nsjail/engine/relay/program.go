package relay

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/wire"
)

// soleMark is any limit short of none.
const soleMark = 1 << 62

// serveProgram runs the job's program on this process's own streams. PID 1 takes the engine
// for the program, so it sends the signals here, and keeps the time limit.
func (g *Guest) serveProgram() (last wire.EngineReport, err error) {
	job := g.job
	spawn := wire.Spawn{Args: job.Args, Env: job.Env, Dir: job.Dir, OpenFiles: job.OpenFiles, Filter: job.Filter}
	terminal, err := takeStreams(&spawn)
	if err != nil {
		return last, wrap("take the streams", err)
	}
	signals := make(chan os.Signal, 64)
	signal.Notify(signals)
	c, err := g.launch(spawn, transport.Command{Mark: soleMark, Sole: true}, terminal)
	if err != nil {
		return last, err
	}
	go func() {
		for received := range signals {
			switch number := received.(unix.Signal); number {
			case unix.SIGURG, unix.SIGCHLD, unix.SIGPIPE, unix.SIGWINCH: // from our own runtime, children, pipes and terminal
			default:
				c.signal(wire.Signal{Number: number, Target: wire.TargetOf(number)})
			}
		}
	}()
	return c.follow(func(report wire.EngineReport) { _ = g.supervisor.Send(report) })
}

// takeStreams moves descriptors 0 to 2 into spawn, so that a pipe closes when the program closes it.
func takeStreams(spawn *wire.Spawn) (terminal *hostTerminal, err error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	for fd := range spawn.Streams {
		file, err := descriptor.Duplicate(fd)
		if err != nil {
			return nil, err
		}
		if _, err := unix.IoctlGetTermios(fd, unix.TCGETS); err != nil {
			spawn.Streams[fd] = file
		} else if terminal != nil {
			terminal.Serves[fd] = true
			file.Close()
		} else if terminal, err = takeTerminal(file); err != nil {
			return nil, err
		} else {
			terminal.Serves[fd] = true
		}
		if err := unix.Dup3(int(null.Fd()), fd, 0); err != nil {
			return nil, err
		}
	}
	return terminal, nil
}
