package relay

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/wire"
)

// serveSession takes the supervisor's orders in a resident PID 1's place, until the guest has gone.
func (g *Guest) serveSession() (last wire.EngineReport, err error) {
	file, ok := g.supervisor.ReadWriteCloser.(*os.File)
	if !ok {
		return last, errors.New("a session needs a socket")
	}
	if err := g.supervisor.Send(wire.EngineReport{Started: true}); err != nil {
		return last, err
	}
	go func() {
		for orders := (&wire.Conn{File: file}); ; {
			order := new(wire.EngineOrder)
			if err := orders.Receive(order); err != nil {
				_ = g.end(wrap("hear from the supervisor", err))
				return
			}
			go g.obey(order)
		}
	}()
	<-g.link.CloseChan()
	return last, g.lost()
}

func (g *Guest) obey(order *wire.EngineOrder) {
	defer order.Socket.Close()
	reports := wire.EngineConn{ReadWriteCloser: order.Socket}
	var last wire.EngineReport
	var err error
	switch {
	case order.Spawn != nil:
		last, err = g.runCommand(order, reports)
	case order.Network != nil:
		err = g.openNetwork(order.Network)
	case order.Connection != nil:
		err = g.dialGuest(order.Port, unixSocket{order.Connection})
	case order.Flush:
		err = g.ask(&transport.Request{Flush: true})
	default:
		err = g.kill(order.Mark)
	}
	if failure, ok := errors.AsType[*wire.Failure](err); ok {
		last = wire.EngineReport{Failure: failure}
	} else if err != nil {
		return // the guest has gone, and the hang-up says so
	}
	_ = reports.Send(last)
}

func (g *Guest) kill(mark uint64) error {
	stream, report, err := g.open(&transport.Request{Kill: mark})
	if g.noteCut(report.Cut); err == nil {
		stream.Close()
	}
	return err
}

// noteCut tells the supervisor of files that killed processes were writing. It does not
// use a command's socket, since a command is often killed because that has closed.
func (g *Guest) noteCut(paths []string) {
	if g.job.ListWrites && len(paths) > 0 {
		_ = g.supervisor.Send(wire.EngineReport{Cut: paths})
	}
}

// runCommand speaks on the order's socket as PID 1 does on a native command's.
func (g *Guest) runCommand(order *wire.EngineOrder, reports wire.EngineConn) (last wire.EngineReport, err error) {
	var terminal *hostTerminal
	if order.Terminal != nil {
		if terminal, err = takeTerminal(order.Terminal); err != nil {
			wire.CloseAll(order.Spawn.Streams[:]...)
			return last, wire.StepOther.Fail("take the terminal", err)
		}
		terminal.Serves = order.Spawn.Terminal.Serves
	}
	c, err := g.launch(*order.Spawn, transport.Command{Mark: order.Mark, Root: order.Root}, terminal)
	if err != nil {
		return last, err
	}
	go func() {
		defer c.kill() // nobody waits for it any more
		for requests := (&wire.Conn{File: order.Socket}); ; {
			var request wire.Request
			if requests.Receive(&request) != nil || request.Signal == nil {
				return
			}
			c.signal(*request.Signal)
		}
	}()
	return c.follow(func(report wire.EngineReport) { _ = reports.Send(report) })
}

// A unixSocket is the supervisor's connection to a port of the guest.
type unixSocket struct{ *os.File }

func (s unixSocket) SetLinger(int) error { return nil }

func (s unixSocket) CloseWrite() error {
	return descriptor.Control(s.File, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
}
