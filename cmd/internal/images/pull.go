package images

import (
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/jail/jail/rootfs/image"
)

// Pull stores an image from a registry, using the credentials that docker would.
func (j *Job) Pull(as, reference string) error {
	parsed, err := name.ParseReference(reference)
	if err != nil || strings.Contains(reference, "://") {
		return fmt.Errorf("%q is not a reference; write [REGISTRY/]REPOSITORY[:TAG][@DIGEST]", reference)
	}
	if err := image.CheckName(as); err != nil {
		return err
	}
	// The library verifies the manifest and the configuration against their digests.
	pulled, err := remote.Image(parsed, remote.WithContext(j.Context), remote.WithPlatform(thisPlatform()), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if err != nil {
		return err
	}
	manifest, err := pulled.Manifest()
	if err != nil {
		return err
	}
	if size := manifest.Config.Size; size < 0 || size > maxDocumentBytes {
		return fmt.Errorf("the image's configuration is larger than %d MiB", maxDocumentBytes>>20)
	}
	digest, err := pulled.Digest()
	if err != nil {
		return err
	}
	s := &stack{digest: digest.String()}
	if s.config, err = pulled.ConfigFile(); err != nil {
		return err
	}
	left := j.MaxBytes
	for _, described := range manifest.Layers {
		if left -= described.Size; left < 0 || described.Size < 0 {
			return j.tooLarge()
		}
		blob, err := pulled.LayerByDigest(described.Digest)
		if err != nil {
			return err
		}
		s.layers = append(s.layers, layer{open: blob.Compressed, digest: described.Digest})
	}
	return j.flatten(image.Info{Name: as, Source: parsed.Name()}, s)
}
