package main

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strconv"
)

func init() {
	register("gateway", "what --allow-host adds to /bin/true", gatewayStartup)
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
