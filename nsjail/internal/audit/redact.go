package audit

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/option"
)

// addOption adds an option's value to a logged policy, in the form that its row gives.
func addOption(logged map[string]any, o *option.Option, value reflect.Value) {
	var texts []string
	switch value.Kind() {
	case reflect.Map:
		files := value.Interface().(map[string]string)
		for _, name := range slices.Sorted(maps.Keys(files)) {
			texts = append(texts, fmt.Sprintf("%s sha256:%x", name, sha256.Sum256([]byte(files[name]))))
		}
	case reflect.Slice:
		for _, item := range value.Seq2() {
			texts = append(texts, spell(o, item))
		}
	case reflect.String:
		logged[o.Name] = spell(o, value)
	default:
		logged[o.Name] = value.Interface()
	}
	if texts != nil {
		logged[o.Name] = texts
	}
}

func spell(o *option.Option, item reflect.Value) string {
	text := item.String()
	if o.Kind == option.Shares {
		text = strings.TrimSuffix(item.FieldByName("Source").String()+":"+item.FieldByName("Target").String(), ":")
	}
	switch o.Log {
	case option.Whole:
		return text
	case option.NameOnly:
		name, _, _ := strings.Cut(text, "=")
		return name
	case option.NoLogin:
		return withoutLogin(text)
	case option.NoURLAuth:
		return withoutLogins(text)
	case option.NoQuery:
		text, _, _ = strings.Cut(text, "?")
		return withoutLogins(text)
	case option.IfSecretName:
		if name, _, err := netrule.ParseSecret(text); err == nil && os.Getenv(name) != "" {
			return text
		}
	}
	return "(not logged)"
}

// Redact removes what a message may have quoted from a bad one of the caller's variables or addresses.
func Redact(message string, env, addresses []string) string {
	nameless := func(variable string) bool { return strings.HasPrefix(variable, "=") }
	if strings.HasPrefix(message, "--env") && slices.ContainsFunc(env, nameless) {
		return "--env names no variable"
	}
	for _, host := range addresses {
		message = strings.ReplaceAll(message, strconv.Quote(host), strconv.Quote(withoutLogin(host)))
		message = strings.ReplaceAll(message, host, withoutLogin(host))
	}
	return withoutLogins(message)
}

// WithoutKeys returns a command without the keys of --secret. A run is refused for holding one, and that is logged.
func WithoutKeys(command, secrets []string) []string {
	command = slices.Clone(command)
	for _, secret := range secrets {
		name, _, _ := strings.Cut(secret, "@")
		for i, word := range command {
			if key := strings.TrimSpace(os.Getenv(name)); key != "" {
				command[i] = strings.ReplaceAll(word, key, "$"+name)
			}
		}
	}
	return command
}

// withoutLogin removes all up to an address's last @.
func withoutLogin(address string) string { return address[strings.LastIndexByte(address, '@')+1:] }

// withoutLogins removes the user and password of each URL in text.
func withoutLogins(text string) string {
	parts := strings.Split(text, "://")
	for i := 1; i < len(parts); i++ {
		authority, _, _ := strings.Cut(parts[i], " ")
		parts[i] = withoutLogin(authority) + parts[i][len(authority):]
	}
	return strings.Join(parts, "://")
}
