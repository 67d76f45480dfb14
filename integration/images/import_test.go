package images

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/jail/jail/integration/internal/harness"
)

func layered(t *testing.T) v1.Image {
	return container(v1.Config{Env: []string{"PATH=/opt/bin:/bin", "A=image", "B=image"}, WorkingDir: "/app"},
		system(t, file("app/gone", ""), file("app/emptied/old", ""), file("app/emptied/sub/old", ""), file("app/was-folder/f", ""),
			file("app/a", "first\n"), hardLink("app/b", "app/a"), hardLink("app/c", "app/a")),
		archive(file("app/.wh.gone", ""), file("app/emptied/sub/new", ""), file("app/emptied/.wh..wh..opq", ""),
			file("app/was-folder", ""), file("app/a", "second\n"), symlink("opt/bin/cat", "/bin/busybox")))
}

func wantLayered(c *harness.Caller, image string) {
	c.Jail("--image", image, "--env", "B=user", "sh", "-c", `echo $A $B $PWD $PATH; find . -type f | sort; cat a b; stat -c '%h %Y' b`).Run().WantLines(`
		image user /app /opt/bin:/bin
		./a
		./b
		./c
		./emptied/sub/new
		./was-folder
		second
		first
		2 1000000000`).WantQuiet()
}

// writeLayout writes an OCI layout to the folder oci.
func writeLayout(c *harness.Caller, content mutate.Appendable) {
	written := must(layout.Write(c.Path("oci"), mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: content})))
	for _, blob := range must(filepath.Glob(string(written) + "/blobs/*/*")) {
		c.Check(os.Chmod(blob, 0o644))
	}
}

func TestSavedImages(t *testing.T) {
	harness.Long(t)
	image, other := layered(t), container(v1.Config{}, archive(file("f", "")))
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Check(tarball.MultiWriteToFile(c.Path("two.tar"), map[name.Tag]v1.Image{must(name.NewTag("app:1")): image, must(name.NewTag("app:2")): other}))
		c.Ctl("image", "import", "saved", "two.tar").Run().WantCode(125).WantStderr("--tag", "app:1", "app:2")
		c.Shell(`gzip -1 <two.tar | $JCTL image import saved - --tag app:1`)
		wantLayered(c, "saved")
		c.Jail("--image", "saved", "-C", "/run", "sh", "-c", "pwd").Run().Want(0, "/run\n")
		c.Jail("--image", "saved", "-C", "emptied", "sh", "-c", "pwd").Run().Want(0, "/app/emptied\n")
		c.Jail("--image", "saved", "--ro", ".", "sh", "-c", "pwd").Run().Want(0, c.Dir+"\n")

		platforms := mutate.AppendManifests(empty.Index,
			mutate.IndexAddendum{Add: other, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
			mutate.IndexAddendum{Add: image})
		writeLayout(c, platforms)
		c.Shell(`$JCTL image import folder oci; tar -c -C oci . | $JCTL image import archive -`)
		wantLayered(c, "folder")
		wantLayered(c, "archive")

		// A sound tar, but not the one that the manifest names.
		top := must(must(image.Layers())[1].Digest())
		c.WriteFile("oci/blobs/sha256/"+top.Hex, archive(file("planted", "")))
		c.Ctl("image", "import", "folder", "oci").Run().WantCode(125).WantStderr("layer 2 of 2", "digest")
		c.Check(tarball.WriteToFile(c.Path("one.tar"), must(name.NewTag("app:1")), image))
		c.Shell(`mkdir one; tar -xf one.tar -C one; cp oci/blobs/sha256/` + top.Hex + ` one/` + top.Hex + `.tar.gz
			exits 125 $JCTL image import folder one 2>&1 | count 'layer 2 of 2: its digest'`).WantLines("1")
		wantLayered(c, "folder")
		wantTrees(t, c, 3)
	})
}

func TestPull(t *testing.T) {
	harness.Long(t)
	image := layered(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		var tamper atomic.Bool
		top, honest := must(image.Layers())[1], registry.New(registry.Logger(log.New(io.Discard, "", 0)))
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !tamper.Load() || !strings.HasSuffix(r.URL.Path, must(top.Digest()).Hex) {
				honest.ServeHTTP(w, r)
				return
			}
			blob := must(io.ReadAll(must(top.Compressed())))
			blob[4]++ // gzip's time stamp, which only the digest covers
			_, _ = io.Copy(w, bytes.NewReader(blob))
		}))
		defer server.Close()
		repository := server.Listener.Addr().String() + "/team/app"
		c.Check(remote.Write(must(name.ParseReference(repository+":1")), image))

		c.Ctl("image", "pull", repository+":1").Run().Want(0, "")
		wantLayered(c, repository+":1")
		digest := must(image.Digest()).String()
		c.Ctl("image", "pull", "pinned", repository+"@"+digest).Run().Want(0, "")
		c.Ctl("image", "ls", "--json").Run().WantStdout(`"name":"pinned"`, `"digest":"`+digest)
		c.Ctl("image", "pull", repository+":absent").Run().WantCode(125).WantStderr("MANIFEST_UNKNOWN")
		c.Ctl("image", "pull", "--max-size", "1K", repository+":1").Run().WantCode(125).WantStderr("--max-size")
		tamper.Store(true)
		c.Ctl("image", "pull", "bad", repository+":1").Run().WantCode(125).WantStderr("layer 2 of 2", "sha256")
		wantTrees(t, c, 2)
	})
}

func TestFolder(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("root.tar", system(t, file("a", "x\n"), hardLink("b", "a"), file(".wh.a", ""), file("manifest.json", `{"name": "an app"}`)))
		c.Shell(`mkdir tree; tar -xf root.tar -C tree; mkfifo tree/pipe; ln -s tree link
			export JAIL_HOME=$PWD/tree/state
			$JCTL image import copy link; echo changed >tree/a
			exits 1 $J --image copy sh -c 'cat /b; stat -c %h /a; ls /.wh.a /pipe /state/images'`).WantLines("x\n2\n/.wh.a")
	})
}

func TestNothingEscapesTheStore(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		canary := c.WriteFile("host/canary", "intact")
		host, up := filepath.Dir(canary), strings.Repeat("../", 20)
		for _, test := range []struct {
			refusal string
			entries []entry
		}{
			{`".."`, []entry{file(up+canary, "x")}},
			{`".."`, []entry{hardLink("l", up+canary)}},
			{`".."`, []entry{file("d/.wh...", "")}},
			{"no such file", []entry{symlink("l", host), hardLink("h", "l/canary")}},
			{"too many levels", []entry{symlink("l", "l"), file("l/f", "")}},
			{"at most 2048 bytes", []entry{file(strings.Repeat("d/", 1100)+"f", "")}},
			{"", []entry{file(canary, "x")}},
			{"", []entry{symlink("l", canary), file("l", "x")}},
			{"", []entry{symlink("l", host), file("l/canary", "x"), file("l/new", "x")}},
			{"", []entry{symlink("l", up+host), file("l/.wh.canary", ""), file("l/.wh..wh..opq", "")}},
		} {
			c.Check(tarball.WriteToFile(c.Path("i.tar"), must(name.NewTag("i:1")), container(v1.Config{}, archive(test.entries...))))
			if out := c.Ctl("image", "import", "i", "i.tar").Run(); test.refusal == "" {
				out.Want(0, "")
			} else {
				out.WantCode(125).WantStderr(test.refusal)
			}
			c.Shell(`ls host; cat host/canary; stat -c ' %h' host/canary`).WantLines("canary\nintact 1")
		}
	})
}

func TestModes(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		importTar(c, "i", archive(entry{tar.TypeDir, "closed", "", 0}, entry{tar.TypeReg, "closed/f", "x", 0}, entry{tar.TypeReg, "su", "x", 0o6755},
			entry{tar.TypeChar, "null", "", 0o666}, entry{tar.TypeDir, "tmp", "", 0o3777})).Want(0, "")
		c.Shell(`cd $JAIL_HOME/images; stat -c %a .; cd names/i/root; find . -mindepth 1 -printf '%p %m\n' | sort`).
			WantLines("700\n./closed 700\n./closed/f 400\n./su 755\n./tmp 1777")
		c.Ctl("image", "rm", "i").Run().Want(0, "")
		wantTrees(t, c, 0)
	})
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	c := harness.User(t)
	three := archive(file("a", strings.Repeat("x", 2000)), file("b/c", ""))
	c.Ctl("image", "import", "i", "-", "--max-size", "1K").Input(three).Run().WantCode(125).WantStderr("larger than", "--max-size")
	c.Ctl("image", "import", "i", "-", "--max-entries", "2").Input(three).Run().WantCode(125).WantStderr("more than 2 entries")
	importTar(c, "i", three[:1000]).WantCode(125).WantStderr("EOF")
	importTar(c, "i", strings.Repeat("not a tar\n", 100)).WantCode(125).WantStderr("read the tar")
	importTar(c, "i", "").WantCode(125).WantStderr("empty")
	importTar(c, "i", "\xfd7zXZ\x00").WantCode(125).WantStderr("xz -dc")
	importTar(c, "two words", three).WantCode(125).WantStderr("cannot name an image")
	c.Ctl("image", "import", "i", "absent").Run().WantCode(125).WantStderr("absent", "no such file")
	c.Ctl("image", "frob").Run().WantCode(125).WantStderr("image import NAME SRC")
	foreign := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "s390x"}))
	writeLayout(c, foreign)
	c.Ctl("image", "import", "i", "oci").Run().WantCode(125).WantStderr("linux/s390x")
	wantTrees(t, c, 0)
}

func TestInterruptedImport(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		start := func() (*harness.Background, *os.File) {
			r, w := c.Pipe()
			cmd := c.Ctl("image", "import", "i", "-")
			cmd.Stdin = r
			running := cmd.Start()
			must(w.WriteString(archive(file("first", ""))[:512]))
			harness.Eventually(t, "the first file", func() bool {
				return len(must(filepath.Glob(c.JailHome+"/images/trees/*/root/first"))) > 0
			})
			return running, w
		}
		running, _ := start()
		running.Signal(syscall.SIGINT)
		running.Wait().WantCode(125).WantStderr("interrupted")
		wantTrees(t, c, 0)

		running, feed := start()
		harness.Eventually(t, "progress", func() bool {
			must(feed.WriteString(archive(file("more", ""))[:512]))
			return strings.Contains(running.Await("").Stderr, "entries")
		})
		importTar(c, "beside", archive(file("f", ""))).Want(0, "")
		wantTrees(t, c, 2)
		running.Signal(syscall.SIGKILL)
		running.Wait()
		c.Jail("--image", "i", "true").Run().WantRefusal("no image")
		c.Ctl("image", "rm", "beside").Run().Want(0, "")
		wantTrees(t, c, 0)
	})
}
