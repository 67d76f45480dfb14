package images

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An entry's text is a file's content or a link's target.
type entry struct {
	kind       byte
	name, text string
	mode       int64
}

func file(name, text string) entry       { return entry{tar.TypeReg, name, text, 0o644} }
func dir(name string) entry              { return entry{tar.TypeDir, name, "", 0o755} }
func symlink(name, target string) entry  { return entry{tar.TypeSymlink, name, target, 0o777} }
func hardLink(name, target string) entry { return entry{tar.TypeLink, name, target, 0o644} }

func archive(entries ...entry) string {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, e := range entries {
		header := &tar.Header{Typeflag: e.kind, Name: e.name, Mode: e.mode, Linkname: e.text, Uid: 42, ModTime: time.Unix(1e9, 0)}
		if e.kind == tar.TypeReg {
			header.Linkname, header.Size = "", int64(len(e.text))
		}
		must(0, writer.WriteHeader(header))
		must(io.WriteString(writer, e.text[:header.Size]))
	}
	must(0, writer.Close())
	return out.String()
}

// system is a small root filesystem with a merged /usr, and more entries.
func system(t *testing.T, more ...entry) string {
	harness.Need(t, "/bin/busybox")
	entries := []entry{
		{tar.TypeReg, "usr/bin/busybox", string(must(os.ReadFile("/bin/busybox"))), 0o755},
		symlink("bin", "usr/bin"), dir("run"), symlink("var/run", "/run"),
		file("etc/passwd", "root:x:0:0::/root:/bin/sh\npostgres:x:70:70::/:/bin/sh\napp:x:1000:1000::/:/bin/sh\n"),
	}
	for applet := range strings.FieldsSeq("sh cat ls id stat rm mkdir chmod chown ln touch grep find sort mv true") {
		entries = append(entries, symlink("bin/"+applet, "busybox"))
	}
	return archive(append(entries, more...)...)
}

func importTar(c *harness.Caller, name, content string) harness.Output {
	return c.Ctl("image", "import", name, "-").Input(content).Run()
}

func container(config v1.Config, layers ...string) v1.Image {
	made := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}}))
	for _, layer := range layers {
		made = must(mutate.AppendLayers(made, must(tarball.LayerFromOpener(func() (io.ReadCloser, error) {
			return io.NopCloser(strings.NewReader(layer)), nil
		}))))
	}
	return made
}

// wantTrees checks how many trees the store has, named or not.
func wantTrees(t *testing.T, c *harness.Caller, want int) {
	t.Helper()
	if trees, _ := os.ReadDir(c.JailHome + "/images/trees"); len(trees) != want {
		t.Errorf("the store has %d trees, want %d", len(trees), want)
	}
}
