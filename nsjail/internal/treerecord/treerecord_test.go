package treerecord

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
)

func add(t *testing.T, store Store, top string, facts ...Fact) (forgotten int) {
	t.Helper()
	forgotten, err := store.Add(top, facts)
	if err != nil {
		t.Error(err)
	}
	return forgotten
}

func factsAt(t *testing.T, store Store, top string) []Fact {
	t.Helper()
	record, err := store.At(top)
	if err != nil || record == nil {
		t.Fatalf("the record of %s is %v: %v", top, record, err)
	}
	return record.Facts
}

func TestParallelAdditionsAllLast(t *testing.T) {
	store, top := Store(t.TempDir()), t.TempDir()
	var adding sync.WaitGroup
	for i := range 8 {
		adding.Go(func() { add(t, store, top, NewFact(Named, top, fmt.Sprint("\xff", i))) })
	}
	adding.Wait()
	if facts := factsAt(t, store, top); len(facts) != 8 || facts[7].Text != "\xff7" {
		t.Errorf("got %q", facts)
	}
}

func TestOnlyTheFirstOriginalsCountAndWhatHasGoneIsDropped(t *testing.T) {
	store, top := Store(t.TempDir()), t.TempDir()
	first := NewFact(Original, top+"/link", "before")
	add(t, store, top, first, NewFact(SecretFile, top+"/gone", ""))
	add(t, store, top, NewFact(Original, top+"/link", "after"))
	if facts := factsAt(t, store, top); !slices.Equal(facts, []Fact{first}) {
		t.Errorf("got %q", facts)
	}
}

func TestBeneath(t *testing.T) {
	store, deep := Store(t.TempDir()), strings.Repeat("/d", 100)
	for _, top := range []string{"/a", "/a/b", "/a/b/c", "/ab", deep, deep + "/e", deep + "f"} {
		add(t, store, top)
	}
	for top, want := range map[string]int{"/a": 2, "/a/b": 1, "/ab": 0, deep: 1} {
		if records, err := store.Beneath(top); len(records) != want || err != nil {
			t.Errorf("%s has %d records beneath it, want %d: %v", top, len(records), want, err)
		}
	}
}

func TestARecordThatCannotBeReadIsAnError(t *testing.T) {
	store := Store(t.TempDir())
	for text, want := range map[string]string{`{"version": 2, "facts": 1}`: "later release", `{"version": 1, "top`: "damaged"} {
		if err := os.WriteFile(store.File("/a"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := store.At("/a"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestAFullStoreKeepsWhatHidesSomething(t *testing.T) {
	store, project := Store(t.TempDir()), t.TempDir()
	add(t, store, project, NewFact(SecretFolder, project, ""))
	const gone = 100
	for i := range MaxRecords - 1 {
		top := fmt.Sprint(project, "/", i)
		if i >= gone {
			if err := os.Symlink("x", top); err != nil {
				t.Fatal(err)
			}
		}
		if err := os.WriteFile(store.File(top), fmt.Appendf(nil, `{"version": 1, "top": %q}`, top), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	forgotten := add(t, store, "/new")
	if names, _ := store.names(); forgotten != MaxRecords/4-gone || len(names) != MaxRecords*3/4+1 || len(factsAt(t, store, project)) != 1 {
		t.Errorf("forgot %d, and has %d", forgotten, len(names))
	}
}
