package caches

import (
	"os"
	"path"
	"strings"
	"testing"

	"github.com/jail/jail/rootfs/workspace"
)

func open(t *testing.T) *Cache {
	t.Helper()
	c, err := Open("/project", "c")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// publish ends a run that wrote one file of 100 KiB.
func publish(t *testing.T, c *Cache, name string) (emptied bool, err error) {
	t.Helper()
	defer c.Close()
	upper, err := os.MkdirTemp(os.Getenv("JAIL_HOME"), "upper")
	if err == nil {
		err = os.WriteFile(path.Join(upper, name), []byte(strings.Repeat("x", 100<<10)), 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c.Publish([]Change{{Part: "files", Upper: upper}})
}

func TestStoreIsBounded(t *testing.T) {
	t.Setenv("JAIL_HOME", t.TempDir())
	defer func(limit workspace.Usage) { Limit = limit }(Limit)
	Limit.Bytes = 280 << 10

	// What a later layer replaces does not count.
	for _, name := range []string{"a", "a", "a", "b", "b"} {
		if emptied, err := publish(t, open(t), name); emptied || err != nil {
			t.Fatalf("writing %s: emptied %v, error %v", name, emptied, err)
		}
	}
	overlapping := open(t)
	if emptied, err := publish(t, open(t), "c"); !emptied || err != nil {
		t.Fatalf("past the limit: emptied %v, error %v", emptied, err)
	}
	if _, err := os.Stat(overlapping.Layers("files")[0] + "/b"); err != nil {
		t.Errorf("a layer went while it was in use: %v", err)
	}
	if _, err := publish(t, overlapping, "d"); err == nil {
		t.Error("a layer was stored without those that it was written over")
	}
	if used := measure(open(t).dir); used.Bytes > 50<<10 {
		t.Errorf("the emptied cache takes %d bytes", used.Bytes)
	}
}

func TestSweepSparesLiveRuns(t *testing.T) {
	t.Setenv("JAIL_HOME", t.TempDir())
	live, release, err := ClaimRun("live")
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	killed, _, err := ClaimRun("killed")
	if err == nil {
		err = os.WriteFile(killed.Name()+"/f", []byte(strings.Repeat("x", 8192)), 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	killed.Close()
	if bytes := Sweep(true); bytes < 8192 || !isFolder(killed.Name()) {
		t.Errorf("a dry run found %d bytes, or removed them", bytes)
	}
	if Sweep(false); isFolder(killed.Name()) || !isFolder(live.Name()) {
		t.Error("want the killed run's folder gone, and the live one's kept")
	}
}
