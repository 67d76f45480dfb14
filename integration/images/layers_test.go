package images

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// importLayers imports an image of these layers as i.
func importLayers(c *harness.Caller, layers ...string) harness.Output {
	s := newStore()
	var b build
	var diffIDs []string
	for _, layer := range layers {
		b.layers, diffIDs = append(b.layers, s.put(layerType, layer)), append(diffIDs, s.digest(layer))
	}
	b.config = s.put("", text(object{"rootfs": object{"diff_ids": diffIDs}}))
	s.layout(s.describe(b).manifest)
	return importTar(c, "i", s.tar())
}

func TestWhiteouts(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		base := archive(file("d/f", ""), file("real/f", ""), file("real/sub/f", ""), symlink("old", "real"))
		const whole = "old real real/f real/sub real/sub/f"
		for _, test := range []struct {
			layer []entry
			want  string
		}{
			{[]entry{symlink("d", "real"), file("d/.wh.f", ""), file("d/sub/.wh.f", ""), file("d/absent/.wh.f", "")}, "d " + whole},
			{[]entry{symlink("d", "/real"), file("d/.wh..wh..opq", ""), file("d/sub/.wh..wh..opq", "")}, "d " + whole},
			{[]entry{hardLink("d", "old"), file("d/.wh.f", "")}, "d " + whole},
			{[]entry{symlink("d", "d"), file("d/.wh.f", "")}, "d " + whole},
			{[]entry{file("d", ""), file("d/.wh.f", "")}, "d " + whole},
			{[]entry{symlink("real", "d"), file("old/.wh.f", "")}, "d d/f old real"},
			{[]entry{file("old/.wh.sub", ""), dir(".wh.d/")}, "old real real/f"},
			{[]entry{file("real/sub/new", ""), file(".wh..wh..opq", "")}, "real real/sub real/sub/new"},
			{[]entry{dir(".wh..wh.plnk/"), file(".wh..wh.plnk/1.2", ""), hardLink("d/f", ".wh..wh.plnk/1.2")}, "d d/f " + whole},
		} {
			importLayers(c, base, archive(test.layer...)).Want(0, "")
			c.Shell(`cd $JAIL_HOME/images/names/i/root; find . -mindepth 1 -printf '%P\n' | LC_ALL=C sort | xargs`).WantLines(test.want)
		}
	})
}

func TestSizeCountsWhatIsLeftOnce(t *testing.T) {
	t.Parallel()
	c := harness.User(t)
	importLayers(c, archive(file("a", "1"), hardLink("b", "a"), hardLink("d/c", "a"), file("gone", "20 bytes, then gone.")),
		archive(file(".wh.gone", ""), file("a", "1234"))).Want(0, "")
	c.Ctl("image", "ls", "--json").Run().WantStdout(`"size_bytes":5}`)
}

func TestDeepPaths(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		deep := strings.Repeat("d/", 1000)
		var entries []entry
		for i := range 50 {
			entries = append(entries, symlink(fmt.Sprint(deep, "l", i), "f"), file(deep+"f", fmt.Sprint(i)))
		}
		importLayers(c, archive(append(entries, file("e/"+deep+"f", ""))...), archive(file(".wh.e", ""))).Want(0, "")
		c.Shell(`cd $JAIL_HOME/images/names/i/root; ls; cat ` + deep + `l0`).WantLines("d\n49")
		c.Ctl("image", "rm", "i").Run().Want(0, "")
		wantTrees(t, c, 0)
	})
}

func TestCutTar(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		// Blocks 1 and 2 are zeros, as the end marker is. Blocks 3 to 5 are the headers of a long name.
		whole := archive(file("zeros", strings.Repeat("\x00", 1024)), file(strings.Repeat("n", 200), "text"))
		end := len(whole) - 1024
		for _, size := range []int{512, 1024, 1536, 2048, 2560, 3072, 3072 + len("text"), end, end + 511} {
			importTar(c, "i", whole[:size]).WantCode(125).WantStderr("cut short")
		}
		importTar(c, "i", zstdWithSkippableFrames(whole[:end])).WantCode(125).WantStderr("cut short")
		wantTrees(t, c, 0)
		for _, sound := range []string{whole, whole[:end+512], zstdWithSkippableFrames(whole)} {
			importTar(c, "i", sound).Want(0, "")
		}
	})
}
