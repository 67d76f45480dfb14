package gvisor

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/relay"
	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// errInitGone is the end of gVisor's kernel, or of its PID 1.
var errInitGone = relay.ErrLost

// A guest is the socket to Init. What comes from there is not trusted.
type guest struct {
	*script.Remote
	// log returns the start of what a failed runsc printed, as one line.
	log func() string
	// traces says that Init traces the program; see statfix.go.
	traces bool
}

// run has Init take steps, and waits until it has. The words that steps returns
// then have their values. If a step fails, Init goes on to wait for the next run.
func (g guest) run(steps func(s *script.Script) []script.Word) (values []int, err error) {
	g.OnFailure(func() {
		g.ReportFailure()
		g.Goto(g.Next)
	})
	words := steps(&g.Script)
	g.Reply(nil, words...)
	defer g.Reuse()
	if err := g.Send(); wire.PeerGone(err) {
		return nil, errInitGone
	} else if err != nil {
		return nil, err
	}
	if reply, err := g.Receive(); reply == nil {
		return nil, errInitGone
	} else if err != nil {
		return nil, err
	}
	for _, word := range words {
		values = append(values, g.Value(word))
	}
	return values, nil
}

// call has Init make one system call.
func (g guest) call(action string, trap uintptr, args ...any) (result int, err error) {
	values, err := g.run(func(s *script.Script) []script.Word { return []script.Word{s.Call(fork.Doing(action), trap, args...)} })
	if err != nil {
		return 0, err
	}
	return values[0], nil
}

// greet sends Init its first steps, which wait in the socket until it starts.
func greet(socket *wire.Conn) guest {
	remote, _ := script.Boot(socket, channelFD) // the first run will find that it has gone
	return guest{Remote: remote}
}

// writeFile adds the steps that write a whole file.
func writeFile(s *script.Script, action, name string, content []byte, flags, mode int) {
	file := s.Call(fork.Doing(action), unix.SYS_OPENAT, unix.AT_FDCWD, name, os.O_WRONLY|flags, mode)
	s.Call(fork.Doing(action), unix.SYS_WRITE, file, content, len(content))
	s.Close(file)
}
