package main

import (
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

func init() {
	register("gateway", "what --allow-host adds to /bin/true", gatewayStartup)
	register("secret", "what --secret adds to a run with --allow-host, and to a request", secretCost)
	register("transfer", "curl fetching 1 GiB from loopback", transfer)
}

func gatewayStartup(b *bench) error {
	contenders := []contender{
		b.contender("jail", b.jail, "/bin/true"),
		b.contender("jail --allow-host", b.jail, "--allow-host", "bench.test", "/bin/true"),
	}
	bwrap := bubblewrap("/bin/true")
	if bwrap != nil {
		contenders = append(contenders, b.contender("bubblewrap", bwrap...))
	} else {
		note("bwrap is not on PATH")
	}
	median, err := race(100, contenders...)
	if err == nil && bwrap != nil {
		atMost("added / bubblewrap", ratio(median["jail --allow-host"]-median["jail"], median["bubblewrap"]), 1, "x")
	}
	return err
}

func secretCost(b *bench) error {
	bwrap := bubblewrap("/bin/true")
	if _, err := exec.LookPath("curl"); err != nil || bwrap == nil {
		note("curl or bwrap is not on PATH")
		return nil
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1000)) }))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	if err := b.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))); err != nil {
		return err
	}
	defer func(env []string) { b.env = env }(b.env)
	b.env = append(slices.Clip(b.env), "KEY=sk-made-up-0123456789", "SSL_CERT_FILE="+filepath.Join(b.dir, "ca.pem"))

	// httptest's certificate is for example.com, which is pinned to the loopback.
	const requests = 1000
	host := fmt.Sprint("example.com:", server.Listener.Addr().(*net.TCPAddr).Port)
	run := func(name string, args ...string) contender {
		return b.contender(name, slices.Concat([]string{b.jail, "--add-host", "example.com:127.0.0.1"}, args)...)
	}
	median, err := race(100, run("--allow-host", "--allow-host", host, "/bin/true"), run("--secret", "--secret", "KEY@"+host, "/bin/true"), b.contender("bubblewrap", bwrap...))
	if err != nil {
		return err
	}
	atMost("added / bubblewrap", ratio(median["--secret"]-median["--allow-host"], median["bubblewrap"]), 1, "x")

	fetch := fmt.Sprintf(`curl -sSfk -H "Authorization: Bearer $KEY" "https://%s/[1-%d]" >/dev/null`, host, requests)
	median, err = race(10, run("1,000 requests, tunnelled", "--allow-host", host, "sh", "-c", fetch), run("1,000 requests, with a key", "--secret", "KEY@"+host, "sh", "-c", fetch))
	if err == nil {
		atMost("added to a request", ratio(median["1,000 requests, with a key"]-median["1,000 requests, tunnelled"], requests*time.Millisecond), 1, "ms")
	}
	return err
}

func transfer(b *bench) error {
	if _, err := exec.LookPath("curl"); err != nil {
		note("curl is not on PATH")
		return nil
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	const chunks = 1024
	chunk := make([]byte, 1<<20)
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(chunks*len(chunk)))
			for range chunks {
				_, _ = w.Write(chunk)
			}
		}))
	}()

	host := fmt.Sprint("bench.test:", listener.Addr().(*net.TCPAddr).Port)
	through := func(name string, flags ...string) contender {
		return b.contender(name, append([]string{b.jail, "--allow-host", host, "--add-host", "bench.test:127.0.0.1", "curl", "-sSf", "-o", "/dev/null", "http://" + host}, flags...)...)
	}
	ways := []contender{through("CONNECT", "--proxytunnel"), through("no proxy", "--noproxy", "*"), through("plain HTTP proxy")}
	median, err := race(15, append(ways, b.contender("direct", "curl", "-sSf", "-o", "/dev/null", "http://"+listener.Addr().String()))...)
	if err != nil {
		return err
	}
	for _, way := range ways {
		speed := ratio(median["direct"], median[way.name])
		printTarget("speed: "+way.name+" / direct", speed, "at least", 0.5, "x", speed >= 0.5)
	}
	return nil
}
