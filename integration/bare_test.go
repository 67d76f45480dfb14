package integration

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

const bare = "$J --without namespaces "

func TestWithoutNamespacesReachesNoListener(t *testing.T) {
	harness.Need(t, "perl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		c.Check(err)
		defer listener.Close()
		port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
		connect := []string{"perl", "-MIO::Socket::INET", "-e", `print IO::Socket::INET->new("127.0.0.1:$ARGV[0]") ? "open" : "shut"`, port}
		c.Jail(append([]string{"--without", "namespaces"}, connect...)...).Run().Want(0, "shut")
		c.Jail(append([]string{"--without", "namespaces,seccomp"}, connect...)...).Run().Want(0, "open")
	})
}

func TestWithoutNamespacesSignalsStayInsideOrItSaysSo(t *testing.T) {
	c := harness.User(t)
	output := c.Bash(`sleep 60 & trap "kill $!" EXIT; ` + bare + `--json kill -0 $!`).Run()
	stated := strings.Contains(output.Stdout, "can be signalled")
	if reached := output.Result().ExitCode == 0; reached != stated {
		t.Errorf("the signal arrived: %v, but the result is %s", reached, output.Stdout)
	}
}

func TestWithoutNamespacesAKilledJailLeavesNothing(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		running := c.Jail("--without", "namespaces", "sh", "-c", `setsid sleep 60 & echo "$PWD" ready; sleep 60`).Start()
		scratch := filepath.Dir(strings.Fields(running.Await("ready").Stdout)[0])
		running.Signal(syscall.SIGKILL)
		running.Wait()
		c.WantNoProcesses()
		if _, err := os.Stat(filepath.Dir(scratch)); !os.IsNotExist(err) {
			t.Errorf("the scratch folder is still there: %v", err)
		}
	})
}
