// Package rootfs plans and builds a sandbox's root.
//
// A Plan is a list of entries. It yields the steps of a script, which PID 1 walks
// in a new mount namespace. They first mount one tmpfs, called the stage. That
// holds all the scratch space, and the skeleton: the root's folders, generated
// files and mount points. The root is a read-only overlay of the skeleton, with
// everything else mounted on it.
//
// It is not an API, and may change in any release. Use package nsjail.
package rootfs

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A Plan is a root. Later entries cover earlier ones.
type Plan struct {
	Entries []Entry
	// Base, if set, is an image that lies beneath the skeleton. Upper, if set,
	// makes the root writable: it is a folder that holds "upper" and "work".
	Base, Upper Source
	// Layers, if set, is a folder that takes the stage's place for the upper
	// layers of the Overlay entries, and for the entries that are OnDisk.
	Layers Source
	// ScratchBytes bounds all the scratch space together; 0 lifts the bound.
	ScratchBytes int64
	// VisiblePins keeps the Writable pins above their shares, for an engine that
	// binds each share anew and so would leave covered mounts behind.
	VisiblePins bool
}

type Entry struct {
	Kind Kind
	// Path is absolute and clean.
	Path     string
	Text     string
	Source   Source
	Dir      bool
	Writable bool
	// OnDisk puts a Scratch or Copy entry's files in the plan's Layers.
	OnDisk bool
}

func (e Entry) String() string {
	mode := "read-only"
	if e.Writable {
		mode = "writable"
	}
	what := [...]string{
		File:      "generated file",
		Link:      "link to " + e.Text,
		System:    "the host's, read-only",
		Device:    "device",
		Proc:      "fresh proc",
		Terminals: "fresh devpts",
		Scratch:   "scratch, writable",
		Share:     "share of " + e.Source.Path + ", " + mode,
		Pin:       "held in place, " + mode,
		Mask:      "hidden",
		Overlay:   "copy-on-write share of " + e.Source.Path,
		Copy:      "private copy of " + e.Source.Path,
	}[e.Kind]
	if e.Kind == Mask && (e.Text != "" || e.Writable) {
		what = "a filtered copy, " + mode
	}
	if e.OnDisk {
		what += ", on disk"
	}
	return fmt.Sprintf("%-28s %s", e.Path, what)
}

type Kind int

const (
	// File is a generated file that holds Text.
	File Kind = iota
	// Link is a symbolic link to Text.
	Link
	// System is the host's own file or folder of the same path, read-only.
	System
	// Device is the host's device of the same path.
	Device
	// Proc is a fresh /proc.
	Proc
	// Terminals is a fresh /dev/pts.
	Terminals
	// Scratch is an empty writable folder on the stage.
	Scratch
	// Share is Source, from the host.
	Share
	// Pin bind-mounts what is already at the path on itself, so that it cannot
	// be renamed or removed, nor changed unless Writable. That may be a symlink.
	Pin
	// Mask covers what is at the path, if anything, with an empty folder or with
	// a file that holds Text. Changes to a Writable one never reach the host.
	Mask
	// Overlay is Source, copy-on-write. Its upper layer is at [UpperPath].
	Overlay
	// Copy is a Scratch folder that the supervisor fills from Source.
	Copy
)

// A Source is a host file or folder, known by its inode so that what gets
// mounted is what was checked.
type Source struct {
	// Path is absolute and passes through no symlink.
	Path          string
	Device, Inode uint64
	Mode          uint32
	UID, GID      uint32
	// Tree, if set, is a detached mount of the source, made by IDMap.
	Tree *os.File
}

// An Op is a kind of mount operation. Hosts refuse each for different reasons.
type Op int

const (
	OpMount Op = iota // any other
	OpMakePrivate
	OpMountProc
	OpOverlay
	OpPivot
)

type MountError struct {
	Op Op
	error
}

func (e *MountError) Unwrap() error { return e.error }

// Mount attributes. Both disable set-id bits and device files.
const (
	writable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly = writable | unix.MOUNT_ATTR_RDONLY
)

const (
	cloneFlags  = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_RECURSIVE | unix.AT_EMPTY_PATH
	createFlags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL | unix.O_CLOEXEC
)

// The stage's layout. While the root is built, the stage is the working folder.
const (
	stagePath   = "/tmp" // covered only in the new mount namespace
	skeletonDir = "skeleton"
	scratchDir  = "scratch"
	emptyDir    = "empty"
	emptyFile   = "blank"
	rootDir     = "root"

	// An image, and the changes that a build makes to it.
	baseDir    = "base"
	changesDir = "changes"

	// The parts of the Overlay entries.
	layersDir = "layers"
	lowerDir  = "lower"
	mergedDir = "merged"
)

// plainLayers are those of a root with no image. An overlay with no upper layer needs two lower ones.
const plainLayers = "lowerdir=" + skeletonDir + ":" + emptyDir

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

// KernelFiles are a fresh /proc and /dev.
var KernelFiles = []Entry{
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
