package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"

	"github.com/jail/jail/nsjail/internal/netrule"
)

var errBadHello = errors.New("malformed TLS hello")

// readOpening returns the first bytes that a client sends, and the server name
// if they are a TLS hello. It calls hurry once it knows that more must follow.
func readOpening(client *bufio.Reader, hurry func()) (opening []byte, serverName string, err error) {
	const firstRecordType, lastRecordType, majorVersion = 20, 23, 3
	start, err := client.Peek(1)
	if err == nil && firstRecordType <= start[0] && start[0] <= lastRecordType {
		start, err = client.Peek(2)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, "", err
	}
	var seen bytes.Buffer
	if len(start) == 2 && start[1] == majorVersion {
		hurry()
		parsed := false
		_ = tls.Server(eavesdropper{Reader: io.TeeReader(io.LimitReader(client, maxHeaderBytes), &seen)}, &tls.Config{
			GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				serverName, parsed = hello.ServerName, true
				return nil, io.EOF // that is all we wanted
			},
		}).Handshake()
		if !parsed {
			return nil, "", errBadHello
		}
	}
	_, err = io.CopyN(&seen, client, int64(client.Buffered()))
	return seen.Bytes(), serverName, err
}

// An eavesdropper lets crypto/tls read a hello and say nothing back.
type eavesdropper struct {
	net.Conn
	Reader io.Reader
}

func (e eavesdropper) Read(data []byte) (int, error) { return e.Reader.Read(data) }
func (eavesdropper) Write([]byte) (int, error)       { return 0, io.ErrClosedPipe }

// judgeOpening refuses a hello that names another server than the target,
// since one address may serve many.
func (b *addressBook) judgeOpening(target netrule.Target, serverName string, err error) *refusal {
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
	if addr, err := netip.ParseAddr(target.Host); err == nil && slices.Contains(b.given(name), addr) {
		return nil
	} else if addr, err := netip.ParseAddr(name); err == nil && slices.Contains(b.given(target.Host), addr) {
		return nil
	}
	named := netrule.Target{Host: name, Port: target.Port}
	return &refusal{what: named.String() + " (as the TLS server name on a connection to " + target.Host + ")"}
}
