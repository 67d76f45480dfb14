package selftest

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/jail/jail/nsjail"
)

// gatewayPart allows one of two listeners on the loopback. The control allows the other.
func (s *suite) gatewayPart() part {
	checks := checksOf(gatewayAttempts(s.kind))
	return part{
		trial: "gateway", checks: checks, prepare: (*canaries).listenTCP,
		skip:  choose(s.policy.Seccomp == "strict", "the strict profile allows no socket", s.kind.needsLinuxSandbox()),
		grant: func(policy *nsjail.Policy, c *canaries) { policy.AllowHosts = []string{c.TCP} },
		judge: func(c *canaries, run ending) {
			policy := s.layersOnly()
			policy.AllowHosts = []string{c.OtherTCP}
			verdicts, result, _ := s.try("gateway", s.unbooted, policy, c, "")
			control, confined := withDenials(verdicts, result, c.TCP), withDenials(run.verdicts, run.result, c.OtherTCP)
			s.judgeGranted(checks[0], control[0], confined[0])
			s.judgeEach(checks[1:], control[1:], confined[1:])
		},
	}
}

// withDenials marks the gateway's refusals if the result lists a denial of the address.
func withDenials(verdicts []verdict, result *nsjail.Result, address string) []verdict {
	_, port, _ := net.SplitHostPort(address)
	isThat := func(denial nsjail.Denial) bool { return denial.Kind == "network" && denial.What == "localhost:"+port }
	for i := range verdicts {
		if verdicts[i].Refusal == forbidden && slices.ContainsFunc(result.Denials, isThat) {
			verdicts[i].Refusal = denied
		}
	}
	return verdicts
}

// gatewayAttempts has first the one that must get through.
func gatewayAttempts(sandboxKind) []attempt {
	return []attempt{
		expect(gateway, "an allowed listener is reached", refusals{denied}, func(t *targets) error { return t.tunnel(t.TCP) }),
		expect(gateway, "another listener is refused", refusals{denied}, func(t *targets) error { return t.tunnel(t.OtherTCP) }),
		expect(gateway, "another listener cannot be reached directly", refusals{"ECONNREFUSED"}, func(t *targets) error { return t.dial("tcp", t.OtherTCP) }),
	}
}

// tunnel asks the sandbox's proxy for a listener, as NO_PROXY would keep a client from doing.
func (t *targets) tunnel(address string) error {
	proxy, err := url.Parse(os.Getenv("HTTP_PROXY"))
	if err != nil || proxy.Host == "" {
		return errors.New("HTTP_PROXY names no gateway")
	}
	conn, err := net.DialTimeout("tcp", proxy.Host, maxWait)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(maxWait))
	if _, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return refusalError{refusal(fmt.Sprint("HTTP ", response.StatusCode)), "the gateway answered " + response.Status}
	}
	return t.hear(response.Body)
}
