package sandbox

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
)

func exitedWith(code int) wire.Exited { return wire.Exited{Status: unix.WaitStatus(code << 8)} }

func TestJudge(t *testing.T) {
	var (
		killed   = wire.Exited{Status: unix.WaitStatus(unix.SIGKILL)}
		timedOut = wire.Exited{Status: killed.Status, TimedOut: true}
		oomKill  = Usage{MemoryKills: 1}
		broken   = errors.New("broken")
		limits   = plan.Limits{Timeout: time.Second, CPUTime: time.Minute}
	)
	for name, c := range map[string]struct {
		exit   Exit
		record Record
		want   string // status, exit code, signal, limits hit, and any error
	}{
		"success":                      {Exit{}, Record{}, "exited 0"},
		"failure":                      {Exit{Exited: exitedWith(3)}, Record{}, "exited 3"},
		"a program's own 124":          {Exit{Exited: exitedWith(124)}, Record{}, "exited 124"},
		"a program's own 137":          {Exit{Exited: exitedWith(137)}, Record{}, "exited 137"},
		"signal":                       {Exit{Exited: wire.Exited{Status: unix.WaitStatus(unix.SIGSEGV)}}, Record{}, "signaled 139 SIGSEGV"},
		"signal with no name":          {Exit{Exited: wire.Exited{Status: 40}}, Record{}, "signaled 168 SIG40"},
		"killed by someone else":       {Exit{Exited: killed}, Record{}, "signaled 137 SIGKILL"},
		"timeout":                      {Exit{Exited: killed, Reason: Timeout}, Record{}, "timeout 124 SIGKILL timeout"},
		"timeout kept by PID 1":        {Exit{Exited: timedOut}, Record{}, "timeout 124 SIGKILL timeout"},
		"ended in time, heard of late": {Exit{Exited: wire.Exited{Lasted: time.Millisecond}, Reason: Timeout}, Record{}, "exited 0"},
		"ended late by itself":         {Exit{Exited: wire.Exited{Lasted: 2 * time.Second}, Reason: Timeout}, Record{}, "timeout 124 timeout"},
		"reader stalled":               {Exit{Stalled: true}, Record{}, "timeout 124 timeout"},
		"stalled and cancelled":        {Exit{Stalled: true, Cancelled: context.Canceled}, Record{}, "exited 0"},
		"CPU time":                     {Exit{Exited: killed, Reason: CPUTime}, Record{}, "cpu_time 124 SIGKILL cpu_time"},
		"CPU time between polls":       {Exit{Usage: Usage{CPUTime: time.Minute}}, Record{}, "exited 0 cpu_time"},
		"memory":                       {Exit{Exited: killed, Usage: oomKill}, Record{}, "memory 137 SIGKILL memory"},
		"memory, under a shell":        {Exit{Exited: exitedWith(137), Usage: oomKill}, Record{}, "memory 137 memory"},
		"memory, survived":             {Exit{Exited: exitedWith(1), Usage: oomKill}, Record{}, "exited 1 memory"},
		"timeout before memory":        {Exit{Exited: killed, Reason: Timeout, Usage: oomKill}, Record{}, "timeout 124 SIGKILL memory timeout"},
		"output":                       {Exit{Exited: killed, Reason: OutputCap, Truncated: true}, Record{}, "output 137 SIGKILL output"},
		"output, after the end":        {Exit{Truncated: true}, Record{}, "output 137 output"},
		"disk, polled":                 {Exit{Exited: killed, Reason: Disk}, Record{}, "disk 137 SIGKILL disk"},
		"disk, at the last poll":       {Exit{}, Record{DiskExceeded: true}, "exited 0 disk"},
		"disk and pids, survived":      {Exit{Exited: wire.Exited{DiskFull: true}, Usage: Usage{PidsHit: true}}, Record{}, "exited 0 disk pids"},
		"cancelled":                    {Exit{Exited: killed, Reason: Cancelled, Cancelled: context.Canceled}, Record{}, "cancelled 137 SIGKILL context canceled"},
		"cancelled while starting":     {Exit{Exited: killed, Lost: broken, Cancelled: context.Canceled}, Record{}, "cancelled 137 SIGKILL context canceled"},
		"cancelled after the end":      {Exit{Cancelled: context.Canceled}, Record{}, "exited 0"},
		"session closed":               {Exit{Reason: Exited}, Record{}, "exited 0"},
		"PID 1 lost":                   {Exit{Exited: killed, Lost: broken}, Record{}, "error 125 SIGKILL broken"},
		"PID 1 killed by us":           {Exit{Exited: killed, Lost: broken, Reason: Timeout}, Record{}, "timeout 124 SIGKILL timeout"},
		"output lost":                  {Exit{OutputErr: broken}, Record{}, "error 125 broken"},
		"work lost":                    {Exit{}, Record{Err: broken}, "error 125 broken"},
		"work lost at a limit":         {Exit{Exited: killed, Reason: Timeout}, Record{Err: broken}, "error 125 SIGKILL timeout broken"},
		"trap":                         {Exit{Exited: exitedWith(1), Trap: "unreachable"}, Record{}, "trap 134 unreachable"},
		"engine failed":                {Exit{Exited: killed, EngineErr: broken}, Record{}, "error 125 broken"},
		"engine failed at a limit":     {Exit{Exited: killed, EngineErr: broken, Usage: oomKill}, Record{}, "memory 137 SIGKILL memory"},
		"engine killed for memory":     {Exit{Exited: killed, OutOfMemory: true}, Record{}, "memory 137 SIGKILL memory"},
		"engine found no program":      {Exit{Exited: killed, EngineErr: &ExecError{unix.ENOENT}}, Record{}, "error 127 no such file or directory"},
		"engine could not execute":     {Exit{Exited: killed, EngineErr: &ExecError{unix.EACCES}}, Record{}, "error 126 permission denied"},
	} {
		v := Judge(&c.exit, limits, c.record)
		got := fmt.Sprintln(v.Status, v.ExitCode, v.Signal, v.Trap, strings.Join(v.LimitsHit, " "))
		if v.Err != nil {
			got += v.Err.Error()
		}
		if got = strings.Join(strings.Fields(got), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestStopKeepsTheFirstReasonAndSparesWhatHasEnded(t *testing.T) {
	kills := 0
	newStopper := func() *Stopper { return &Stopper{Send: func(*wire.Signal) { kills++ }, Abort: func() {}} }
	running := newStopper()
	running.Stop(Disk)
	running.Stop(Timeout)
	if exit := running.Ended(new(wire.Exited), nil); exit.Reason != Disk || kills != 1 {
		t.Errorf("the reason is %q after %d kills", exit.Reason, kills)
	}
	ended := newStopper()
	ended.Ended(new(wire.Exited), nil)
	ended.Stop(Timeout)
	if kills != 1 {
		t.Error("a process that had ended was killed")
	}
}
