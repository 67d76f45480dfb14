package sandbox

import (
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// RefuseName answers one DNS query of a sandbox with no network: there is no such name. It returns the denial, if a host was named.
func RefuseName(socket int) *wire.Denial {
	query := make([]byte, 512)
	n, client, err := unix.Recvfrom(socket, query, 0)
	if err != nil {
		return nil
	}
	answer, host := refusalOf(query[:n])
	if answer != nil {
		_ = unix.Sendto(socket, answer, 0, client) // a client that does not read loses it
	}
	if host == "" {
		return nil
	}
	return &wire.Denial{Kind: "network", What: host, Hint: netrule.Target{Host: host}.Hint()}
}

func refusalOf(query []byte) (answer []byte, host string) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil, ""
	}
	question, err := parser.Question()
	if err != nil {
		return nil, ""
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true, RCode: dnsmessage.RCodeNameError},
		Questions: []dnsmessage.Question{question},
	}
	answer, _ = reply.Pack()
	if name, err := netrule.Host(question.Name.String()); err == nil && question.Type != dnsmessage.TypePTR && name != netrule.Localhost {
		host = name
	}
	return answer, host
}
