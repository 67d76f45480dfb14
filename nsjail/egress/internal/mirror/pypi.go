package mirror

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"

	"golang.org/x/net/html"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
	"github.com/jail/jail/nsjail/internal/netrule"
)

// A pythonFile is one link of a project's index (PEP 503 and PEP 691).
type pythonFile struct {
	Filename, URL  string
	Hashes         map[string]string
	RequiresPython string `json:"requires-python"`
	Yanked         any    // a bool, or the reason
}

// servePyPI serves PROJECT/ and PROJECT/FILE.
func (m *Mirror) servePyPI(w http.ResponseWriter, r *http.Request, rest string) error {
	name, file, _ := strings.Cut(rest, "/")
	project, err := m.listed(allowlist.PyPI, name)
	if err != nil {
		return err
	}
	if file == "" {
		return m.withIndex(r, func() error {
			files, err := m.pythonFiles(r.Context(), project)
			if err == nil {
				writePythonIndex(w, project.Name, files)
			}
			return err
		})
	}
	if wanted := at(project, allowlist.PythonFileVersion(project.Name, file)); !m.list().Allows(wanted) {
		return refusal{Package: wanted}
	}
	return m.serveArtifact(w, r, m.pypi.client, project, file, func() error {
		_, err := m.pythonFiles(r.Context(), project)
		return err
	})
}

// pythonFiles returns the allowed files of a project, from every index.
func (m *Mirror) pythonFiles(ctx context.Context, project allowlist.Package) (allowed []pythonFile, err error) {
	artifacts, narrowed, found := map[string]string{}, false, false
	missing := errNotFound
	for i, index := range m.pypi.indexes {
		page, err := m.pypi.read(ctx, index.JoinPath(project.Name+"/").String(), "application/vnd.pypi.simple.v1+json, text/html;q=0.1")
		if errors.Is(err, errNotFound) {
			continue
		} else if err != nil && i > 0 {
			// Some extra indexes answer 403 for what they lack. The main one
			// may not fail, or a namesake elsewhere would win.
			missing = err
			continue
		} else if err != nil {
			return nil, err
		}
		files, err := parsePythonIndex(page)
		if err != nil {
			return nil, err
		}
		found = true
		for _, file := range files {
			version := allowlist.PythonFileVersion(project.Name, file.Filename)
			if !m.list().Allows(at(project, version)) {
				narrowed = narrowed || version != ""
			} else if artifacts[file.Filename] == "" {
				artifacts[file.Filename], allowed = file.URL, append(allowed, file)
			}
		}
	}
	if !found {
		return nil, missing
	}
	m.remember(project, artifacts, narrowed)
	return allowed, nil
}

// parsePythonIndex returns a page's files, with absolute URLs.
func parsePythonIndex(page *page) (files []pythonFile, err error) {
	var index struct{ Files []pythonFile }
	base := page.address
	if strings.Contains(page.contentType, "json") {
		if json.Unmarshal(page.body, &index) != nil {
			return nil, errors.New("the registry's index is malformed")
		}
	} else {
		for tokens := html.NewTokenizer(bytes.NewReader(page.body)); tokens.Next() != html.ErrorToken; {
			var file pythonFile
			token := tokens.Token()
			for _, attribute := range token.Attr {
				switch attribute.Key {
				case "href":
					file.URL = attribute.Val
				case "data-requires-python":
					file.RequiresPython = attribute.Val
				case "data-yanked":
					file.Yanked = attribute.Val
				}
			}
			if moved, err := base.Parse(file.URL); token.Data == "base" && err == nil {
				base = moved
			} else if token.Data == "a" && file.URL != "" {
				index.Files = append(index.Files, file)
			}
		}
	}
	for _, file := range index.Files {
		address, err := base.Parse(file.URL)
		if err != nil {
			continue
		}
		if kind, digest, ok := strings.Cut(address.Fragment, "="); ok && len(file.Hashes) == 0 {
			file.Hashes = map[string]string{kind: digest}
		}
		file.Filename = cmp.Or(file.Filename, path.Base(address.Path))
		file.URL = address.String()
		files = append(files, file)
	}
	return files, nil
}

func writePythonIndex(w http.ResponseWriter, project string, files []pythonFile) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	fmt.Fprint(w, "<!DOCTYPE html>\n<html><body>\n")
	for _, file := range files {
		link := url.URL{Path: netrule.PyPIPath + project + "/" + file.Filename}
		for _, kind := range []string{"md5", "sha512", "sha256"} { // the last is what lock files hold
			if digest := file.Hashes[kind]; digest != "" {
				link.Fragment = kind + "=" + digest
			}
		}
		fmt.Fprintf(w, `<a href="%s"`, html.EscapeString(link.String()))
		if file.RequiresPython != "" {
			fmt.Fprintf(w, ` data-requires-python="%s"`, html.EscapeString(file.RequiresPython))
		}
		if reason, isText := file.Yanked.(string); isText || file.Yanked == true {
			fmt.Fprintf(w, ` data-yanked="%s"`, html.EscapeString(reason))
		}
		fmt.Fprintf(w, ">%s</a>\n", html.EscapeString(file.Filename))
	}
	fmt.Fprint(w, "</body></html>\n")
}
