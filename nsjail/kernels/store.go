// Package kernels stores and chooses the kernels that microVM guests boot.
//
// Each is a tree of a [store.Store], named by its release:
//
//	kernel.json            its record
//	guest/vmlinux          a bare ELF
//	guest/modules/NAME.ko  unpacked
//
// Anyone who can reach guest/ can read it, since root's sandbox runs as another user.
//
// It is not an API, and may change in any release. Use package nsjail.
package kernels

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/store"
)

// Version is that of the store's format.
const Version = 1

// Image is the kernel's file in [Kernel.Dir].
const Image = "vmlinux"

// ModuleFile is a module's file in [Kernel.Dir].
func ModuleFile(name string) string { return "modules/" + name + ".ko" }

const guestDir = "guest"

// A Kernel is one that a guest can boot.
type Kernel struct {
	// Release is what uname -r prints in the guest.
	Release string `json:"release"`
	// Dir holds [Image] and each [ModuleFile]. It is empty while an installed kernel awaits [Kernel.Unpack].
	Dir string `json:"-"`
	// Modules are the drivers that are not built in, each after those that it depends on.
	Modules []string `json:"modules"`
	// Depends gives the modules that each module uses.
	Depends map[string][]string `json:"depends,omitempty"`
	// Installed is the host's own file, if the kernel was found there and not imported.
	Installed string `json:"installed,omitempty"`
	// Stamp tells when that file has been replaced, as an upgrade may do without changing the release.
	Stamp string `json:"stamp,omitempty"`

	Version int             `json:"version"`
	Created time.Time       `json:"created"`
	Files   map[string]File `json:"files"`
}

// A File is what the record says of one in [Kernel.Dir].
type File struct {
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`
	SHA256   string    `json:"sha256"`
}

// ModulesFor returns the modules to load, in order, for some drivers. Those that are built in need none.
func (k *Kernel) ModulesFor(drivers ...string) []string {
	needed := slices.Clone(drivers)
	for _, name := range slices.Backward(k.Modules) {
		if slices.Contains(needed, name) {
			needed = append(needed, k.Depends[name]...)
		}
	}
	return slices.DeleteFunc(slices.Clone(k.Modules), func(name string) bool { return !slices.Contains(needed, name) })
}

// storeOf returns a store that may not exist yet.
func storeOf(folder state.Folder) (store.Store, error) {
	dir, err := folder.Path()
	return store.Store{Dir: dir, Kind: "kernel"}, err
}

func (k *Kernel) folder() state.Folder {
	if k.Installed != "" {
		return state.UnpackedKernels
	}
	return state.Kernels
}

// read returns the kernel that has a name now. If there is none, the error is [fs.ErrNotExist].
func read(s store.Store, release string) (*Kernel, error) {
	tree, err := s.Find(release)
	if err != nil {
		return nil, err
	}
	k := &Kernel{Dir: path.Join(tree, guestDir)}
	text, err := os.ReadFile(s.Record(tree))
	if err == nil {
		err = json.Unmarshal(text, k)
	}
	if k.Version > Version {
		return nil, fmt.Errorf("the kernel %s is in format %d, from a later release; upgrade jail", release, k.Version)
	} else if err == nil && (k.Release != release || !k.isWellFormed()) {
		err = errors.New("its record is malformed")
	}
	if err != nil {
		return nil, damaged(release, err)
	}
	return k, nil
}

func (k *Kernel) isWellFormed() bool {
	_, hasImage := k.Files[Image]
	isAmiss := func(module string) bool {
		_, listed := k.Files[ModuleFile(module)]
		return !listed || strings.Contains(module, "/")
	}
	return k.Version > 0 && hasImage && len(k.Files) == 1+len(k.Modules) && !slices.ContainsFunc(k.Modules, isAmiss)
}

// damaged does not wrap the cause, lest a missing file pass for a missing kernel.
func damaged(release string, cause error) error {
	return errors.New("the kernel " + release + " is damaged (" + cause.Error() + "); import it again, or remove it with jailctl kernel rm " + release)
}

// Check refuses a kernel whose files are not as they were stored.
func (k *Kernel) Check() error {
	for name, want := range k.Files {
		if err := want.check(path.Join(k.Dir, name)); err != nil {
			return damaged(k.Release, err)
		}
	}
	return nil
}

// check reads a file only if its time has changed, since hashing a kernel can take as long as booting it.
func (f File) check(name string) error {
	info, err := os.Lstat(name)
	if err != nil {
		return err
	} else if info.Mode().IsRegular() && info.Size() == f.Size {
		if info.ModTime().Equal(f.Modified) {
			return nil
		} else if now, err := describe(name); err != nil || now.SHA256 == f.SHA256 {
			return err
		}
	}
	return errors.New(path.Base(name) + " has changed")
}

func describe(name string) (File, error) {
	file, err := os.Open(name)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return File{}, err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return File{info.Size(), info.ModTime().UTC(), hex.EncodeToString(sum.Sum(nil))}, err
}

// Lock keeps the kernel's files in place until release is called, even if it is removed or replaced.
func (k *Kernel) Lock() (release func(), err error) {
	s, err := storeOf(k.folder())
	if err != nil {
		return nil, err
	}
	return s.Lock(path.Dir(k.Dir), k.Release)
}

// Save stores a kernel in place of any of the same release, and completes k. files are those of [Kernel.Dir].
func (k *Kernel) Save(files map[string][]byte) (err error) {
	if _, err := k.folder().Make(); err != nil {
		return err
	}
	s, _ := storeOf(k.folder())
	draft, err := s.NewDraft()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, draft.Close()) }()
	k.Dir, k.Version, k.Created, k.Files = path.Join(draft.Tree, guestDir), Version, time.Now().UTC(), map[string]File{}
	for _, dir := range []string{k.Dir, path.Join(k.Dir, "modules")} {
		if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil { // whatever the umask
			return err
		}
	}
	for name, content := range files {
		file := path.Join(k.Dir, name)
		// An old time, since a write within the clock's tick would leave a new one as it was.
		if err := errors.Join(os.WriteFile(file, content, 0o644), os.Chmod(file, 0o644), os.Chtimes(file, time.Time{}, k.Created.Add(-time.Minute))); err != nil {
			return err
		} else if k.Files[name], err = describe(file); err != nil {
			return err
		}
	}
	text, _ := json.Marshal(k) // none of its fields can fail
	if err := draft.WriteRecord(text); err != nil {
		return err
	} else if err := draft.Sync(); err != nil {
		return err
	}
	return draft.Commit(k.Release)
}

// Remove takes away an imported kernel, damaged or not, or else the unpacked copy of an installed one.
// Its files stay while a guest uses them.
func Remove(release string) error {
	for _, folder := range []state.Folder{state.Kernels, state.UnpackedKernels} {
		s, err := storeOf(folder)
		if err == nil {
			err = s.Remove(release)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errors.New("jail stores no kernel " + strconv.Quote(release) + "; jailctl kernel ls lists them, and apt removes an installed one")
}
