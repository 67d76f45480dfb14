package rootfs

import (
	"io/fs"
	"os"
	"path"
	"strings"
)

// systemFolders hold the host's programs and libraries.
var systemFolders = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"}

// etcAllowed is what toolchains need from /etc. Nothing here may hold a
// credential, which rules out gitconfig, pip.conf, npmrc, ssl/private and
// Maven's settings.xml. A final * matches any ending.
var etcAllowed = []string{
	// Finding programs and libraries.
	"alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "ld-musl-*",
	// Facts about the system.
	"os-release", "localtime", "protocols", "services", "mime.types", "fonts",
	// Public certificates and cipher settings.
	"ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates/extracted", "crypto-policies",
	"pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/ca-trust/extracted", "pki/java",
	// What files under /usr link to or cannot start without.
	"java*", "maven/m2.conf", "maven/logging", "R", "php", "mono", "texmf", "ImageMagick-*",
	"matplotlibrc", "ocamlfind.conf", "groff",
}

// HostSystem lists the host's system folders and the allowed part of its /etc.
func HostSystem() []Entry {
	entries := make([]Entry, 0, 64)
	for _, folder := range systemFolders {
		entries = appendHost(entries, folder)
	}
	var names []string
	if etc, err := os.Open("/etc"); err == nil {
		names, _ = etc.Readdirnames(-1)
		etc.Close()
	}
	for _, allowed := range etcAllowed {
		top, rest, _ := strings.Cut(allowed, "/")
		prefix, open := strings.CutSuffix(top, "*")
		for _, name := range names {
			if name == top || open && strings.HasPrefix(name, prefix) {
				entries = appendHost(entries, path.Join("/etc", name, rest))
			}
		}
	}
	return entries
}

// appendHost adds a host path if it exists. A link into the system folders
// stays a link, which is cheaper than a mount and keeps its text.
func appendHost(entries []Entry, name string) []Entry {
	info, err := os.Lstat(name)
	if err == nil && info.Mode()&fs.ModeSymlink != 0 {
		target, _ := os.Readlink(name)
		absolute := target
		if !path.IsAbs(target) {
			absolute = path.Join(path.Dir(name), target)
		}
		if Holder(entries, absolute) != nil {
			return append(entries, Entry{Kind: Link, Path: name, Text: target})
		}
		info, err = os.Stat(name)
	}
	if err != nil {
		return entries
	}
	return append(entries, Entry{Kind: System, Path: name, Dir: info.IsDir()})
}

// KernelFiles lists a fresh /proc and /dev.
func KernelFiles() []Entry {
	return []Entry{
		{Kind: Proc, Path: "/proc", Dir: true},
		// Keyrings have no namespace, so this would list the caller's keys.
		{Kind: Mask, Path: "/proc/keys"},
		{Kind: Device, Path: "/dev/null"},
		{Kind: Device, Path: "/dev/zero"},
		{Kind: Device, Path: "/dev/full"},
		{Kind: Device, Path: "/dev/random"},
		{Kind: Device, Path: "/dev/urandom"},
		{Kind: Device, Path: "/dev/tty"},
		{Kind: Terminals, Path: "/dev/pts", Dir: true},
		{Kind: Link, Path: "/dev/ptmx", Text: "pts/ptmx"},
		{Kind: Link, Path: "/dev/fd", Text: "/proc/self/fd"},
		{Kind: Link, Path: "/dev/stdin", Text: "/proc/self/fd/0"},
		{Kind: Link, Path: "/dev/stdout", Text: "/proc/self/fd/1"},
		{Kind: Link, Path: "/dev/stderr", Text: "/proc/self/fd/2"},
		{Kind: Link, Path: "/etc/mtab", Text: "/proc/self/mounts"},
	}
}
