package seccomp

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/filtertest"
	"github.com/jail/jail/seccomp/internal/fold"
	"github.com/jail/jail/seccomp/internal/policy"
)

func eachProgram(t *testing.T, test func(t *testing.T, name string, arch abi.Arch, raw []byte)) {
	eachOf(t, policy.Builtins(), test)
}

func allProfiles() map[string]policy.Profile {
	all := policy.Builtins()
	maps.Copy(all, policy.Own())
	return all
}

func eachOf(t *testing.T, profiles map[string]policy.Profile, test func(t *testing.T, name string, arch abi.Arch, raw []byte)) {
	for name := range profiles {
		for _, arch := range []abi.Arch{abi.AMD64, abi.ARM64} {
			t.Run(name+"."+string(arch), func(t *testing.T) {
				raw, err := programs.ReadFile("programs/" + name + "." + string(arch) + ".bpf")
				filtertest.Must(t, err)
				test(t, name, arch, raw)
			})
		}
	}
}

func TestProgramsMatchTheirProfiles(t *testing.T) {
	eachOf(t, allProfiles(), func(t *testing.T, name string, arch abi.Arch, raw []byte) {
		filtertest.Compare(t, raw, allProfiles()[name], arch, 3000)
	})
}

func TestProfilesNameRealCalls(t *testing.T) {
	for name, profile := range allProfiles() {
		for _, rule := range profile.Rules {
			for _, call := range rule.Calls {
				if _, ok := abi.AMD64.Number(call); !ok { // amd64 has every call of arm64
					t.Errorf("%s names the unknown call %q", name, call)
				}
			}
		}
	}
}

// This list is kept apart from the profiles, so that a slip in them shows.
func TestDangerousCallsAreReported(t *testing.T) {
	const never = `mount umount2 pivot_root chroot setns open_tree open_tree_attr move_mount fsopen fsconfig
		fsmount fspick mount_setattr open_by_handle_at add_key request_key keyctl bpf perf_event_open
		userfaultfd init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff
		acct syslog quotactl quotactl_fd settimeofday clock_settime sethostname fanotify_init vhangup`
	const notInStrict = ` socket connect bind listen accept accept4 ptrace process_vm_readv process_vm_writev
		pidfd_getfd shmget shmat semget msgget mq_open`
	eachProgram(t, func(t *testing.T, name string, arch abi.Arch, raw []byte) {
		calls, run := never, filtertest.Interpret(t, raw)
		if strings.HasSuffix(name, "-guard") {
			calls = ""
		} else if strings.HasPrefix(name, "strict") {
			calls += notInStrict
		}
		for _, call := range strings.Fields(calls) {
			number, ok := arch.Number(call)
			if got := run(arch.Audit(), number, filtertest.Args{unix.AF_INET}); !ok || got != policy.Report {
				t.Errorf("%s: known %v, action %#x", call, ok, got)
			}
		}
	})
}

func TestOwnProcessesCannotReachOut(t *testing.T) {
	own := policy.Own()
	eachOf(t, map[string]policy.Profile{"init": own["init"], "wasm-engine": own["wasm-engine"]}, func(t *testing.T, _ string, arch abi.Arch, raw []byte) {
		run := filtertest.Interpret(t, raw)
		for _, call := range strings.Fields("execve execveat clone clone3 ptrace process_vm_writev socket connect bind") {
			if number, ok := arch.Number(call); !ok || run(arch.Audit(), number, filtertest.Args{unix.AF_UNIX}) == policy.Allow {
				t.Errorf("%s is allowed, or unknown", call)
			}
		}
	})
}

func TestEveryWayToSetIDIsClosedOnlyOnRequest(t *testing.T) {
	ways := map[string]func(mode uint64) filtertest.Args{
		"chmod":     func(m uint64) filtertest.Args { return filtertest.Args{0, m} },
		"fchmod":    func(m uint64) filtertest.Args { return filtertest.Args{0, m} },
		"creat":     func(m uint64) filtertest.Args { return filtertest.Args{0, m} },
		"mknod":     func(m uint64) filtertest.Args { return filtertest.Args{0, m} },
		"fchmodat":  func(m uint64) filtertest.Args { return filtertest.Args{0, 0, m} },
		"fchmodat2": func(m uint64) filtertest.Args { return filtertest.Args{0, 0, m} },
		"mknodat":   func(m uint64) filtertest.Args { return filtertest.Args{0, 0, m} },
		"open":      func(m uint64) filtertest.Args { return filtertest.Args{0, unix.O_CREAT, m} },
		"openat":    func(m uint64) filtertest.Args { return filtertest.Args{0, 0, unix.O_TMPFILE, m} },
	}
	eachProgram(t, func(t *testing.T, name string, arch abi.Arch, raw []byte) {
		run, closed := filtertest.Interpret(t, raw), strings.Contains(name, "setid") || strings.HasSuffix(name, "-guard")
		expect := func(call string, args filtertest.Args, allowed bool) {
			if number, ok := arch.Number(call); ok && (run(arch.Audit(), number, args) == policy.Allow) != allowed {
				t.Errorf("%s%#o: want allowed to be %v", call, args, allowed)
			}
		}
		for call, args := range ways {
			expect(call, args(0o1777), true)
			expect(call, args(0o4755), !closed)
			expect(call, args(0o2755), !closed)
		}
		expect("openat", filtertest.Args{0, 0, unix.O_DIRECTORY, 0o6777}, true) // the mode is not read
		expect("openat2", filtertest.Args{}, !closed)
		// This one allows user namespaces, and so closes file capabilities at the attribute.
		nested := name == "nested-guard"
		expect("clone", filtertest.Args{unix.CLONE_NEWUSER}, nested)
		expect("unshare", filtertest.Args{unix.CLONE_NEWUSER}, nested)
		expect("setns", filtertest.Args{3, unix.CLONE_NEWUSER}, nested)
		expect("setns", filtertest.Args{3, 1 << 32}, nested)
		for _, call := range strings.Fields("setxattr lsetxattr fsetxattr setxattrat") {
			if nested {
				expect(call, filtertest.Args{}, false)
			}
		}
		expect("clone3", filtertest.Args{}, false)
		expect("io_uring_setup", filtertest.Args{}, false)
	})
}

// walk follows a program as the kernel does when it fills its cache of allowed
// calls, which gives up at the first load of an argument.
func walk(program []unix.SockFilter, audit, number uint32) (action policy.Action, steps int, constant bool) {
	var a uint32
	for pc := 0; ; pc++ {
		in := program[pc]
		var taken bool
		steps++
		switch in.Code {
		case unix.BPF_RET:
			return policy.Action(in.K), steps, true
		case unix.BPF_LD | unix.BPF_ABS:
			if in.K > 4 {
				return 0, steps, false
			}
			a = []uint32{number, audit}[in.K/4]
			continue
		case unix.BPF_JMP | unix.BPF_JEQ:
			taken = a == in.K
		case unix.BPF_JMP | unix.BPF_JGE:
			taken = a >= in.K
		default:
			return 0, steps, false
		}
		if taken {
			pc += int(in.Jt)
		} else {
			pc += int(in.Jf)
		}
	}
}

func TestProgramsAreShortShallowAndCacheable(t *testing.T) {
	eachProgram(t, func(t *testing.T, name string, arch abi.Arch, raw []byte) {
		program, err := fold.Decode(raw)
		filtertest.Must(t, err)
		if len(program) > 160 {
			t.Errorf("%d instructions", len(program))
		}
		rules := policy.Builtins()[name].Rules
		for number := range abi.Calls {
			tested := slices.ContainsFunc(rules, func(r policy.Rule) bool {
				return len(r.When) > 0 && slices.Contains(r.Calls, arch.Name(number))
			})
			if _, steps, constant := walk(program, arch.Audit(), number); steps > 14 || !constant && !tested {
				t.Errorf("%s: %d steps, constant %v", arch.Name(number), steps, constant)
			}
		}
	})
}

func TestBuiltin(t *testing.T) {
	for _, name := range []string{"", "Default", "setid-guard", "default-nosetid", "../programs/default"} {
		if program, ok := Builtin(name, false); ok || program != nil {
			t.Errorf("%q is a built-in profile", name)
		}
	}
	program := builtin(t, "default", false)
	clear(program)
	if bytes.Equal(program, builtin(t, "default", false)) {
		t.Error("a caller changed the built-in program")
	}
}
