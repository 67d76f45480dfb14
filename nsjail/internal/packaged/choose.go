package packaged

import (
	"bytes"
	"crypto/md5"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

const (
	// maxCompared bounds a file that is compared with the packages' digests.
	maxCompared = 16 << 20
	// maxCopied bounds all the other files together.
	maxCopied = 1 << 30
	maxDepth  = 16
)

// public are copied whoever wrote them, since none is a place for credentials.
var public = []string{
	// The package database, but for what rootfs mounts.
	databaseDir + "/status", databaseDir + "/arch", databaseDir + "/diversions", databaseDir + "/statoverride", databaseDir + "/alternatives/*",
	// Tables and settings without which programs fail, and which administrators do edit.
	"/etc/ld.so.conf", "/etc/ld.so.conf.d/*.conf", "/etc/services", "/etc/protocols", "/etc/mime.types", "/etc/os-release",
	"/etc/papersize", "/etc/timezone", "/etc/fonts/fonts.conf", "/etc/java*/security/java.security",
	// Indexes of /usr, which are also refreshed when dpkg is not running.
	"/var/cache/fontconfig/*.cache-*", "/var/cache/man/index.db",
}

// generated are copied if dpkg's scripts wrote them, although no symlink under /usr leads there.
var generated = []string{
	"/etc/shells", "/etc/xml/catalog", "/etc/xml/*.xml", "/etc/sgml/*.cat", "/var/lib/sgml-base/supercatalog", "/etc/texmf/web2c/texmf.cnf",
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// leftOut stay out even as they were shipped.
var leftOut = []string{
	"/etc/profile", // it would have a login shell replace the sandbox's PATH
	"/etc/ssh",     // so that nobody need ask which of its files are there
	"/etc/ssl/private",
	// rootfs mounts these.
	"/etc/alternatives", "/etc/ssl/certs", databaseDir + "/info",
}

// A chooser copies, of what anyone may read:
//
//   - the folders that a package has;
//   - the files there whose content is that of a file in some package, or one that a package gave to ucf(1);
//   - the [public] files;
//   - what dpkg's scripts generated in a folder of /var that a packaged symlink under /usr leads into, or among the [generated];
//   - the symlinks that lead to any of those, or into /usr.
type chooser struct {
	*database
	to       string
	shown    map[string]bool
	symlinks []string
	copied   int64
}

func (c *chooser) copyFolder(dir string) error {
	if err := makeFolder(c.to + dir); err != nil {
		return err
	}
	c.shown[dir] = true
	entries, _ := os.ReadDir(c.root + dir)
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		info, err := entry.Info()
		switch {
		case err != nil, slices.Contains(leftOut, name):
			continue
		case info.Mode()&fs.ModeSymlink != 0:
			c.symlinks = append(c.symlinks, name)
		case info.Mode().IsRegular():
			err = c.copyFile(name)
		case info.IsDir() && info.Mode()&0o005 == 0o005 && strings.Count(name, "/") < maxDepth && c.entersFolder(name, info):
			err = c.copyFolder(name)
		}
		if err != nil {
			return err
		}
	}
	if !c.listed[dir] && !slices.Contains(rootfs.Merged, dir) && os.Remove(c.to+dir) == nil {
		delete(c.shown, dir) // it held nothing to show, and even its name may be the administrator's
	}
	return nil
}

func (c *chooser) entersFolder(name string, info fs.FileInfo) bool {
	return c.listed[name] || c.isLinkedInto(name) && c.isInstallers(info)
}

func (c *chooser) isInstallers(info fs.FileInfo) bool {
	return info.Sys().(*syscall.Stat_t).Uid == c.owner && info.Mode()&0o002 == 0
}

// copyFile judges the file that it has open, since a service may be replacing it.
func (c *chooser) copyFile(name string) error {
	isPublic, mayBeGenerated := matchesAny(public, name), c.isLinkedInto(name) || matchesAny(generated, name)
	// In /var only a package's own file is compared, since services keep much there.
	compared := c.listed[name] || rootfs.Within(name, "/etc")
	if !isPublic && !compared && !mayBeGenerated {
		return nil
	}
	file, err := os.OpenFile(c.root+name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil // it has gone, or is private
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Mode()&0o004 == 0 {
		return err
	}
	content := io.LimitReader(file, info.Size())
	switch {
	case isPublic, mayBeGenerated && c.isInstallers(info) && c.wasInstalling(info.ModTime()):
		if c.copied += info.Size(); c.copied > maxCopied {
			return errors.New("the packages have generated more than 1 GiB in /var")
		}
	case compared && info.Size() <= maxCompared:
		text, err := io.ReadAll(content)
		// Any empty file has the content of a packaged one, and its name alone may say something.
		if err != nil || !c.digests[md5.Sum(text)] || len(text) == 0 && !c.listed[name] {
			return err
		}
		content = bytes.NewReader(text)
	default:
		return nil
	}
	c.shown[name] = true
	return writeCopy(c.to+name, content, info)
}

// copySymlinks comes last, since it goes by what is shown.
func (c *chooser) copySymlinks() error {
	for _, name := range c.symlinks {
		text, err := os.Readlink(c.root + name)
		target := c.resolve(name)
		if err != nil || !c.shown[path.Dir(name)] || !c.shown[target] && !rootfs.Within(target, "/usr") {
			continue
		}
		if err := os.Symlink(text, c.to+name); err != nil {
			return err
		}
	}
	return nil
}
