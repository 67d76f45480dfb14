package pool_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

// greeter listens on a loopback address, says hello, and holds each connection open.
func greeter(t *testing.T, addr string) (port uint16) {
	listener := must(net.Listen("tcp", addr+":0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				fmt.Fprintln(conn, "hello")
				_, _ = io.Copy(io.Discard, conn)
			}()
		}
	}()
	return uint16(listener.Addr().(*net.TCPAddr).Port)
}

func TestDial(t *testing.T) {
	needPython(t)
	allowed, other := greeter(t, "127.0.0.1"), greeter(t, "127.0.0.1")
	s := newSandbox(t, nsjail.Policy{AllowHosts: []string{fmt.Sprint("localhost:", allowed)}})
	server := start(t, s, bash(`python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 8000)); print(flush=True); s.accept()[0].send(b"inside")'`))
	readUntil(t, server.Stdout, "\n")
	conn := must(s.Dial(t.Context(), 8000))
	defer conn.Close()
	want(t, "the answer", string(must(io.ReadAll(conn))), "inside")

	proxy := output(t, s, bash(`echo ${HTTP_PROXY##*:}`))
	for what, port := range map[string]uint16{"the host's": other, "an allowed host's": allowed, "the proxy's": uint16(must(strconv.Atoi(proxy)))} {
		wantError(t, what+" port", second(s.Dial(t.Context(), port)), syscall.ECONNREFUSED)
	}
}

func TestNarrowing(t *testing.T) {
	ports := map[string]uint16{"a.test": greeter(t, "127.0.0.1"), "b.x.test": greeter(t, "127.0.0.2"), "c.test": greeter(t, "127.0.0.1")}
	p := newPool(t, nsjail.Policy{
		AllowHosts: []string{fmt.Sprint("a.test:", ports["a.test"]), fmt.Sprint("b.x.test:", ports["b.x.test"])},
		AddHosts:   []string{"a.test:127.0.0.1", "b.x.test:127.0.0.2", "c.test:127.0.0.1"},
	})
	all := []string{"0.0.0.0/0"}
	s := create(t, p, pool.Spec{Network: pool.Network{Deny: all}})
	open := func(host string) string { return fmt.Sprintf("exec 3<>/dev/tcp/%s/%d", host, ports[host]) }
	// reached tries each host directly, and then by the gateway's proxy.
	reached := func() string {
		script := "exec 2>/dev/null\n"
		for _, host := range []string{"a.test", "b.x.test", "c.test"} {
			script += fmt.Sprintf("(%s && grep -qm1 hello <&3 && echo %c)\n", open(host), host[0])
			script += fmt.Sprintf(`(exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}; printf 'CONNECT %s:%d HTTP/1.1\r\n\r\n' >&3; grep -qm1 ' 200 ' <(head -1 <&3) && echo %c)`+"\n", host, ports[host], host[0]-32)
		}
		return strings.Join(strings.Fields(output(t, s, bash(script))), "")
	}
	want(t, "at creation", reached(), "")
	for _, c := range []struct {
		network pool.Network
		reached string
	}{
		{pool.Network{Deny: all, Allow: []string{"A.test", "c.test"}}, "aA"},
		{pool.Network{Deny: all, Allow: []string{"*.x.test"}}, "bB"},
		{pool.Network{Deny: all, Allow: []string{"127.0.0.2"}}, "bB"},
		{pool.Network{Deny: []string{"::ffff:127.0.0.2"}}, "aA"},
		{pool.Network{Deny: []string{"127.0.0.0/8"}, Allow: []string{"127.0.0.1/32"}}, "aA"},
		{pool.Network{}, "aAbB"},
	} {
		check(t, s.SetNetwork(c.network))
		want(t, fmt.Sprint(c.network), reached(), c.reached)
	}

	hold := func(host string) *pool.Process {
		p := start(t, s, bash(open(host)+"; cat <&3"))
		readUntil(t, p.Stdout, "hello")
		return p
	}
	a, b := hold("a.test"), hold("b.x.test")
	check(t, s.SetNetwork(pool.Network{Deny: all, Allow: []string{"a.test"}}))
	must(b.Wait())
	for _, bad := range []pool.Network{{Allow: []string{"a.test"}}, {Deny: []string{"a.test"}}, {Deny: all, Allow: []string{"a.test:80"}}, {Deny: []string{"10.0.0.0/33"}}} {
		wantError(t, fmt.Sprint(bad), s.SetNetwork(bad), pool.ErrInvalid)
	}
	want(t, "after those refusals", reached(), "aA")
	check(t, a.Signal(syscall.SIGTERM))
	want(t, "the connection that stayed allowed ended by", must(a.Wait()).Signal, "SIGTERM")
}

// counting serves HTTP on the loopback, and counts the requests. It leaves a CONNECT open.
func counting(t *testing.T) (url string, requests *atomic.Int64) {
	requests = new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1); r.Method != http.MethodConnect {
			http.NotFound(w, r)
		} else if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\nhello\n")
			_, _ = io.Copy(io.Discard, conn)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, requests
}

func TestNarrowingBehindAProxy(t *testing.T) {
	url, requests := counting(t)
	t.Setenv("ALL_PROXY", url)
	s := newSandbox(t, nsjail.Policy{AllowHosts: []string{"a.test", "b.test"}})
	wantError(t, "denying an address", s.SetNetwork(pool.Network{Deny: []string{"127.0.0.2"}}), pool.ErrInvalid)
	tunnel := start(t, s, bash("cat </dev/tcp/b.test/443"))
	readUntil(t, tunnel.Stdout, "hello")
	check(t, s.SetNetwork(pool.Network{Deny: []string{"0.0.0.0/0"}, Allow: []string{"a.test", "127.0.0.1"}}))
	must(tunnel.Wait())
	output(t, s, bash(`cat </dev/tcp/b.test/443; exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}; printf 'GET http://b.test/ HTTP/1.0\r\n\r\n' >&3; cat <&3`))
	want(t, "the requests that reached the proxy", requests.Load(), 1)
	want(t, "an allowed name", output(t, s, bash("head -1 </dev/tcp/a.test/443")), "hello")
}

func TestNarrowingCutsOffTheMirror(t *testing.T) {
	needPython(t)
	url, requests := counting(t)
	t.Setenv("npm_config_registry", url)
	s := newSandbox(t, nsjail.Policy{AllowPackages: []string{"npm:one", "npm:two"}})
	ask := func(name string) int64 {
		t.Log(output(t, s, bash(`python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' ${npm_config_registry%/}/`+name+" 2>&1 | tail -1")))
		return requests.Swap(0)
	}
	want(t, "the registry is asked", ask("one") > 0, true)
	check(t, s.SetNetwork(pool.Network{Deny: []string{"0.0.0.0/0"}}))
	want(t, "requests once all is denied", ask("two"), 0)
}
