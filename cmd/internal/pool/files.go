package pool

import (
	"context"
	"io"
	"io/fs"
	"net/http/httputil"
	"time"
)

// Files makes file calls inside a sandbox, with just the reach of a command. They need no program in the image.
//
// A relative path, or one that starts with ~, starts at the home folder. A failure inside is a [*fs.PathError]
// with a syscall.Errno, so errors.Is finds fs.ErrNotExist, syscall.EISDIR, syscall.ENOSPC and the like.
// A call past a bound wraps [ErrFull].
type Files struct {
	sandbox *Sandbox
	root    bool
}

// Files returns the sandbox's file calls. With root, the home is /root and the owner is shown as root.
func (s *Sandbox) Files(root bool) Files { return Files{s, root} }

// An Entry describes a file. A symlink has its target's Mode and Size, unless it leads nowhere: then Mode has fs.ModeSymlink.
type Entry struct {
	// Path is absolute.
	Path         string
	Mode         fs.FileMode
	Size         int64
	Modified     time.Time
	Owner, Group string
	// Target is where a symlink leads, resolved if it can be. It is empty for all else.
	Target string
	// Attributes are the extended attributes user.*, by their whole names.
	Attributes map[string]string
}

// Stat describes one file.
func (f Files) Stat(ctx context.Context, path string) (Entry, error) {
	return f.ask(ctx, request{Op: opStat, Path: path})
}

// List describes what a folder holds, down to depth levels, depth first and by name. It follows a symlink only at path itself.
func (f Files) List(ctx context.Context, path string, depth int) (entries []Entry, err error) {
	c, err := f.call(ctx, request{Op: opList, Path: path, Depth: depth})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	for {
		r, err := c.next()
		switch {
		case err != nil:
			return nil, err
		case r.Entry == nil:
			return entries, nil
		case len(entries) == maxListed || c.replyBytes > maxListingBytes:
			return nil, errorOf(ErrFull, "the listing passes the limit of %d entries or %d MiB; list less deeply, or a folder beneath", maxListed, maxListingBytes>>20)
		}
		entries = append(entries, *r.Entry)
	}
}

// Open reads a regular file: as many bytes as its entry's Size, or an error. The caller must close it.
func (f Files) Open(ctx context.Context, path string) (io.ReadCloser, Entry, error) {
	c, err := f.call(ctx, request{Op: opRead, Path: path})
	if err != nil {
		return nil, Entry{}, err
	}
	entry, err := c.entry()
	if err != nil {
		c.Close()
		return nil, entry, err
	}
	return &download{c, entry.Size}, entry, nil
}

type download struct {
	*call
	left int64
}

func (d *download) Read(buffer []byte) (int, error) {
	if d.left <= 0 {
		d.answered.Store(true)
		return 0, io.EOF
	}
	n, err := d.replies.Read(buffer[:min(int64(len(buffer)), d.left)])
	if d.left -= int64(n); err != nil {
		return n, d.brokeOff()
	}
	d.answered.Store(d.left == 0)
	return n, nil
}

// WriteOptions are what a write does besides.
type WriteOptions struct {
	// Attributes are set on the file, each by a whole name that starts with "user.".
	Attributes map[string]string
	// DropAttributes, if set, first removes those whose names start with it.
	DropAttributes string
}

// Write makes or replaces a regular file, and makes missing parents. An error from content is returned as it is.
// The file is touched only once all of content has come, where its filesystem has O_TMPFILE and its folder is writable.
func (f Files) Write(ctx context.Context, path string, content io.Reader, options WriteOptions) (Entry, error) {
	c, err := f.call(ctx, request{Op: opWrite, Path: path, WriteOptions: options})
	if err != nil {
		return Entry{}, err
	}
	defer c.Close()
	chunks := httputil.NewChunkedWriter(c.process.Stdin) // so that the job can tell the end from a break
	for buffer := make([]byte, 64<<10); ; {
		n, err := content.Read(buffer)
		if _, refused := chunks.Write(buffer[:n]); refused != nil || err == io.EOF {
			break // the reply says why it stopped reading
		} else if err != nil {
			return Entry{}, err
		}
	}
	chunks.Close()
	return c.entry()
}

// MakeDir makes a folder and missing parents. It fails with EEXIST at a folder, and ENOTDIR at anything else.
func (f Files) MakeDir(ctx context.Context, path string) (Entry, error) {
	return f.ask(ctx, request{Op: opMakeDir, Path: path})
}

// Move renames, and makes missing parents. Between mounts it copies as jailctl session cp does, which leaves attributes behind.
func (f Files) Move(ctx context.Context, from, to string) (Entry, error) {
	return f.ask(ctx, request{Op: opMove, Path: from, To: to})
}

// Remove removes a file or a whole folder. It is no error if there is none.
func (f Files) Remove(ctx context.Context, path string) error {
	_, err := f.ask(ctx, request{Op: opRemove, Path: path})
	return err
}

// An Event is a change beneath a watched folder.
type Event struct {
	// Name is relative to that folder.
	Name string
	Kind EventKind
	// Entry is nil if the file had gone by the time that it was looked at.
	Entry *Entry
}

// An EventKind is what happened. A move is Renamed for the old name, and Created for the new.
type EventKind string

const (
	Created     EventKind = "create"
	Written     EventKind = "write"
	Removed     EventKind = "remove"
	Renamed     EventKind = "rename"
	ModeChanged EventKind = "chmod"
)

// A Watcher reports changes until it is closed, its context is done, or the sandbox ends.
type Watcher struct{ call *call }

// Watch returns once changes to a folder are being noted. The caller must close the watcher, even after an error from Next.
func (f Files) Watch(ctx context.Context, path string, recursive bool) (*Watcher, error) {
	c, err := f.call(ctx, request{Op: opWatch, Path: path, Recursive: recursive})
	if err != nil {
		return nil, err
	}
	if _, err := c.next(); err != nil {
		c.Close()
		return nil, err
	}
	return &Watcher{c}, nil
}

// Next waits for an event. The kernel queues those that are unread; if it has had to drop some, the error wraps [ErrFull].
func (w *Watcher) Next() (Event, error) {
	r, err := w.call.next()
	return Event{r.Name, r.Kind, r.Entry}, err
}

// Close ends a Next that is blocked.
func (w *Watcher) Close() error { return w.call.Close() }
