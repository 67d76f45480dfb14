package images

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	maxDocumentBytes = 8 << 20
	// These bound all that one import or pull reads.
	maxAllDocumentsBytes = 128 << 20
	maxIndexes           = 100
	maxIndexEntries      = 10_000
)

var errManyImages = fmt.Errorf("it has more than %d indexes, %d manifests or %d MiB of JSON; copy one image out of it",
	maxIndexes, maxIndexEntries, maxAllDocumentsBytes>>20)

// A document is an index or an image's manifest.
type document struct {
	Manifests    []v1.Descriptor
	Config       *v1.Descriptor
	Layers       []v1.Descriptor
	ArtifactType string
}

// isArtifact reports whether a manifest is no image's, but a signature's or the like.
func (d *document) isArtifact() bool {
	isTar := func(layer v1.Descriptor) bool {
		return layer.MediaType == "" || strings.Contains(string(layer.MediaType), "tar")
	}
	return d.ArtifactType != "" || len(d.Layers) > 0 && !slices.ContainsFunc(d.Layers, isTar)
}

// A finder finds the images for this machine in a source: a registry or a folder.
type finder struct {
	// manifest finds an index or a manifest, and blob a manifest's configuration or layer.
	// Where the source can tell that it lacks one, the error is fs.ErrNotExist.
	manifest func(digest v1.Hash) (blob, error)
	blob     func(manifest v1.Hash, described v1.Descriptor) (blob, error)
	// layersOf has, by image id, layers to take in place of a manifest's.
	layersOf map[v1.Hash][]blob
	// foreign lists the platforms that were passed over.
	foreign                 []string
	bytes, indexes, entries int
}

func (f *finder) decode(b blob, value any) error {
	if f.bytes > maxAllDocumentsBytes {
		return errManyImages
	}
	var text []byte
	err := b.read(func(stream io.Reader) (err error) {
		text, err = io.ReadAll(io.LimitReader(stream, maxDocumentBytes+1))
		if len(text) > maxDocumentBytes {
			return fmt.Errorf("it is larger than %d MiB", maxDocumentBytes>>20)
		}
		return err
	})
	f.bytes += len(text)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, value)
}

// runsHere reports whether this machine runs a platform, and notes one that it does not.
func (f *finder) runsHere(os, architecture string) bool {
	architecture = cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[architecture], architecture)
	if cmp.Or(os, "linux") == "linux" && cmp.Or(architecture, runtime.GOARCH) == runtime.GOARCH {
		return true
	}
	if os != "unknown" { // as attestations say
		f.foreign = append(f.foreign, os+"/"+architecture)
	}
	return false
}

func (f *finder) noImage() error {
	if len(f.foreign) == 0 {
		return errors.New("it holds no image; name one, and not a signature or other artifact")
	}
	slices.Sort(f.foreign)
	return fmt.Errorf("the image is for %.200s; get one for linux/%s", strings.Join(slices.Compact(f.foreign), ", "), runtime.GOARCH)
}

// variant sorts from the baseline, which every processor of the architecture runs, upwards.
func variant(entry v1.Descriptor) string {
	if entry.Platform == nil || entry.Platform.Variant == map[string]string{"amd64": "v1", "arm64": "v8"}[runtime.GOARCH] {
		return ""
	}
	return entry.Platform.Variant
}

func namesOf(entry v1.Descriptor) []string {
	names := []string{entry.Annotations["io.containerd.image.name"], entry.Annotations["org.opencontainers.image.ref.name"]}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// isAttestation goes by the marks of containerd and BuildKit. Such a manifest may itself be left out.
func isAttestation(entry v1.Descriptor) bool {
	return entry.Annotations["io.containerd.manifest.subject"] != "" || entry.Annotations["vnd.docker.reference.type"] != ""
}

// inIndex returns the images of an index. Entries with the same names are builds
// of one image, and the lowest variant that is all there stands for them: docker
// save lists every build that the registry had, but writes only those that were
// pulled. A layout's own index, which is top, may also list unrelated images with
// no names, so it keeps all of that variant.
func (f *finder) inIndex(entries []v1.Descriptor, top bool) (found []*stack, err error) {
	f.indexes++
	f.entries += len(entries)
	if f.indexes > maxIndexes || f.entries > maxIndexEntries {
		return nil, errManyImages
	}
	slices.SortStableFunc(entries, func(a, b v1.Descriptor) int { return strings.Compare(variant(a), variant(b)) })
	taken := map[string]string{} // the variant, by names
	var partial []*stack
	for _, entry := range entries {
		names := namesOf(entry)
		best, isTaken := taken[fmt.Sprint(names)]
		if isTaken && (!top || variant(entry) != best) || isAttestation(entry) || !entry.MediaType.IsImage() && !entry.MediaType.IsIndex() ||
			entry.Platform != nil && !f.runsHere(entry.Platform.OS, entry.Platform.Architecture) {
			continue
		}
		stacks, err := f.inManifest(entry.Digest)
		if err != nil {
			return nil, err
		}
		for _, s := range stacks {
			s.names = slices.Concat(names, s.names)
		}
		if len(stacks) == 1 && errors.Is(stacks[0].err, fs.ErrNotExist) {
			partial = append(partial, stacks...)
		} else if len(stacks) > 0 {
			found, taken[fmt.Sprint(names)] = append(found, stacks...), variant(entry)
		}
	}
	// An image with no whole build stays on the list, or another would be taken for it.
	for _, s := range partial {
		if _, isTaken := taken[fmt.Sprint(s.names)]; !isTaken {
			found, taken[fmt.Sprint(s.names)] = append(found, s), ""
		}
	}
	return found, nil
}

// inManifest returns the images of an index, or the one of a manifest. Its
// error is that the source is past the limits; any other is an image's own.
func (f *finder) inManifest(digest v1.Hash) ([]*stack, error) {
	var doc document
	text, err := f.manifest(digest)
	if err == nil {
		err = f.decode(text, &doc)
	}
	switch {
	case errors.Is(err, errManyImages):
		return nil, err
	case err != nil:
		return []*stack{{id: digest, err: fmt.Errorf("the image's manifest: %w", err)}}, nil
	case doc.Config == nil:
		return f.inIndex(doc.Manifests, false)
	case doc.isArtifact():
		return nil, nil
	}
	s := &stack{digest: digest.String(), id: doc.Config.Digest, layers: f.layersOf[doc.Config.Digest]}
	text, err = f.blob(digest, *doc.Config)
	if err == nil {
		err = f.decode(text, &s.config)
	}
	switch {
	case err != nil:
		s.err = fmt.Errorf("the image's configuration: %w", err)
	case !f.runsHere(s.config.OS, s.config.Architecture):
		return nil, nil
	case s.layers == nil:
		s.layers, s.err = findLayers(doc.Layers, func(layer v1.Descriptor) (blob, error) { return f.blob(digest, layer) })
	}
	return []*stack{s}, nil
}

func findLayers[T any](listed []T, find func(T) (blob, error)) (layers []blob, err error) {
	if len(listed) > maxLayers {
		return nil, fmt.Errorf("the image has more than %d layers; flatten it first", maxLayers)
	}
	for i, entry := range listed {
		layer, err := find(entry)
		if err != nil {
			return nil, fmt.Errorf("layer %d of %d: %w", i+1, len(listed), err)
		}
		layers = append(layers, layer)
	}
	return layers, nil
}

// mergeRepeats merges the images that have the same id. One with no name is named by its id.
func mergeRepeats(all []*stack) (merged []*stack) {
	first := map[v1.Hash]*stack{}
	for _, s := range all {
		if earlier := first[s.id]; earlier != nil {
			earlier.names = append(earlier.names, s.names...)
		} else {
			first[s.id], merged = s, append(merged, s)
		}
	}
	for _, s := range merged {
		if len(s.names) == 0 {
			s.names = []string{s.id.String()}
		}
	}
	return merged
}

// choose picks an image by its tag, which may be empty if there is only one.
func choose(all []*stack, tag string) (*stack, error) {
	if len(all) == 1 && tag == "" {
		return all[0], nil
	}
	// Docker's rules fill in the registry and :latest.
	wanted, badTag := name.NewTag(tag)
	for _, matches := range []func(string) bool{
		func(text string) bool { return text == tag },
		func(text string) bool {
			parsed, err := name.NewTag(text)
			return err == nil && badTag == nil && strings.Contains(text, ":") && parsed.Name() == wanted.Name()
		},
		func(text string) bool {
			return tag != "" && (strings.HasSuffix(text, "/"+tag) || strings.HasSuffix(text, "/"+tag+":latest"))
		},
	} {
		matching := slices.DeleteFunc(slices.Clone(all), func(s *stack) bool { return !slices.ContainsFunc(s.names, matches) })
		if len(matching) == 1 {
			return matching[0], nil
		} else if len(matching) > 1 {
			return nil, fmt.Errorf("--tag %.200s fits %d images; give one of %s", tag, len(matching), listNames(matching))
		}
	}
	if tag != "" {
		return nil, fmt.Errorf("--tag %.200s fits no image for this machine; the tags are %s", tag, listNames(all))
	}
	return nil, fmt.Errorf("pick one of its %d images with --tag; the tags are %s", len(all), listNames(all))
}

func listNames(all []*stack) string {
	var names []string
	for _, s := range all {
		names = append(names, s.names...)
	}
	slices.Sort(names)
	return fmt.Sprintf("%.2000s", fmt.Sprintf("%q", slices.Compact(names)))
}
