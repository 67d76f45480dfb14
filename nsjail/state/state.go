// Package state says where jail keeps what outlives a run.
//
// It is not an API, and may change in any release. Use package nsjail.
package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// A Kind is one of the XDG folders. With JAIL_HOME set, all are that folder.
type Kind int

const (
	State   Kind = iota // the log and kept changes
	Data                // images
	Cache               // what can be made again
	Runtime             // sockets
)

// A Folder is a name in the folder of its Kind.
type Folder struct {
	Kind Kind
	Name string
}

// Every folder that jail keeps.
var (
	Log       = Folder{State, "log"}
	Kept      = Folder{State, "kept"}
	Pending   = Folder{State, "pending"} // changes whose run is still going, or was killed
	Partial   = Folder{State, "partial"} // changes that are being stored or removed
	Layers    = Folder{State, "layers"}  // upper layers of runs that keep nothing, before Linux 6.6
	Trees     = Folder{State, "trees"}   // a record of each host folder that a program could change
	Images    = Folder{Data, "images"}
	Snapshots = Folder{Data, "snapshots"}
	Caches    = Folder{State, "caches"} // what --cache keeps; a run's new layer is renamed into it, so both are on one disk
	Filters   = Folder{Cache, "seccomp"}
	Modules   = Folder{Cache, "wasm"}
	Packaged  = Folder{Cache, "packaged"} // copies of what the host's packages put in /etc and /var
	Sessions  = Folder{Runtime, "sessions"}
)

// Dir returns jail's folder of a kind, which may not exist yet.
func Dir(kind Kind) (string, error) {
	if home := os.Getenv("JAIL_HOME"); home != "" {
		return filepath.Abs(home)
	}
	variable := [...]string{"XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"}[kind]
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Join(dir, "jail"), nil
	}
	home := os.Getenv("HOME")
	if !filepath.IsAbs(home) {
		return "", errors.New("jail has nowhere to keep its files; set HOME or JAIL_HOME")
	}
	return filepath.Join(home, [...]string{".local/state", ".local/share", ".cache", ".local/state"}[kind], "jail"), nil
}

// Path returns the folder's path, which may not exist yet.
func (f Folder) Path() (string, error) {
	// It is slow to make, so runs that each have a JAIL_HOME of their own can have it in common.
	if dir := os.Getenv("JAIL_PACKAGED"); f == Packaged && dir != "" {
		return filepath.Abs(dir + "/jail-packaged-" + strconv.Itoa(os.Geteuid()))
	}
	dir, err := Dir(f.Kind)
	return filepath.Join(dir, f.Name), err
}

// Make is like Path, but creates the folder if need be, so that only the user can enter it.
func (f Folder) Make() (string, error) {
	dir, err := f.Path()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("%w; set JAIL_HOME to a folder that you can write", err)
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(dir, &stat); err != nil {
		return "", &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	if int(stat.Uid) != os.Geteuid() {
		return "", errors.New(dir + " belongs to uid " + strconv.Itoa(int(stat.Uid)) + "; set JAIL_HOME to a folder of your own")
	}
	if stat.Mode&0o077 != 0 {
		err = os.Chmod(dir, 0o700)
	}
	return dir, err
}

// LogLockOffset gives the byte of the log that a run locks while it lasts. It is never byte 0, which guards rotation.
func LogLockOffset(id string) int64 {
	number, _ := strconv.ParseUint(id, 16, 64)
	return int64(number>>2 | 1)
}
