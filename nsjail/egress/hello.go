package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"

	"github.com/jail/jail/nsjail/internal/netrule"
)

var errBadHello = errors.New("malformed TLS hello")

// readOpening returns the first bytes that a client sends, and the server name
// if they are a TLS hello. It calls setDeadline once it knows that more must follow.
func readOpening(client *bufio.Reader, setDeadline func()) (opening []byte, serverName string, err error) {
	isTLS, err := opensWithTLS(client)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, "", err
	}
	var seen bytes.Buffer
	if isTLS {
		setDeadline()
		if serverName, err = readServerName(io.TeeReader(io.LimitReader(client, maxHeaderBytes), &seen)); err != nil {
			return nil, "", err
		}
	}
	_, err = io.CopyN(&seen, client, int64(client.Buffered()))
	return seen.Bytes(), serverName, err
}

// readServerName reads a hello as a server would.
func readServerName(client io.Reader) (name string, err error) {
	err = errBadHello
	_ = tls.Server(readOnlyConn{Reader: client}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name, err = hello.ServerName, nil
			return nil, io.EOF // end the handshake here
		},
	}).Handshake()
	return name, err
}

// opensWithTLS reports whether a server could take a client's first bytes for
// the start of a TLS hello. It consumes none.
//
// A record of major version 3 is TLS. But servers ignore that field (RFC 8446,
// section 5.1), while MySQL and MongoDB open with a length that can look like a
// record's type. So under any other version this looks for a hello's own header,
// past the empty records and warnings that servers skip, and waits for a byte
// only while what came before could still lead to one.
func opensWithTLS(client *bufio.Reader) (bool, error) {
	const (
		firstType, handshakeType, lastType = 20, 22, 24
		majorVersion                       = 3
		recordHeaderBytes, alertBytes      = 5, 2
		helloType, helloHeaderBytes        = 1, 4
		minHelloBytes                      = 38
	)
	var record, hello []byte // the headers, so far
	for at, remaining := 0, 0; len(hello) < helloHeaderBytes; at++ {
		start, err := client.Peek(at + 1)
		if errors.Is(err, bufio.ErrBufferFull) {
			return true, nil // nothing else is thousands of bytes of records
		} else if err != nil {
			return false, err
		}
		if len(record) == recordHeaderBytes && remaining == 0 {
			record = record[:0]
		}
		if len(record) < recordHeaderBytes {
			record = append(record, start[at])
			if len(record) == recordHeaderBytes {
				remaining = int(binary.BigEndian.Uint16(record[3:]))
			}
		} else {
			remaining--
			if record[0] == handshakeType {
				hello = append(hello, start[at])
			}
		}
		switch {
		case record[0] < firstType, record[0] > lastType:
			return false, nil
		case len(record) == 2 && record[1] == majorVersion:
			return true, nil
		case record[0] != handshakeType && remaining > alertBytes, len(hello) > 0 && hello[0] != helloType:
			return false, nil
		}
	}
	return binary.BigEndian.Uint32(hello)&0xffffff >= minHelloBytes, nil
}

// A readOnlyConn lets crypto/tls read a hello and say nothing back.
type readOnlyConn struct {
	net.Conn
	Reader io.Reader
}

func (e readOnlyConn) Read(data []byte) (int, error) { return e.Reader.Read(data) }
func (readOnlyConn) Write([]byte) (int, error)       { return 0, io.ErrClosedPipe }

// checkServerName refuses a hello that names another server than the target.
// One address may serve many sites, so an allowed name could front for another.
func (b *addressBook) checkServerName(target netrule.Target, serverName string, err error) *refusal {
	if errors.Is(err, errBadHello) {
		return &refusal{what: target.String() + " (" + errBadHello.Error() + ")"}
	}
	name, err := netrule.Host(serverName)
	if serverName == "" || err == nil && name == target.Host {
		return nil
	} else if err != nil {
		return &refusal{what: target.String() + " (malformed TLS server name)"}
	}
	// The user may have said that the name and the address are one machine.
	if addr, err := netip.ParseAddr(target.Host); err == nil && slices.Contains(b.explicit(name), addr) {
		return nil
	} else if addr, err := netip.ParseAddr(name); err == nil && slices.Contains(b.explicit(target.Host), addr) {
		return nil
	}
	named := netrule.Target{Host: name, Port: target.Port}
	return &refusal{what: named.String() + " (as the TLS server name on a connection to " + target.Host + ")"}
}
