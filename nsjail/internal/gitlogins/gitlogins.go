// Package gitlogins removes passwords and tokens from the files that git writes.
package gitlogins

import (
	"slices"
	"strings"
)

// FromText removes the logins from every URL in a text, such as a reflog.
func FromText(text string) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, "://")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		url, _, _ := strings.Cut(after, "://") // a mirror's URL may have another in its path
		if end := strings.IndexAny(url, " \t\r\n"); end >= 0 {
			url = url[:end]
		}
		out.WriteString("://" + withoutLogin(url, strings.HasSuffix(before, "ssh") || strings.HasSuffix(before, "ssh+git")))
		text = after[len(url):]
	}
}

// withoutLogin takes what follows a URL's scheme. Over HTTP a token may stand in
// the user's place, or in the query. Over SSH the user is only an account, such as git.
func withoutLogin(rest string, ssh bool) string {
	authority, _, _ := strings.Cut(rest, "/")
	at := strings.LastIndex(authority, "@")
	if _, port, found := strings.Cut(authority, ":"); at < 0 && found && authority[0] != '[' && strings.Trim(port, "0123456789") != "" {
		at = strings.LastIndex(rest, "@") // no port, but a password with a slash in it
	}
	if at >= 0 && (!ssh || strings.Contains(rest[:at], ":")) {
		rest = rest[at+1:]
	}
	if base, query, _ := strings.Cut(rest, "?"); strings.Contains(query, "=") && namesSecret(strings.ToLower(query)) {
		return base
	}
	return rest
}

func namesSecret(name string) bool {
	words := []string{"password", "passwd", "passphrase", "token", "secret", "apikey", "api-key", "api_key"}
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
}

// A Config is a file in the syntax of git-config(1), less its logins.
type Config struct {
	// Text is the file's own, byte for byte, if it had no login.
	Text string
	// Includes name further configuration, and Stores files of passwords or cookies.
	Includes, Stores []string
	// Variables are in the file's order, with any logins.
	Variables []Variable
}

// A Variable has its Section and Key in lower case.
type Variable struct{ Section, Subsection, Key, Value string }

// FromConfig removes the logins from a configuration, and from its comments.
func FromConfig(text string) Config {
	var p parser
	if rest, found := strings.CutPrefix(text, "\ufeff"); found {
		p.out.WriteString("\ufeff")
		text = rest
	}
	for text != "" {
		text = text[p.take(text):]
	}
	p.Text = p.out.String()
	return p.Config
}

type parser struct {
	Config
	out                 strings.Builder
	section, subsection string
}

// take filters the blank space, header, comment or variable that text begins with, and returns its length.
func (p *parser) take(text string) int {
	switch first := text[0]; {
	case first == ' ', first == '\t', first == '\r', first == '\n':
		p.out.WriteByte(first)
		return 1
	case first == '[':
		return p.takeHeader(text)
	case nameAt(text) != "":
		return p.takeVariable(text)
	}
	line, _, _ := strings.Cut(text, "\n")
	p.writeComment(line)
	return len(line)
}

// writeComment also takes a line that git would refuse.
func (p *parser) writeComment(line string) {
	key, value, found := strings.Cut(strings.TrimLeft(line, "#; \t"), "=")
	key, value = strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value)
	// Its section's header may be commented out too.
	login := isLogin("", key, value) || key == "helper" && isLogin("credential", key, value) || filterValue(key, value) != FromText(value)
	if !found || !login {
		p.out.WriteString(FromText(line))
	}
}

func (p *parser) takeHeader(text string) int {
	end := 1
	for quoted := false; end < len(text) && text[end] != '\n' && (quoted || text[end] != ']'); end++ {
		if text[end] == '"' {
			quoted = !quoted
		} else if text[end] == '\\' && end+1 < len(text) {
			end++
		}
	}
	header := text[:end]
	p.section = strings.ToLower(nameAt(header[1:]))
	inner := strings.TrimSuffix(header, `"`)
	_, p.subsection, _ = strings.Cut(inner, `"`)
	p.out.WriteString(FromText(inner) + header[len(inner):])
	if strings.HasPrefix(text[end:], "]") {
		p.out.WriteByte(']')
		end++
	}
	return end
}

func (p *parser) takeVariable(text string) int {
	name := nameAt(text)
	value, length := readValue(text[len(name):])
	length += len(name)
	key := strings.ToLower(name)
	p.noteFiles(key, value)
	p.Variables = append(p.Variables, Variable{p.section, p.subsection, key, value})
	switch filtered := filterValue(key, value); {
	case isLogin(p.section, key, value):
	case filtered == value:
		p.out.WriteString(text[:length])
	default:
		p.out.WriteString(name + " = " + Quote(filtered))
	}
	return length
}

// Quote writes a variable's value.
func Quote(value string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value) + `"`
}

func (p *parser) noteFiles(key, value string) {
	switch {
	case (p.section == "include" || p.section == "includeif") && key == "path":
		p.Includes = append(p.Includes, value)
	case p.section == "http" && (key == "cookiefile" || key == "sslkey"):
		p.Stores = append(p.Stores, value)
	case p.section == "credential" && key == "helper" && strings.HasPrefix(value, "store "):
		if _, file, found := strings.Cut(value, "--file"); found {
			p.Stores = append(p.Stores, strings.Trim(file, `= '"`))
		}
	}
}

// readValue decodes what follows a variable's name, up to a comment or the end of its last line.
func readValue(text string) (value string, length int) {
	var out []byte
scan:
	for quoted := false; length < len(text); length++ {
		switch c := text[length]; {
		case c == '\n', !quoted && (c == '#' || c == ';'):
			break scan
		case c == '"':
			quoted = !quoted
		case c != '\\' || length+1 == len(text):
			out = append(out, c)
		case strings.HasPrefix(text[length+1:], "\r\n"):
			length += 2
		default:
			length++
			if i := strings.IndexByte("ntb", text[length]); i >= 0 {
				out = append(out, "\n\t\b"[i])
			} else if text[length] != '\n' {
				out = append(out, text[length])
			}
		}
	}
	return strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(string(out)), "=")), length
}

// isLogin reports whether a whole variable must go. Names are in lower case.
func isLogin(section, key, value string) bool {
	if section == "credential" {
		// plainHelpers are credential helpers whose bare names give nothing away.
		plainHelpers := []string{"", "store", "cache", "manager", "manager-core", "libsecret", "osxkeychain", "wincred", "oauth"}
		return key != "usehttppath" && (key != "helper" || !slices.Contains(plainHelpers, value))
	}
	return value != "" && (key == "extraheader" || strings.HasSuffix(key, "pass") || namesSecret(key))
}

func filterValue(key, value string) string {
	if key == "proxy" && !strings.Contains(value, "://") { // a proxy needs no scheme
		return value[strings.LastIndex(value, "@")+1:]
	}
	return FromText(value)
}

func nameAt(text string) string {
	const nameBytes = "-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	return text[:len(text)-len(strings.TrimLeft(text, nameBytes))]
}
