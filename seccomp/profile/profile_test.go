package profile

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	moby "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp"
	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/compile"
	"github.com/jail/jail/seccomp/internal/filtertest"
	"github.com/jail/jail/seccomp/internal/policy"
)

func TestMain(m *testing.M) { filtertest.Main(m) }

var testHost = host{abi.AMD64, [2]int{6, 1}}

func dockerDefault(t testing.TB) []byte {
	file, err := json.MarshalIndent(moby.DefaultProfile(), "", "\t")
	filtertest.Must(t, err)
	return file
}

func denyList(entries string) string {
	return `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [` + entries + `]}`
}

func allowList(entries string) string {
	return `{"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [
		{"names": ["execve", "exit_group"], "action": "SCMP_ACT_ALLOW"}, ` + entries + `]}`
}

func denyMkdir(more string) string {
	return denyList(`{"names": ["mkdir"], "action": "SCMP_ACT_ERRNO", ` + more + `}`)
}

var badProfiles = []struct{ file, want string }{
	{"", "empty"},
	{"{\n\n,}", "line 3: not valid JSON"},
	{denyList("") + "{}", "not valid JSON"},
	{strings.Repeat("[", 20000), "max depth"},
	{strings.Repeat(" ", maxBytes) + denyList(""), "limit of 1 MiB"},
	{`[]`, "want an object"},
	{`{}`, "defaultAction: missing"},
	{`{"defaultAction": "allow"}`, `defaultAction: unknown action "allow"; did you mean "SCMP_ACT_ALLOW"?`},
	{`{"defaultAction": "SCMP_ACT_ALLOW", "syscals": []}`, `unknown field "syscals"; did you mean "syscalls"?`},
	{`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [], "Syscalls": []}`, "syscalls is given twice"},
	{`{"defaultAction": "SCMP_ACT_ALLOW", "listenerPath": "x"}`, "listenerPath"},
	{`{"defaultAction": "SCMP_ACT_ALLOW", "flags": ["x"]}`, "flags[0]: unknown flag"},
	{`{"defaultAction": "SCMP_ACT_ALLOW", "architectures": ["x86_64"]}`, `"SCMP_ARCH_X86_64"?`},
	{`{"defaultAction": "SCMP_ACT_ALLOW", "archMap": [{"architecture": "x"}]}`, "archMap[0]: unknown architecture"},
	{`{"defaultAction": "SCMP_ACT_ALLOW", "archMap": [{}], "architectures": [""]}`, "keep one"},
	{`{"defaultAction": "SCMP_ACT_ERRNO"}`, "execve is not always allowed"},
	{`{"defaultAction": "SCMP_ACT_KILL", "syscalls": [{"name": "execve", "action": "SCMP_ACT_LOG"},
		{"name": "exit_group", "action": "SCMP_ACT_ALLOW", "args": [{"op": "SCMP_CMP_EQ"}]}]}`, "exit_group is not always allowed"},
	{allowList(`{"name": "execve", "action": "SCMP_ACT_TRAP", "args": [{"op": "SCMP_CMP_EQ"}]}`), "syscalls[1]: refuses execve"},
	{allowList(`{"names": ["read", "wrtie"], "action": "SCMP_ACT_ALLOW"}`), `syscalls[1]: names[1]: unknown system call "wrtie"; did you mean "write"?`},
	{denyList(`null`), "syscalls[0]: want an object"},
	{denyList(`{"names": "read"}`), "syscalls[0]: names: want a list of strings"},
	{denyList(`{"action": "SCMP_ACT_LOG"}`), "syscalls[0]: names is missing"},
	{denyList(`{"name": "read"}`), "syscalls[0]: action: missing"},
	{denyList(`{"name": "read", "action": "SCMP_ACT_ERNO"}`), `"SCMP_ACT_ERRNO"?`},
	{denyList(`{"name": "read", "action": "SCMP_ACT_NOTIFY"}`), "use SCMP_ACT_ERRNO"},
	{denyMkdir(`"name": "read"`), "both name and names"},
	{denyMkdir(`"errnoRet": 4095`), "errno 4095"},
	{denyMkdir(`"errnoRet": -1`), "errnoRet: want a whole number"},
	{denyMkdir(`"errno": "EACCESS"`), `"EACCES"?`},
	{denyMkdir(`"args": [{"op": "SCMP_CMP_MASK_EQ"}]`), `syscalls[0]: args[0]: unknown operator "SCMP_CMP_MASK_EQ"; did you mean "SCMP_CMP_MASKED_EQ"?`},
	{denyMkdir(`"args": [{"op": "SCMP_CMP_EQ", "index": 6}]`), "args[0]: index 6"},
	{denyMkdir(`"args": [` + strings.Repeat("{},", maxTests) + `{}]`), "limit of 4096"},
	{denyMkdir(`"includes": {"arches": ["x86_64"]}`), `includes: arches[0]: unknown architecture "x86_64"; did you mean "amd64"?`},
	{denyMkdir(`"excludes": {"minKernel": "5"}`), "excludes: minKernel"},
}

func TestBadProfilesAreRefusedByEntry(t *testing.T) {
	for _, c := range badProfiles {
		if program, err := Compile([]byte(c.file)); program != nil || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.200s: got %v, want %s", c.file, err, c.want)
		}
	}
}

func TestCompileSaysWhetherItHasLibseccomp(t *testing.T) {
	program, err := Compile([]byte(denyList("")))
	if compile.Available() == nil {
		if err != nil || len(program) == 0 {
			t.Errorf("got %v", err)
		}
	} else if err == nil || !strings.Contains(err.Error(), "-tags libseccomp") {
		t.Errorf("got %v", err)
	}
}

func TestEncodingsReadAlike(t *testing.T) {
	clean := string(dockerDefault(t))
	want, err := translate([]byte(clean), testHost)
	filtertest.Must(t, err)
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	for _, text := range []string{windows, "\ufeff" + windows} {
		files := [][]byte{[]byte(text)}
		for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
			file, err := binary.Append(nil, order, utf16.Encode([]rune(text)))
			filtertest.Must(t, err)
			files = append(files, file)
		}
		for _, file := range files {
			if got, err := translate(file, testHost); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("a file that starts %q differs: %v", file[:4], err)
			}
		}
	}
}

func TestMeaning(t *testing.T) {
	filtertest.Need(t, compile.Available())
	type args = filtertest.Args
	const (
		both      = `"args": [{"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}, {"index": 1, "value": 5, "op": "SCMP_CMP_GT"}]`
		either    = `"args": [{"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}, {"index": 0, "value": 2, "op": "SCMP_CMP_EQ"}]`
		masked    = `"args": [{"index": 1, "value": 12, "valueTwo": 4, "op": "SCMP_CMP_MASKED_EQ"}]`
		allowRead = `{"names": ["read", "clone3", "chown32", "riscv_hwprobe"], "action": "SCMP_ACT_ALLOW"}`
		killRead  = `{"name": "read", "action": "SCMP_ACT_KILL_PROCESS", ` + both + `}`
	)
	listen := args{unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER}
	for _, c := range []struct {
		file, call string
		args       args
		want       policy.Action
	}{
		{denyMkdir(`"errnoRet": 1`), "mkdir", args{}, policy.Report},
		{denyMkdir(`"errnoRet": 13`), "mkdir", args{}, policy.Fail(unix.EACCES)},
		{denyMkdir(`"errnoRet": 4094`), "mkdir", args{}, policy.Fail(maxErrno)},
		{denyMkdir(`"errnoRet": 0`), "mkdir", args{}, policy.Fail(0)},
		{denyMkdir(`"errno": "EROFS"`), "mkdir", args{}, policy.Fail(unix.EROFS)},
		{denyMkdir(both), "mkdir", args{1, 6}, policy.Report},
		{denyMkdir(both), "mkdir", args{1, 5}, policy.Allow},
		{denyMkdir(either), "mkdir", args{2}, policy.Report},
		{denyMkdir(either), "mkdir", args{3}, policy.Allow},
		{denyMkdir(masked), "mkdir", args{0, 7}, policy.Report},
		{denyMkdir(masked), "mkdir", args{0, 12}, policy.Allow},
		{denyMkdir(`"includes": {"caps": ["CAP_CHOWN"]}`), "mkdir", args{}, policy.Allow},
		{denyMkdir(`"excludes": {"caps": ["CAP_CHOWN"]}, "includes": null`), "mkdir", args{}, policy.Report},
		{denyMkdir(`"includes": {"arches": ["arm64"]}`), "mkdir", args{}, policy.Allow},
		{denyMkdir(`"excludes": {"arches": ["arm64", "amd64"]}`), "mkdir", args{}, policy.Allow},
		{denyMkdir(`"includes": {"minKernel": "5.15"}`), "mkdir", args{}, policy.Report},
		{denyMkdir(`"includes": {"minKernel": "6.2"}`), "mkdir", args{}, policy.Allow},
		{denyMkdir(`"excludes": {"minKernel": "6.1"}`), "mkdir", args{}, policy.Allow},
		{denyList(`{"name": "mseal", "action": "SCMP_ACT_TRAP"}`), "mseal", args{}, unix.SECCOMP_RET_TRAP},
		{denyList(`{"name": "socket", "action": "SCMP_ACT_ERRNO"}`), "socket", args{}, policy.Fail(unix.EPERM)},
		{denyList(`{"name": "socket", "action": "SCMP_ACT_ERRNO", "errnoRet": 97}`), "socket", args{}, policy.Report},
		{denyList(""), "seccomp", listen, policy.Fail(unix.EBUSY)},
		{allowList(`{"name": "seccomp", "action": "SCMP_ACT_ALLOW"}`), "seccomp", listen, policy.Fail(unix.EBUSY)},
		{allowList(allowRead), "seccomp", listen, policy.Report},
		{allowList(allowRead), "openat2", args{}, policy.Fail(unix.ENOSYS)},
		{allowList(allowRead), "fsopen", args{}, policy.Report},
		{allowList(allowRead), "socket", args{}, policy.Fail(unix.EPERM)},
		{allowList(allowRead + "," + killRead), "read", args{1, 6}, policy.Kill},
		{allowList(allowRead + "," + killRead), "read", args{}, policy.Allow},
		{`{"defaultErrnoRet": 13,` + allowList(allowRead)[1:], "write", args{}, policy.Fail(unix.EACCES)},
	} {
		p, err := translate([]byte(c.file), testHost)
		filtertest.Must(t, err)
		program, err := compile.Program(p, abi.AMD64)
		filtertest.Must(t, err)
		number, _ := abi.AMD64.Number(c.call)
		if got := filtertest.Interpret(t, program)(abi.AMD64.Audit(), number, c.args); got != c.want {
			t.Errorf("%s\n%s%v: got %#x, want %#x", c.file, c.call, c.args, got, c.want)
		}
	}
}

// Docker's own loader resolves includes and excludes here, as a second opinion.
func TestDockersDefaultMeansTheSameToDocker(t *testing.T) {
	filtertest.Need(t, compile.Available())
	file := dockerDefault(t)
	resolved, err := moby.LoadProfile(string(file), &specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}}})
	filtertest.Must(t, err)
	flat, err := json.Marshal(resolved)
	filtertest.Must(t, err)
	got, err := Compile(file)
	filtertest.Must(t, err)
	want, err := Compile(flat)
	filtertest.Must(t, err)
	if !bytes.Equal(got, want) {
		t.Error("the programs differ")
	}
	for _, arch := range []abi.Arch{abi.AMD64, abi.ARM64} {
		p, err := translate(file, host{arch, testHost.kernel})
		filtertest.Must(t, err)
		program, err := compile.Program(p, arch)
		filtertest.Must(t, err)
		filtertest.Compare(t, program, p, arch, 3000)
		t.Logf("%s: %d instructions", arch, len(program)/unix.SizeofSockFilter)
	}
}

func TestDockersDefaultOnTheKernel(t *testing.T) {
	filtertest.Need(t, compile.Available())
	program, err := Compile(dockerDefault(t))
	filtertest.Must(t, err)
	for _, c := range []struct {
		argv     []string
		output   string
		reported []string
	}{
		{[]string{"sh", "-c", "echo 42 | cat"}, "42\n", nil},
		{filtertest.Probe(unix.SYS_MOUNT), "EPERM", []string{"mount"}},
		{filtertest.Probe(unix.SYS_CLONE3), "ENOSYS", nil},
		{filtertest.Probe(unix.SYS_SOCKET, unix.AF_VSOCK, 0xfff), "EPERM", nil},
		{filtertest.Probe(unix.SYS_FCHMOD, 999, 0o755), "EBADF", nil},
		{filtertest.Probe(unix.SYS_FCHMOD, 999, 0o4755), "EPERM", nil}, // the guard beneath
	} {
		refuse := func(listener int) (string, error) {
			call, err := seccomp.Receive(listener)
			if call == nil {
				return "", err
			}
			return call.Refuse(), nil
		}
		output, reported, err := filtertest.Start(t, c.argv, seccomp.SetIDGuard(), program).Finish(t, refuse)
		if err != nil || output != c.output || !slices.Equal(reported, c.reported) {
			t.Errorf("%v: got %q, %q, %v", c.argv, output, reported, err)
		}
	}
}

func FuzzCompile(f *testing.F) {
	f.Add(dockerDefault(f))
	for op := range operators {
		f.Add(fmt.Appendf(nil, denyMkdir(`"args": [{"index": 1, "value": 9, "valueTwo": 1, "op": %q}]`), op))
	}
	for _, c := range badProfiles {
		f.Add([]byte(c.file[:min(len(c.file), 1000)]))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		p, err := translate(file, testHost)
		if err != nil {
			if strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' }) {
				t.Fatalf("a control character in %q", err)
			}
			return
		}
		program, err := compile.Program(p, abi.AMD64)
		if err != nil {
			if compile.Available() == nil && !strings.Contains(err.Error(), "the kernel takes") {
				t.Fatal(err)
			}
			return
		}
		filtertest.Compare(t, program, p, abi.AMD64, 50)
		execve, _ := abi.AMD64.Number("execve")
		if action := filtertest.Interpret(t, program)(abi.AMD64.Audit(), execve, filtertest.Args{1, 2, 3}); !permits(action) {
			t.Fatalf("execve gets %#x", action)
		}
	})
}
