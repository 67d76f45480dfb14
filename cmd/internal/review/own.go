package review

import (
	"os"
	"slices"
	"strings"

	"github.com/jail/jail/rootfs/workspace"
)

// OpenOwn reads the changes so far of a run that this process has, even one that keeps none. They are only for [Kept.DiffForProgram].
func OpenOwn(run *workspace.Run) (*Kept, error) {
	// No apply has begun on such changes, so their folder of records is one that can hold none.
	noRecords, err := os.Open("/proc/self/fd")
	if err != nil {
		return nil, err
	}
	live, k := *run, &Kept{ID: run.ID, dir: noRecords}
	live.Live = true
	if err := k.copyLive(&live); err != nil {
		k.Close()
		return nil, err
	}
	k.caveats = k.caveats[:len(k.caveats)-1] // that the run is still going
	return k, nil
}

// DiffForProgram is [Kept.Diff] for whoever controls the sandboxed program. Where a file's old content
// was not kept, Diff shows the host's, which may be newer than the program's copy. Here that file has no patch.
func (k *Kept) DiffForProgram(each func(*File) error) (notes []string, err error) {
	private := map[string]bool{} // by File.Name
	for _, c := range k.unapplied {
		private[k.short(c.path)] = c.Old.Is(workspace.File) && c.Old.At == nil
	}
	notes, err = k.Diff(nil, func(f *File) error {
		if private[f.Name] || private[f.RenamedFrom] {
			f = &File{Path: f.Path, Name: f.Name, Kind: f.Kind}
		}
		return each(f)
	})
	return slices.DeleteFunc(notes, func(note string) bool { return strings.HasSuffix(note, "what the host has now") }), err
}
