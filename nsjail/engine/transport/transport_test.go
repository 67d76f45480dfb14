package transport

import (
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"
)

// A resetSocket has bytes to read, and then the reset of its peer.
type resetSocket struct{ io.Reader }

func (resetSocket) Write([]byte) (int, error) { return 0, unix.EPIPE }
func (resetSocket) Close() error              { return nil }
func (resetSocket) CloseWrite() error         { return nil }
func (resetSocket) SetLinger(int) error       { return nil }

func TestAResetKeepsTheBytesBeforeIt(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ours, theirs := net.Pipe()
	engine, err := EngineEnd(ours)
	check(err)
	defer engine.Close()
	agent, err := AgentEnd(theirs)
	check(err)
	for _, last := range []string{"last words", ""} {
		near, err := agent.OpenStream(t.Context())
		check(err)
		far, err := engine.AcceptStream()
		check(err)
		Join(near, resetSocket{io.MultiReader(strings.NewReader(last), iotest.ErrReader(unix.ECONNRESET))}, func() {})
		for err == nil { // until the reset has arrived
			_, err = far.Write([]byte("reply"))
		}
		if got, err := io.ReadAll(far); string(got) != last || (err == nil) != (last != "") {
			t.Errorf("after %q: got %q and %v", last, got, err)
		}
	}
}
