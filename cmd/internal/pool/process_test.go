package pool_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

func TestCommands(t *testing.T) {
	logFile := t.TempDir() + "/log"
	s := newSandbox(t, nsjail.Policy{Audit: logFile})
	want(t, "the user", output(t, s, bash(`id -un; id -gn; echo ~user $HOME $PWD; touch /x /etc/x /code/x /root/x`)), "user\nuser\n/home/user /home/user /home/user")
	want(t, "the time limit", s.Limits.TimeoutMS, 0)

	command := bash(`echo $$ $A; cat /dev/stdin; echo late >/dev/stderr; (sleep 0.1; echo later) & exit 3`)
	command.Env, command.Stdin = []string{"A=1", "A=2"}, true
	p := start(t, s, command)
	must(io.WriteString(p.Stdin, "in\n"))
	p.Stdin.Close()
	want(t, "the exit code", must(p.Wait()).ExitCode, 3)
	want(t, "the output", string(must(io.ReadAll(io.MultiReader(p.Stdout, p.Stderr)))), fmt.Sprint(p.Pid, " 2\nin\nlater\nlate\n"))
	wantError(t, "a late signal", p.Signal(syscall.SIGTERM), os.ErrProcessDone)
	wantError(t, "a resize", p.Resize(pool.Size{}), pool.ErrInvalid)

	p = start(t, s, bash(`sleep 60 & echo $!; wait`))
	child := readUntil(t, p.Stdout, "\n")
	check(t, p.Signal(syscall.SIGHUP))
	want(t, "the signal", must(p.Wait()).Signal, "SIGHUP")
	want(t, "its child", output(t, s, bash("kill "+child+"echo $?")), "0")

	for _, bad := range []pool.Command{{}, {Args: []string{"true"}, Dir: "/absent"}, {Args: []string{"env"}, Env: []string{"JAIL_HOME"}}, {Args: []string{"a\x00"}}} {
		wantError(t, fmt.Sprint(bad), second(s.Start(t.Context(), bad)), pool.ErrInvalid)
	}
	want(t, "a missing program", errors.As(second(s.Start(t.Context(), pool.Command{Args: []string{"absent"}})), new(*nsjail.ExecError)), true)

	must(s.Files(false).Stat(t.Context(), "/x"))
	s.Kill()
	log := string(must(os.ReadFile(logFile)))
	for _, text := range []string{"echo $$ $A", `"(file stat)","/x"`} {
		want(t, text+" in the log", strings.Contains(log, text), true)
	}
}

func TestTerminals(t *testing.T) {
	s := newSandbox(t, nsjail.Policy{})
	shell := pool.Command{Args: []string{"bash", "--norc", "-i"}, Terminal: &pool.Size{Columns: 100, Rows: 30}}
	// The first controls PID 1's Unix session, and the second leads its own.
	for _, p := range []*pool.Process{start(t, s, shell), start(t, s, shell)} {
		fmt.Fprint(p.Stdin, "stty size\r")
		readUntil(t, p.Stdout, "30 100\r\n")
		check(t, p.Resize(pool.Size{Columns: 90, Rows: 20}))
		fmt.Fprint(p.Stdin, "sh -c 'stty size; exec sleep 600'\r")
		readUntil(t, p.Stdout, "20 90\r\n")
		fmt.Fprint(p.Stdin, "\x03")
		readUntil(t, p.Stdout, "$ ")
		fmt.Fprint(p.Stdin, "exit\r")
		must(io.ReadAll(p.Stdout))
		want(t, "the exit code", must(p.Wait()).ExitCode, 130)
	}
}

func TestTheOperatorsLimitsBoundCommands(t *testing.T) {
	s := newSandbox(t, nsjail.Policy{MaxOutput: 1000})
	p := start(t, s, bash("head -c 10M /dev/zero"))
	want(t, "the bytes", len(must(io.ReadAll(p.Stdout))), 1000)
	want(t, "the status", must(p.Wait()).Status, "output")

	s = newSandbox(t, nsjail.Policy{MaxOutput: 1, Timeout: 300 * time.Millisecond})
	want(t, "the status", must(start(t, s, bash("sleep 60")).Wait()).Status, nsjail.StatusTimeout)
	stays := bash("sleep 0.4; echo on")
	stays.Unbounded = true
	want(t, "an unbounded command", output(t, s, stays), "on")
}

func TestRootGainsNothing(t *testing.T) {
	needPython(t)
	share := t.TempDir()
	s := newSandbox(t, nsjail.Policy{ReadOnly: []nsjail.Share{{Source: share, Target: "/share"}}})
	asRoot := func(script string) string {
		command := bash(script)
		command.Root = true
		return output(t, s, command)
	}
	want(t, "who", asRoot(`id -u; id -g; whoami; echo $HOME $EUID; touch ~/f && chown 0:0 ~/f`), "0\n0\nroot\n/root 0")
	want(t, "the saved ids", asRoot(`python3 -c 'import os; os.setuid(0); print(os.getresuid(), os.getresgid())'`), "(0, 0, 0) (0, 0, 0)")
	want(t, "the capabilities", asRoot(`grep ^Cap /proc/self/status | cut -f2 | uniq`), "0000000000000000")
	want(t, "what it may do", asRoot(`exec 2>/dev/null; for try in 'touch /usr/x' 'touch /share/x' 'unshare -U true' 'chroot / true' 'cat /proc/1/environ' true; do $try && echo $try; done`), "true")
	want(t, "the next command", output(t, s, bash("id -u")), "1000")
}
