package gateway

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A shorter key would be found by chance in replies, and a longer one fits in no header.
const minKeyBytes, maxKeyBytes = 6, 16 << 10

// addSecrets gives each of --secret's variables a stand-in. Its messages never quote a flag that could hold a key.
func (a *access) addSecrets(b *plan.Builder, flags []string, foreign bool) error {
	standIns := map[string]string{}
	for _, text := range flags {
		name, host, err := netrule.ParseSecret(text)
		if os.Getenv(name) == "" && looksLikeKey(name) {
			return errors.New("--secret: no variable has that name, which looks like a key itself; write the variable's name, with no $ before it")
		} else if err != nil {
			return fmt.Errorf("%s: %w", strings.TrimSpace("--secret "+name), err)
		}
		key, err := readKey(name)
		if err == nil {
			err = checkKeptOut(b, name, key, foreign)
		}
		if err != nil {
			return fmt.Errorf("--secret %s: %w", name, err)
		}
		if standIns[key] == "" {
			standIns[key] = standInFor(key)
		}
		b.SetEnv(name, standIns[key])
		b.Note(name + " holds a stand-in, which becomes the caller's value in the headers of HTTPS requests to " + host.String())
		a.Secrets = append(a.Secrets, wire.Secret{Host: host, Value: key, StandIn: standIns[key]})
		if !a.Requests.Cover(host.Host) || host.Subdomains {
			a.Rules = plan.AppendNew(a.Rules, host)
		}
	}
	return nil
}

// looksLikeKey is true of what a shell makes of --secret $NAME@HOST.
func looksLikeKey(name string) bool {
	isValue := slices.ContainsFunc(os.Environ(), func(variable string) bool { return strings.HasSuffix(variable, "="+name) })
	return name != "" && isValue || len(name) >= 16 && strings.ContainsAny(name, "0123456789")
}

// CheckCommand refuses a command of a session that would bring in a key of the session's, as far as this process knows those.
func CheckCommand(b *plan.Builder, secrets []string, foreign bool) error {
	for _, secret := range secrets {
		name, _, _ := strings.Cut(secret, "@")
		if err := checkKeptOut(b, name, strings.TrimSpace(os.Getenv(name)), foreign); err != nil {
			return fmt.Errorf("%s is one of the session's secrets: %w", name, err)
		}
	}
	return nil
}

func checkKeptOut(b *plan.Builder, name, key string, foreign bool) error {
	holdsKey := func(text string) bool { return !foreign && len(key) >= minKeyBytes && strings.Contains(text, key) }
	if slices.Contains(b.CallerEnv, name) || slices.ContainsFunc(b.Spawn.Env, holdsKey) {
		return errors.New("a variable would bring the key inside, or replace its stand-in; drop that --env")
	} else if slices.ContainsFunc(b.Spawn.Args, holdsKey) {
		return fmt.Errorf("the command holds the key itself; write '$%s' in single quotes, for a shell inside to expand", name)
	}
	return nil
}

func readKey(name string) (string, error) {
	key := strings.TrimSpace(os.Getenv(name)) // as it is when read from a file
	switch {
	case key == "":
		return "", fmt.Errorf("the variable is not set; run: export %s=KEY", name)
	case len(key) < minKeyBytes || len(key) > maxKeyBytes:
		return "", fmt.Errorf("a key must have from %d to %d bytes; check the variable", minKeyBytes, maxKeyBytes)
	case strings.ContainsFunc(key, func(c rune) bool { return c < ' ' || c == 0x7f }):
		return "", fmt.Errorf("the key has a line break or control character, which no header can carry; check %s", name)
	}
	return key, nil
}

// publicPrefixes say what kind of key follows, and are no secret. Clients check them. A longer one comes before its own start.
var publicPrefixes = strings.Fields(`sk-ant-api03- sk-ant-oat01- sk-ant-admin01- sk-ant- sk-proj- sk-svcacct- sk-admin- sk-or-v1- sk-
	sk_live_ sk_test_ rk_live_ rk_test_ github_pat_ ghp_ gho_ ghu_ ghs_ ghr_ glpat- xoxb- xoxp- xapp- hf_ npm_ gsk_ xai- pplx- r8_ e2b_
	pypi- dop_v1_ tvly- AIza AKIA ASIA ya29. eyJ`)

// standInFor returns random text with a key's length, public prefix, separators and alphabet.
func standInFor(key string) string {
	const digits, hex, upper, lower = "0123456789", "abcdef", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz"
	public := 0
	if i := slices.IndexFunc(publicPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) && len(key)-len(prefix) >= minKeyBytes }); i >= 0 {
		public = len(publicPrefixes[i])
	}
	// Elsewhere a dash or underscore may be one of the key's own random characters.
	rest, alphabet, separators := key[public:], digits+upper+lower, ".:"
	if len(rest) >= 16 && strings.Trim(rest, digits+hex+"-") == "" {
		alphabet, separators = digits+hex, "-"
	} else if len(rest) >= 16 && strings.Trim(rest, digits+upper) == "" {
		alphabet = digits + upper
	}
	standIn := []byte(key)
	for i := public; i < len(key); i++ {
		if strings.IndexByte(separators, key[i]) < 0 {
			standIn[i] = alphabet[rand.IntN(len(alphabet))]
		}
	}
	// The gateway takes what the two begin with for public.
	for standIn[public] == key[public] {
		standIn[public] = alphabet[rand.IntN(len(alphabet))]
	}
	return string(standIn)
}
