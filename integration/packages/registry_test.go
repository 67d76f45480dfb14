package packages

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A registry serves files, and remembers what it was asked.
type registry struct {
	url   string
	files map[string]string

	mutex sync.Mutex
	asked []string
}

// serve starts a registry with no files. It passes what it lacks on to rest.
func serve(t *testing.T, password string, rest http.Handler) *registry {
	s := &registry{files: map[string]string{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mutex.Lock()
		s.asked = append(s.asked, r.URL.Path)
		s.mutex.Unlock()
		file, ok := s.files[r.URL.Path]
		if _, given, _ := r.BasicAuth(); given != password {
			w.WriteHeader(http.StatusUnauthorized)
			return
		} else if !ok {
			rest.ServeHTTP(w, r)
			return
		} else if strings.HasPrefix(file, `{"files"`) {
			w.Header().Set("Content-Type", "application/vnd.pypi.simple.v1+json")
		} else if strings.HasPrefix(file, "{") {
			w.Header().Set("Content-Type", "application/json")
		}
		_, _ = io.WriteString(w, file)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *registry) wantNeverAsked(t *testing.T, parts ...string) {
	t.Helper()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, asked := range s.asked {
		if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(asked, part) }) {
			t.Errorf("the registry was asked for %s", asked)
		}
	}
}

type object = map[string]any

func jsonOf(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// zipOf and tarOf pack pairs of a name and its content.
func zipOf(pairs ...string) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for pair := range slices.Chunk(pairs, 2) {
		file, _ := archive.Create(pair[0])
		_, _ = io.WriteString(file, pair[1])
	}
	archive.Close()
	return out.String()
}

func tarOf(pairs ...string) string {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	archive := tar.NewWriter(compressed)
	for pair := range slices.Chunk(pairs, 2) {
		_ = archive.WriteHeader(&tar.Header{Name: pair[0], Mode: 0o644, Size: int64(len(pair[1]))})
		_, _ = io.WriteString(archive, pair[1])
	}
	archive.Close()
	compressed.Close()
	return out.String()
}

// npmRegistry has its packages beneath /repo, each in versions 1.0.0 and 2.0.0.
func npmRegistry(t *testing.T, password string) *registry {
	s := serve(t, password, http.NotFoundHandler())
	manifests := map[string]object{
		"app@1.0.0": {"dependencies": object{"old": "1"}},
		"app@2.0.0": {"dependencies": object{"@demo/lib": "^1.0.0"}, "devDependencies": object{"extra": "*"}},
		"@demo/lib@1.0.0": {
			"dependencies": object{"alias": "npm:leaf@~2.0"}, "optionalDependencies": object{"optional": "*"},
			"peerDependencies": object{"peer": "*"}, "peerDependenciesMeta": object{"peer": object{"optional": true}},
		},
		"@demo/lib@2.0.0": {"dependencies": object{"extra": "*"}},
	}
	for _, name := range []string{"app", "@demo/lib", "leaf", "optional", "peer", "old", "extra"} {
		versions, times := object{}, object{}
		for _, version := range []string{"1.0.0", "2.0.0"} {
			manifest := manifests[name+"@"+version]
			if manifest == nil {
				manifest = object{}
			}
			manifest["name"], manifest["version"] = name, version
			source := fmt.Sprintf("module.exports = '%s@%s'", name, version)
			needs, _ := manifest["dependencies"].(object)
			for need := range needs {
				source += fmt.Sprintf(" + ' ' + require('%s')", need)
			}
			file := "/repo/" + name + "/-/" + path.Base(name) + "-" + version + ".tgz"
			s.files[file] = tarOf("package/package.json", jsonOf(manifest), "package/index.js", source)
			digest := sha512.Sum512([]byte(s.files[file]))
			manifest["dist"] = object{"tarball": s.url + file, "integrity": "sha512-" + base64.StdEncoding.EncodeToString(digest[:])}
			versions[version], times[version] = manifest, "2020-01-01T00:00:00.000Z"
		}
		s.files["/repo/"+name] = jsonOf(object{"name": name, "versions": versions, "time": times, "dist-tags": object{"latest": "2.0.0"}})
	}
	return s
}

// pythonRegistry has its projects beneath /simple, each in version 1.0 of 2021
// and 2.0 of 2022. Only demo-app's metadata is offered beside its wheels.
// demo-source has no wheel, and demo-builder is its build backend.
func pythonRegistry(t *testing.T, password string) *registry {
	s := serve(t, password, http.NotFoundHandler())
	needs := map[string][]string{
		"app-2.0":    {"Demo.Lib[deep] (<2)", `demo-extra; extra == "fast"`},
		"lib-1.0":    {`demo-leaf; python_version >= "3" and extra == 'deep'`, `demo-extra; extra == "test"`},
		"source-2.0": {"demo-leaf"},
	}
	for _, name := range []string{"app", "lib", "leaf", "extra", "source", "builder"} {
		var links []object
		for i, version := range []string{"1.0", "2.0"} {
			stem, metadata := "demo_"+name+"-"+version, "Metadata-Version: 2.2\nName: demo-"+name+"\nVersion: "+version+"\nProvides-Extra: deep\nProvides-Extra: fast\n"
			for _, need := range needs[name+"-"+version] {
				metadata += "Requires-Dist: " + need + "\n"
			}
			source := "version = '" + version + "'\n"
			if name == "builder" {
				source = "import os, shutil\ndef build_wheel(to, *_, **__): return os.path.basename(shutil.copy(os.path.join('built', os.listdir('built')[0]), to))\n"
			}
			file := stem + "-py3-none-any.whl"
			content := zipOf("demo_"+name+".py", source, stem+".dist-info/METADATA", metadata,
				stem+".dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", stem+".dist-info/RECORD", "")
			if name == "source" {
				file, content = stem+".tar.gz", tarOf(stem+"/PKG-INFO", metadata, stem+"/built/"+file, content,
					stem+"/pyproject.toml", "[build-system]\nrequires = ['demo-builder']\nbuild-backend = 'demo_builder'\n")
			}
			hashes := func(text string) object { return object{"sha256": fmt.Sprintf("%x", sha256.Sum256([]byte(text)))} }
			link := object{"filename": file, "url": s.url + "/blobs/" + file, "hashes": hashes(content), "size": len(content), "upload-time": fmt.Sprint(2021+i, "-01-01T00:00:00Z")}
			if name == "app" {
				link["core-metadata"], s.files["/blobs/"+file+".metadata"] = hashes(metadata), metadata
			}
			links, s.files["/blobs/"+file] = append(links, link), content
		}
		s.files["/simple/demo-"+name+"/"] = jsonOf(object{"files": links, "name": "demo-" + name, "meta": object{"api-version": "1.1"}, "versions": []string{"1.0", "2.0"}})
	}
	return s
}
