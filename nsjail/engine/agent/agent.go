// Package agent starts programs in a guest's kernel, as the engine asks through package transport.
//
// It protects the guest's own order: programs get no capability, and cannot signal it. The
// host relies on none of that, since a program that takes over its kernel takes over the agent too.
package agent

import (
	"errors"
	"io"
	"math"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// A Machine is what differs between guests.
type Machine struct {
	// Owner is the guest's user and group that own the sandbox's files. Programs run as it.
	Owner int
	// Cgroup is a version 2 folder, with the memory and pids controllers, that holds every program.
	// Without one, RLIMIT_NPROC counts their tasks.
	Cgroup string
	// GVisor says that the kernel is gVisor's, whose runsc has named the host and raised the loopback.
	GVisor bool
	// MuteTerminals says that the kernel's terminals turn no key into a signal.
	MuteTerminals bool
}

type agent struct {
	Machine
	transport.Setup
	link *transport.Link
	// own are our three streams, which a fork borrows the places of.
	own                [3]*os.File
	null, self, cgroup *os.File
	// connections counts those made and taken, for [transport.Totals].
	connections atomic.Int64
	listeners   listeners
	names       net.PacketConn
	memoryCuts  memoryCuts

	// mutex is held from a fork until its child is in running.
	mutex   sync.Mutex
	running map[int]*command
	forked  chan struct{}
}

// Serve returns when the stream ends. The root must be the sandbox's, with a /proc and /dev of the guest's own.
// The agent reaps every child of this process.
func Serve(stream io.ReadWriteCloser, machine Machine) (err error) {
	a := &agent{Machine: machine, running: map[int]*command{}, forked: make(chan struct{}, 1)}
	if a.link, err = transport.AgentEnd(stream); err != nil {
		return err
	}
	ignoreSignals()
	go a.reap()
	for {
		stream, err := a.link.AcceptStream()
		if err != nil {
			return err
		}
		var request transport.Request
		switch err := wire.Read(stream, math.MaxUint32, &request); {
		case err != nil:
			return err
		case request.Command != nil:
			c, err := a.acceptCommand(stream, request.Command)
			if err != nil {
				return err
			}
			go c.run()
		case request.Dial != nil:
			go a.serveDial(stream, request.Dial.Port)
		default:
			go a.answer(stream, &request)
		}
	}
}

func (a *agent) answer(stream *transport.Stream, request *transport.Request) {
	defer stream.Close()
	var report wire.EngineReport
	var err error
	switch {
	case request.Setup != nil:
		a.Setup = *request.Setup
		err = a.setUp()
	case request.Network != nil:
		err = a.openNetwork(request.Network)
	case request.Flush:
		flushMappings()
	default:
		if report.Cut = append(a.listWrites(request.Kill, false), a.takeMemoryCuts()...); !killMarked(request.Kill) {
			err = errors.New("the sandbox's processes have not all ended; try again")
		}
	}
	if err != nil {
		report.Failure = wire.Classify(err)
	}
	send(stream, report)
}

// send ignores an engine that has gone, which ends Serve.
func send(stream *transport.Stream, report wire.EngineReport) {
	_ = wire.Write(stream, &transport.Report{EngineReport: report.Bounded()})
}

func (a *agent) setUp() (err error) {
	if err := os.Chdir("/proc"); err != nil { // where package procfs looks
		return err
	}
	if a.null, err = os.OpenFile(os.DevNull, os.O_RDWR, 0); err != nil {
		return err
	}
	if a.self, err = os.Open(helper.Self); err != nil {
		return err
	}
	for fd := range a.own {
		if a.own[fd], err = descriptor.Duplicate(fd); err != nil {
			return err
		}
	}
	if !a.GVisor {
		if err := a.setUpLinux(); err != nil {
			return err
		}
	}
	if a.Names {
		return a.openNames()
	}
	return nil
}

func (a *agent) setUpLinux() error {
	if err := unix.Sethostname([]byte(a.Hostname)); err != nil {
		return os.NewSyscallError("set the hostname", err)
	}
	s := script.New()
	steps.RaiseLoopback(s)
	if err := s.Run(); err != nil {
		return err
	}
	// So that ping needs no raw socket. It is the same natively, and as optional.
	_ = os.WriteFile("sys/net/ipv4/ping_group_range", []byte(strconv.Itoa(a.Owner)+" "+strconv.Itoa(a.Owner)), 0)
	return a.openCgroup()
}
