package egress

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/jail/jail/nsjail/internal/wire"
)

// get asks a server for its page, and reads nothing.
func get(t *testing.T, handler http.HandlerFunc) net.Conn {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	return conn
}

func TestADownloadDoesNotGoOnPastAStalledClient(t *testing.T) {
	const size = 256 << 20
	g := &gateway{idle: 3 * burstTime, splices: make(chan struct{}, 1), traffic: trafficCounter{send: func(*wire.GatewayEvent) {}}}
	source := get(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size)) })
	ended := make(chan error)
	get(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(size))
		_ = http.NewResponseController(w).Flush()
		d := &download{gateway: g, client: w, server: &metered{Conn: source, traffic: &g.traffic}, remaining: size}
		var err error
		for began := time.Now(); err == nil && time.Since(began) < 30*time.Second; {
			err = d.burst()
		}
		ended <- err
	})
	if err := <-ended; !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
