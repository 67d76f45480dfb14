package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Confinement cannot be undone, so it is tried in a copy of the test.
func TestConfine(t *testing.T) {
	const variable = "JAIL_TEST_CANARY"
	if canary := os.Getenv(variable); canary != "" {
		fmt.Print(tryConfined(canary))
		unix.Exit(0)
	}
	if _, err := landlock.ABI(); err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	canary := filepath.Join(t.TempDir(), "canary")
	if err := os.WriteFile(canary, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	child := exec.Command(os.Args[0], "-test.run=^TestConfine$")
	child.Env = append(os.Environ(), variable+"="+canary)
	if out, err := child.CombinedOutput(); err != nil || string(out) != "<nil>" {
		t.Errorf("%v: %s", err, out)
	}
}

func tryConfined(canary string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	queries, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go gatewayFor("a.test").serveNames(queries)
	if err := confine(&wire.Gateway{Landlock: true, Seccomp: true}); err != nil {
		return err
	}
	var faults []error
	want := func(what string, got, want error) {
		if !errors.Is(got, want) {
			faults = append(faults, fmt.Errorf("%s: %w", what, errors.Join(got, errors.New("is not what was wanted"))))
		}
	}
	_, err = os.ReadFile(canary)
	want("read", err, unix.EACCES)
	want("change a mode", os.Chmod(canary, 0o600), unix.ENOSYS)
	want("execute", unix.Exec("/bin/true", nil, nil), unix.ENOSYS)
	want("signal", unix.Kill(os.Getpid(), 0), unix.ENOSYS)
	_, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	want("make a Unix socket", err, unix.ENOSYS)

	// Name resolution reads these.
	for _, name := range []string{"/etc/hosts", "/etc/resolv.conf"} {
		if _, err := os.Stat(name); !errors.Is(err, os.ErrNotExist) {
			want("stat "+name, err, nil)
			_, err = os.ReadFile(name)
			want("read "+name, err, nil)
		}
	}
	resolver := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", queries.LocalAddr().String())
	}}
	_, err = resolver.LookupNetIP(context.Background(), "ip", "a.test.")
	want("look a name up", err, nil)
	_, err = net.Dial("tcp", listener.Addr().String())
	want("dial", err, nil)
	return errors.Join(faults...)
}
