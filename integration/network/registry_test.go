package network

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
	"strings"
	"testing"
)

// Every registry has these packages in versions 1.0.0 and 2.0.0. app needs lib.
var (
	packageNames    = []string{"app", "lib", "extra"}
	packageVersions = []string{"1.0.0", "2.0.0"}
)

const secret = "canary-4c1d"

// registry serves files to those who know the secret. In a file, ORIGIN stands for the registry's own.
func registry(t *testing.T, files map[string]string, names ...string) *server {
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		if file, ok := files[r.URL.Path]; password != secret && r.Header.Get("Authorization") != "Bearer "+secret {
			w.WriteHeader(http.StatusUnauthorized)
		} else if !ok {
			w.WriteHeader(http.StatusNotFound)
		} else {
			if strings.HasPrefix(file, "{") {
				w.Header().Set("Content-Type", "application/json")
			}
			origin := "http://" + r.Host
			if r.TLS != nil {
				origin = "https://" + r.Host
			}
			_, _ = io.WriteString(w, strings.ReplaceAll(file, "ORIGIN", origin))
		}
	}, names...)
}

// zipOf packs pairs of a name and its content.
func zipOf(pairs ...string) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for ; len(pairs) > 0; pairs = pairs[2:] {
		file, _ := archive.Create(pairs[0])
		_, _ = io.WriteString(file, pairs[1])
	}
	archive.Close()
	return out.String()
}

func jsonOf(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// pypiFiles has the projects demo-app, demo-lib and demo-extra. The second's index is JSON.
func pypiFiles() map[string]string {
	files := map[string]string{}
	for _, name := range packageNames {
		var page string
		var links []any
		for _, version := range packageVersions {
			stem, needs := "demo_"+name+"-"+version, ""
			if name == "app" {
				needs = "Requires-Dist: Demo.Lib\n"
			}
			file := stem + "-py3-none-any.whl"
			files["/blobs/"+file] = zipOf("demo_"+name+".py", "version = '"+version+"'\n",
				stem+".dist-info/METADATA", "Metadata-Version: 2.1\nName: demo-"+name+"\nVersion: "+version+"\n"+needs,
				stem+".dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", stem+".dist-info/RECORD", "")
			digest := fmt.Sprintf("%x", sha256.Sum256([]byte(files["/blobs/"+file])))
			page += fmt.Sprintf(`<a href="../../blobs/%s#sha256=%s" data-requires-python="&gt;=3">%[1]s</a>`, file, digest)
			links = append(links, map[string]any{"filename": file, "url": "ORIGIN/blobs/" + file, "hashes": map[string]string{"sha256": digest}, "yanked": false})
		}
		if name == "lib" {
			page = jsonOf(map[string]any{"files": links})
		}
		files["/simple/demo-"+name+"/"] = page
	}
	return files
}

// npmFiles has the packages app, @demo/lib and extra, beneath /repo.
func npmFiles() map[string]string {
	files := map[string]string{}
	for _, short := range packageNames {
		name, versions := strings.Replace(short, "lib", "@demo/lib", 1), map[string]any{}
		for _, version := range packageVersions {
			manifest := map[string]any{"name": name, "version": version}
			if name == "app" {
				manifest["dependencies"] = map[string]string{"@demo/lib": "*"}
			}
			var out bytes.Buffer
			compressed := gzip.NewWriter(&out)
			archive, text := tar.NewWriter(compressed), jsonOf(manifest)
			_ = archive.WriteHeader(&tar.Header{Name: "package/package.json", Mode: 0o644, Size: int64(len(text))})
			_, _ = io.WriteString(archive, text)
			archive.Close()
			compressed.Close()
			path, digest := "/repo/"+name+"/-/"+short+"-"+version+".tgz", sha512.Sum512(out.Bytes())
			manifest["dist"] = map[string]string{"tarball": "ORIGIN" + path, "integrity": "sha512-" + base64.StdEncoding.EncodeToString(digest[:])}
			files[path], versions[version] = out.String(), manifest
		}
		files["/repo/"+name] = jsonOf(map[string]any{"name": name, "versions": versions, "dist-tags": map[string]string{"latest": "2.0.0"}})
	}
	return files
}

// goFiles has the modules mods.test/Demo/{app,lib,extra}, in v1.0.0 and v1.2.0.
func goFiles() map[string]string {
	files := map[string]string{}
	for _, name := range packageNames {
		module, folder := "mods.test/Demo/"+name, "/mods.test/!demo/"+name+"/@v/"
		files[folder+"list"] = "v1.0.0\nv1.2.0\n"
		for _, version := range []string{"v1.0.0", "v1.2.0"} {
			mod, source := "module "+module+"\n\ngo 1.16\n", "package sub\n"
			if name == "app" {
				mod, source = mod+"\nrequire mods.test/Demo/lib v1.0.0\n", source+"import _ \"mods.test/Demo/lib/sub\"\n"
			}
			files[folder+version+".info"], files[folder+version+".mod"] = jsonOf(map[string]string{"Version": version}), mod
			files[folder+version+".zip"] = zipOf(module+"@"+version+"/go.mod", mod, module+"@"+version+"/sub/sub.go", source)
		}
	}
	return files
}
