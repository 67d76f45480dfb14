package mirror

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"golang.org/x/net/html"
)

const pythonJSONIndex = "application/vnd.pypi.simple.v1+json"

// A pythonFile is one link of a project's index (PEPs 503, 691, 700 and 714).
type pythonFile struct {
	Filename       string            `json:"filename"`
	URL            string            `json:"url"`
	Hashes         map[string]string `json:"hashes"`
	RequiresPython string            `json:"requires-python,omitempty"`
	Yanked         any               `json:"yanked,omitempty"`        // a bool, or the reason
	Metadata       any               `json:"core-metadata,omitempty"` // a bool, or its hashes
	OldMetadata    any               `json:"dist-info-metadata,omitempty"`
	UploadTime     string            `json:"upload-time,omitempty"`
	Size           json.Number       `json:"size,omitempty"`

	version string
	address *url.URL
}

func (f pythonFile) hasMetadata() bool { return f.Metadata != nil && f.Metadata != false }

func (f pythonFile) isYanked() bool { return f.Yanked != nil && f.Yanked != false }

func (f pythonFile) artifact() artifact { return artifact{f.Filename, f.address, f.hasMetadata()} }

// cost orders a version's files by the work of reading their metadata.
func (f pythonFile) cost() int {
	if !strings.HasSuffix(f.Filename, ".whl") {
		return 2
	} else if !f.hasMetadata() {
		return 1
	}
	return 0
}

// parsePythonIndex returns a page's files.
func parsePythonIndex(page *page) (files []pythonFile, err error) {
	var index struct{ Files []pythonFile }
	base := page.address
	if !strings.Contains(page.contentType, "json") {
		index.Files, base = parsePythonLinks(page)
	} else if json.Unmarshal(page.body, &index) != nil {
		return nil, errors.New("the registry's index is malformed")
	}
	for _, file := range index.Files {
		if file.address, err = base.Parse(file.URL); err != nil {
			continue
		}
		if len(file.Hashes) == 0 {
			file.Hashes = map[string]string{}
			if kind, digest, ok := strings.Cut(file.address.Fragment, "="); ok {
				file.Hashes[kind] = digest
			}
		}
		if file.Metadata == nil {
			file.Metadata = file.OldMetadata
		}
		file.OldMetadata = nil // in JSON it crashes pip 22.3 to 23.1, which is why PEP 714 renamed it
		file.Filename = cmp.Or(file.Filename, path.Base(file.address.Path))
		files = append(files, file)
	}
	return files, nil
}

func parsePythonLinks(page *page) (files []pythonFile, base *url.URL) {
	base = page.address
	for tokens := html.NewTokenizer(bytes.NewReader(page.body)); tokens.Next() != html.ErrorToken; {
		var file pythonFile
		token := tokens.Token()
		for _, attribute := range token.Attr {
			switch value := attribute.Val; attribute.Key {
			case "href":
				file.URL = value
			case "data-requires-python":
				file.RequiresPython = value
			case "data-upload-time":
				file.UploadTime = value
			case "data-yanked":
				if file.Yanked = value; value == "" {
					file.Yanked = true
				}
			case "data-core-metadata", "data-dist-info-metadata":
				if kind, digest, ok := strings.Cut(value, "="); ok {
					file.Metadata = map[string]any{kind: digest}
				} else {
					file.Metadata = value != "false"
				}
			}
		}
		if moved, err := base.Parse(file.URL); token.Data == "base" && err == nil {
			base = moved
		} else if token.Data == "a" && file.URL != "" {
			files = append(files, file)
		}
	}
	return files, base
}

func writePythonJSON(w http.ResponseWriter, project string, files []pythonFile) {
	versions, api := []string{}, "1.1"
	for _, file := range files {
		if file.version != "" {
			versions = append(versions, file.version)
		}
		if file.Size == "" {
			api = "1.0" // 1.1 promises every size
		}
	}
	slices.Sort(versions)
	w.Header().Set("Content-Type", pythonJSONIndex)
	_ = json.NewEncoder(w).Encode(map[string]any{
		"meta": map[string]string{"api-version": api}, "name": project, "versions": slices.Compact(versions), "files": append([]pythonFile{}, files...),
	})
}

func writePythonHTML(w http.ResponseWriter, files []pythonFile) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	fmt.Fprint(w, "<!DOCTYPE html>\n<html><body>\n")
	attribute := func(key, value string) { fmt.Fprintf(w, ` %s="%s"`, key, html.EscapeString(value)) }
	for _, file := range files {
		fragment, metadata := "", "true"
		metadataHashes, _ := file.Metadata.(map[string]any)
		for _, kind := range []string{"md5", "sha512", "sha256"} { // the last is what lock files hold
			if digest := file.Hashes[kind]; digest != "" {
				fragment = "#" + kind + "=" + url.PathEscape(digest)
			}
			if digest, ok := metadataHashes[kind].(string); ok {
				metadata = kind + "=" + digest
			}
		}
		fmt.Fprint(w, "<a")
		attribute("href", file.URL+fragment)
		if file.RequiresPython != "" {
			attribute("data-requires-python", file.RequiresPython)
		}
		if file.UploadTime != "" {
			attribute("data-upload-time", file.UploadTime)
		}
		if file.hasMetadata() {
			attribute("data-core-metadata", metadata)
		}
		if reason, _ := file.Yanked.(string); file.isYanked() {
			attribute("data-yanked", reason)
		}
		fmt.Fprintf(w, ">%s</a>\n", html.EscapeString(file.Filename))
	}
	fmt.Fprint(w, "</body></html>\n")
}
