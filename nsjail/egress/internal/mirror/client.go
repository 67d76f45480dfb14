package mirror

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
)

// A client fetches from the caller's registries of one kind. Its errors reach
// the program, so they never quote a URL or an answer.
type client struct {
	transport *http.Transport
	// authorization gives the header for a URL, or "".
	authorization func(*url.URL) string
}

// newClient trusts the system's authorities and those in the files named.
func newClient(host Host, proxy string, authorities ...string) (*client, error) {
	if host.Transport == nil { // only the settings are wanted
		return &client{transport: new(http.Transport)}, nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	for _, file := range authorities {
		if file == "" {
			continue
		}
		certificates, err := os.ReadFile(expandHome(file))
		if err != nil {
			return nil, err
		}
		pool.AppendCertsFromPEM(certificates)
	}
	c := &client{transport: host.Transport.Clone()}
	c.transport.TLSClientConfig = &tls.Config{RootCAs: pool}
	if proxy != "" {
		if !strings.Contains(proxy, "://") {
			proxy = "http://" + proxy
		}
		address, err := url.Parse(proxy)
		if err != nil {
			return nil, errors.New("its proxy is not a URL")
		}
		c.transport.Proxy = http.ProxyURL(address)
	}
	return c, nil
}

// bypassProxy connects directly to the domains on a list, which is as npm's noproxy.
func (c *client) bypassProxy(domains string) {
	choose := c.transport.Proxy
	c.transport.Proxy = func(r *http.Request) (*url.URL, error) {
		for domain := range strings.FieldsSeq(strings.ToLower(strings.ReplaceAll(domains, ",", " "))) {
			if domain == "*" || strings.HasSuffix("."+strings.ToLower(r.URL.Hostname()), "."+strings.TrimLeft(domain, "*.")) {
				return nil, nil
			}
		}
		if choose == nil {
			return nil, nil
		}
		return choose(r)
	}
}

// RoundTrip picks credentials afresh for each URL, so that none follows a redirect elsewhere.
func (c *client) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Del("Referer") // it may hold a token
	if header := c.authorization(r.URL); header != "" {
		r.Header.Set("Authorization", header)
	}
	return c.transport.RoundTrip(r)
}

// A rejection is an answer that asking again will not change.
type rejection int

func (r rejection) Error() string {
	return fmt.Sprintf("the registry answered with status %d; check the credentials in your own client's settings", int(r))
}

func (c *client) get(ctx context.Context, address string, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, errors.New("the registry gave a malformed URL")
	}
	request.Header = header
	header.Set("User-Agent", "jail")
	response, err := (&http.Client{Transport: c}).Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("reach the registry: %w", failure.Err)
	} else if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	response.Body.Close()
	switch status := response.StatusCode; status {
	case http.StatusNotFound, http.StatusGone:
		return nil, errNotFound
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, rejection(status)
	}
	return nil, fmt.Errorf("the registry answered with status %d", response.StatusCode)
}

// A page is an index, and where it was found in the end.
type page struct {
	body        []byte
	contentType string
	address     *url.URL
}

func (c *client) read(ctx context.Context, address, accept string) (*page, error) {
	const maxIndexBytes = 128 << 20
	response, err := c.get(ctx, address, http.Header{"Accept": {accept}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxIndexBytes+1))
	if err == nil && len(body) > maxIndexBytes {
		err = fmt.Errorf("an index or archive is larger than the limit of %d MiB", maxIndexBytes>>20)
	}
	return &page{body, response.Header.Get("Content-Type"), response.Request.URL}, err
}

// relay sends a file on as it comes, byte for byte, since clients check its hash.
// It calls found, if there is one, before the client sees any of it.
func (c *client) relay(w http.ResponseWriter, r *http.Request, address string, found func()) error {
	response, err := c.get(r.Context(), address, http.Header{"Accept-Encoding": {"identity"}})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if found != nil {
		found()
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if response.ContentLength >= 0 {
		w.Header().Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	}
	if r.Method != http.MethodHead {
		if _, err := io.Copy(w, response.Body); err != nil {
			panic(http.ErrAbortHandler) // so that a short file does not look whole
		}
	}
	return nil
}

// parseRegistry checks a URL from the caller's settings, without quoting it.
func parseRegistry(setting, text string) (*url.URL, error) {
	address, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, fmt.Errorf("%s is not an http or https URL, which is all that the mirror can read", setting)
	}
	return address, nil
}

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

// sameOrigin reports whether the credentials for a may be sent to b.
func sameOrigin(a, b *url.URL) bool {
	return strings.EqualFold(a.Host, b.Host) && (a.Scheme == b.Scheme || b.Scheme == "https")
}

// passwordsOf authorizes as pip and go do: from a registry's URL, or else from .netrc.
func passwordsOf(registries []*url.URL) func(*url.URL) string {
	text, _ := readSettings(cmp.Or(os.Getenv("NETRC"), "~/.netrc"))
	netrc := parseNetrc(text)
	return func(address *url.URL) string {
		var user *url.Userinfo
		secure := address.Scheme == "https"
		for _, registry := range registries {
			if sameOrigin(registry, address) {
				secure = true
				if registry.User != nil && (user == nil || strings.HasPrefix(address.Path, registry.Path+"/")) {
					user = registry.User
				}
			}
		}
		if password, _ := user.Password(); user != nil {
			return basic(user.Username(), password)
		} else if !secure {
			return ""
		}
		return cmp.Or(netrc[address.Host], netrc[address.Hostname()])
	}
}
