package steps

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// An Executable is a file that the steps of [Find] have found.
type Executable struct {
	args, env    []string
	path, isText script.Word
}

// Find picks the first of the [Candidates] that is executable, as execvp(3) does. dir must be absolute.
func Find(s *script.Script, args, env []string, dir string) Executable {
	e := Executable{args, env, s.Var(), s.Var()}
	name, stat := args[0], s.Data(new(unix.Stat_t))
	var absolute any = e.path
	if strings.Contains(name, "/") { // execve will say what is wrong with it
		if s.Set(e.path, name); !path.IsAbs(name) {
			absolute = dir + "/" + name
		}
	} else {
		e.searchPath(s, stat, dir)
	}
	// A session's other commands may make it a pipe or a terminal, to block PID 1.
	ifRegular(s, absolute, stat, func() { e.lookForNUL(s, absolute) })
	return e
}

// ifRegular leaves the file's status in stat.
func ifRegular(s *script.Script, file any, stat script.Addr, then func()) {
	s.If(s.Try(unix.SYS_NEWFSTATAT, unix.AT_FDCWD, file, stat).Is(0), func() {
		s.If(stat.Word(script.StatMode).And(unix.S_IFMT).Is(unix.S_IFREG), then)
	})
}

// lookForNUL takes a file for text if it can be read, and has no NUL byte near its start.
func (e Executable) lookForNUL(s *script.Script, file any) {
	const headBytes = 128
	head, at, binary := s.Buffer(headBytes), s.Var(), s.Label()
	fd := s.Try(unix.SYS_OPENAT, unix.AT_FDCWD, file, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC)
	left := s.Try(unix.SYS_PREAD64, fd, head, headBytes)
	s.Close(fd)
	s.Jump(left.Failed(), binary)
	s.Set(at, head)
	again := s.Here()
	s.If(left.Positive(), func() {
		s.Jump(s.Load(at, 0).And(0xff).Is(0), binary)
		s.Add(at, 1)
		s.Add(left, -1)
		s.Goto(again)
	})
	s.Set(e.isText, 1)
	s.Mark(binary)
}

// Execute makes no call but execve. A text that the kernel refuses with ENOEXEC
// is a script with no #! line, which is for the shell.
func (e Executable) Execute(s *script.Script) {
	const word = 8
	env, shell := s.Data(e.env), "/bin/sh"
	// The program's arguments are all but the first of the shell's.
	args := s.Data(append([]string{shell}, e.args...))
	refused := s.Try(unix.SYS_EXECVE, e.path, args+word, env)
	s.If(refused.FailedWith(unix.ENOEXEC), func() {
		s.If(e.isText.Is(1), func() {
			s.Set(args.Word(word), e.path)
			s.Call(executing(), unix.SYS_EXECVE, shell, args, env)
		})
	})
	s.FailIf(refused.Failed(), executing())
}

func executing() script.Explain { return wire.StepExec.Doing("execute") }
