package images

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// savedForms each fill a store, and return any symlinks. In each, the image to take says "right".
var savedForms = map[string]func(s *store) []entry{
	"Docker 1.10 to 24": func(s *store) []entry {
		b, first, second := s.here("right"), strings.Repeat("a", 64), strings.Repeat("b", 64)
		s.take(b.manifest)
		s.files[hexOf(b.config)+".json"], s.files["repositories"] = s.take(b.config), "{}"
		s.files[first+"/layer.tar"], s.files["other/layer.tar"] = s.take(b.layers[0]), s.take(b.layers[1])
		s.list(object{"Config": hexOf(b.config) + ".json", "RepoTags": nil, "Layers": []string{first + "/layer.tar", second + "/layer.tar"}})
		return []entry{symlink(second+"/layer.tar", "../other/layer.tar")}
	},
	"Docker 25.0.1, whose layout has the layers out of order": func(s *store) []entry {
		b := s.here("right")
		s.layout(tagged(s.describe(build{config: b.config, layers: []object{b.layers[1], b.layers[0]}}).manifest, "library/x", "latest"))
		s.list(b.classic("x:latest"))
		return nil
	},
	"Docker 25.0.2, by id, with null manifests": func(s *store) []entry {
		s.layout()
		s.list(s.here("right").classic())
		return nil
	},
	"Docker 28, with two tags": func(s *store) []entry {
		b := s.here("right")
		s.layout(tagged(b.manifest, "library/x", "latest"), tagged(b.manifest, "library/x", "1"))
		s.list(b.classic("x:latest", "x:1"))
		return nil
	},
	"containerd, with attestations": func(s *store) []entry {
		b, attestation := s.here("right"), s.attestation()
		inner := with(attestation, object{"platform": object{"os": "unknown", "architecture": "unknown"},
			"annotations": object{"vnd.docker.reference.type": "attestation-manifest"}})
		subject := object{"annotations": object{"io.containerd.manifest.subject": b.manifest["digest"]}}
		absent := newStore().put(manifestType, "absent")
		s.layout(tagged(s.put(indexType, indexOf(on(b.manifest, runtime.GOARCH, ""), inner)), "library/x", "latest"), with(attestation, subject), with(absent, subject))
		s.list(b.listed("x:latest"))
		return nil
	},
	"containerd, with only one of the builds that it lists": func(s *store) []entry {
		baseline, middle, high := variants()
		b, absent, partial := s.here("right"), newStore().here("absent"), s.here("partial")
		s.take(partial.layers[1])
		s.layout(tagged(s.put(indexType, indexOf(on(absent.manifest, "s390x", ""), on(absent.manifest, runtime.GOARCH, baseline),
			on(partial.manifest, runtime.GOARCH, middle), on(b.manifest, runtime.GOARCH, high))), "library/x", "latest"))
		s.list(b.listed("x:latest"))
		return nil
	},
	"containerd, saved on another kind of machine": func(s *store) []entry {
		_, _, high := variants()
		foreign := s.build("foreign", "s390x")
		s.layout(s.put(indexType, indexOf(on(foreign.manifest, "s390x", ""), on(s.here("high").manifest, runtime.GOARCH, high), on(s.here("right").manifest, runtime.GOARCH, ""))))
		s.list(foreign.listed())
		return nil
	},
	"podman's docker-archive": func(s *store) []entry {
		b := s.here("right")
		s.take(b.manifest)
		layers := []string{hexOf(b.layers[0]) + ".tar", hexOf(b.layers[1]) + ".tar"}
		s.files[hexOf(b.config)+".json"], s.files[layers[0]], s.files[layers[1]] = s.take(b.config), s.take(b.layers[0]), s.take(b.layers[1])
		s.list(object{"Config": hexOf(b.config) + ".json", "RepoTags": []string{"localhost/x:latest"}, "Layers": layers})
		return []entry{symlink(strings.Repeat("a", 64)+"/layer.tar", "../"+layers[0])}
	},
	"podman's docker-dir": func(s *store) []entry {
		b := s.here("right")
		s.files["version"], s.files["manifest.json"] = "Directory Transport Version: 1.1\n", s.take(b.manifest)
		for _, blob := range append(b.layers, b.config) {
			s.files[hexOf(blob)] = s.take(blob)
		}
		return nil
	},
	"a layout with variants and a signature at its top": func(s *store) []entry {
		baseline, _, high := variants()
		s.layout(on(s.here("high").manifest, runtime.GOARCH, high), on(s.here("right").manifest, runtime.GOARCH, baseline), tagged(s.attestation(), "library/x", "sha256-00.sig"))
		return nil
	},
	"zstd with skippable frames": func(s *store) []entry {
		s.layout(s.build("right", runtime.GOARCH, zstdWithSkippableFrames).manifest)
		return nil
	},
	"sha512 in a layout": func(s *store) []entry {
		s.algorithm = "sha512"
		s.layout(s.here("right").manifest)
		return nil
	},
	"sha512 in a list": func(s *store) []entry {
		s.algorithm = "sha512"
		s.list(s.here("right").listed())
		return nil
	},
	"Cmd as a string, and other fields of odd types": func(s *store) []entry {
		b := s.here("right")
		b.config = s.put("application/vnd.docker.container.image.v1+json", strings.Replace(s.take(b.config), `"config":{`,
			`"created":"","history":[{"created":0}],"config":{"Cmd":"sh","Entrypoint":"","Shell":"sh","Volumes":[],`, 1))
		s.list(b.listed())
		return nil
	},
	"layers with no end marker, and no padding": func(s *store) []entry {
		layer := archive(file("which", "right"))[:512+len("right")]
		config := s.put("", text(object{"rootfs": object{"diff_ids": []string{s.digest(layer)}}}))
		s.layout(s.describe(build{config: config, layers: []object{s.put(layerType, layer)}}).manifest)
		return nil
	},
}

func wantWhich(t *testing.T, c *harness.Caller, out harness.Output, want string) {
	t.Helper()
	out.Want(0, "")
	if got := c.ReadFile(c.JailHome + "/images/names/i/root/which"); got != want {
		t.Errorf("the image is %q, want %q", got, want)
	}
}

func TestSavedForms(t *testing.T) {
	t.Parallel()
	for name, fill := range savedForms {
		s := newStore()
		saved := s.tar(fill(s)...)
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, c *harness.Caller) { wantWhich(t, c, importTar(c, "i", saved), "right") })
		})
	}
}

func TestTags(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := newStore()
		x, one, team, local, untagged := s.here("x"), s.here("x:1"), s.here("team/x"), s.here("localhost/y"), s.here("untagged")
		// The classic store's layout has an untagged image only if that comes first.
		s.layout(tagged(team.manifest, "team/x", "latest"), tagged(x.manifest, "library/x", "latest"), tagged(one.manifest, "library/x", "1"))
		s.list(team.classic("team/x:latest"), x.classic("x:latest"), one.classic("x:1"), local.classic("localhost/y:latest"), untagged.classic())
		c.WriteFile("i.tar", s.tar())
		take := func(tag string) harness.Output { return c.Ctl("image", "import", "i", "i.tar", "--tag", tag).Run() }
		id := untagged.config["digest"].(string)
		for tag, want := range map[string]string{
			"x": "x", "x:latest": "x", "docker.io/library/x": "x", "x:1": "x:1", "1": "x:1", "team/x": "team/x", "y": "localhost/y", id: "untagged",
		} {
			wantWhich(t, c, take(tag), want)
		}
		take("x").Want(0, "")
		c.Ctl("image", "ls", "--json").Run().WantStdout(x.manifest["digest"].(string))
		take("latest").WantCode(125).WantStderr("fits 2 images", "team/x:latest")
		take("x:2").WantCode(125).WantStderr("fits no image", "x:1")
		take("").WantCode(125).WantStderr("one of its 5 images", id)
	})
}

func TestBadSavedImages(t *testing.T) {
	t.Parallel()
	c := harness.User(t)
	for want, fill := range map[string]func(s *store){
		"its digest is sha512:": func(s *store) {
			s.algorithm = "sha512"
			b := s.here("right")
			s.layout(b.manifest)
			s.files[blobPath(b.layers[1])] = archive(file("which", "wrong"))
		},
		"layer 2 of 2: its digest": func(s *store) { // cut where an entry ends
			b := s.here("right")
			s.layout(b.manifest)
			s.files[blobPath(b.layers[1])] = s.files[blobPath(b.layers[1])][:1024]
		},
		"layer 2 of 2: blobs/": func(s *store) {
			b := s.here("right")
			s.layout(tagged(b.manifest, "library/x", "latest"))
			s.list(b.classic("x:latest"))
			s.take(b.layers[1])
		},
		"--platform linux/" + runtime.GOARCH: func(s *store) {
			foreign := s.build("foreign", "s390x")
			s.layout(s.put(indexType, indexOf(on(newStore().here("absent").manifest, runtime.GOARCH, ""), on(foreign.manifest, "s390x", ""))))
			s.list(foreign.listed())
		},
		"one of its 2 images": func(s *store) { // the whole one is not taken for the other
			s.layout(tagged(newStore().here("absent").manifest, "library/x", "1"), tagged(s.here("whole").manifest, "library/y", "1"))
		},
		"holds no image": func(s *store) { s.layout(s.attestation()) },
		"Docker 1.10 or later": func(s *store) {
			s.files["repositories"], s.files[strings.Repeat("a", 64)+"/layer.tar"] = "{}", archive()
		},
		"more than 100 indexes": func(s *store) {
			inner := s.here("right").manifest
			for range 101 {
				inner = s.put(indexType, indexOf(inner))
			}
			s.layout(inner)
		},
		"10000 manifests": func(s *store) { s.layout(slices.Repeat([]object{s.here("right").manifest}, 10_001)...) },
		"more than 5000 variables": func(s *store) {
			b := s.here("right")
			b.config = s.put("", strings.Replace(s.take(b.config), `"A=1"`, strings.Repeat(`"A=1",`, 5000)+`"A=1"`, 1))
			s.list(b.listed())
		},
	} {
		s := newStore()
		fill(s)
		importTar(c, "i", s.tar()).WantCode(125).WantStderr(want)
	}
	wantTrees(t, c, 0)
}
