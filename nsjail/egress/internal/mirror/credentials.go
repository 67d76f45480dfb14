package mirror

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// withoutCredentials drops the query too, which is where a signed URL has its signature.
func withoutCredentials(address *url.URL) string {
	return (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path, RawPath: address.RawPath}).String()
}

// mayBeToken is true of text that is long, and not just lower-case words.
func mayBeToken(text string) bool {
	const shortestToken = 12
	return len(text) >= shortestToken && strings.ContainsFunc(text, func(c rune) bool { return unicode.IsDigit(c) || unicode.IsUpper(c) })
}

// tokensIn returns the parts of a registry's path that may be a password, as Gemfury's and Cloudsmith's are.
func tokensIn(registry *url.URL) []string {
	return slices.DeleteFunc(strings.Split(registry.Path, "/"), func(part string) bool { return !mayBeToken(part) })
}

// credentialsFor returns the passwords and tokens that go with a request for a URL, apart from its path.
func (c *client) credentialsFor(address *url.URL) []string {
	password, _ := address.User.Password()
	secrets, doubtful := []string{password}, []string{address.User.Username()}
	for _, values := range address.Query() {
		doubtful = append(doubtful, values...)
	}
	scheme, value, _ := strings.Cut(c.authorization(address), " ")
	if pair, err := base64.StdEncoding.DecodeString(value); scheme == "Basic" && err == nil {
		user, password, _ := strings.Cut(string(pair), ":")
		secrets = append(secrets, password)
		if doubtful = append(doubtful, user); password == "" {
			secrets = append(secrets, user)
		}
	}
	secrets = append(secrets, value)
	secrets = append(secrets, slices.DeleteFunc(doubtful, func(text string) bool { return !mayBeToken(text) })...)
	return slices.DeleteFunc(secrets, func(text string) bool { return text == "" })
}

// repeatsCredential reports whether a file's URL would hold a secret even without its user and query.
func (m *Mirror) repeatsCredential(upstream *client, address *url.URL) bool {
	return slices.ContainsFunc(append(upstream.credentialsFor(address), m.secrets...), func(secret string) bool {
		return strings.Contains(address.Host+address.Path, secret)
	})
}
