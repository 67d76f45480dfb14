package gvisor

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/jail/jail/nsjail/engine/agent"
	"github.com/jail/jail/nsjail/engine/relay"
	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// AgentJob is the job of jailctl's that [Agent] does.
const AgentJob = "gvisor-agent"

// followAgent has Init start the agent as its one child, and returns the last report. Init goes on
// reaping and tracing. A plain run does without an agent, since Go starts slowly under gVisor.
func followAgent(supervisor wire.EngineConn, g guest, job wire.EngineJob) (last wire.EngineReport, err error) {
	stream, theirs, err := wire.Pair("the agent", wire.Blocking)
	if err != nil {
		return last, err
	}
	stderr, log, err := openLog()
	if err != nil {
		return last, err
	}
	_, err = g.run(func(s *script.Script) []script.Word {
		prepare(s, []*os.File{theirs, stderr}, 0)
		return nil
	})
	if wire.CloseAll(theirs, stderr); err != nil {
		return last, err
	}
	g.traces = g.needsStatFix()
	pid, err := g.spawn(g.becomeAgent)
	if err != nil {
		return last, errors.New("start jailctl in gVisor: " + err.Error())
	}
	for _, fd := range []int{firstStream, firstStream + 1} {
		if _, err := g.call("close the agent's streams", unix.SYS_CLOSE, fd); err != nil {
			return last, err
		}
	}
	go g.watch(pid, 0, nil) //nolint:errcheck // the stream ends with the agent
	connected, err := relay.Connect(stream.File, &job)
	if err == nil {
		last, err = connected.Serve(supervisor)
	}
	if !errors.Is(err, relay.ErrLost) {
		return last, err
	} else if printed := log(); printed != noReason {
		return last, errors.New("the agent in gVisor failed: " + printed)
	}
	return last, err
}

// becomeAgent executes as root, since that alone keeps capabilities in a gVisor with no ambient set.
func (g guest) becomeAgent(s *script.Script) {
	explain := fork.Doing("start the agent")
	s.Call(explain, unix.SYS_SETRESUID, 0, 0, 0)
	s.Call(explain, unix.SYS_DUP3, firstStream+1, 1)
	s.Call(explain, unix.SYS_DUP3, firstStream+1, 2)
	s.Call(explain, unix.SYS_OPENAT, unix.AT_FDCWD, os.DevNull, unix.O_RDONLY) // the lowest that is free is 0
	s.Call(explain, unix.SYS_FCNTL, firstStream, unix.F_SETFD, 0)
	s.Call(explain, unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, script.Struct{0}, 0, script.SigsetBytes)
	g.allowTracing(s)
	// Each signal of the runtime's would be a stop for Init to undo.
	s.Call(explain, unix.SYS_EXECVE, wire.EngineProgram, append([]string{helper.Name}, helper.Args(AgentJob, strconv.FormatBool(g.traces))...), []string{"GOMAXPROCS=2", "GODEBUG=asyncpreemptoff=1"})
}

// agentCapabilities is global so that it stays where it is while psx holds its address.
var agentCapabilities = struct {
	header unix.CapUserHeader
	data   [2]unix.CapUserData
}{header: unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}}

// Agent runs in gVisor's kernel. It takes Init's users, so that no program can signal or trace it.
// Its argument says whether runsc is one that needs tracing, which is also too old to turn Ctrl-C into a signal.
func Agent(args []string) error {
	sets := &agentCapabilities
	sets.data[0] = unix.CapUserData{Effective: capabilityMask(), Permitted: capabilityMask()}
	for _, call := range [][4]uintptr{
		{unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1},
		{unix.SYS_SETRESUID, countedUser, initUser, initUser},
		{unix.SYS_CAPSET, uintptr(unsafe.Pointer(&sets.header)), uintptr(unsafe.Pointer(&sets.data))},
	} {
		if _, _, errno := psx.Syscall6(call[0], call[1], call[2], call[3], 0, 0, 0); errno != 0 {
			return os.NewSyscallError("set the agent's user", errno)
		}
	}
	unix.CloseOnExec(firstStream)
	_ = unix.SetNonblock(firstStream, true)
	return agent.Serve(os.NewFile(firstStream, "the engine"), agent.Machine{GVisor: true, MuteTerminals: slices.Contains(args, "true")})
}
