package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// helloFor returns a TLS hello, in records of at most size bytes.
func helloFor(name string, size int) (records []byte) {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
	whole := make([]byte, 16<<10)
	n, _ := server.Read(whole)
	for rest := whole[5:n]; len(rest) > 0; {
		part := rest[:min(size, len(rest))]
		records, rest = append(append(records, 22, 3, 1, byte(len(part)>>8), byte(len(part))), part...), rest[len(part):]
	}
	return records
}

func TestReadOpening(t *testing.T) {
	for _, size := range []int{1, 100, 16 << 10} {
		hello := helloFor("a.test", size)
		opening, name, err := readOpening(bufio.NewReader(iotest.OneByteReader(bytes.NewReader(hello))), func() {})
		if err != nil || name != "a.test" || !bytes.Equal(opening, hello) {
			t.Errorf("records of %d gave %q, %v", size, name, err)
		}
		if _, _, err := readOpening(bufio.NewReader(bytes.NewReader(hello[:len(hello)-1])), func() {}); !errors.Is(err, errBadHello) {
			t.Errorf("a cut hello gave %v", err)
		}
	}
}

// withVersion rewrites the version of every record.
func withVersion(records []byte, major, minor byte) []byte {
	records = bytes.Clone(records)
	for rest := records; len(rest) > 0; rest = rest[5+int(rest[3])<<8+int(rest[4]):] {
		rest[1], rest[2] = major, minor
	}
	return records
}

func TestNoRecordVersionHidesAHello(t *testing.T) {
	const warning, empty = "\x15\x03\x01\x00\x02\x01\x5a", "\x16\x03\x01\x00\x00"
	for _, size := range []int{1, 3, 16 << 10} {
		hello := helloFor("b.test", size)
		for _, before := range []string{"", warning, empty, "\x14\x03\x01\x00\x01\x01", strings.Repeat(warning+empty, 400)} {
			for _, major := range []byte{0, 1, 2, 3, 4, 15, 16, 254, 255} {
				sent := withVersion(append([]byte(before), hello...), major, 0)
				_, name, err := readOpening(bufio.NewReader(iotest.OneByteReader(bytes.NewReader(sent))), func() {})
				if name != "b.test" && !errors.Is(err, errBadHello) {
					t.Errorf("major version %d, in records of %d after %.20q, gave %q, %v", major, size, before, name, err)
				}
			}
		}
	}
}

// A client that has sent its first message waits for an answer, so reading on would stall it.
func TestOtherProtocolsPassAtOnce(t *testing.T) {
	for name, sent := range map[string]string{
		"a MySQL login of 278 bytes":    "\x16\x01\x00\x01\x8d\xa6\xff\x19",
		"MongoDB request 0, 278 bytes":  "\x16\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00",
		"MongoDB request 2, 277 bytes":  "\x15\x01\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00",
		"MongoDB request 300, 22 bytes": "\x16\x00\x00\x00\x2c\x01\x00\x00\x00\x00\x00\x00",
		"one letter":                    "x",
	} {
		client := io.MultiReader(strings.NewReader(sent), iotest.ErrReader(errors.New("it waited for more")))
		if opening, _, err := readOpening(bufio.NewReader(client), func() {}); err != nil || string(opening) != sent {
			t.Errorf("%s gave %q, %v", name, opening, err)
		}
	}
}

func FuzzReadOpening(f *testing.F) {
	f.Add(helloFor("a.test", 100))
	f.Add([]byte("SSH-2.0-x\r\n"))
	f.Add([]byte{22})
	f.Add(withVersion(helloFor("a.test", 100), 2, 0))
	f.Fuzz(func(t *testing.T, sent []byte) {
		source := bytes.NewReader(sent)
		if opening, name, err := readOpening(bufio.NewReader(source), func() {}); err == nil {
			if served, _ := readServerName(bytes.NewReader(sent)); served != name {
				t.Errorf("a server sees the name %q, and the gateway %q", served, name)
			}
			if rest, _ := io.ReadAll(source); !bytes.Equal(append(opening, rest...), sent) {
				t.Error("bytes were lost or changed")
			}
		}
	})
}

func FuzzReadSOCKS(f *testing.F) {
	f.Add([]byte("\x05\x01\x00\x05\x01\x00\x03\x06A.test\x00\x50"))
	f.Add([]byte("\x05\x01\x00\x05\x01\x00\x01\x7f\x00\x00\x01\x00\x50"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		if target, err := readSOCKS(bytes.NewReader(sent), io.Discard); err == nil {
			if host, _ := netrule.Host(target.Host); host != target.Host {
				t.Errorf("%q is not in its one spelling", target.Host)
			}
		}
	})
}

func FuzzAnswer(f *testing.F) {
	for _, name := range []string{"x.A.test.", "b.test."} {
		query, _ := (&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeA}}}).Pack()
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query []byte) {
		g := gatewayFor("*.a.test")
		_, _ = g.answer(query)
		for name := range g.names.addrs {
			if !g.grants().Rules.Cover(name) {
				t.Errorf("%q got an address", name)
			}
		}
	})
}

func TestSOCKSUpstream(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			target, _ := readSOCKS(conn, conn)
			_, _ = io.WriteString(conn, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"+target.String())
			conn.Close()
		}
	}()
	d := gatewayFor("a.test:22").dialer
	conn, err := d.dial(t.Context(), netrule.Target{Host: "a.test", Port: 22}, &url.URL{Scheme: "socks5", Host: listener.Addr().String()})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if got, _ := io.ReadAll(conn); string(got) != "a.test:22" {
		t.Errorf("the proxy was asked for %q", got)
	}
}

func TestIdleConnectionIsClosed(t *testing.T) {
	g := &gateway{idle: time.Millisecond, ending: t.Context(), traffic: trafficCounter{send: func(*wire.GatewayEvent) {}}}
	program, inside := net.Pipe()
	outside, server := net.Pipe()
	go g.relay(inside, outside, flowKey{}, nil)
	for _, end := range []net.Conn{program, server} {
		_ = end.SetDeadline(time.Now().Add(time.Minute))
		if _, err := end.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
	}
}
