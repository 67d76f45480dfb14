package netrule

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// maxSegments bounds the path of a rule, and so the work of matching one.
const maxSegments = 64

// A RequestRule allows some of the HTTP requests to a host, and thereby forbids the rest.
type RequestRule struct {
	Rule
	Scheme string
	// Methods is empty for all. Path is as [NormalPath] gives it.
	Methods []string
	Path    string
}

func (r RequestRule) String() string {
	return strings.TrimSpace(strings.Join(r.Methods, ",") + " " + origin(r.Scheme, r.Rule) + r.Path)
}

func origin(scheme string, rule Rule) string {
	return scheme + "://" + WithoutDefaultPort(scheme, rule.String())
}

// WithoutDefaultPort takes text that ends in :PORT.
func WithoutDefaultPort(scheme, text string) string {
	return strings.TrimSuffix(text, fmt.Sprint(":", DefaultPort(scheme)))
}

// DefaultPort is 0 for any scheme but http and https.
func DefaultPort(scheme string) uint16 { return map[string]uint16{"http": 80, "https": 443}[scheme] }

// ParseRequestRule reads the value of --allow-url.
func ParseRequestRule(text string) (rule RequestRule, err error) {
	words := strings.Fields(text)
	if len(words) == 0 {
		return rule, errors.New("write [METHOD,…] URL, as in 'GET https://example.com/docs/**'")
	}
	for method := range strings.FieldsFuncSeq(strings.Join(words[:len(words)-1], ","), func(c rune) bool { return c == ',' }) {
		if method = strings.ToUpper(method); !isMethod(method) {
			return rule, errors.New("only methods, such as GET,HEAD, may come before the URL; write a space in the URL as %20")
		} else if method == "TRACE" || method == "CONNECT" {
			return rule, errors.New(method + " is never passed on")
		}
		rule.Methods = append(rule.Methods, method)
	}
	scheme, rest, _ := strings.Cut(words[len(words)-1], "://")
	authority, path, _ := strings.Cut(rest, "/")
	switch rule.Scheme = strings.ToLower(scheme); {
	case DefaultPort(rule.Scheme) == 0:
		return rule, errors.New("the URL must begin with https:// or http://")
	case strings.ContainsAny(rest, "?#"):
		return rule, errors.New("a rule cannot have a query or a fragment; it allows any query")
	case strings.Contains(authority, "@"):
		return rule, errors.New("a rule cannot have a user or password; give a key with --secret")
	}
	if rule.Rule, err = parseHost(authority); err != nil {
		return rule, err
	}
	rule.Port = cmp.Or(rule.Port, DefaultPort(rule.Scheme))
	if rule.Path, err = NormalPath("/" + path); err != nil {
		return rule, err
	}
	segments := strings.Split(rule.Path, "/")
	if len(segments) > maxSegments {
		return rule, fmt.Errorf("a path may have at most %d segments", maxSegments)
	} else if slices.ContainsFunc(segments, func(s string) bool { return strings.Contains(s, "*") && s != "*" && s != "**" }) {
		return rule, errors.New("* and ** must each be a whole segment of the path; write a literal * as %2A")
	}
	return rule, nil
}

func isMethod(text string) bool {
	return text != "" && len(text) <= 32 && strings.Trim(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") == ""
}

var errAmbiguous = errors.New("servers differ on what this path means")

// NormalPath gives an escaped path its one spelling (RFC 3986, section 6.2.2), with no empty
// segment but the last. It refuses one in which a server could still find a dot segment.
func NormalPath(escaped string) (string, error) {
	if !strings.HasPrefix(escaped, "/") {
		return "", errors.New("a path begins with /")
	}
	var kept []string
	var last string
	for segment := range strings.SplitSeq(escaped[1:], "/") {
		decoded, err := url.PathUnescape(segment)
		switch last = decoded; {
		case err != nil:
			return "", errors.New("a % must be followed by two hex digits")
		case decoded == "..":
			kept = kept[:max(len(kept)-1, 0)]
		case decoded == "", decoded == ".":
		case hidesDots(decoded):
			return "", errAmbiguous
		default:
			kept = append(kept, normalSegment(segment))
		}
	}
	if last == "" || last == "." || last == ".." {
		kept = append(kept, "")
	}
	return "/" + strings.Join(kept, "/"), nil
}

// normalSegment takes a valid segment. Whether a reserved character is escaped can matter to a server, so that stays as it is.
func normalSegment(segment string) string {
	const unreserved, reserved = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~", "!$&'()*+,;=:@"
	var out []byte
	for i := 0; i < len(segment); i++ {
		c, plain := segment[i], unreserved+reserved
		if c == '%' {
			decoded, _ := url.PathUnescape(segment[i : i+3])
			c, plain, i = decoded[0], unreserved, i+2
		}
		if strings.IndexByte(plain, c) >= 0 {
			out = append(out, c)
		} else {
			out = fmt.Appendf(out, "%%%02X", c)
		}
	}
	return string(out)
}

// laxReading is a decoded segment as the laxest servers and proxies read it: decoded twice more, and with \ for /.
func laxReading(decoded string) string {
	for range 2 {
		decoded = strings.NewReplacer("%25", "%", "%2e", ".", "%2f", "/", "%5c", "/", "%3b", ";", `\`, "/").Replace(strings.ToLower(decoded))
	}
	return decoded
}

// hidesDots knows that Tomcat drops what follows a semicolon, IIS a final space, and C what follows a NUL.
func hidesDots(decoded string) bool {
	for part := range strings.SplitSeq(laxReading(decoded), "/") {
		name, _, hasParameters := strings.Cut(part, ";")
		if name = strings.TrimRight(name, " \t\r\n"); name == "." || name == ".." || name == "" && hasParameters {
			return true
		}
	}
	return strings.Contains(decoded, "\x00")
}

// A Request is one to be judged. Path is as [NormalPath] gives it.
type Request struct {
	Target
	Scheme, Method, Path string
}

func (r Request) String() string {
	return r.Method + " " + origin(r.Scheme, Rule{Target: r.Target}) + r.Path
}

// Hint is the flag that would allow just that request, or empty if none would.
func (r Request) Hint() string {
	r.Path = strings.NewReplacer("*", "%2A", "'", "%27").Replace(r.Path)
	if _, err := ParseRequestRule(r.String()); err != nil || !isMethod(r.Method) {
		return ""
	}
	return "--allow-url '" + r.String() + "'"
}

type RequestRules []RequestRule

// Restrict reports whether some rule is about a target, which then takes only what the rules allow.
func (rules RequestRules) Restrict(target Target) bool {
	return slices.ContainsFunc(rules, func(rule RequestRule) bool { return rule.Allows(target) })
}

// Cover reports whether some rule is about any port of a host.
func (rules RequestRules) Cover(host string) bool {
	return slices.ContainsFunc(rules, func(rule RequestRule) bool { return rule.Covers(host) })
}

func (rules RequestRules) Allow(request Request) bool {
	return slices.ContainsFunc(rules, func(rule RequestRule) bool {
		return rule.Allows(request.Target) && rule.Scheme == request.Scheme &&
			(rule.Methods == nil || slices.Contains(rule.Methods, request.Method)) && matchesPath(rule.Path, request.Path)
	})
}

// matchesPath keeps the set of places that it may have reached in the pattern, so its time is linear in the path.
func matchesPath(pattern, path string) bool {
	parts := strings.Split(pattern, "/")
	reached, next := make([]bool, len(parts)+1), make([]bool, len(parts)+1)
	reached[0] = true
	for segment := range strings.SplitSeq(path, "/") {
		decoded, _ := url.PathUnescape(segment)
		clear(next)
		for i, part := range parts {
			switch {
			case !reached[i]:
			case part == "**":
				next[i], reached[i+1] = true, true
			case part == "*": // a server that decodes a slash would see two segments
				next[i+1] = decoded != "" && !strings.Contains(laxReading(decoded), "/")
			default:
				literal, _ := url.PathUnescape(part)
				next[i+1] = literal == decoded
			}
		}
		reached, next = next, reached
	}
	for i, part := range parts {
		reached[i+1] = reached[i+1] || reached[i] && part == "**"
	}
	return reached[len(parts)]
}
