// Package microvm runs a program under a kernel of its own, inside a native sandbox.
//
//	PID 1
//	 └ Monitor         speaks to the supervisor, and serves the sandbox's files
//	    └ the VMM
//	       └ Init      PID 1 of the guest, and then the agent
//	          ├ a relay of FUSE between the guest's kernel and Monitor
//	          └ the program
//
// All lives in the sandbox's namespaces and cgroup, and ends with them.
//
// It is not an API, and may change in any release. Use package nsjail.
package microvm

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/jail/jail/nsjail/engine/microvm/fileserver"
	"github.com/jail/jail/nsjail/engine/relay"
	"github.com/jail/jail/nsjail/internal/wire"
)

// The guest's streams. It begins each with one byte, to say that it is there.
const (
	controlStream = 1
	filesStream   = 2
)

// A greeting is the host's answer to that byte on the control stream.
type greeting struct {
	UnixNano int64
	Seed     [32]byte
}

// Monitor runs the supervisor's job. It leaves the VMM running: PID 1 ends that.
func Monitor(args []string) error {
	supervisor, job, err := wire.AcceptJob(args)
	if err != nil {
		return err
	}
	var last wire.EngineReport
	m, err := launch(job.Machine)
	if err != nil {
		return relay.Conclude(supervisor, "microvm", last, fmt.Errorf("start %s: %w", job.Machine.VMM, err), nil)
	}
	guest, err := m.boot(&job)
	if err == nil {
		if timeout := job.Machine.Timeout; timeout > 0 {
			supervisor.ReadWriteCloser = timed{supervisor.ReadWriteCloser, sync.OnceFunc(func() { dieAfter(timeout) })}
		}
		last, err = guest.Serve(supervisor)
	}
	return relay.Conclude(supervisor, "microvm", last, err, m.whyLost)
}

// timed calls start before each report to the supervisor, of which the first says that the program runs.
type timed struct {
	io.ReadWriteCloser
	start func()
}

func (t timed) Write(report []byte) (int, error) {
	t.start()
	return t.ReadWriteCloser.Write(report)
}

// dieAfter backs up the supervisor's clock, which a stopped process cannot keep.
func dieAfter(timeout time.Duration) {
	const slack = 500 * time.Millisecond // the supervisor's starts later
	time.AfterFunc(timeout, func() {
		time.Sleep(slack)
		os.Exit(wire.MachineTimedOut)
	})
}

// boot waits for the agent, but not past the deadline: KVM can open and then run nothing.
func (m *machine) boot(job *wire.EngineJob) (*relay.Guest, error) {
	var guest *relay.Guest
	connected := make(chan error, 1)
	go func() {
		var err error
		guest, err = m.connect(job)
		connected <- err
	}()
	select {
	case err := <-connected:
		return guest, err
	case <-m.ended:
		return nil, relay.ErrLost
	case <-time.After(job.Machine.BootTimeout):
	}
	advice := "KVM may not work here, as in many virtual machines; try --isolation gvisor, or on a slow host"
	if job.Machine.VMM == wire.EmulatedQEMU {
		advice = "on a slow host"
	}
	return nil, fmt.Errorf("the guest did not boot within %v (%s); %s set %s to a longer time",
		job.Machine.BootTimeout, m.whyLost(), advice, wire.BootTimeoutVariable)
}

func (m *machine) connect(job *wire.EngineJob) (*relay.Guest, error) {
	files, err := m.open(filesStream)
	if err != nil {
		return nil, err
	}
	go func() { m.stop(fileserver.Serve(files, job.Mounts)) }()
	control, err := m.open(controlStream)
	if err != nil {
		return nil, err
	}
	hello := greeting{UnixNano: time.Now().UnixNano()}
	_, _ = rand.Read(hello.Seed[:]) // it cannot fail
	if err := binary.Write(control, binary.LittleEndian, &hello); err != nil {
		return nil, errors.Join(relay.ErrLost, err)
	}
	return relay.Connect(control, job)
}

func (m *machine) open(number int) (io.ReadWriteCloser, error) {
	stream, err := m.accept(number)
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(stream, make([]byte, 1)); err != nil {
		return nil, errors.Join(relay.ErrLost, err)
	}
	return stream, nil
}
