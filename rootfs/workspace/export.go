package workspace

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const maxOutputs = 100_000

var (
	errLink      = errors.New("it is a link")
	errTooMany   = errors.New("it and all after it are past the first " + strconv.Itoa(maxOutputs) + " files and folders; pack them in an archive")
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
	e := &exporter{Export: x, budget: budget{limit: x.MaxBytes}, temporary: fmt.Sprintf(".jail-%016x", rand.Uint64())}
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
}

func (e *exporter) folder(from *entry, to int, path string) error {
	names, err := from.names()
	for _, name := range names {
		inner := join(path, name)
		e.count++
		if e.count > maxOutputs {
			if e.count == maxOutputs+1 {
				e.omitted.lines = append(e.omitted.lines, join(e.Name, inner)+" was left behind: "+errTooMany.Error())
			}
			break
		}
		if err := e.export(from.fd, to, name, inner); err != nil {
			e.omitted.add(join(e.Name, inner), err)
			if _, ours := errors.AsType[unix.Errno](err); ours && e.failure == nil {
				e.failure = PathError("write", join(e.To.Name(), inner), err)
			}
		}
	}
	return err
}

func (e *exporter) export(dir, to int, name, path string) error {
	from, err := openUntrusted(dir, name)
	if err != nil {
		return err
	}
	defer from.close()
	var there unix.Stat_t
	err = unix.Fstatat(to, name, &there, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil && err != unix.ENOENT {
		return err
	}
	taken := err == nil
	switch kind := from.kind(); {
	case kind == Link:
		return errLink
	case kind == Special:
		return errSpecial
	case tooDeep(path):
		return errTooDeep
	case e.Protected(path):
		return errProtected
	case taken && strings.EqualFold(name, ".git"):
		return errGitFolder
	case taken && there.Mode&unix.S_IFMT != from.stat.Mode&unix.S_IFMT:
		return errInTheWay
	case kind == File:
		return e.file(from, to, name, path)
	case !taken:
		if err := unix.Mkdirat(to, name, 0o777); err != nil {
			return err
		}
	}
	inner, err := beneath(to, name)
	if err != nil {
		return err
	}
	defer inner.close()
	return e.folder(from, inner.fd, path)
}

// file replaces any earlier one whole, or not at all.
func (e *exporter) file(from *entry, to int, name, path string) error {
	if err := e.budget.spend(from.stat.Size); err != nil {
		return err
	}
	file, err := CreateFile(to, e.temporary, from.stat.Mode&0o777|0o600)
	if err != nil {
		return err
	}
	sum, size, err := from.copyTo(file)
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
