package workspace

import (
	"encoding/hex"
	"errors"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// The files of a folder of kept changes, and the version of their format.
const (
	ManifestName = "manifest.json"
	DataName     = "data"
	Version      = 1
)

// A Manifest lists a run's kept changes.
type Manifest struct {
	Version int       `json:"version"`
	ID      string    `json:"id"`
	Began   time.Time `json:"began"`
	// Protected are the programs and rules that started the run, and would start the next.
	Protected []Text    `json:"protected"`
	Trees     []Changes `json:"trees"`
}

// Changes are those to one tree, each folder before what it holds.
type Changes struct {
	// Root is the host folder that the paths are relative to.
	Root Text `json:"root"`
	// Anchor, if set, finds that folder again after it has been renamed.
	Anchor *Anchor `json:"anchor,omitempty"`
	// Git says that Root is a repository's own folder, whatever its name.
	Git bool `json:"git,omitempty"`
	// Incomplete says that some changes were past the bounds or could not be read.
	Incomplete bool `json:"incomplete,omitempty"`
	// KnowsIgnored says that each change to a path that git ignored is marked, or was left out.
	KnowsIgnored bool `json:"knows_ignored,omitempty"`
	// LeftOut, if set, is what --gitignore and --exclude left out.
	LeftOut *LeftOut `json:"left_out,omitempty"`
	Changes []Change `json:"changes"`
}

// A Change is a path that was added (Old is nil), deleted (New is nil) or modified.
type Change struct {
	Path Text  `json:"path"`
	Old  *Node `json:"old,omitempty"`
	New  *Node `json:"new,omitempty"`
	// Stale says that the host changed the path during the run, so the program may not have seen Old.
	Stale bool `json:"stale,omitempty"`
	// Held says why apply must withhold New, as when a limit may have cut it short.
	Held string `json:"held,omitempty"`
	// Base, if set, is the file as the run began with it, where Old is not that or lacks its content.
	Base *Node `json:"base,omitempty"`
	// Ignored is set if git ignored the path when the run began: to the outermost
	// folder that makes it so, with a slash after it, or else to the path.
	Ignored Text `json:"ignored,omitempty"`
}

func (c Change) Kind() string {
	switch {
	case c.Old == nil:
		return "added"
	case c.New == nil:
		return "deleted"
	}
	return "modified"
}

// The types of Node.
const (
	File    = "file"
	Folder  = "folder"
	Link    = "link"
	Special = "special"
)

// A Node is what lies at a path.
type Node struct {
	Type   string `json:"type"`
	Mode   uint32 `json:"mode,omitempty"`
	Size   int64  `json:"size,omitempty"`
	Target Text   `json:"target,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	// ChangedNS replaces SHA256 where a host file cannot be read: it is its ctime.
	ChangedNS int64 `json:"changed_ns,omitempty"`
	// At is where the content starts in the data file, if it was kept.
	At *int64 `json:"at,omitempty"`
}

func (n *Node) Is(kind string) bool { return n != nil && n.Type == kind }

// Equal reports whether two nodes are alike, or both nil.
func (n *Node) Equal(other *Node) bool {
	if n == nil || other == nil {
		return n == other
	}
	a, b := *n, *other
	a.At, b.At = nil, nil
	return a == b
}

// Text is a name, which may hold any bytes. In JSON a percent sign, and each
// byte that is not UTF-8, is written as % and two hex digits.
type Text string

func convert[To, From ~string](names []From) []To {
	all := make([]To, len(names))
	for i, name := range names {
		all[i] = To(name)
	}
	return all
}

func (t Text) MarshalText() (out []byte, _ error) {
	for rest := string(t); rest != ""; {
		c, size := utf8.DecodeRuneInString(rest)
		if c == '%' || c == utf8.RuneError && size == 1 {
			out = hex.AppendEncode(append(out, '%'), []byte{rest[0]})
		} else {
			out = append(out, rest[:size]...)
		}
		rest = rest[size:]
	}
	return out, nil
}

func (t *Text) UnmarshalText(text []byte) (err error) {
	parts := strings.Split(string(text), "%")
	out := []byte(parts[0])
	for _, part := range parts[1:] {
		if len(part) < 2 {
			return errors.New("a % in a name lacks its two hex digits")
		}
		if out, err = hex.AppendDecode(out, []byte(part[:2])); err != nil {
			return err
		}
		out = append(out, part[2:]...)
	}
	*t = Text(out)
	return nil
}

// Inspect describes an absolute path, following no symlink. The node is nil if nothing is there.
func Inspect(path string) (*Node, error) {
	e, err := newEntry(unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS,
	}))
	if absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer e.close()
	node, err := e.node()
	if node.Is(File) {
		err = e.fingerprint(node, io.Discard)
	}
	return node, err
}

// fingerprint completes the node of a host file, and writes its content to w if it can be read.
func (e *entry) fingerprint(node *Node, w io.Writer) (err error) {
	node.SHA256, node.Size, err = e.copyTo(w)
	if err == unix.EACCES {
		node.Size, node.ChangedNS, err = e.stat.Size, e.stat.Ctim.Nano(), nil
	}
	return err
}
