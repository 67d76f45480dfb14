package mirror

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
	"github.com/jail/jail/nsjail/internal/netrule"
)

// servePyPI serves PROJECT/ and PROJECT/FILE, from some of the caller's indexes, or with none, from pip's.
func (m *Mirror) servePyPI(w http.ResponseWriter, r *http.Request, rest string, indexes []*url.URL) error {
	name, file, _ := strings.Cut(rest, "/")
	if file != "" {
		return m.servePythonFile(w, r, name, file)
	}
	project, shown, err := m.listed(r.Context(), allowlist.PyPI, name)
	if err != nil {
		return err
	}
	if indexes == nil {
		indexes = m.pypi.indexes
	}
	return m.withIndex(r.Context(), func() error {
		files, err := m.pythonFiles(r.Context(), project, indexes)
		if err != nil {
			return err
		}
		narrowed := false
		files = slices.DeleteFunc(files, func(file pythonFile) bool {
			hidden := !shown(file.version)
			narrowed = narrowed || hidden && file.version != ""
			return hidden
		})
		m.noteIndex(project, narrowed)
		for i, file := range files {
			files[i].URL = m.pythonLink(r, project.Name, file)
		}
		w.Header().Set("Vary", "Accept")
		if strings.Contains(r.Header.Get("Accept"), pythonJSONIndex) {
			writePythonJSON(w, project.Name, files)
		} else {
			writePythonHTML(w, files)
		}
		return nil
	})
}

// pythonLink is where a client is told that a file is. One that asked under a
// registry's own URL may write a lock file, and gets the file's own.
func (m *Mirror) pythonLink(r *http.Request, project string, file pythonFile) string {
	if r.URL.Host == "" {
		return (&url.URL{Path: netrule.PyPIPath + project + "/" + file.Filename}).String()
	}
	if path.Base(file.address.Path) == file.Filename && allowlist.PythonFileProject(file.Filename) == project {
		if link := m.disclose(m.pypi.client, file.address); link != "" {
			return link
		}
	}
	return "https://pypi.org/simple/" + project + "/" + url.PathEscape(file.Filename)
}

// servePythonFile serves an archive, or with .metadata after its name, its metadata.
func (m *Mirror) servePythonFile(w http.ResponseWriter, r *http.Request, name, file string) error {
	file, isMetadata := strings.CutSuffix(file, ".metadata")
	project, err := allowlist.New(allowlist.PyPI, name, "")
	if err != nil {
		return errNotFound
	}
	wanted := at(project, allowlist.PythonFileVersion(project.Name, file))
	if isMetadata { // a resolver reads ahead, through versions that it will not take
		if _, shown, err := m.listed(r.Context(), allowlist.PyPI, name); err != nil || !shown(wanted.Version) {
			return refusal{Package: wanted}
		}
	} else if !m.allows(r.Context(), wanted, exhaustive) {
		return refusal{Package: wanted}
	}
	found, err := m.findArtifact(r.Context(), project, file, func() error {
		_, err := m.pythonFiles(r.Context(), project, m.pypi.indexes)
		for _, index := range m.pypi.uvIndexes {
			if m.artifact(project, file).address == nil {
				_, err = m.pythonFiles(r.Context(), project, []*url.URL{index})
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	m.closure().take(release{wanted, file})
	if isMetadata {
		found = found.metadata()
	}
	return m.pypi.relay(w, r, found.address.String(), nil)
}

// servePythonRelease serves PROJECT/VERSION/json, as much of PyPI's own API as Poetry reads.
func (m *Mirror) servePythonRelease(w http.ResponseWriter, r *http.Request, rest string) error {
	parts := strings.Split(strings.TrimSuffix(rest, "/"), "/")
	if len(parts) != 3 || parts[2] != "json" {
		return errNotFound
	}
	project, shown, err := m.listed(r.Context(), allowlist.PyPI, parts[0])
	if err != nil {
		return err
	}
	wanted, err := allowlist.New(allowlist.PyPI, project.Name, parts[1])
	if err != nil || wanted.Version == "" {
		return errNotFound
	} else if !shown(wanted.Version) {
		return refusal{Package: wanted}
	}
	var files []pythonFile
	if err := m.withIndex(r.Context(), func() (err error) { files, err = m.anyPythonFiles(r.Context(), project); return err }); err != nil {
		return err
	}
	files = slices.DeleteFunc(files, func(file pythonFile) bool { return !wanted.Admits(file.version) || !shown(file.version) })
	if len(files) == 0 {
		return errNotFound
	}
	cheapest := slices.MinFunc(files, func(a, b pythonFile) int { return a.cost() - b.cost() })
	metadata, err := m.pythonMetadata(r.Context(), project.Name, cheapest.artifact())
	if err != nil {
		return err
	}
	m.closure().take(release{at(project, cheapest.version), cheapest.Filename})
	var urls []any
	for _, file := range files {
		kind := "sdist"
		if strings.HasSuffix(file.Filename, ".whl") {
			kind = "bdist_wheel"
		}
		link := map[string]any{
			"filename": file.Filename, "url": m.pythonLink(r, project.Name, file), "digests": file.Hashes, "packagetype": kind,
			"yanked": file.isYanked(), "yanked_reason": nil,
		}
		if file.UploadTime != "" {
			link["upload_time_iso_8601"] = file.UploadTime
		}
		urls = append(urls, link)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{"urls": urls, "info": map[string]any{
		"name": project.Name, "version": cheapest.version, "summary": metadata.summary, "requires_dist": metadata.requires,
		"requires_python": metadata.requiresPython, "yanked": cheapest.isYanked(), "yanked_reason": nil,
	}})
	return nil
}

// anyPythonFiles returns a project's files from pip's indexes, or if they lack it, from uv's.
func (m *Mirror) anyPythonFiles(ctx context.Context, project allowlist.Package) ([]pythonFile, error) {
	files, err := m.pythonFiles(ctx, project, m.pypi.indexes)
	if errors.Is(err, errNotFound) {
		return m.pythonFiles(ctx, project, m.pypi.uvIndexes)
	}
	return files, err
}

// pythonFiles returns a project's files, allowed or not, from each of indexes.
func (m *Mirror) pythonFiles(ctx context.Context, project allowlist.Package, indexes []*url.URL) (all []pythonFile, err error) {
	artifacts, found := map[string]artifact{}, false
	missing := errNotFound
	for i, index := range indexes {
		page, err := m.pypi.readProject(ctx, project.Name, index, indexes[:i])
		if errors.Is(err, errNotFound) {
			continue
		} else if err != nil && i > 0 && !m.pypi.firstIndexWins {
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
			if _, seen := artifacts[file.Filename]; !seen {
				file.version = allowlist.PythonFileVersion(project.Name, file.Filename)
				artifacts[file.Filename], all = file.artifact(), append(all, file)
			}
		}
		if m.pypi.firstIndexWins {
			break
		}
	}
	if !found {
		return nil, missing
	}
	m.remember(project, artifacts)
	return all, nil
}

// readProject returns a project's page at an index. As for uv, the index has none if one that uv
// searches earlier has the project, since it would be a stranger's namesake.
func (p *pypiUpstream) readProject(ctx context.Context, name string, index *url.URL, asked []*url.URL) (*page, error) {
	read := func(index *url.URL) (*page, error) {
		return p.read(ctx, index.JoinPath(name+"/").String(), pythonJSONIndex+", text/html;q=0.1")
	}
	for _, earlier := range p.searchedBefore(index) {
		if p.firstIndexWins && slices.Contains(asked, earlier) { // it lacked the project, or the search would have ended
			continue
		} else if _, err := read(earlier); !errors.Is(err, errNotFound) {
			return nil, cmp.Or(err, errNotFound)
		}
	}
	return read(index)
}

func (p *pypiUpstream) searchedBefore(index *url.URL) []*url.URL {
	if i := slices.Index(p.uvExtras, index); i >= 0 {
		return p.uvExtras[:i]
	} else if index == p.uvDefault || p.firstIndexWins && slices.Contains(p.indexes, index) {
		return p.uvExtras
	}
	return nil
}
