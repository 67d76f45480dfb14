package pool

import (
	"context"
	"io"
	"io/fs"
	"time"
)

// Files makes file calls inside a sandbox, with just the reach of a command. They need no program in the image.
//
// A relative path, or one that starts with ~, starts at the home folder. A failure inside is a [*fs.PathError]
// with a syscall.Errno, so errors.Is finds fs.ErrNotExist, syscall.EISDIR, syscall.ENOSPC and the like.
// A call past a bound wraps [ErrFull].
type Files struct{}

// Files returns the sandbox's file calls. With root, the home is /root and the owner is shown as root.
func (s *Sandbox) Files(root bool) Files { return Files{} }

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
func (f Files) Stat(ctx context.Context, path string) (Entry, error) { return Entry{}, errUnbuilt }

// List describes what a folder holds, down to depth levels, depth first and by name. It follows a symlink only at path itself.
func (f Files) List(ctx context.Context, path string, depth int) ([]Entry, error) {
	return nil, errUnbuilt
}

// Open reads a regular file: as many bytes as its entry's Size, or an error. The caller must close it.
func (f Files) Open(ctx context.Context, path string) (io.ReadCloser, Entry, error) {
	return nil, Entry{}, errUnbuilt
}

// WriteOptions are what a write does besides.
type WriteOptions struct {
	// Attributes are set on the file, each by a whole name that starts with "user.".
	Attributes map[string]string
	// DropAttributes, if set, first removes those whose names start with it.
	DropAttributes string
}

// Write makes or replaces a regular file, and makes missing parents. An error from content is returned as it is.
func (f Files) Write(ctx context.Context, path string, content io.Reader, options WriteOptions) (Entry, error) {
	return Entry{}, errUnbuilt
}

// MakeDir makes a folder and missing parents. It fails with EEXIST at a folder, and ENOTDIR at anything else.
func (f Files) MakeDir(ctx context.Context, path string) (Entry, error) { return Entry{}, errUnbuilt }

// Move renames, even between mounts, and makes missing parents.
func (f Files) Move(ctx context.Context, from, to string) (Entry, error) { return Entry{}, errUnbuilt }

// Remove removes a file or a whole folder. It is no error if there is none.
func (f Files) Remove(ctx context.Context, path string) error { return errUnbuilt }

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
type Watcher struct{}

// Watch returns once changes to a folder are being noted.
func (f Files) Watch(ctx context.Context, path string, recursive bool) (*Watcher, error) {
	return nil, errUnbuilt
}

// Next waits for an event. The kernel queues those that are unread; if it has had to drop some, the error wraps [ErrFull].
func (w *Watcher) Next() (Event, error) { return Event{}, errUnbuilt }

// Close ends a Next that is blocked.
func (w *Watcher) Close() error { return nil }
