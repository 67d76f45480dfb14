package workspace

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// These bound the originals: one file, and all of them.
const (
	maxOriginalFile  = 1 << 20
	maxOriginalBytes = 64 << 20
)

// originals are the text files of a run's trees as they were when it began. A merge
// starts from one of them if the host edits the file during the run.
//
// Each is stored as a line with its SHA-256 and size, and then its content. Its methods do nothing when it is nil.
type originals struct {
	file        *os.File
	size, limit int64
	// at has the content's offset and size, by its hash. It is nil until the file has been read.
	at map[string][2]int64
}

// originalHeader has a fixed length, so that a reader can hop from one to the next.
const (
	originalHeader      = "%64s %8d\n"
	originalHeaderBytes = 64 + 1 + 8 + 1
)

// WriteOriginals puts those of the copies in an empty file, and has [Tree.ReadBaseline]
// add those of the overlays. Call it before the program starts.
func (r *Run) WriteOriginals(file *os.File) {
	o := &originals{file: file, at: map[string][2]int64{}}
	// They must not take the room that the program's own writes need.
	var disk unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &disk) == nil {
		o.limit = min(maxOriginalBytes, int64(disk.Bavail)*disk.Bsize/64)
	}
	if r.MaxBytes > 0 {
		o.limit = min(o.limit, r.MaxBytes/4)
	}
	for _, t := range r.Trees {
		t.originals = o
		o.addInherited(t)
		for _, name := range convert[string](slices.Sorted(maps.Keys(t.copied))) {
			if node := t.copied[Text(name)]; node.Is(File) && o.wants(t, name, node.Size) {
				o.addFrom(t, name)
			}
		}
	}
}

// ReadOriginals takes the file that [Run.WriteOriginals] was given.
func (r *Run) ReadOriginals(file *os.File) {
	o := &originals{file: file}
	for _, t := range r.Trees {
		t.originals = o
	}
}

// wants leaves out what nobody edits by hand, and what is never kept.
func (o *originals) wants(t *Tree, name string, size int64) bool {
	return o != nil && size <= maxOriginalFile && o.size+size < o.limit && !t.Git &&
		!strings.Contains("/"+name, "/.git/") && !strings.Contains("/"+name, "/node_modules/") &&
		(t.ignore == nil || t.ignore.ignoredAs(name, false) == "")
}

func (o *originals) addFrom(t *Tree, name string) {
	e, err := beneath(int(t.Base.Fd()), join(t.Path, name))
	if err != nil {
		return
	}
	defer e.close()
	var content bytes.Buffer
	if sum, _, err := e.copyTo(&content); err == nil {
		o.add(sum, content.Bytes())
	}
}

// add may fail, at the cost of a conflict where there could have been a merge.
func (o *originals) add(sum string, content []byte) {
	if _, known := o.at[sum]; known || bytes.IndexByte(content, 0) >= 0 {
		return
	}
	record := append(fmt.Appendf(nil, originalHeader, sum, len(content)), content...)
	if _, err := o.file.WriteAt(record, o.size); err != nil {
		o.limit = 0
		return
	}
	o.at[sum] = [2]int64{o.size + originalHeaderBytes, int64(len(content))}
	o.size += int64(len(record))
}

func (o *originals) find(sum string) (content []byte, found bool) {
	if o == nil {
		return nil, false
	} else if o.at == nil {
		o.readHeaders()
	}
	place, found := o.at[sum]
	content, _ = io.ReadAll(io.NewSectionReader(o.file, place[0], place[1])) // the hash tells
	return content, found && fmt.Sprintf("%x", sha256.Sum256(content)) == sum
}

// readHeaders stops at the first that is half written.
func (o *originals) readHeaders() {
	o.at = map[string][2]int64{}
	header := make([]byte, originalHeaderBytes)
	for at := int64(0); ; {
		_, err := o.file.ReadAt(header, at)
		sum, digits, _ := strings.Cut(string(header), " ")
		size, _ := strconv.ParseUint(strings.TrimSpace(digits), 10, 32)
		if err != nil || len(sum) != 2*sha256.Size || size > maxOriginalFile {
			return
		}
		o.at[sum] = [2]int64{at + originalHeaderBytes, int64(size)}
		at += originalHeaderBytes + int64(size)
	}
}

// original returns a text file as it was when the run began. The node is nil if that is not known.
func (t *Tree) original(name string) (*Node, []byte) {
	node := &Node{Type: File}
	if was := t.copied[Text(name)]; was.Is(File) {
		node.Mode, node.SHA256 = was.Mode, was.SHA256
	} else if _, err := fmt.Sscanf(t.baseline[Text(name)], "%o %64s", &node.Mode, &node.SHA256); err != nil || t.copied != nil {
		return nil, nil
	}
	content, found := t.originals.find(node.SHA256)
	if !found {
		return nil, nil
	}
	node.Size = int64(len(content))
	return node, content
}

// originalText is like original, and gives a file that did not exist as empty.
func (t *Tree) originalText(name string) (text string, known bool) {
	if node, content := t.original(name); node != nil {
		return string(content), true
	} else if t.copied != nil {
		return "", t.copied[Text(name)] == nil && !t.Skip[name]
	}
	return "", t.baseline.matches(name, nil)
}
