package rootfs

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Each symlink adds 2,000 names to the path, and a sandboxed program can plant them.
func TestFollowGivesUpOnAPathThatNoCallTakes(t *testing.T) {
	dir := t.TempDir()
	for i := range 30 {
		if err := os.Symlink(fmt.Sprint("l", i+1, strings.Repeat("/a", 2000)), fmt.Sprint(dir, "/l", i)); err != nil {
			t.Fatal(err)
		}
	}
	links, missing, _ := Follow(dir+"/l0", func(name string, _ bool) {
		if len(name) > 2*unix.PathMax {
			t.Fatalf("it went on to a name of %d bytes", len(name))
		}
	})
	if len(links) != 30 || !strings.HasSuffix(missing, "/l30") {
		t.Errorf("got %d symlinks, and %q as missing", len(links), missing)
	}
}
