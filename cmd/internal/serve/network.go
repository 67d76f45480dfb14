package serve

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/jail/jail/cmd/internal/pool"
)

// network is a sandbox's network options, as a request and a detail have them.
type network struct {
	destinations
	ingress
}

type destinations struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
}

// ingress says how the sandbox's ports are served. It is fixed at creation.
type ingress struct {
	AllowPublicTraffic *bool    `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost    string   `json:"maskRequestHost,omitempty"`
	HTTPSPorts         []uint16 `json:"httpsPorts,omitempty"`
}

// egress narrows where the sandbox may connect.
type egress struct {
	destinations
	Internet *bool `json:"allow_internet_access"`
}

func (e egress) narrowing() pool.Network {
	narrowing := pool.Network{Allow: e.AllowOut, Deny: e.DenyOut}
	if isFalse(e.Internet) {
		narrowing.Deny = slices.Concat(e.DenyOut, []string{"0.0.0.0/0"})
	}
	return narrowing
}

// decodeOptions refuses every option that is set and is not among those enforced, since it may be a restriction.
func decodeOptions(text []byte, into any, enforced ...string) error {
	var options map[string]any
	if err := decode(text, &options); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		if !slices.Contains(enforced, name) && !isEmpty(name, options[name]) {
			return invalid("the network option %.100q cannot be enforced here; use only %s", name, strings.Join(enforced, ", "))
		}
	}
	return decode(text, into)
}

// isEmpty reports whether an option asks for nothing. An empty list under an unknown name might mean "allow none".
func isEmpty(name string, value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return name == "rules" && len(value) == 0
	case []any:
		return name == "dnsServers" && len(value) == 0
	}
	return value == nil
}

func parseNetwork(text []byte) (asked network, err error) {
	if err := decodeOptions(text, &asked, "allowOut", "denyOut", "allowPublicTraffic", "maskRequestHost", "httpsPorts"); err != nil {
		return asked, err
	} else if !httpguts.ValidHostHeader(asked.maskedHost("80")) {
		return asked, invalid("maskRequestHost %.100q is not a host name", asked.MaskRequestHost)
	}
	return asked, nil
}

func (i ingress) maskedHost(port string) string {
	return strings.ReplaceAll(i.MaskRequestHost, "${PORT}", port)
}

func setNetwork(w http.ResponseWriter, r *http.Request, b *box) error {
	var text json.RawMessage
	var rules egress
	if err := readJSON(r, maxControlBytes, &text); err != nil {
		return err
	} else if err := decodeOptions(text, &rules, "allowOut", "denyOut", "allow_internet_access"); err != nil {
		return err
	}
	b.changing.Lock()
	defer b.changing.Unlock()
	err := b.SetNetwork(rules.narrowing())
	if err == nil {
		b.egress.Store(&rules)
	}
	return noContent(w, err)
}
