package images

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/net/http2"

	"github.com/jail/jail/rootfs/image"
)

const (
	// maxTries is how often one manifest or blob is fetched before the pull fails.
	maxTries   = 5
	firstPause = 200 * time.Millisecond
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
	r := &registry{job: j, repository: parsed.Context(), manifests: map[v1.Hash]*remote.Descriptor{}, bytesAllowed: j.MaxBytes}
	if r.puller, err = remote.NewPuller(remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return err
	}
	top, err := r.get(parsed)
	if err != nil {
		return err
	} else if top.MediaType.IsSchema1() {
		return errors.New("the image has a manifest of schema 1, which Docker has retired; build and push it again")
	}
	f := &finder{manifest: r.manifest, blob: r.blob}
	found, err := f.inManifest(top.Digest)
	if err != nil {
		return err
	} else if len(found) == 0 {
		return f.noImage()
	}
	return j.flatten(image.Info{Name: as, Source: parsed.Name()}, found[0])
}

// A registry is one repository, for a finder.
type registry struct {
	job        *Job
	puller     *remote.Puller
	repository name.Repository
	manifests  map[v1.Hash]*remote.Descriptor
	// bytesAllowed is what the sizes of further blobs may add up to.
	bytesAllowed int64
}

func (r *registry) get(reference name.Reference) (*remote.Descriptor, error) {
	for tries := 1; ; tries++ {
		got, err := r.puller.Get(r.job.Context, reference)
		if err == nil {
			r.manifests[got.Digest] = got
			return got, nil
		} else if !cutShort(err) {
			return nil, err
		} else if err := r.job.pauseToRetry(tries, err); err != nil {
			return nil, err
		}
	}
}

// cutShort reports whether an answer began and did not end. The library itself
// retries a request that gets none, whose error is a url.Error.
func cutShort(err error) bool {
	_, unanswered := errors.AsType[*url.Error](err)
	_, reset := errors.AsType[http2.StreamError](err)
	return !unanswered && (reset || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET))
}

// pauseToRetry waits longer after each try, and fails after the last.
func (j *Job) pauseToRetry(tries int, failure error) error {
	if err := j.Context.Err(); err != nil {
		return err
	} else if tries >= maxTries {
		return fmt.Errorf("the connection to the registry dropped %d times (%w); pull again later", tries, failure)
	}
	j.Progress(j.step + "the connection to the registry dropped; trying again")
	select {
	case <-j.Context.Done():
	case <-time.After(firstPause << (tries - 1)):
	}
	return j.Context.Err()
}

func (r *registry) manifest(digest v1.Hash) (_ blob, err error) {
	got := r.manifests[digest]
	if got == nil {
		if got, err = r.get(r.repository.Digest(digest.String())); err != nil {
			return blob{}, err
		}
	}
	return blob{digest: digest, open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(got.Manifest)), nil }}, nil
}

func (r *registry) blob(manifest v1.Hash, described v1.Descriptor) (blob, error) {
	if described.Size < 0 || described.Size > r.bytesAllowed {
		return blob{}, r.job.tooLarge()
	}
	r.bytesAllowed -= described.Size
	owner := r.manifests[manifest]
	return blob{digest: described.Digest, open: func() (io.ReadCloser, error) {
		pulled, err := owner.Image()
		if err != nil {
			return nil, err
		}
		layer, err := pulled.LayerByDigest(described.Digest)
		if err != nil {
			return nil, err
		}
		d := &download{job: r.job, layer: layer, body: io.NopCloser(nil), size: described.Size, tries: 1}
		return d, d.reopen()
	}}, nil
}

// A download reads a blob through dropped connections. The library cannot ask
// for a range, so each try starts over, and skips what was read before.
type download struct {
	job          *Job
	layer        v1.Layer
	body         io.ReadCloser
	offset, size int64
	tries        int
}

func (d *download) Read(data []byte) (int, error) {
	n, err := d.body.Read(data)
	d.offset += int64(n)
	// An error at the full size is about the content, which another try would not change.
	for err != nil && d.offset < d.size {
		if err := d.job.pauseToRetry(d.tries, err); err != nil {
			return n, err
		}
		d.tries++
		err = d.reopen()
	}
	return n, err
}

func (d *download) reopen() error {
	d.body.Close()
	body, err := d.layer.Compressed()
	if err != nil {
		return err
	}
	d.body = body
	_, err = io.CopyN(io.Discard, body, d.offset)
	return err
}

func (d *download) Close() error { return d.body.Close() }
