package gitdir

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jail/jail/rootfs/git"
)

const (
	// maxInflated bounds all that one store inflates, since a small pack can stand for any amount.
	maxInflated = 8 << 30
	// maxFolders bounds a store's own folder and its alternates.
	maxFolders = 16
)

var (
	errMisnamed = errors.New("its content does not match its name")
	errTooMuch  = fmt.Errorf("there are more than %d GiB of objects to read", maxInflated>>30)
)

// kinds are the types of object, by their number in a pack.
var kinds = []string{1: "commit", 2: "tree", 3: "blob", 4: "tag"}

type Store struct {
	files   Files
	hash    git.Hash
	folders []string
	packs   []*pack

	inflated int64
	// inflater and buffer are reused, since making them costs more than reading most objects.
	inflater io.ReadCloser
	buffer   *bufio.Reader
	cache    map[place]object
	cached   int
}

type object struct {
	kind    string
	content []byte
}

// OpenStore opens an objects folder and its alternates. What cannot be read counts as missing, as it does for git.
func OpenStore(files Files, folder string, h git.Hash) *Store {
	s := &Store{files: files, hash: h, folders: []string{folder}, buffer: bufio.NewReader(nil), cache: map[place]object{}}
	for i := 0; i < len(s.folders); i++ {
		folder := s.folders[i]
		alternates, _ := ReadFile(files, folder+"/info/alternates")
		for other := range strings.Lines(string(alternates)) {
			other = strings.TrimSpace(other)
			if !path.IsAbs(other) {
				other = path.Join(folder, other)
			}
			other, err := filepath.EvalSymlinks(other)
			if err == nil && !slices.Contains(s.folders, other) && len(s.folders) < maxFolders {
				s.folders = append(s.folders, other)
			}
		}
		names, _ := files.List(folder + "/pack")
		for _, name := range names {
			if base, isIndex := strings.CutSuffix(name, ".idx"); isIndex {
				s.addPack(folder + "/pack/" + base)
			}
		}
	}
	return s
}

func (s *Store) Close() {
	for _, p := range s.packs {
		p.index.Close()
		p.data.Close()
	}
}

func (s *Store) findPacked(id git.ID) (place, bool) {
	for _, p := range s.packs {
		if offset, found := p.find(id); found {
			return place{p, offset}, true
		}
	}
	return place{}, false
}

func (s *Store) openLoose(id git.ID) (File, error) {
	name := id.String()
	for _, folder := range s.folders {
		if file, err := s.files.Open(folder + "/" + name[:2] + "/" + name[2:]); !errors.Is(err, fs.ErrNotExist) {
			return file, err
		}
	}
	return nil, errors.New("it is missing")
}

func (s *Store) Has(id git.ID) bool {
	if _, found := s.findPacked(id); found {
		return true
	}
	file, err := s.openLoose(id)
	if err == nil {
		file.Close()
	}
	return err == nil
}

func (s *Store) read(id git.ID) (o object, err error) {
	if at, found := s.findPacked(id); found {
		o, err = s.readPacked(at, 0)
		return o, about("object "+id.Short(), err)
	}
	file, err := s.openLoose(id)
	if err == nil {
		defer file.Close()
		var size int64
		if o.kind, size, err = s.startLoose(file); err == nil {
			o.content, err = s.inflateAll(size)
		}
	}
	return o, about("object "+id.Short(), err)
}

// VerifyLoose checks that a file holds the object id, and nothing else. Git checks out a blob without doing so.
func (s *Store) VerifyLoose(name string, id git.ID) error {
	file, err := s.files.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	kind, size, err := s.startLoose(file)
	if err != nil {
		return err
	}
	if err := s.verifyStream(kind, size, id); err != nil {
		return err
	}
	if _, err := s.buffer.ReadByte(); err != io.EOF {
		return git.ErrMalformed
	}
	return nil
}

// verifyStream hashes what the inflater gives, of any size.
func (s *Store) verifyStream(kind string, size int64, id git.ID) error {
	found, err := s.hash.Name(kind, size, func(w io.Writer) error { return s.inflateTo(w, size) })
	if err == nil && found != id {
		return errMisnamed
	}
	return err
}

// startLoose leaves the inflater at a loose object's content.
func (s *Store) startLoose(file File) (kind string, size int64, err error) {
	if err := s.startInflating(file, 0); err != nil {
		return "", 0, err
	}
	var header []byte
	for next := []byte{1}; next[0] != 0; header = append(header, next[0]) {
		if _, err := io.ReadFull(s.inflater, next); err != nil || len(header) > 32 {
			return "", 0, git.ErrMalformed
		}
	}
	kind, digits, _ := strings.Cut(string(header[:len(header)-1]), " ")
	size, _ = strconv.ParseInt(digits, 10, 64)
	if size < 0 || digits != strconv.FormatInt(size, 10) || !slices.Contains(kinds[1:], kind) {
		return "", 0, git.ErrMalformed
	}
	return kind, size, nil
}

func (s *Store) startInflating(file File, offset int64) (err error) {
	s.buffer.Reset(io.NewSectionReader(file, offset, file.Size()-offset))
	if s.inflater == nil {
		s.inflater, err = zlib.NewReader(s.buffer)
	} else {
		err = s.inflater.(zlib.Resetter).Reset(s.buffer, nil)
	}
	if err != nil {
		return git.ErrMalformed
	}
	return nil
}

// spend rounds a small object up, so that many empty ones reach the bound too.
func (s *Store) spend(size int64) error {
	if size > maxInflated-s.inflated {
		return errTooMuch
	}
	s.inflated += max(size, 512)
	return nil
}

// inflateTo copies out the rest of a stream, which must be size bytes.
func (s *Store) inflateTo(w io.Writer, size int64) error {
	if err := s.spend(size); err != nil {
		return err
	}
	if n, err := io.Copy(w, io.LimitReader(s.inflater, size+1)); err != nil || n != size {
		return git.ErrMalformed
	}
	return nil
}

func (s *Store) inflateAll(size int64) ([]byte, error) {
	if size > git.MaxInMemory {
		return nil, git.ErrTooLarge
	}
	var content bytes.Buffer
	err := s.inflateTo(&content, size)
	return content.Bytes(), err
}
