package images

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"
)

const (
	indexType    = "application/vnd.oci.image.index.v1+json"
	manifestType = "application/vnd.oci.image.manifest.v1+json"
	layerType    = "application/vnd.oci.image.layer.v1.tar"
)

type object = map[string]any

func text(value any) string { return string(must(json.Marshal(value))) }

func with(base, more object) object {
	joined := maps.Clone(base)
	maps.Copy(joined, more)
	return joined
}

// A store holds files by name, to be served or saved as the engines write them.
type store struct {
	algorithm string
	files     map[string]string
}

func newStore() *store { return &store{"sha256", map[string]string{}} }

func (s *store) digest(content string) string {
	sum := must(v1.Hasher(s.algorithm))
	must(io.WriteString(sum, content))
	return s.algorithm + ":" + hex.EncodeToString(sum.Sum(nil))
}

func blobPath(descriptor object) string {
	return "blobs/" + strings.Replace(descriptor["digest"].(string), ":", "/", 1)
}

func hexOf(descriptor object) string {
	_, digits, _ := strings.Cut(descriptor["digest"].(string), ":")
	return digits
}

// put adds a blob and returns its descriptor.
func (s *store) put(mediaType, content string) object {
	descriptor := object{"mediaType": mediaType, "digest": s.digest(content), "size": len(content)}
	s.files[blobPath(descriptor)] = content
	return descriptor
}

func (s *store) take(descriptor object) string {
	defer delete(s.files, blobPath(descriptor))
	return s.files[blobPath(descriptor)]
}

// A build is one image's descriptors. Its file /which tells it from others, and is right only if the layers are in order.
type build struct {
	manifest, config object
	layers           []object
}

func (s *store) build(which, architecture string, compress ...func(string) string) build {
	var b build
	var diffIDs []string
	for _, layer := range []string{archive(file("which", "the base")), archive(file("which", which))} {
		diffIDs = append(diffIDs, s.digest(layer))
		for _, pack := range compress {
			layer = pack(layer)
		}
		b.layers = append(b.layers, s.put(layerType, layer))
	}
	b.config = s.put("application/vnd.oci.image.config.v1+json", text(object{
		"os": "linux", "architecture": architecture, "rootfs": object{"type": "layers", "diff_ids": diffIDs}, "config": object{"Env": []string{"A=1"}},
	}))
	return s.describe(b)
}

func (s *store) describe(b build) build {
	b.manifest = s.put(manifestType, text(object{"schemaVersion": 2, "mediaType": manifestType, "config": b.config, "layers": b.layers}))
	return b
}

func (s *store) here(which string) build { return s.build(which, runtime.GOARCH) }

// attestation is a manifest with an image's media type, but a statement for its layer.
func (s *store) attestation() object {
	return s.describe(build{config: s.put("application/vnd.oci.image.config.v1+json", "{}"), layers: []object{s.put("application/vnd.in-toto+json", "{}")}}).manifest
}

func indexOf(manifests ...object) string {
	return text(object{"schemaVersion": 2, "mediaType": indexType, "manifests": manifests})
}

func (s *store) layout(manifests ...object) {
	s.files["oci-layout"], s.files["index.json"] = `{"imageLayoutVersion": "1.0.0"}`, indexOf(manifests...)
}

func (s *store) list(entries ...object) { s.files["manifest.json"] = text(entries) }

// listed is an entry of manifest.json, as containerd writes it.
func (b build) listed(tags ...string) object {
	return object{"Config": blobPath(b.config), "RepoTags": tags, "Layers": []string{blobPath(b.layers[0]), blobPath(b.layers[1])}}
}

// classic is an entry of manifest.json, as Docker's own store writes it from version 25.
func (b build) classic(tags ...string) object {
	return with(b.listed(tags...), object{"LayerSources": object{b.layers[0]["digest"].(string): b.layers[0]}})
}

func tagged(descriptor object, repository, tag string) object {
	return with(descriptor, object{"annotations": object{"io.containerd.image.name": "docker.io/" + repository + ":" + tag, "org.opencontainers.image.ref.name": tag}})
}

func on(descriptor object, architecture, variant string) object {
	return with(descriptor, object{"platform": object{"os": "linux", "architecture": architecture, "variant": variant}})
}

// The variants of this machine's architecture: the one that every processor runs, and two above it.
func variants() (baseline, middle, high string) {
	if runtime.GOARCH == "arm64" {
		return "v8", "v8.2", "v9"
	}
	return "v1", "v2", "v3"
}

func (s *store) tar(more ...entry) string {
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		more = append(more, file(name, s.files[name]))
	}
	return archive(more...)
}

func zstdWithSkippableFrames(plain string) string {
	var packed bytes.Buffer
	writer := must(zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest)))
	must(io.WriteString(writer, plain))
	must(0, writer.Close())
	return "\x5f\x2a\x4d\x18\x02\x00\x00\x00ab" + packed.String() + "\x50\x2a\x4d\x18\x00\x00\x00\x00"
}
