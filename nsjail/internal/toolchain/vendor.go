package toolchain

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/rootfs"
)

// commonFolders hold the programs or files of many, and so belong to none of them.
var commonFolders = strings.Fields("bin .bin sbin shims desktop documents downloads projects code dev src work tmp opt srv mnt var etc")

// vendorFolder returns the folder that a vendor's program keeps its other files in, or "". program is as it was found, and file resolved.
//
// That is the file's own folder, if it is under /opt, or the caller has installed it by putting it on PATH or by
// a symlink to the file. What lies in a repository is someone's work, and no installation.
func (t *finder) vendorFolder(program, file, untrusted string) string {
	folder, inOpt := path.Dir(file), rootfs.Within(file, "/opt")
	if inOpt && path.Base(folder) == "bin" {
		folder = path.Dir(folder)
	}
	installed := inOpt || isOnPath(folder) || hostfs.ResolveExisting(path.Dir(program)) != folder
	if untrusted != "" || !installed || t.inSystem(file) || slices.Contains(t.ShownAt(file), file) || slices.Contains(commonFolders, strings.ToLower(path.Base(folder))) {
		return ""
	}
	// Up to a home folder, which may be a repository of dotfiles.
	for dir := folder; ; dir = path.Dir(dir) {
		if source, err := rootfs.Resolve(dir); err != nil || t.places.Objection(source) != "" {
			if dir == folder {
				return ""
			}
			return folder
		} else if t.Host.Exists(dir + "/.git") {
			return ""
		}
	}
}

func isOnPath(folder string) bool {
	return slices.ContainsFunc(filepath.SplitList(os.Getenv("PATH")), func(entry string) bool {
		return path.IsAbs(entry) && hostfs.ResolveExisting(entry) == folder
	})
}
