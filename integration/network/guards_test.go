package network

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestRefusals(t *testing.T) {
	harness.Need(t, "curl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s, other := serve(t, hello), serve(t, hello)
		// Were a guard to fail, each of these names would lead to one of the two servers.
		pins := []string{"--add-host", "other.test:127.0.0.1", "--add-host", "sub.a.test:127.0.0.1", "--add-host", "direct.test:127.0.0.1"}
		r := c.JSON(allow("a.test", s.port, append(pins, "--allow-host", "app.localhost:"+s.port, "sh", "-c", fmt.Sprintf(`
			curl -s http://other.test:%[1]s/; curl -sf https://sub.a.test:%[1]s/; curl -sf -x $ALL_PROXY http://a.test:%[2]s/
			curl -sf --noproxy '*' http://direct.test:%[1]s/; curl -sf --noproxy '' http://app.localhost:%[1]s/`, s.port, other.port))...)...)
		if want := fmt.Sprintf("jail: refused other.test:%s; allow it with --allow-host other.test:%[1]s\n", s.port); r.Stdout != want {
			t.Errorf("the program read %q", r.Stdout)
		}
		for _, target := range []string{"other.test:" + s.port, "sub.a.test:" + s.port, "a.test:" + other.port, "direct.test"} {
			wantDenial(t, r, "network", target, "--allow-host "+target)
		}
		wantDenial(t, r, "network", "app.localhost:"+s.port+" (at the non-public address 127.0.0.1)", "--add-host app.localhost:127.0.0.1")
		if asked := append(s.asked(), other.asked()...); len(asked) > 0 || len(connections(t, r)) > 0 {
			t.Errorf("the servers were asked %v in %v", asked, r)
		}
	})
}

func TestServerNameMustMatch(t *testing.T) {
	harness.Need(t, "curl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := serve(t, hello, "a.test", "b.test")
		r := c.JSON(allow("a.test", s.port, "sh", "-c", fmt.Sprintf(`
			for way in "" "--noproxy *" "-x $ALL_PROXY"; do
				set -f; curl -sk $way --connect-to b.test:%s:a.test:%[1]s https://b.test:%[1]s/ || echo refused
			done`, s.port))...)
		wantOutput(t, r, "refused\nrefused\nrefused\n")
		wantDenial(t, r, "network", "b.test:"+s.port+" (as the TLS server name on a connection to a.test)", "")
		if seen := connections(t, r); len(s.asked()) > 0 || len(seen) != 1 || seen[0].Sent != 0 {
			t.Errorf("the server was asked %v over %+v", s.asked(), seen)
		}
	})
}

func TestServerNameIsCheckedUnderAnyRecordVersion(t *testing.T) {
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := serve(t, hello, "a.test", "b.test")
		r := c.JSON(allow("a.test", s.port, "python3", "-c", `import socket, ssl
for name in "a.test", "b.test":
    sent = ssl.MemoryBIO()
    try: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError: hello = bytearray(sent.read())
    for hello[1] in 0, 2, 4:
        server = socket.create_connection(("a.test", `+s.port+`))
        server.sendall(hello)
        try: print(name, "answered" if server.recv(1) == b"\x16" else "refused")
        except ConnectionResetError: print(name, "refused")`)...)
		wantOutput(t, r, strings.Repeat("a.test answered\n", 3)+strings.Repeat("b.test refused\n", 3))
		wantDenial(t, r, "network", "b.test:"+s.port+" (as the TLS server name on a connection to a.test)", "")
	})
}

func TestOversizedPackageListIsRefused(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("requirements.txt", strings.Repeat("a\n", 1_000_001))
		c.Jail("--allow-packages", "requirements.txt", "--plan").Run().WantRefusal("requirements.txt", "limit of 1000000 lines")
	})
}

func TestCallersProxy(t *testing.T) {
	harness.Need(t, "curl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		origin := serve(t, hello, "far.test")
		proxy := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("me:canary")) {
				w.WriteHeader(http.StatusProxyAuthRequired)
			} else if r.Method != http.MethodConnect {
				fmt.Fprintln(w, "proxied")
			} else if server, err := net.Dial("tcp", "127.0.0.1:"+origin.port); err == nil {
				client, _, _ := http.NewResponseController(w).Hijack()
				defer client.Close()
				fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
				go func() { _, _ = io.Copy(server, client); server.Close() }()
				_, _ = io.Copy(client, server)
			}
		})
		c.Setenv("http_proxy", "http://me:canary@127.0.0.1:"+proxy.port)
		c.Setenv("HTTPS_PROXY", "me:canary@127.0.0.1:"+proxy.port)
		r := c.JSON("--allow-host", "far.test", "sh", "-c", `
			curl -sf http://far.test/x; curl -sfk https://far.test/; curl -sfk --noproxy '*' https://far.test/
			curl -sf http://near.test/; curl -sf -X TRACE http://far.test/; env | grep -c canary; true`)
		wantOutput(t, r, "proxied\nhello\nhello\n0\n")
		if want := []string{"GET http://far.test/x", "CONNECT far.test:443", "CONNECT far.test:443"}; !slices.Equal(proxy.asked(), want) {
			t.Errorf("the proxy was asked %v", proxy.asked())
		}

		c.Setenv("HTTPS_PROXY", "gopher://me:canary@127.0.0.1:"+proxy.port)
		if out := c.Jail("--allow-host", "far.test", "true").Run().WantRefusal("HTTPS_PROXY"); strings.Contains(out.Stderr, "canary") {
			t.Errorf("the password was printed: %v", out)
		}
	})
}

func TestBounds(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := serve(t, hello)
		r := c.JSON(allow("a.test", s.port, "python3", "-c", `import os, socket
proxy = ("127.0.0.1", int(os.environ["http_proxy"].rsplit(":", 1)[1]))
s = socket.create_connection(proxy)
s.sendall(b"GET http://a.test:`+s.port+`/ HTTP/1.1\r\nHost: a.test\r\nX: " + b"x" * 80000 + b"\r\n\r\n")
print(s.recv(12).decode())
try:
    held = [socket.create_connection(proxy) for _ in range(513)]
    held[-1].recv(1)
except ConnectionResetError:
    print("reset")`)...)
		wantOutput(t, r, "HTTP/1.1 431\nreset\n")
		wantDenial(t, r, "network", "more than 512 connections at once", "")
	})
}

func gatewayOf(t *testing.T, c *harness.Caller) (gateway harness.Process) {
	harness.Eventually(t, "a confined gateway", func() bool {
		for _, p := range c.Processes() {
			if slices.Contains(p.Args, "gateway") && slices.Equal(p.Status("NoNewPrivs"), []string{"1"}) && slices.Equal(p.Status("Seccomp"), []string{"2"}) {
				gateway = p
			}
		}
		return gateway.Pid != 0
	})
	return gateway
}

func TestGatewayIsConfinedAndDiesWithTheRun(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		run := c.Jail(allow("a.test", serve(t, hello).port, "sleep", "600")...).Start()
		gateway := gatewayOf(t, c)
		if slices.Contains(gateway.Status("Uid"), "0") || !slices.Equal(gateway.Status("CapPrm"), []string{"0000000000000000"}) {
			t.Errorf("the gateway has privileges: %s", gateway.Read("status"))
		}
		run.Signal(syscall.SIGKILL)
		run.Wait()
		c.WantNoProcesses()
	})
}

func TestGatewayFailureIsReported(t *testing.T) {
	harness.Need(t, "curl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := serve(t, hello)
		run := c.Jail(allow("a.test", s.port, "sh", "-c", "curl -s http://a.test:"+s.port+"; exec sleep 600")...).Start()
		run.Await("hello")
		c.Check(syscall.Kill(gatewayOf(t, c).Pid, syscall.SIGKILL))
		run.Await("the gateway failed")
		run.Signal(syscall.SIGTERM)
		run.Wait()

		c.Bash(`cp "$J" jail; ./jail --allow-host localhost:$1 true`, s.port).Run().WantRefusal("needs jailctl")
	})
}

func TestFlags(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		for _, rule := range []string{"", "a b", "*", "host:99999", "ex*mple.test", "https://a.test/"} {
			c.Jail("--allow-host", rule, "true").Run().WantRefusal("--allow-host")
		}
		c.Jail("--add-host", "a.test", "true").Run().WantRefusal("NAME:ADDR")
		c.Jail("--publish", "8080:80", "true").Run().WantRefusal("1024")
		c.Jail("--publish", "8000", "--allow-host", "localhost:8000", "--plan", "true").Run().WantRefusal("both need port 8000")
		c.Jail("--seccomp", "strict", "--allow-host", "a.test", "true").Run().WantRefusal("strict")
		c.Jail("--plan", "--allow-host", "*.A.test.", "true").Run().WantCode(0).WantStdout("the gateway allows *.a.test:443")
		c.Jail("--add-host", "a.test:127.0.0.9", "grep", "a.test", "/etc/hosts").Run().Want(0, "127.0.0.9 a.test\n")
		c.Jail("--allow-host", "a.test", "--env", "HTTP_PROXY=mine", "sh", "-c", "echo $HTTP_PROXY $http_proxy").Run().Want(0, "mine\n")
	})
}

// Binding shows that an allowed address leads to the sandbox's loopback, and sends no packet.
func TestAllowedAddressesAreRouted(t *testing.T) {
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Jail("--allow-host", "192.0.2.1:5432", "--allow-host", "[2001:db8::1]", "sh", "-c", `
			python3 -c 'import socket; socket.socket().bind(("192.0.2.1", 0))' && grep -c ^20010db8 /proc/net/ipv6_route`).Run().Want(0, "1\n")
	})
}
