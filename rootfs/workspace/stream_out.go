package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// An Incoming is an untrusted stream from [SendFromInside], whose first header has been read.
type Incoming struct {
	stream streamReader
	top    header
	// name is what the sandbox calls the top.
	name string
}

// ReceiveOnHost fails unless the stream holds a file or a folder.
func ReceiveOnHost(r io.Reader, name string) (*Incoming, error) {
	in := &Incoming{stream: newStreamReader(r), name: name}
	var err error
	if in.top, err = in.stream.next(true); err != nil {
		return nil, err
	} else if err := in.top.check(""); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return in, nil
}

func (h header) check(path string) error {
	if h.Problem != "" {
		return fmt.Errorf("%.200s", h.Problem)
	}
	return checkExportable(h.Type, path)
}

func (in *Incoming) IsFolder() bool { return in.top.Type == Folder }

// Export stores the stream at an absolute path, which may pass through no symlink, by the rules
// of x. It uses only x's MaxBytes and functions, which get paths that are relative to the target's folder.
func (in *Incoming) Export(x Export, target string) (skipped []string, err error) {
	dir, name := filepath.Split(target)
	if x.To, err = makeFolders(dir); err != nil {
		return nil, PathError("open", dir, err)
	}
	defer x.To.Close()
	e := &streamExporter{exporter: newExporter(x), stream: in.stream, carried: budget{limit: x.MaxBytes}}
	e.innerName = func(path string) string {
		return join(filepath.Clean(in.name), strings.TrimPrefix(path[len(name):], "/"))
	}
	why, err := e.receive(in.top, int(x.To.Fd()), name, name)
	if why != nil {
		return nil, PathError("write", target, why)
	}
	return e.omitted.list(), errors.Join(err, e.failure)
}

// makeFolders is mkdir -p through no symlink, since a live sandbox may be planting one.
func makeFolders(path string) (*os.File, error) {
	dir, err := onHost(path)
	if err == unix.ENOENT {
		var parent *os.File
		if parent, err = makeFolders(filepath.Dir(filepath.Clean(path))); err != nil {
			return nil, err
		}
		defer parent.Close()
		if err = unix.Mkdirat(int(parent.Fd()), filepath.Base(path), 0o777); err == nil {
			dir, err = beneath(int(parent.Fd()), filepath.Base(path))
		}
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(dir.fd), path), nil
}

type streamExporter struct {
	*exporter
	stream streamReader
	// carried counts the files that are skipped too, so that the stream has an end.
	carried budget
}

// receive consumes one entry. why says why it was skipped, and err why the stream can go no further.
func (e *streamExporter) receive(h header, to int, name, path string) (why, err error) {
	if why = h.check(path); why == nil {
		why = e.admit(h.Type, to, name, path)
	}
	if why != nil {
		return why, e.discard(h)
	} else if h.Type == File {
		return e.receiveFile(h, to, name, path)
	}
	dir, why := beneath(to, name)
	if why != nil {
		return why, e.discard(h)
	}
	defer dir.close()
	for {
		child, err := e.next()
		if err != nil || child.End {
			return nil, err
		}
		inner := join(path, string(child.Name))
		why, err := e.receive(child, dir.fd, string(child.Name), inner)
		if err != nil {
			return nil, err
		}
		e.noteSkipped(inner, why)
	}
}

func (e *streamExporter) receiveFile(h header, to int, name, path string) (why, err error) {
	if e.carried.spend(h.Size) != nil {
		return nil, errGarbled
	}
	content := &io.LimitedReader{R: e.stream, N: h.Size}
	why = e.file(to, name, path, h.Mode, h.Size, func(w io.Writer) (string, int64, error) {
		hash := sha256.New()
		err := copyExactly(io.MultiWriter(hash, w), content, h.Size)
		return hex.EncodeToString(hash.Sum(nil)), h.Size, err
	})
	if err := copyExactly(io.Discard, content, content.N); err != nil {
		return nil, err
	}
	return why, nil
}

func (e *streamExporter) next() (header, error) {
	h, err := e.stream.next(false)
	if !h.End {
		e.count++
	}
	if e.count > maxOutputs {
		return h, fmt.Errorf("there are more than %d files and folders; pack them in an archive", maxOutputs)
	}
	return h, err
}

// discard reads past an entry, and all that it holds. It does not recurse, since the sender chooses the depth.
func (e *streamExporter) discard(h header) (err error) {
	for depth := 0; err == nil; h, err = e.next() {
		switch {
		case h.End:
			depth--
		case h.Problem != "":
		case h.Type == Folder:
			depth++
		case h.Type == File:
			if e.carried.spend(h.Size) != nil {
				return errGarbled
			} else if err := copyExactly(io.Discard, e.stream, h.Size); err != nil {
				return err
			}
		}
		if depth <= 0 {
			return nil
		}
	}
	return err
}
