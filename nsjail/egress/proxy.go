package egress

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/jail/jail/nsjail/internal/netrule"
)

// serveProxy serves a connection to the proxy's port, in SOCKS5 or HTTP.
func (g *gateway) serveProxy(client *net.TCPConn) {
	_ = client.SetDeadline(time.Now().Add(headerTime))
	unread := bufio.NewReader(client)
	if first, err := unread.Peek(1); err == nil && first[0] == socksVersion {
		g.serveSOCKS(client, unread)
	} else if err == nil {
		_ = client.SetDeadline(time.Time{})
		g.serveHTTP(client, unread, http.HandlerFunc(g.serveRequest), nil)
	}
}

func (g *gateway) serveRequest(w http.ResponseWriter, r *http.Request) {
	target, err := netrule.ParseTarget(r.URL.Host)
	target.Port = cmp.Or(target.Port, netrule.DefaultPort(r.URL.Scheme))
	if addr, notAddr := netip.ParseAddr(target.Host); notAddr == nil {
		target = g.originalDestination(netip.AddrPortFrom(addr, target.Port))
	}
	switch {
	case err != nil || target.Port == 0:
		http.Error(w, "jail: this is a proxy; ask it for an http:// URL, or CONNECT to HOST:PORT", http.StatusBadRequest)
	case r.Method == http.MethodConnect:
		g.serveConnect(w, target)
	case r.URL.Scheme != "http" && g.dialer.mayTry(target):
		http.Error(w, "jail: use CONNECT for https", http.StatusNotImplemented)
	default:
		g.pass(w, r, "http", target)
	}
}

// fail tells the client why, in words that whoever reads its output can act on.
func fail(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if _, refused := errors.AsType[*refusal](err); refused {
		status = http.StatusForbidden
	}
	http.Error(w, "jail: "+err.Error(), status)
}

func (g *gateway) serveConnect(w http.ResponseWriter, target netrule.Target) {
	route, err := g.route(target)
	if err != nil {
		w.Header().Set("Connection", "close")
		fail(w, err)
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		route.abandon()
		return
	}
	defer conn.Close()
	client := conn.(*httpConn).TCPConn
	_ = client.SetDeadline(time.Time{})
	_, _ = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n")
	route.serve(client, buffered.Reader)
}

// SOCKS5, from RFC 1928.
const (
	socksVersion = 5

	socksNoAuth, socksNoMethod      = 0, 0xff
	socksConnect                    = 1
	socksIPv4, socksName, socksIPv6 = 1, 3, 4

	socksGranted, socksNotAllowed, socksUnreachable, socksUnsupported = 0, 2, 4, 7
)

var errSOCKS = errors.New("not a SOCKS5 request to connect")

func (g *gateway) serveSOCKS(client *net.TCPConn, unread *bufio.Reader) {
	reply := func(code byte) { _, _ = client.Write([]byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0}) }
	target, err := readSOCKS(unread, client)
	if err != nil {
		reply(socksUnsupported)
		return
	}
	// A client that looked the name up itself asks for its synthetic address.
	if addr, err := netip.ParseAddr(target.Host); err == nil {
		target = g.originalDestination(netip.AddrPortFrom(addr, target.Port))
	}
	route, err := g.route(target)
	if _, refused := errors.AsType[*refusal](err); refused {
		reply(socksNotAllowed)
	} else if err != nil {
		reply(socksUnreachable)
	} else {
		reply(socksGranted)
		_ = client.SetDeadline(time.Time{})
		route.serve(client, unread)
	}
}

// readSOCKS answers a client's greeting and reads its request.
func readSOCKS(from io.Reader, to io.Writer) (target netrule.Target, err error) {
	read := func(n byte) []byte {
		data := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(from, data)
		}
		return data
	}
	if methods := read(read(2)[1]); !bytes.Contains(methods, []byte{socksNoAuth}) {
		_, _ = to.Write([]byte{socksVersion, socksNoMethod})
		return target, errSOCKS
	}
	_, _ = to.Write([]byte{socksVersion, socksNoAuth})

	var host string
	request := read(4)
	switch request[3] {
	case socksIPv4:
		host = netip.AddrFrom4([4]byte(read(4))).String()
	case socksIPv6:
		host = netip.AddrFrom16([16]byte(read(16))).String()
	case socksName:
		host = string(read(read(1)[0]))
	}
	target.Port = binary.BigEndian.Uint16(read(2))
	if err != nil || request[0] != socksVersion || request[1] != socksConnect {
		return target, errSOCKS
	}
	target.Host, err = netrule.Host(host)
	return target, err
}
