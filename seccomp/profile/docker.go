package profile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/policy"
)

var actions = map[string]policy.Action{
	"SCMP_ACT_KILL_PROCESS": policy.Kill,
	"SCMP_ACT_KILL_THREAD":  unix.SECCOMP_RET_KILL_THREAD,
	"SCMP_ACT_KILL":         unix.SECCOMP_RET_KILL_THREAD,
	"SCMP_ACT_TRAP":         unix.SECCOMP_RET_TRAP,
	"SCMP_ACT_ERRNO":        unix.SECCOMP_RET_ERRNO,
	"SCMP_ACT_TRACE":        unix.SECCOMP_RET_TRACE,
	"SCMP_ACT_LOG":          unix.SECCOMP_RET_LOG,
	"SCMP_ACT_ALLOW":        policy.Allow,
}

var operators = map[string]policy.Op{
	"SCMP_CMP_EQ": policy.Equal, "SCMP_CMP_NE": policy.NotEqual,
	"SCMP_CMP_LT": policy.Less, "SCMP_CMP_LE": policy.LessOrEqual,
	"SCMP_CMP_GT": policy.Greater, "SCMP_CMP_GE": policy.GreaterOrEqual,
	"SCMP_CMP_MASKED_EQ": policy.MaskedEqual,
}

// The format spells architectures one way in archMap and another in arches.
const (
	mapArches = `X86 X86_64 X32 ARM AARCH64 LOONGARCH64 M68K MIPS MIPS64 MIPS64N32 MIPSEL MIPSEL64
		MIPSEL64N32 PARISC PARISC64 PPC PPC64 PPC64LE RISCV64 S390 S390X SH SHEB`
	entryArches = `x86 386 amd64 x32 arm arm64 loong64 loongarch64 mips mips64 mips64n32 mipsel mipsle mipsel64
		mips64le mipsel64n32 mips3l64n32 ppc ppc64 ppc64le riscv64 s390 s390x`
)

// host is what includes and excludes are judged against.
type host struct {
	arch   abi.Arch
	kernel [2]int
}

// document is a profile, cut down to the entries that apply to a host.
type document struct {
	host          host
	defaultAction policy.Action
	rules         []rule
	valid         []string // the names of calls
	entries       int
	tests         int
}

type rule struct {
	policy.Rule
	entry int // index in syscalls
}

func parse(file []byte, h host) (*document, error) {
	raw, err := readJSON(file)
	if err != nil {
		return nil, err
	}
	var (
		action           actionFields
		arches, flags    []string
		archMap, entries []json.RawMessage
		listener         string
	)
	if err := (fields{
		"defaultAction": &action.name, "defaultErrnoRet": &action.errno, "defaultErrno": &action.errnoName,
		"architectures": &arches, "archMap": &archMap, "flags": &flags, "syscalls": &entries,
		"listenerPath": &listener, "listenerMetadata": new(string),
	}).decode(raw); err != nil {
		return nil, err
	}
	if listener != "" {
		return nil, errors.New("listenerPath: the sandbox keeps the listener for itself: remove this field")
	}
	if len(arches) > 0 && len(archMap) > 0 {
		return nil, errors.New("both architectures and archMap are given: keep one")
	}
	d := &document{host: h, valid: callNames()}
	d.defaultAction, err = action.resolve()
	return d, cmp.Or(
		within("defaultAction", err),
		each("architectures", arches, checkArch),
		each("archMap", archMap, checkArchMap),
		each("flags", flags, checkFlag),
		each("syscalls", entries, d.addEntry),
	)
}

func checkArch(name string) error {
	var valid []string
	for arch := range strings.FieldsSeq(mapArches) {
		valid = append(valid, "SCMP_ARCH_"+arch)
	}
	return known("architecture", name, valid)
}

func checkArchMap(raw json.RawMessage) error {
	var arch string
	var subArches []string
	if err := (fields{"architecture": &arch, "subArchitectures": &subArches}).decode(raw); err != nil {
		return err
	}
	return cmp.Or(checkArch(arch), each("subArchitectures", subArches, checkArch))
}

func checkFlag(name string) error {
	const prefix = "SECCOMP_FILTER_FLAG_"
	return known("flag", name, []string{prefix + "TSYNC", prefix + "LOG", prefix + "SPEC_ALLOW", prefix + "WAIT_KILLABLE_RECV"})
}

// actionFields are an action as written. errnoName is Podman's addition.
type actionFields struct {
	name, errnoName string
	errno           *uint64
}

func (f actionFields) resolve() (policy.Action, error) {
	action, ok := actions[f.name]
	switch {
	case f.name == "":
		return 0, errors.New(`missing: give one, such as "SCMP_ACT_ERRNO" or "SCMP_ACT_ALLOW"`)
	case f.name == "SCMP_ACT_NOTIFY":
		return 0, errors.New("SCMP_ACT_NOTIFY needs the listener, which the sandbox keeps for itself: use SCMP_ACT_ERRNO")
	case !ok:
		return 0, known("action", f.name, slices.Collect(maps.Keys(actions)))
	case action != unix.SECCOMP_RET_ERRNO && action != unix.SECCOMP_RET_TRACE:
		return action, nil
	}
	errno, err := uint64(unix.EPERM), error(nil)
	if f.errnoName != "" {
		errno, err = parseErrno(f.errnoName)
	} else if f.errno != nil {
		errno = *f.errno
	}
	if errno > maxErrno {
		return 0, fmt.Errorf("errno %d is above the highest, %d", errno, maxErrno)
	}
	return action | policy.Action(errno), err
}

func parseErrno(name string) (uint64, error) {
	if errno, err := strconv.ParseUint(name, 10, 64); err == nil {
		return errno, nil
	}
	errnos := map[string]unix.Errno{"EOPNOTSUPP": unix.EOPNOTSUPP, "ENOTSUP": unix.ENOTSUP, "EWOULDBLOCK": unix.EWOULDBLOCK}
	for errno := range unix.EHWPOISON + 1 {
		if name := unix.ErrnoName(errno); name != "" {
			errnos[name] = errno
		}
	}
	return uint64(errnos[name]), known("errno", name, slices.Collect(maps.Keys(errnos)))
}

// addEntry checks an entry whole, even one that does not apply to this host.
func (d *document) addEntry(raw json.RawMessage) error {
	var (
		written            actionFields
		name               string
		names              []string
		args               []json.RawMessage
		includes, excludes json.RawMessage
	)
	if err := (fields{
		"name": &name, "names": &names, "args": &args, "includes": &includes, "excludes": &excludes,
		"action": &written.name, "errnoRet": &written.errno, "errno": &written.errnoName,
	}).decode(raw); err != nil {
		return err
	}
	switch {
	case name != "" && len(names) > 0:
		return errors.New("both name and names are given: keep one")
	case name != "":
		names = []string{name}
	case names == nil:
		return errors.New("names is missing: list the calls that the entry is for")
	}
	d.tests += len(args) * len(names)
	if d.tests > maxTests {
		return fmt.Errorf("the profile passes the limit of %d comparisons of arguments", maxTests)
	}
	var tests []policy.Test
	action, actionErr := written.resolve()
	included, includesErr := d.host.meets(includes)
	excluded, excludesErr := d.host.meets(excludes)
	if err := cmp.Or(
		each("names", names, func(name string) error { return known("system call", name, d.valid) }),
		within("action", actionErr), within("includes", includesErr), within("excludes", excludesErr),
		each("args", args, func(raw json.RawMessage) error {
			test, err := parseTest(raw)
			tests = append(tests, test)
			return err
		}),
	); err != nil {
		return err
	}
	if !slices.Contains(included, false) && !slices.Contains(excluded, true) {
		for _, when := range alternatives(tests) {
			d.rules = append(d.rules, rule{policy.Rule{Action: action, Calls: names, When: when}, d.entries})
		}
	}
	d.entries++
	return nil
}

func parseTest(raw json.RawMessage) (policy.Test, error) {
	var index, value, valueTwo uint64
	var name string
	if err := (fields{"index": &index, "value": &value, "valueTwo": &valueTwo, "op": &name}).decode(raw); err != nil {
		return policy.Test{}, err
	}
	op, ok := operators[name]
	switch {
	case !ok:
		return policy.Test{}, known("operator", name, slices.Collect(maps.Keys(operators)))
	case index > 5:
		return policy.Test{}, fmt.Errorf("index %d: a call's arguments are numbered 0 to 5", index)
	case op == policy.MaskedEqual:
		return policy.Test{Arg: uint(index), Op: op, Mask: value, Value: valueTwo}, nil
	}
	return policy.Test{Arg: uint(index), Op: op, Value: value}, nil
}

// alternatives groups tests as Docker's runtime does: together, unless an
// argument is tested twice, and then each alone.
func alternatives(tests []policy.Test) (groups [][]policy.Test) {
	tested := map[uint]bool{}
	for _, test := range tests {
		tested[test.Arg] = true
	}
	if len(tested) == len(tests) {
		return [][]policy.Test{tests}
	}
	return slices.Collect(slices.Chunk(tests, 1))
}

// meets says of each condition in an includes or excludes whether h meets it.
func (h host) meets(raw json.RawMessage) (met []bool, err error) {
	if raw == nil || string(raw) == "null" {
		return nil, nil
	}
	var caps, arches []string
	var minKernel string
	if err := (fields{"caps": &caps, "arches": &arches, "minKernel": &minKernel}).decode(raw); err != nil {
		return nil, err
	}
	if len(caps) > 0 {
		met = append(met, false) // the program has no capabilities
	}
	if len(arches) > 0 {
		met = append(met, slices.Contains(arches, string(h.arch)))
	}
	if minKernel != "" {
		before, after, _ := strings.Cut(minKernel, ".")
		major, majorErr := strconv.ParseUint(before, 10, 8)
		minor, minorErr := strconv.ParseUint(after, 10, 8)
		if majorErr != nil || minorErr != nil {
			return nil, fmt.Errorf(`minKernel: want a version such as "5.10", not %.40q`, minKernel)
		}
		met = append(met, slices.Compare(h.kernel[:], []int{int(major), int(minor)}) >= 0)
	}
	return met, each("arches", arches, func(name string) error {
		// By spelling alone, x86_64 would be nearest to x86.
		if ours := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[strings.TrimPrefix(strings.ToLower(name), "scmp_arch_")]; ours != "" {
			return known("architecture", name, []string{ours})
		}
		return known("architecture", name, strings.Fields(entryArches))
	})
}
