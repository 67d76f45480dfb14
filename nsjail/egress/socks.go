package egress

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/jail/jail/nsjail/internal/netrule"
)

// From RFC 1928.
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
	server, err := g.connect(target)
	if _, refused := errors.AsType[*refusal](err); refused {
		reply(socksNotAllowed)
	} else if err != nil {
		reply(socksUnreachable)
	} else {
		reply(socksGranted)
		_ = client.SetDeadline(time.Time{})
		g.tunnel(client, unread, server, target)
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
