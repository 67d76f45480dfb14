package seccomp

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/filtertest"
	"github.com/jail/jail/seccomp/internal/fold"
	"github.com/jail/jail/seccomp/internal/policy"
)

// Answer lets every watched call through, so the listener must get only allowed ones.
func TestWatchingApprovesNothing(t *testing.T) {
	for _, name := range []string{"default", "strict"} {
		for _, noSetID := range []bool{false, true} {
			program, _ := Builtin(name, noSetID)
			doubled, err := Watching(program)
			filtertest.Must(t, err)
			plain, watching := filtertest.Interpret(t, program), filtertest.Interpret(t, doubled)
			for number := range abi.Calls + 8 {
				for _, args := range []filtertest.Args{{}, {1, 2, 3}, {5: 1 << 32}, {1, unix.O_CREAT, unix.O_CREAT | unix.S_ISUID, unix.S_ISUID}} {
					want := plain(abi.Native.Audit(), number, args)
					watched := slices.ContainsFunc(abi.PathCalls[:], func(call abi.PathCall) bool { return call.Name == abi.Native.Name(number) })
					switch first := number == unix.SYS_EXECVE && args[3]|args[4]|args[5] == 0; {
					case watched && want == policy.Report:
						want = policy.Fail(unix.EPERM)
					case watched && want == policy.Allow && !first:
						want = policy.Report
					}
					if got := watching(abi.Native.Audit(), number, args); got != want {
						t.Fatalf("%s, %s%x: action %#x, want %#x", name, abi.Native.Name(number), args, got, want)
					}
				}
				if watching(unix.AUDIT_ARCH_I386, number, filtertest.Args{}) != policy.Kill {
					t.Fatalf("%s lets a foreign call %d live", name, number)
				}
			}
		}
	}
}

// A profile that reports execve must not have the unwatched form of it reach the listener.
func TestWatchingKeepsEveryExecveRefused(t *testing.T) {
	reportAll := []byte{unix.BPF_RET | unix.BPF_K, 0, 0, 0, 0, 0, 0xc0, 0x7f}
	doubled, err := Watching(reportAll)
	filtertest.Must(t, err)
	for _, args := range []filtertest.Args{{}, {3: 1}} {
		if got := filtertest.Interpret(t, doubled)(abi.Native.Audit(), unix.SYS_EXECVE, args); got != policy.Fail(unix.EPERM) {
			t.Errorf("execve%x: action %#x", args, got)
		}
	}
}

func TestJoinedShieldDecidesAsTheStackedOne(t *testing.T) {
	values := []uint64{0, 1, 2, 3, unix.RLIMIT_CORE, abi.InitIDs - 1, abi.InitIDs, 1 << 32}
	shield := filtertest.Interpret(t, Shield())
	for _, name := range []string{"default", "strict"} {
		for _, noSetID := range []bool{false, true} {
			program := builtin(t, name, noSetID)
			profile, joined := filtertest.Interpret(t, program), filtertest.Interpret(t, WithShield(program))
			for number := range abi.Calls + 8 {
				for i := range 8 * 8 * 2 * 2 {
					args := filtertest.Args{values[i%8], values[i/8%8], values[i/64%2], values[i/128]}
					// The kernel takes the action that is least as a signed number, and of two alike the later filter's.
					want := profile(abi.Native.Audit(), number, args)
					if first := shield(abi.Native.Audit(), number, args); int16(first>>16) < int16(want>>16) {
						want = first
					}
					if got := joined(abi.Native.Audit(), number, args); got != want {
						t.Fatalf("%s, %s%x: action %#x, want %#x", name, abi.Native.Name(number), args, got, want)
					}
				}
			}
		}
	}
}

func TestComposedPrograms(t *testing.T) {
	const pid = 4321
	standard := builtin(t, "default", false)
	logAll := fold.Encode([]unix.SockFilter{{Code: unix.BPF_RET, K: unix.SECCOMP_RET_LOG}})
	for _, c := range []struct {
		name    string
		program []byte
		call    uint32
		args    filtertest.Args
		want    policy.Action
	}{
		{"the gateway signals itself", Gateway(pid), unix.SYS_TGKILL, filtertest.Args{pid}, policy.Allow},
		{"the gateway signals another", Gateway(pid), unix.SYS_TGKILL, filtertest.Args{pid + 1}, policy.Fail(unix.ENOSYS)},
		{"the gateway's profile follows", Gateway(pid), unix.SYS_KILL, filtertest.Args{pid}, policy.Fail(unix.ENOSYS)},
		{"chown with no filter", WithIdleChown(nil), unix.SYS_FCHOWNAT, filtertest.Args{}, policy.Fail(0)},
		{"another call with no filter", WithIdleChown(nil), unix.SYS_MOUNT, filtertest.Args{}, policy.Allow},
		{"chown before a filter", WithIdleChown(standard), unix.SYS_FCHOWN, filtertest.Args{}, policy.Fail(0)},
		{"another call reaches the filter", WithIdleChown(standard), unix.SYS_MOUNT, filtertest.Args{}, policy.Report},
		{"a report with no listener", WithoutListener(standard), unix.SYS_MOUNT, filtertest.Args{}, policy.Fail(unix.EPERM)},
		{"a log with no listener", WithoutListener(logAll), unix.SYS_MOUNT, filtertest.Args{}, policy.Allow},
	} {
		if got := filtertest.Interpret(t, c.program)(abi.Native.Audit(), c.call, c.args); got != c.want {
			t.Errorf("%s: action %#x, want %#x", c.name, got, c.want)
		}
	}
}

// A prefix decides its own calls, and leaves every other to the program that follows.
func TestPrefixesDecideOnlyTheirOwnCalls(t *testing.T) {
	program := builtin(t, "strict", true)
	plain := filtertest.Interpret(t, program)
	joined := filtertest.Interpret(t, slices.Concat(AskSysinfo(), OwnIDsOnly(), Asking([]string{"renameat2"}), Allowing([]string{"bpf"}, program)))
	for number := range abi.Calls + 8 {
		for _, id := range []uint64{0, UserID, 1<<32 - 1} {
			args := filtertest.Args{1, id, id, id}
			want := plain(abi.Native.Audit(), number, args)
			switch name := abi.Native.Name(number); {
			case name == "sysinfo", name == "renameat2":
				want = policy.Report
			case name == "bpf":
				want = policy.Allow
			case strings.Contains(name, "chown") && id == 0:
				want = policy.Fail(unix.EPERM)
			}
			if got := joined(abi.Native.Audit(), number, args); got != want {
				t.Fatalf("%s%x: action %#x, want %#x", abi.Native.Name(number), args, got, want)
			}
		}
		if joined(unix.AUDIT_ARCH_I386, number, filtertest.Args{}) != policy.Kill {
			t.Fatalf("the foreign call %d lives", number)
		}
	}
}

// The compiler lays each architecture's program out in its own way, so all are checked on any host.
func TestNoPrefixAllowsACallByItself(t *testing.T) {
	refuseAll := fold.Encode([]unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K, K: uint32(policy.Fail(unix.EIO))}})
	for _, arch := range []abi.Arch{abi.AMD64, abi.ARM64} {
		for _, name := range []string{"shield", "ask-sysinfo", "own-ids-only"} {
			program, err := programs.ReadFile("programs/" + name + "." + string(arch) + ".bpf")
			filtertest.Must(t, err)
			alone, joined := filtertest.Interpret(t, program), filtertest.Interpret(t, append(asPrefix(slices.Clone(program)), refuseAll...))
			for number := range abi.Calls + 8 {
				for _, args := range []filtertest.Args{{}, {1, UserID, UserID, UserID}} {
					want := alone(arch.Audit(), number, args)
					if want == policy.Allow {
						want = policy.Fail(unix.EIO)
					}
					if got := joined(arch.Audit(), number, args); got != want {
						t.Fatalf("%s on %s, %s%x: action %#x, want %#x", name, arch, arch.Name(number), args, got, want)
					}
				}
			}
		}
	}
}
