package fold

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// Listing returns an assembled program as text, one instruction a line, with
// call numbers named and each jump to a return shown as its action.
func Listing(program []unix.SockFilter, callName func(number uint32) string) string {
	symbols := map[uint16]string{opEqual: "==", opGreater: ">", opAtLeast: ">=", opAnyBit: "&"}
	// Assemble never reaches a comparison with two different words loaded.
	loaded := make([]uint32, len(program))
	var text strings.Builder
	for pc, in := range program {
		target := func(skip int) string {
			to := pc + 1 + skip
			if to >= len(program) {
				return fmt.Sprintf("end+%d", to-len(program))
			}
			loaded[to] = loaded[pc]
			if program[to].Code == opReturn {
				return actionName(program[to].K)
			}
			return fmt.Sprintf("%04d", to)
		}
		var line string
		switch in.Code {
		case opReturn:
			line = "return " + actionName(in.K)
		case opLoad:
			loaded[pc+1] = in.K
			line = "load " + wordName(in.K)
		case opAnd:
			loaded[pc+1] = loaded[pc]
			line = fmt.Sprintf("mask %#x", in.K)
		case opJump:
			line = "goto " + target(int(in.K))
		default:
			k := fmt.Sprintf("%#x", in.K)
			if name := callName(in.K); loaded[pc] == offsetNumber && name != "" {
				k = fmt.Sprintf("%d (%s)", in.K, name)
			}
			line = fmt.Sprintf("if %s %s %s then %s else %s",
				wordName(loaded[pc]), symbols[in.Code], k, target(int(in.Jt)), target(int(in.Jf)))
		}
		fmt.Fprintf(&text, "%04d  %s\n", pc, line)
	}
	return text.String()
}

func wordName(offset uint32) string {
	switch {
	case offset == offsetNumber:
		return "call"
	case offset == offsetArch:
		return "arch"
	case offset%8 == 0:
		return fmt.Sprintf("arg%d", (offset-offsetArgs)/8)
	}
	return fmt.Sprintf("arg%d.high", (offset-offsetArgs)/8)
}

func actionName(action uint32) string {
	switch action & unix.SECCOMP_RET_ACTION_FULL {
	case unix.SECCOMP_RET_ALLOW:
		return "allow"
	case unix.SECCOMP_RET_USER_NOTIF:
		return "report"
	case unix.SECCOMP_RET_KILL_PROCESS:
		return "kill"
	case unix.SECCOMP_RET_TRACE:
		return fmt.Sprintf("trace(%d)", action&unix.SECCOMP_RET_DATA)
	case unix.SECCOMP_RET_ERRNO:
		if action&unix.SECCOMP_RET_DATA == 0 {
			return "pretend"
		}
		return unix.ErrnoName(unix.Errno(action & unix.SECCOMP_RET_DATA))
	}
	return fmt.Sprintf("%#x", action)
}
