package sandbox

import (
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

func FuzzRefusalOf(f *testing.F) {
	f.Add([]byte("\x00\x07\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x05Other\x04test\x00\x00\x01\x00\x01"))
	f.Fuzz(func(t *testing.T, query []byte) {
		answer, host := refusalOf(query)
		var reply dnsmessage.Message
		if answer != nil && (reply.Unpack(answer) != nil || reply.RCode != dnsmessage.RCodeNameError || len(reply.Answers) > 0) {
			t.Errorf("the answer to %q is %q", query, answer)
		}
		if strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789-_.:") != "" {
			t.Errorf("%q is unfit for a hint", host)
		}
	})
}
