// Package fault makes system calls fail for a command and all its descendants,
// as a container's filter or an older kernel would. The wrapper is the test
// program itself, so TestMain must call [Init] first.
package fault

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/integration/internal/harness"
)

// A Rule fails one system call.
type Rule struct {
	Call  uint32
	Errno unix.Errno
	// AnyBit, if set, spares calls whose argument number Arg has none of these bits.
	AnyBit, Arg uint32
	// Nth, if set, fails only that call, counted over all processes until jail
	// executes its program. Only the first rule may have it.
	Nth int
	// Files, with Nth, counts only calls on a descriptor whose path holds one of these.
	Files []string
}

// Injected is the last line of stderr when an Nth call was reached.
const Injected = "fault: injected\n"

const wrapFlag = "-fault.wrap"

// Wrapper returns the words that run a command under rules, once it is appended.
func Wrapper(c *harness.Caller, rules ...Rule) []string {
	program := c.Path("fault")
	if !c.Exists(program) { // the caller may be unable to reach the original
		c.WriteFile(program, c.ReadFile("/proc/self/exe"))
	}
	encoded, err := json.Marshal(rules)
	c.Check(err)
	return []string{program, wrapFlag, string(encoded)}
}

// Init acts as the wrapper and exits, if the program was started as one.
func Init() {
	if len(os.Args) < 4 || os.Args[1] != wrapFlag {
		return
	}
	var rules []Rule
	must(json.Unmarshal([]byte(os.Args[2]), &rules))
	program, err := exec.LookPath(os.Args[3])
	must(err)
	// A filter is its thread's, and passes to that thread's children.
	runtime.LockOSThread()
	must(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	if rules[0].Nth == 0 {
		load(rules, 0)
		must(syscall.Exec(program, os.Args[3:], os.Environ()))
	}

	// The fork waits for an answer while it holds one processor, and stops any collection.
	runtime.GOMAXPROCS(4)
	debug.SetGCPercent(-1)
	var injected atomic.Bool
	listener := make(chan int)
	go func() { serve(<-listener, rules[0], &injected) }()
	listener <- load(append(rules, Rule{Call: unix.SYS_EXECVE, Nth: 1}), unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	pid, err := syscall.ForkExec(program, os.Args[3:], &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	must(err)
	var status unix.WaitStatus
	for _, err = unix.Wait4(pid, &status, 0, nil); err == unix.EINTR; {
		_, err = unix.Wait4(pid, &status, 0, nil)
	}
	if injected.Load() {
		fmt.Fprint(os.Stderr, Injected)
	}
	os.Exit(status.ExitStatus())
}

func must(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "fault:", err)
		os.Exit(99)
	}
}

func load(rules []Rule, flags uintptr) (listener int) {
	const (
		loadWord         = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		number, argument = 0, 16 // offsets in struct seccomp_data
	)
	var filter []unix.SockFilter
	for _, rule := range rules {
		action, spare := unix.SECCOMP_RET_ERRNO|uint32(rule.Errno), uint8(0)
		if rule.Nth > 0 {
			action = unix.SECCOMP_RET_USER_NOTIF
		}
		if rule.AnyBit != 0 {
			spare = 1
		}
		filter = append(filter,
			unix.SockFilter{Code: loadWord, K: number},
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: rule.Call, Jf: 3},
			unix.SockFilter{Code: loadWord, K: argument + 8*rule.Arg},
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JSET, K: rule.AnyBit, Jf: spare},
			unix.SockFilter{Code: unix.BPF_RET, K: action})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		must(errno)
	}
	return int(fd)
}

// serve lets every call through but the rule's.
func serve(listener int, rule Rule, injected *atomic.Bool) {
	// The executions are of the command, of the sandbox's PID 1 and of the program.
	const lastExecution = 3
	executions, seen := 0, 0
	for {
		var call struct {
			id                uint64
			pid, _, number, _ uint32
			_                 uint64
			args              [6]uint64
		}
		if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)) != 0 {
			continue
		}
		answer := struct {
			id, _ uint64
			errno int32
			flags uint32
		}{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		counts := executions > 0 && executions < lastExecution && call.number == rule.Call
		if counts && rule.Files != nil {
			path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", call.pid, call.args[0]))
			counts = slices.ContainsFunc(rule.Files, func(part string) bool { return strings.Contains(path, part) })
		}
		if counts && seen+1 == rule.Nth {
			answer.errno, answer.flags = -int32(rule.Errno), 0
			injected.Store(true)
		}
		// A call that a signal interrupted is made again.
		if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)) != 0 {
			continue
		}
		if counts {
			seen++
		}
		if call.number == unix.SYS_EXECVE && answer.errno == 0 {
			executions++
		}
	}
}

func ioctl(fd int, request uintptr, arg unsafe.Pointer) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg))
	return errno
}
