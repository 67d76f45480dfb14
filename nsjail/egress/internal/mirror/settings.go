package mirror

import (
	"cmp"
	"encoding/base64"
	"errors"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
)

// Settings in the working folder or a virtual environment are never read: a
// sandboxed program may have written them, to send the caller's secrets elsewhere.

func expandHome(name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	return name
}

func configHome() string { return cmp.Or(os.Getenv("XDG_CONFIG_HOME"), "~/.config") }

// readSettings returns the text of a file, or "" if there is none.
func readSettings(name string) (string, error) {
	text, err := allowlist.ReadText(expandHome(name))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
		return "", nil
	}
	return text, err
}

// parseNetrc returns the Authorization header for each machine.
func parseNetrc(text string) map[string]string {
	var words []string
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			words = append(words, strings.Fields(line)...)
		}
	}
	headers, entry := map[string]string{}, map[string]string{}
	for ; len(words) >= 2 && words[0] != "default"; words = words[2:] {
		if words[0] == "machine" {
			clear(entry)
		}
		entry[words[0]] = strings.Trim(words[1], `"`)
		if entry["password"] != "" {
			headers[entry["machine"]] = basic(entry["login"], entry["password"])
		}
	}
	return headers
}

// parsePipConf returns the values of an INI file, keyed by SECTION.KEY.
func parsePipConf(text string) map[string]string {
	values := map[string]string{}
	section, key, keyIndent := "", "", 0
	for raw := range strings.Lines(text) {
		line := strings.TrimSpace(raw)
		indent := len(raw) - len(strings.TrimLeft(raw, " \t"))
		if line == "" || line[0] == '#' || line[0] == ';' {
			continue
		} else if key != "" && indent > keyIndent {
			values[key] = strings.TrimSpace(values[key] + " " + line)
		} else if line[0] == '[' {
			section, _, _ = strings.Cut(line[1:], "]")
			key = ""
		} else if i := strings.IndexAny(line, "=:"); i > 0 {
			key, keyIndent = section+"."+strings.ReplaceAll(strings.ToLower(strings.TrimSpace(line[:i])), "_", "-"), indent
			values[key] = strings.TrimSpace(line[i+1:])
		}
	}
	return values
}

type pypiUpstream struct {
	*client
	// indexes are pip's, the main one first, or uv's if pip has no settings of its own.
	indexes []*url.URL
	// firstIndexWins is uv's rule, against a namesake in a later index.
	firstIndexWins bool
	// uvIndexes are all of uv's. Of those, it searches uvExtras and then uvDefault.
	uvIndexes, uvExtras []*url.URL
	uvDefault           *url.URL
	endings             map[*url.URL]string
}

func isTrue(setting string) bool {
	return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(setting))
}

func readPipSettings(host Host) (*pypiUpstream, error) {
	var files []string
	for _, folder := range filepath.SplitList(cmp.Or(os.Getenv("XDG_CONFIG_DIRS"), "/etc/xdg")) {
		files = append(files, folder+"/pip/pip.conf")
	}
	files = append(files, "/etc/pip.conf")
	if named := os.Getenv("PIP_CONFIG_FILE"); named == os.DevNull {
		files = nil
	} else if _, err := os.Stat(named); err == nil {
		files = append(files, named)
	} else {
		files = append(files, "~/.pip/pip.conf", configHome()+"/pip/pip.conf")
	}
	values := map[string]string{}
	for _, file := range files {
		text, err := readSettings(file)
		if err != nil {
			return nil, err
		}
		maps.Copy(values, parsePipConf(text))
	}
	setting := func(key string) string {
		return cmp.Or(os.Getenv("PIP_"+strings.ToUpper(strings.ReplaceAll(key, "-", "_"))), values["install."+key], values["global."+key])
	}

	if isTrue(setting("no-index")) {
		return nil, errors.New("your pip is set to no-index, so there is no index to mirror; unset that, or share your wheels with --ro")
	}
	client, err := newClient(host, setting("proxy"), cmp.Or(setting("cert"), os.Getenv("REQUESTS_CA_BUNDLE"), os.Getenv("CURL_CA_BUNDLE")))
	if err != nil {
		return nil, err
	}
	upstream := &pypiUpstream{client: client, endings: map[*url.URL]string{}}
	for text := range strings.FieldsSeq(cmp.Or(setting("index-url"), "https://pypi.org/simple") + " " + setting("extra-index-url")) {
		index, err := upstream.parseIndex("index-url or extra-index-url", text)
		if err != nil {
			return nil, err
		}
		upstream.indexes = append(upstream.indexes, index)
	}
	if err := upstream.readUVSettings(); err != nil {
		return nil, err
	}
	if setting("index-url")+setting("extra-index-url") == "" {
		upstream.indexes, upstream.firstIndexWins = append(slices.Clone(upstream.uvExtras), cmp.Or(upstream.uvDefault, upstream.indexes[0])), true
	}
	client.authorization = passwordsOf(slices.Concat(upstream.indexes, upstream.uvIndexes))
	return upstream, nil
}

// parseAssignments returns the KEY=VALUE lines of an .npmrc or of go's env file.
func parseAssignments(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, ok := strings.Cut(strings.TrimSpace(line), "=")
		if !ok || strings.IndexAny(key, "#;") == 0 {
			continue
		}
		value = strings.TrimSpace(value)
		if strings.IndexAny(value, `"'`) == 0 {
			value, _, _ = strings.Cut(value[1:], value[:1])
		} else if comment := strings.IndexAny(value, "#;"); comment >= 0 {
			value = strings.TrimSpace(value[:comment])
		}
		if key = strings.TrimSpace(key); strings.HasSuffix(key, "[]") && values[key] != "" { // one item of a list
			value = values[key] + "," + value
		}
		values[key] = value
	}
	return values
}

// expandBraces replaces ${NAME} and ${NAME?} with the caller's variables, as npm does.
func expandBraces(text string) string {
	var out strings.Builder
	for {
		before, rest, _ := strings.Cut(text, "${")
		name, after, closed := strings.Cut(rest, "}")
		if !closed {
			return out.String() + text
		}
		out.WriteString(before + os.Getenv(strings.TrimSuffix(name, "?")))
		text = after
	}
}

type npmUpstream struct {
	*client
	// registries are by scope, with "" for the rest.
	registries map[string]*url.URL
	values     map[string]string
	// warning is due once an npm package is allowed.
	warning string
}

func readNPMSettings(host Host) (*npmUpstream, error) {
	fromEnv := map[string]string{}
	for _, variable := range os.Environ() {
		const prefix = "npm_config_"
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(strings.ToLower(name), prefix) && value != "" {
			name = name[len(prefix):]
			if !strings.HasPrefix(name, "//") {
				name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
			}
			fromEnv[name] = value
		}
	}
	node, _ := exec.LookPath("node")
	global := filepath.Join(cmp.Or(fromEnv["prefix"], filepath.Dir(filepath.Dir(cmp.Or(node, "/usr/bin/node")))), "etc/npmrc")
	values := map[string]string{"registry": "https://registry.npmjs.org"}
	for _, file := range []string{"/etc/npmrc", cmp.Or(fromEnv["globalconfig"], global), cmp.Or(fromEnv["userconfig"], "~/.npmrc")} {
		text, err := readSettings(file)
		if err != nil {
			return nil, err
		}
		for key, value := range parseAssignments(text) {
			values[expandBraces(key)] = expandBraces(value)
		}
	}
	maps.Copy(values, fromEnv)
	warning := ""
	if info, err := os.Stat(".npmrc"); err == nil && info.Mode().IsRegular() {
		text, _ := readSettings(".npmrc")
		for key, value := range parseAssignments(text) {
			if strings.HasSuffix(key, "registry") && strings.TrimRight(expandBraces(value), "/") != strings.TrimRight(values[key], "/") {
				warning = "the package mirror ignores the registry in ./.npmrc, which a program could have written; to trust it, set NPM_CONFIG_USERCONFIG=.npmrc"
				break
			}
		}
	}

	proxy := cmp.Or(values["https-proxy"], values["proxy"])
	if proxy == "false" || proxy == "null" {
		proxy = ""
	}
	client, err := newClient(host, proxy, values["cafile"], os.Getenv("NODE_EXTRA_CA_CERTS"))
	if err != nil {
		return nil, err
	}
	client.bypassProxy(values["noproxy"] + "," + values["noproxy[]"])
	upstream := &npmUpstream{client: client, registries: map[string]*url.URL{}, values: values, warning: warning}
	for key, value := range values {
		if scope, scoped := strings.CutSuffix(key, ":registry"); scoped || key == "registry" {
			if upstream.registries[strings.TrimSuffix(scope, key)], err = parseRegistry(key, value); err != nil {
				return nil, err
			}
		}
	}
	client.authorization = upstream.authorize
	return upstream, nil
}

// authorize uses the credentials for the longest prefix of a URL, or else
// those of a registry on the same host.
func (n *npmUpstream) authorize(address *url.URL) string {
	header := n.credentials(address)
	for _, registry := range n.registries {
		if !strings.EqualFold(registry.Host, address.Host) {
			continue
		} else if !sameOrigin(registry, address) {
			return ""
		} else if password, _ := registry.User.Password(); registry.User != nil {
			header = cmp.Or(header, basic(registry.User.Username(), password))
		}
		header = cmp.Or(header, n.credentials(registry))
	}
	return header
}

func (n *npmUpstream) credentials(address *url.URL) string {
	for folder := path.Clean("/" + address.Path); ; folder = path.Dir(folder) {
		setting := func(key string) string {
			prefix := "//" + address.Host + strings.TrimSuffix(folder, "/")
			return cmp.Or(n.values[prefix+"/:"+key], n.values[prefix+":"+key])
		}
		password, _ := base64.StdEncoding.DecodeString(setting("_password"))
		switch {
		case setting("_authToken") != "":
			return "Bearer " + setting("_authToken")
		case setting("_auth") != "":
			return "Basic " + setting("_auth")
		case len(password) > 0:
			return basic(setting("username"), string(password))
		case folder == "/":
			return ""
		}
	}
}

type goUpstream struct {
	*client
	proxies []*url.URL
	// anyFailure says of each proxy that any failure, not only a 404, leads on to the next.
	anyFailure []bool
	// private are the patterns of modules that no proxy may be asked about.
	private string
	sums    *sumDB
}

func readGoSettings(host Host) (*goUpstream, error) {
	text, err := readSettings(cmp.Or(os.Getenv("GOENV"), configHome()+"/go/env"))
	if err != nil {
		return nil, err
	}
	values := parseAssignments(text)
	setting := func(key string) string { return cmp.Or(os.Getenv(key), values[key]) }
	client, err := newClient(host, "")
	if err != nil {
		return nil, err
	}
	upstream := &goUpstream{client: client, private: cmp.Or(setting("GONOPROXY"), setting("GOPRIVATE"))}
	for list := cmp.Or(setting("GOPROXY"), "https://proxy.golang.org") + ","; list != ""; {
		end := strings.IndexAny(list, ",|")
		entry, anyFailure := strings.TrimSpace(list[:end]), list[end] == '|'
		list = list[end+1:]
		if entry == "direct" || entry == "off" {
			break
		} else if entry == "" {
			continue
		} else if !strings.Contains(entry, ":/") {
			entry = "https://" + entry
		}
		proxy, err := parseRegistry("GOPROXY", entry)
		if err != nil {
			return nil, err
		}
		upstream.proxies, upstream.anyFailure = append(upstream.proxies, proxy), append(upstream.anyFailure, anyFailure)
	}
	if upstream.proxies == nil {
		return nil, errors.New("GOPROXY names no proxy, and the mirror cannot fetch from repositories; set one")
	}
	if upstream.sums, err = newSumDB(setting("GOSUMDB"), cmp.Or(setting("GONOSUMDB"), setting("GOPRIVATE"))); err != nil {
		return nil, err
	}
	client.authorization = passwordsOf(append(slices.Clone(upstream.proxies), upstream.sums.direct))
	return upstream, nil
}
