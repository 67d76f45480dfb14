package workspace

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const maxOutputs = 100_000

var (
	errLink      = errors.New("it is a link")
	errInTheWay  = errors.New("something of another type has its name on the host")
	errProtected = errors.New("it would replace jail or jailctl, their rules or records, a credential, or git's hooks or config")
	errGitFolder = errors.New("it would alter a repository; review such changes with --cow and --keep")
)

// An Export brings regular files and folders back to the host.
type Export struct {
	// The files are at Path beneath Base. Name is what the program called that folder.
	Base       *os.File
	Path, Name string
	// To is the host's folder.
	To *os.File
	// MaxBytes bounds the files together; 0 lifts the bound.
	MaxBytes int64
	// Protected picks the paths, relative to To, that must stay as they are.
	Protected func(path string) bool
	// Done is told of each file that came back.
	Done func(path string, size int64, sha256 string)
}

// Run returns a line for each file that it skipped. An error is a failure to write to the host.
func (x Export) Run() (skipped []string, err error) {
	e := newExporter(x)
	err = visitUntrusted(int(x.Base.Fd()), x.Path, func(top *entry) error {
		if top == nil {
			return nil
		}
		return e.folder(top, int(x.To.Fd()), "")
	})
	return e.omitted.list(), errors.Join(err, e.failure)
}

type exporter struct {
	Export
	budget    budget
	count     int
	temporary string
	omitted   omissions
	failure   error
	// innerName gives what the program called a path.
	innerName func(path string) string
}

func newExporter(x Export) *exporter {
	return &exporter{
		Export: x, budget: budget{limit: x.MaxBytes}, temporary: fmt.Sprintf(".jail-%016x", rand.Uint64()),
		innerName: func(path string) string { return join(x.Name, path) },
	}
}

func (e *exporter) folder(from *entry, to int, path string) error {
	names, err := from.names()
	for _, name := range names {
		inner := join(path, name)
		if !e.omitted.within(&e.count, maxOutputs, e.innerName(inner)) {
			break
		}
		e.noteSkipped(inner, e.export(from.fd, to, name, inner))
	}
	return err
}

// within counts a path, and reports whether it is among the first limit. It notes the first that is not.
func (o *omissions) within(count *int, limit int, path string) bool {
	*count++
	if *count == limit+1 {
		o.lines = append(o.lines, fmt.Sprintf("%s was left behind: it and all after it are past the first %d files and folders; pack them in an archive", path, limit))
	}
	return *count <= limit
}

// noteSkipped does nothing if why is nil. An errno comes from the host, and fails the export.
func (e *exporter) noteSkipped(path string, why error) {
	if why == nil {
		return
	}
	e.omitted.add(e.innerName(path), why)
	if _, ours := errors.AsType[unix.Errno](why); ours && e.failure == nil {
		e.failure = PathError("write", join(e.To.Name(), path), why)
	}
}

// checkExportable refuses what never leaves a sandbox.
func checkExportable(kind, path string) error {
	switch {
	case kind == Link:
		return errLink
	case kind != File && kind != Folder:
		return errSpecial
	case tooDeep(path):
		return errTooDeep
	}
	return nil
}

func (e *exporter) export(dir, to int, name, path string) error {
	from, err := openUntrusted(dir, name)
	if err != nil {
		return err
	}
	defer from.close()
	if err := e.admit(from.kind(), to, name, path); err != nil {
		return err
	} else if from.kind() == File {
		return e.file(to, name, path, from.stat.Mode, from.stat.Size, from.copyTo)
	}
	inner, err := beneath(to, name)
	if err != nil {
		return err
	}
	defer inner.close()
	return e.folder(from, inner.fd, path)
}

// admit decides whether a file or folder may have a name in the host's folder to. It makes a folder that is missing.
func (e *exporter) admit(kind string, to int, name, path string) error {
	if err := checkExportable(kind, path); err != nil {
		return err
	}
	var there entry
	err := unix.Fstatat(to, name, &there.stat, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil && err != unix.ENOENT {
		return err
	}
	switch taken := err == nil; {
	case e.Protected(path):
		return errProtected
	case taken && strings.EqualFold(name, ".git"):
		return errGitFolder
	case taken && there.kind() != kind:
		return errInTheWay
	case !taken && kind == Folder:
		return unix.Mkdirat(to, name, 0o777)
	}
	return nil
}

// file replaces any earlier one whole, or not at all.
func (e *exporter) file(to int, name, path string, mode uint32, size int64, copyTo func(io.Writer) (sum string, size int64, err error)) error {
	if err := e.budget.spend(size); err != nil {
		return err
	}
	file, err := CreateFile(to, e.temporary, mode&0o777|0o600)
	if err != nil {
		return err
	}
	sum, size, err := copyTo(file)
	if err = errors.Join(err, file.Close()); err == nil {
		err = unix.Renameat(to, e.temporary, to, name)
	}
	if err != nil {
		_ = unix.Unlinkat(to, e.temporary, 0)
		return err
	}
	e.Done(path, size, sum)
	return nil
}
