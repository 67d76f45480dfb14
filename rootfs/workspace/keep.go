package workspace

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// These bound the old content that is kept. It serves a merge, and the diff, which can read the host's file instead.
const (
	maxOldFile  = 16 << 20
	maxOldBytes = 256 << 20
)

// A Keeper makes the manifest and the data of a run's kept changes. Its
// methods do nothing when it is nil.
type Keeper struct {
	// files are the data and the manifest, which out writes as it grows. There are none in place.
	files []*os.File
	data  *bufio.Writer
	out   *bufio.Writer
	size  int64
	// separator goes before the next item of the list being written.
	separator string
	// failure is the first failure to write.
	failure error

	// The limit of new is the disk limit. The blocks that a file takes in the sandbox have
	// counted against it already, so new is charged only for what a copy adds: the
	// holes of a sparse file, and each further hard link.
	new, old budget
	// live, if set, is charged for every byte, since a running program can move one file ahead of the walk again and again.
	live *budget
	// linked are the nodes of files with more than one name, by inode.
	linked map[[2]uint64]*Node
	// sources say where the content at each offset lies, for a Keeper in place.
	sources map[int64]source
}

type source struct {
	base *os.File
	path string
}

// NewKeeperInPlace needs no disk space. It writes only the manifest, and
// [Keeper.Open] reads each new file from the sandbox's own version.
func NewKeeperInPlace(run *Run, manifest io.Writer) *Keeper {
	k := &Keeper{
		out: bufio.NewWriter(manifest), linked: map[[2]uint64]*Node{}, sources: map[int64]source{},
		new: budget{limit: run.MaxBytes}, old: budget{limit: maxOldBytes},
	}
	k.open(Manifest{Version: Version, ID: run.ID, Began: run.Began.UTC(), Protected: convert[Text](run.Protected), Trees: []Changes{}})
	return k
}

// NewKeeper writes to the empty folder dir. [Keeper.Finish] must follow.
func NewKeeper(run *Run, dir string) (*Keeper, error) {
	data, err := os.OpenFile(filepath.Join(dir, DataName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	manifest, err := os.OpenFile(filepath.Join(dir, ManifestName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		data.Close()
		return nil, err
	}
	k := NewKeeperInPlace(run, manifest) // until it has a data file
	k.files, k.data = []*os.File{data, manifest}, bufio.NewWriterSize(data, 1<<16)
	return k, nil
}

// NewLiveKeeper is for a run that is still going. It copies each file to data
// as it finds it, since a second look might find another content.
func NewLiveKeeper(run *Run, manifest, data io.Writer) *Keeper {
	k := NewKeeperInPlace(run, manifest)
	// A session may pass its limit by as much again before it is ended.
	k.data, k.live = bufio.NewWriterSize(data, 1<<16), &budget{limit: 2 * run.MaxBytes}
	return k
}

func (k *Keeper) inPlace() bool { return k.data == nil }

// Open opens the content that a Keeper in place gave the offset at.
func (k *Keeper) Open(at int64) (file *os.File, err error) {
	from := k.sources[at]
	err = visitUntrusted(int(from.base.Fd()), from.path, func(e *entry) (err error) {
		if e == nil || e.kind() != File {
			return os.ErrNotExist
		}
		file, err = e.open()
		return err
	})
	return file, err
}

// open adds an object whose last field is an empty list, and leaves that list open.
func (k *Keeper) open(object any) {
	if k != nil {
		text, _ := json.Marshal(object)
		k.write(k.separator+strings.TrimSuffix(string(text), "]}"), "")
	}
}

func (k *Keeper) add(change Change) {
	if k != nil {
		text, _ := json.Marshal(change)
		k.write(k.separator+string(text), ",")
	}
}

// treeEnd has the fields of [Changes] that are known only once its changes are.
type treeEnd struct {
	Incomplete   bool     `json:"incomplete,omitempty"`
	KnowsIgnored bool     `json:"knows_ignored,omitempty"`
	LeftOut      *LeftOut `json:"left_out,omitempty"`
}

// endTree closes the open list of changes, and its tree.
func (k *Keeper) endTree(end treeEnd) error {
	if k == nil {
		return nil
	} else if end == (treeEnd{}) {
		k.write("]}", ",")
	} else {
		fields, _ := json.Marshal(end)
		k.write("],"+string(fields[1:]), ",")
	}
	return k.failure
}

func (k *Keeper) write(text, nextSeparator string) {
	_, _ = k.out.WriteString(text) // Finish reports any failure
	k.separator = nextSeparator
}

// Finish ends the manifest, and returns once everything is on disk.
func (k *Keeper) Finish() error {
	k.write("]}\n", "")
	err := k.out.Flush()
	if !k.inPlace() {
		err = errors.Join(err, k.data.Flush())
	}
	for _, file := range k.files {
		err = errors.Join(err, file.Sync(), file.Close())
	}
	return err
}

type appender struct{ *Keeper }

func (a appender) Write(p []byte) (int, error) {
	n, err := a.data.Write(p)
	a.size += int64(n)
	a.failure = cmp.Or(a.failure, err)
	return n, err
}

// store completes the nodes of a change at a path in a tree, and keeps their content.
func (k *Keeper) store(change *Change, host, now *entry, tree *Tree, path string) error {
	if change.New.Is(File) {
		if err := k.storeNew(change, now, source{tree.Base, join(tree.Path, path)}); err != nil {
			return err
		}
	}
	before := change.Old
	if !before.Is(File) || host == nil || host.kind() != File {
		return nil
	}
	found, to := *before, io.Discard
	if !k.inPlace() && host.stat.Size <= maxOldFile && k.old.spend(host.stat.Size) == nil {
		found.At, to = new(k.size), appender{k}
	}
	if err := host.fingerprint(&found, to); err != nil {
		return err
	}
	if found.SHA256 == "" {
		found.At = nil
	}
	// An input has the hash of what was copied, which the host may no longer hold.
	if before.SHA256 == "" || before.SHA256 == found.SHA256 {
		*before = found
	}
	return nil
}

// storeBase keeps what a merge would start from, if the change's Old is not that.
func (k *Keeper) storeBase(change *Change, tree *Tree, path string) {
	if k.inPlace() || !change.New.Is(File) || !change.Old.Is(File) || !change.Stale && change.Old.At != nil {
		return
	}
	base, content := tree.original(path)
	// The program's version stems from an earlier run's, which began with another file.
	if was, found := tree.inherited[change.Path]; found && !base.Equal(was.New) && (was.Stale || !base.Equal(was.Old)) {
		base, content = tree.inheritedOriginal(was)
	}
	if base != nil {
		base.At, change.Base = new(k.size), base
		_, _ = appender{k}.Write(content) // endTree reports any failure
	}
}

func (k *Keeper) storeNew(change *Change, now *entry, from source) (err error) {
	after, inode := change.New, [2]uint64{now.stat.Dev, now.stat.Ino}
	if first := k.linked[inode]; first != nil {
		*after = *first
		if k.new.spend(after.Size) != nil {
			change.Held = "it is a hard link, and so many copies would pass --disk"
		}
		return nil
	}
	if err := k.new.spend(max(after.Size-now.stat.Blocks*512, 0)); err != nil {
		return err
	}
	if k.live != nil {
		if err := k.live.spend(after.Size); err != nil {
			return err
		}
	}
	if k.new.limit > 0 && after.Size > k.new.limit {
		change.Held = cmp.Or(change.Held, "it is larger than --disk, which may have cut it short")
	}
	to := io.Writer(appender{k})
	after.At = new(k.size)
	if k.inPlace() {
		k.sources[k.size], to = from, io.Discard
		k.size++
	}
	after.SHA256, after.Size, err = now.copyTo(to)
	if err == nil && now.stat.Nlink > 1 {
		k.linked[inode] = after
	}
	return err
}
