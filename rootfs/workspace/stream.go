package workspace

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

// A stream carries one file or folder into a live sandbox, or out of it. It is a header for
// the top: a file's is followed by its bytes, and a folder's by its entries and then an end.
// Both ends are the same release. The end in the sandbox may have been taken over.

// A header is one line of JSON.
type header struct {
	Name Text `json:",omitempty"`
	Node
	ModifiedNS int64 `json:",omitempty"`
	// Problem says why the entry is left out. End closes a folder.
	Problem string `json:",omitempty"`
	End     bool   `json:",omitempty"`
}

var errGarbled = errors.New("the copy was garbled, as when a program in the session interferes with it")

type streamReader struct{ *bufio.Reader }

func newStreamReader(r io.Reader) streamReader {
	const maxHeaderBytes = 64 << 10
	return streamReader{bufio.NewReaderSize(r, maxHeaderBytes)}
}

// next returns a header whose name, unless it is the top's, is one element of a path.
func (r streamReader) next(top bool) (h header, err error) {
	line, err := r.ReadSlice('\n')
	if err != nil && err != bufio.ErrBufferFull {
		return h, io.ErrUnexpectedEOF
	} else if err != nil || json.Unmarshal(line, &h) != nil || h.Size < 0 {
		return h, errGarbled
	}
	name := string(h.Name)
	if !top && !h.End && (name == "" || name == "." || name == ".." || len(name) > unix.NAME_MAX || strings.ContainsAny(name, "/\x00")) {
		return h, errGarbled
	}
	return h, nil
}

// copyExactly fails with [io.ErrUnexpectedEOF] if there are fewer bytes.
func copyExactly(to io.Writer, from io.Reader, size int64) error {
	_, err := io.CopyN(to, from, size)
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

// A sender writes a stream. It follows no symlink beneath the top.
type sender struct {
	to     *bufio.Writer
	budget budget
	// source, skip and filtered are as in a [Tree].
	source   string
	skip     map[string]bool
	filtered map[string]string
	// leaveOut is told of an entry that cannot be sent. An error from it ends the stream.
	leaveOut func(name, path string, why error) error
}

// Send writes the tree's host side as a stream of up to maxBytes of files, for [Receive].
// It leaves out what [Tree.Copy] does, and like it fails at a file that cannot be read.
func (t *Tree) Send(w io.Writer, maxBytes int64, filtered map[string]string) (skipped []string, err error) {
	top, err := onHost(t.Source)
	if err != nil {
		return nil, PathError("open", t.Source, err)
	}
	defer top.close()
	var omitted omissions
	s := &sender{to: bufio.NewWriter(w), budget: budget{limit: maxBytes}, source: t.Source, skip: t.Skip, filtered: filtered}
	s.leaveOut = func(_, path string, why error) error {
		if why != errSpecial {
			return PathError("copy", join(t.Source, path), why)
		}
		omitted.add(join(t.Source, path), why)
		return nil
	}
	if err = s.send(top, "", ""); err == nil {
		err = s.to.Flush()
	}
	return omitted.list(), err
}

// SendFromInside writes what is at a path as a stream, for [ReceiveOnHost]. It runs in the
// sandbox, which alone decides where the path and its symlinks lead.
func SendFromInside(w io.Writer, path string, maxBytes int64) error {
	s := &sender{to: bufio.NewWriter(w), budget: budget{limit: maxBytes}, source: path}
	s.leaveOut = func(name, _ string, why error) error {
		return s.write(header{Name: Text(name), Problem: cause(why).Error()})
	}
	top, err := newEntry(unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0))
	if err != nil {
		err = s.leaveOut("", "", err)
	} else {
		defer top.close()
		err = s.send(top, "", "")
	}
	return errors.Join(err, s.to.Flush())
}

// CopyInside copies a file, a symlink or a folder within the sandbox that it runs in. It fails sooner than leave anything out.
func CopyInside(from, to string) error {
	top, err := newEntry(unix.Open(from, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0))
	if err != nil {
		return err
	}
	defer top.close()
	reader, writer := io.Pipe()
	s := &sender{to: bufio.NewWriter(writer), source: from, leaveOut: func(_, _ string, why error) error { return why }}
	sent := make(chan error)
	go func() {
		err := errors.Join(s.send(top, "", ""), s.to.Flush())
		writer.Close()
		sent <- err
	}()
	err = Receive(reader, to)
	reader.Close()
	return errors.Join(err, <-sent)
}

func (s *sender) write(h header) error { return json.NewEncoder(s.to).Encode(h) }

func (s *sender) send(from *entry, name, path string) error {
	node, err := from.node()
	switch {
	case err != nil:
		return s.leaveOut(name, path, err)
	case node.Type == Special:
		return s.leaveOut(name, path, errSpecial)
	case tooDeep(path):
		return s.leaveOut(name, path, errTooDeep)
	}
	h := header{Name: Text(name), Node: *node, ModifiedNS: from.stat.Mtim.Nano()}
	switch node.Type {
	case File:
		return s.sendFile(from, h, path)
	case Folder:
		return s.sendFolder(from, h, path)
	}
	return s.write(h)
}

func (s *sender) sendFile(from *entry, h header, path string) error {
	file, err := from.open()
	if err == nil {
		defer file.Close()
		err = s.budget.spend(h.Size)
	}
	if err != nil {
		return s.leaveOut(string(h.Name), path, err)
	} else if err := s.write(h); err != nil {
		return err
	}
	if err = copyExactly(s.to, file, h.Size); err == io.ErrUnexpectedEOF {
		return fmt.Errorf("%s shrank while it was copied; copy it again", join(s.source, path))
	}
	return err
}

func (s *sender) sendFolder(from *entry, h header, path string) error {
	names, err := from.names()
	if err != nil {
		return s.leaveOut(string(h.Name), path, err)
	} else if err := s.write(h); err != nil {
		return err
	}
	for _, name := range names {
		if err := s.sendChild(from.fd, name, join(path, name)); err != nil {
			return err
		}
	}
	return s.write(header{End: true})
}

func (s *sender) sendChild(dir int, name, path string) error {
	if text, found := s.filtered[path]; found {
		if err := s.write(header{Name: Text(name), Node: Node{Type: File, Mode: 0o600, Size: int64(len(text))}}); err != nil {
			return err
		}
		return WriteText(text)(s.to)
	} else if s.skip[path] {
		return nil
	}
	// Not openat2, which a sandbox with a writable share refuses. The name is one element, so this is as safe.
	child, err := newEntry(unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0))
	if err != nil {
		return s.leaveOut(name, path, err)
	}
	defer child.close()
	return s.send(child, name, path)
}
