// Package network tests the gateway and the mirror with real clients. Every
// server is the test's own, on loopback, and every allowed name is pinned to
// loopback or sent to the test's own proxy, so nothing is looked up or dialled elsewhere.
package network

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A server remembers what it was asked.
type server struct {
	port string
	// cert is the certificate of a TLS server, in PEM.
	cert string

	mutex    sync.Mutex
	requests []string
}

func hello(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }

// serve starts an HTTP server, or one with TLS if it is given names.
func serve(t *testing.T, handler http.HandlerFunc, names ...string) *server {
	s := new(server)
	inner := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mutex.Lock()
		s.requests = append(s.requests, r.Method+" "+r.RequestURI)
		s.mutex.Unlock()
		handler(w, r)
	}))
	inner.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(inner.Close)
	s.port = portOf(inner.Listener)
	if names == nil {
		inner.Start()
		return s
	}
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: names, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	template.Subject.CommonName = names[0]
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		t.Fatal(err)
	}
	s.cert = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	inner.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	inner.EnableHTTP2, inner.TLS.NextProtos = true, []string{"h2", "http/1.1"}
	inner.StartTLS()
	return s
}

func (s *server) asked() []string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Clone(s.requests)
}

func portOf(listener net.Listener) string { return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port) }

// serveTCP starts a server of any protocol, and returns its port.
func serveTCP(t *testing.T, handle func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return portOf(listener)
}

// allow gives the flags that allow one port of a name, pinned to loopback, and then args.
func allow(name, port string, args ...string) []string {
	return append([]string{"--allow-host", name + ":" + port, "--add-host", name + ":127.0.0.1"}, args...)
}

type connection struct {
	Host, Error string
	Port, Count int
	Inbound     bool
	Sent        int64 `json:"sent_bytes"`
	Received    int64 `json:"received_bytes"`
}

func connections(t *testing.T, r harness.Result) []connection {
	return harness.Decode[struct{ Connections []connection }](t, r.Text).Connections
}

func wantDenial(t *testing.T, r harness.Result, kind, what, hint string) {
	t.Helper()
	if !slices.ContainsFunc(r.Denials, func(d harness.Denial) bool { return d.Kind == kind && d.What == what && d.Hint == hint }) {
		t.Errorf("no %s denial of %q with the hint %q in %v", kind, what, hint, r)
	}
}

func wantOutput(t *testing.T, r harness.Result, stdout string) {
	t.Helper()
	if r.ExitCode != 0 || r.Stdout != stdout {
		t.Errorf("want status 0 and %q, got %v", stdout, r)
	}
}
