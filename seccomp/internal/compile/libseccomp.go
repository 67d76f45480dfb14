//go:build libseccomp && cgo

package compile

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/fold"
	"github.com/jail/jail/seccomp/internal/policy"
)

func Available() error { return nil }

// numberFilter compiles an action for each number. libseccomp translates
// between architectures by name, and cannot name calls newer than itself. So
// every filter is a native one over bare numbers, and Program writes the real
// architecture check.
func numberFilter(actions map[uint32]policy.Action, otherwise policy.Action) ([]unix.SockFilter, error) {
	return export(otherwise, func(filter *libseccomp.ScmpFilter) error {
		for _, number := range slices.Sorted(maps.Keys(actions)) {
			if actions[number] == otherwise {
				continue // libseccomp rejects a rule that changes nothing
			}
			if err := filter.AddRuleExact(libseccomp.ScmpSyscall(number), scmpAction(actions[number])); err != nil {
				return fmt.Errorf("call %d: %w", number, err)
			}
		}
		return nil
	})
}

// testFilter compiles a filter that allows call 0 if its arguments pass test.
func testFilter(test policy.Test) ([]unix.SockFilter, error) {
	op := map[policy.Op]libseccomp.ScmpCompareOp{
		policy.Equal: libseccomp.CompareEqual, policy.NotEqual: libseccomp.CompareNotEqual,
		policy.Less: libseccomp.CompareLess, policy.LessOrEqual: libseccomp.CompareLessOrEqual,
		policy.Greater: libseccomp.CompareGreater, policy.GreaterOrEqual: libseccomp.CompareGreaterEqual,
		policy.MaskedEqual: libseccomp.CompareMaskedEqual,
	}[test.Op]
	values := []uint64{test.Value}
	if test.Op == policy.MaskedEqual {
		values = []uint64{test.Mask, test.Value & test.Mask}
	}
	return export(policy.Fail(unix.EPERM), func(filter *libseccomp.ScmpFilter) error {
		condition, err := libseccomp.MakeCondition(test.Arg, op, values...)
		if err != nil {
			return err
		}
		return filter.AddRuleConditionalExact(0, libseccomp.ActAllow, []libseccomp.ScmpCondition{condition})
	})
}

func export(otherwise policy.Action, addRules func(*libseccomp.ScmpFilter) error) (_ []unix.SockFilter, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("libseccomp: %w", err)
		}
	}()
	filter, err := libseccomp.NewFilter(scmpAction(otherwise))
	if err != nil {
		return nil, err
	}
	defer filter.Release()
	if err := addRules(filter); err != nil {
		return nil, err
	}
	// Before 2.6, libseccomp exports only to a descriptor.
	fd, err := unix.MemfdCreate("seccomp", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "seccomp")
	defer file.Close()
	if err := filter.ExportBPF(file); err != nil {
		return nil, err
	}
	raw, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
	if err != nil {
		return nil, err
	}
	return fold.Decode(raw)
}

func scmpAction(action policy.Action) libseccomp.ScmpAction {
	return map[policy.Action]libseccomp.ScmpAction{
		unix.SECCOMP_RET_KILL_PROCESS: libseccomp.ActKillProcess,
		unix.SECCOMP_RET_KILL_THREAD:  libseccomp.ActKillThread,
		unix.SECCOMP_RET_TRAP:         libseccomp.ActTrap,
		unix.SECCOMP_RET_ERRNO:        libseccomp.ActErrno,
		unix.SECCOMP_RET_USER_NOTIF:   libseccomp.ActNotify,
		unix.SECCOMP_RET_TRACE:        libseccomp.ActTrace,
		unix.SECCOMP_RET_LOG:          libseccomp.ActLog,
		unix.SECCOMP_RET_ALLOW:        libseccomp.ActAllow,
	}[action&unix.SECCOMP_RET_ACTION_FULL].SetReturnCode(int16(action & unix.SECCOMP_RET_DATA))
}
