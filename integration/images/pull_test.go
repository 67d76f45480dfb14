package images

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// serve is a registry on loopback whose one tag is top. It drops the connection
// halfway through each answer for which drop, given the digest and the try, says so.
func (s *store) serve(t *testing.T, top object, drop func(digest string, try int) bool) (reference string) {
	var mutex sync.Mutex
	tries := map[string]int{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		digest := path.Base(r.URL.Path)
		switch digest {
		case "v2":
			return
		case "latest":
			digest = top["digest"].(string)
		}
		content := s.files[blobPath(object{"digest": digest})]
		mutex.Lock()
		tries[digest]++
		dropped := drop != nil && drop(digest, tries[digest])
		mutex.Unlock()
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		if dropped {
			content = content[:len(content)/2] // the server hangs up on an answer shorter than it said
		}
		_, _ = io.WriteString(w, content)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/x"
}

func TestPullTakesTheLowestVariant(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		baseline, middle, high := variants()
		s := newStore()
		for want, offered := range map[string][]string{"": {high, middle, ""}, baseline: {high, baseline}, middle: {high, middle}} {
			entries := []object{on(s.build("foreign", "s390x").manifest, "s390x", "")}
			for _, variant := range offered {
				entries = append(entries, on(s.here(variant).manifest, runtime.GOARCH, variant))
			}
			wantWhich(t, c, c.Ctl("image", "pull", "i", s.serve(t, s.put(indexType, indexOf(entries...)), nil)).Run(), want)
		}
		foreign := s.put(indexType, indexOf(on(s.build("foreign", "s390x").manifest, "s390x", "")))
		c.Ctl("image", "pull", "i", s.serve(t, foreign, nil)).Run().WantCode(125).WantStderr("is for linux/s390x")
	})
}

func TestPullBySHA512(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := newStore()
		s.algorithm = "sha512"
		top := s.put(indexType, indexOf(on(s.build("right", runtime.GOARCH, zstdWithSkippableFrames).manifest, runtime.GOARCH, "")))
		wantWhich(t, c, c.Ctl("image", "pull", "i", s.serve(t, top, nil)+"@"+top["digest"].(string)).Run(), "right")
	})
}

func TestPullThroughDroppedConnections(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := newStore()
		long := strings.Repeat("0123456789", 100)
		b := s.here(long)
		top := s.put(indexType, indexOf(on(b.manifest, runtime.GOARCH, "")))
		hopeless := s.serve(t, top, func(digest string, _ int) bool { return digest == b.layers[1]["digest"] })
		c.Ctl("image", "pull", "i", hopeless).Run().WantCode(125).WantStderr("layer 2 of 2", "dropped 5 times")
		wantTrees(t, c, 0)
		flaky := s.serve(t, top, func(digest string, try int) bool { return try == 1 || try == 2 && digest == b.layers[1]["digest"] })
		wantWhich(t, c, c.Ctl("image", "pull", "i", flaky).Run().WantStderr("trying again"), long)
	})
}
