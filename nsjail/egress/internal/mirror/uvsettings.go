package mirror

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// A uvIndex is an [[index]] of uv.toml.
type uvIndex struct {
	Name, URL         string
	Default, Explicit bool
}

// uvIndexesOfCaller returns the indexes in UV_* and in the user's and the system's uv.toml, in uv's order.
func uvIndexesOfCaller() (indexes []uvIndex, err error) {
	add := func(list string, isDefault bool) {
		for text := range strings.FieldsSeq(list) {
			index := uvIndex{URL: text, Default: isDefault}
			if name, address, named := strings.Cut(text, "="); named && !strings.Contains(name, ":") {
				index.Name, index.URL = name, address
			}
			indexes = append(indexes, index)
		}
	}
	add(cmp.Or(os.Getenv("UV_DEFAULT_INDEX"), os.Getenv("UV_INDEX_URL")), true)
	add(os.Getenv("UV_INDEX")+" "+os.Getenv("UV_EXTRA_INDEX_URL"), false)

	files := []string{configHome() + "/uv/uv.toml", "/etc/uv/uv.toml"}
	if named := os.Getenv("UV_CONFIG_FILE"); named != "" {
		files = []string{named}
	} else if isTrue(os.Getenv("UV_NO_CONFIG")) {
		files = nil
	}
	for _, file := range files {
		text, err := readSettings(file)
		if err != nil {
			return nil, err
		}
		var settings struct {
			Index  []uvIndex
			Main   string   `toml:"index-url"`
			Extras []string `toml:"extra-index-url"`
		}
		if toml.Unmarshal([]byte(text), &settings) != nil { // its error could quote a password
			return nil, fmt.Errorf("%s is not a valid uv.toml; correct it", file)
		}
		indexes = append(indexes, settings.Index...)
		add(settings.Main, true)
		add(strings.Join(settings.Extras, " "), false)
	}
	return indexes, nil
}

// readUVSettings leaves out an index that is a folder, which uv reads for itself.
func (p *pypiUpstream) readUVSettings() error {
	indexes, err := uvIndexesOfCaller()
	for _, index := range slices.DeleteFunc(indexes, func(index uvIndex) bool { return !strings.HasPrefix(index.URL, "http") }) {
		address, err := p.parseIndex("an index of uv's", index.URL)
		if err != nil {
			return err
		}
		prefix := "UV_INDEX_" + strings.NewReplacer("-", "_", ".", "_").Replace(strings.ToUpper(index.Name))
		if user, password := os.Getenv(prefix+"_USERNAME"), os.Getenv(prefix+"_PASSWORD"); user+password != "" {
			address.User = url.UserPassword(user, password)
		}
		p.uvIndexes = append(p.uvIndexes, address)
		if index.Default {
			p.uvDefault = cmp.Or(p.uvDefault, address)
		} else if !index.Explicit {
			p.uvExtras = append(p.uvExtras, address)
		}
	}
	return err
}

// parseIndex remembers a final slash, since uv.lock spells an index as the settings do.
func (p *pypiUpstream) parseIndex(setting, text string) (*url.URL, error) {
	address, err := parseRegistry(setting, text)
	p.endings[address] = text[len(strings.TrimRight(text, "/")):]
	return address, err
}

func (p *pypiUpstream) spelling(index *url.URL) string {
	return withoutCredentials(index) + p.endings[index]
}
