// Package rootfs plans and builds a sandbox's root.
//
// A Plan is a list of entries. It yields the steps of a script, which PID 1 walks
// in a new mount namespace. They first mount one tmpfs, called the stage. That
// holds the skeleton: the root's folders, generated files, mount points and scratch
// folders. The root is a read-only overlay of the skeleton, or else the skeleton
// itself with parts of that overlay on it. Everything else is mounted on the root.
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
	// Packaged, if set, is a host folder that lies beneath the skeleton in an image's place.
	// It has the parts of [Merged] that the host's packages installed, and an [InUse] file.
	Packaged string
	// OneScratchMount makes the skeleton itself the root, since rename(2) and link(2) cannot
	// cross mounts. That mount is writable, so only Landlock keeps writes to the Scratch entries.
	OneScratchMount bool
	// Layers, if set, is a folder that takes the stage's place for the upper
	// layers of the Overlay entries, and for the entries that are OnDisk.
	Layers Source
	// SkeletonOnDisk puts the skeleton in Layers, and with it every Scratch entry.
	SkeletonOnDisk bool
	// Layered makes the skeleton the root's upper layer, so that what lies beneath shows in
	// the Scratch entries too. WritableRoot then lets the program write to all of it.
	Layered, WritableRoot bool
	// Opaque are the folders of a Layered root that show nothing of its lower layers.
	Opaque []string
	// OwnedPackaged, if set, is Packaged as a source, so that its files are the program's to edit.
	OwnedPackaged Source
	// Stack holds the stored layers of the Overlay entries and of a Layered root, topmost first.
	Stack []Layer
	// ScratchBytes bounds all the scratch space together; 0 lifts the bound.
	ScratchBytes int64
	// VisiblePins keeps the Writable pins above their shares, for an engine that
	// binds each share anew and so would leave covered mounts behind.
	VisiblePins bool
}

// A Layer is a host folder that lies over the Source of the Overlay entry at Path, or over the root's base if that is "/".
type Layer struct {
	Path   string
	Source Source
	// Writable says that it holds "upper" and "work", which take the entry's changes.
	Writable bool
}

type Entry struct {
	Kind Kind
	// Path is absolute and clean.
	Path     string
	Text     string
	Source   Source
	Dir      bool
	Writable bool
	// OnDisk puts a Scratch or Copy entry's files in the plan's Layers. Of an Overlay it says that the upper layer is not on the stage.
	OnDisk bool
	// Backing, if set, is the place of a File entry in scratch space that a Mask shows, so that the supervisor can fill it later.
	Backing string
	// Sticky gives a Scratch entry the mode 1777.
	Sticky bool
	// Cache names the cache that an Overlay entry is a part of. Its Source, if the plan has one, is the caller's own cache.
	Cache string
}

// Merged are the folders that come from the overlay, even with OneScratchMount.
var Merged = []string{"/etc", "/var/lib", "/var/cache"}

// InUse is the file in a plan's Packaged folder on which PID 1 holds a shared flock(2). /proc is mounted over it, so no program sees it.
const InUse = "/proc/in-use"

func (e Entry) String() string {
	mode := "read-only"
	if e.Writable {
		mode = "writable"
	}
	what := [...]string{
		File:       "generated file",
		Queues:     "fresh mqueue",
		Interfaces: "part of a fresh sysfs, read-only",
		Link:       "link to " + e.Text,
		System:     "the host's, read-only",
		Device:     "device",
		Nodes:      "device nodes of the sandbox's own",
		Proc:       "fresh proc",
		Terminals:  "fresh devpts",
		Scratch:    "scratch, writable",
		Share:      "share of " + e.Source.Path + ", " + mode,
		Pin:        "held in place, " + mode,
		Mask:       "hidden",
		Overlay:    "copy-on-write share of " + e.Source.Path,
		Copy:       "private copy of " + e.Source.Path,
	}[e.Kind]
	if e.Cache != "" && e.Source.Path != "" {
		what = "the cache " + e.Cache + ", writable, over a read-only " + e.Source.Path
	} else if e.Cache != "" {
		what = "the cache " + e.Cache + ", writable"
	} else if e.Backing != "" {
		what = "covered by " + e.Backing + ", read-only"
	} else if e.Kind == Scratch && !e.Writable {
		what = "filled by the supervisor"
	} else if e.Kind == Mask && e.Text != "" && Within(e.Path, "/proc") {
		what = "generated file, read-only"
	} else if e.Kind == Mask && (e.Text != "" || e.Writable) {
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
	// Queues is a fresh /dev/mqueue, if the kernel has those.
	Queues
	// Interfaces is the same path of a fresh sysfs, if the kernel gives one.
	Interfaces
	// Nodes is a folder of device nodes. The run gives it a Source that is only a Tree, from [NodeTree].
	Nodes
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
	kernelFlags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	createFlags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL | unix.O_CLOEXEC
)

// The stage's layout. While the root is built, the stage is the working folder.
const (
	stagePath   = "/tmp" // covered only in the new mount namespace
	skeletonDir = "scratch"
	copiesDir   = "copies"
	sysfsDir    = "sysfs"
	emptyDir    = "empty"
	emptyFile   = "blank"
	rootDir     = "root"
	workDir     = "work" // of a Layered root

	// An image or the Packaged folder, and the changes that a build makes to an image.
	baseDir    = "base"
	ownedDir   = "owned"
	changesDir = "changes"

	// The parts of the Overlay entries.
	layersDir = "layers"
	lowerDir  = "lower"
	storedDir = "stored"
	mergedDir = "merged"
)

// The root's layers, with and without a base. An overlay with no upper layer needs two lower ones.
const (
	baseLayers  = "lowerdir=" + skeletonDir + ":" + baseDir
	plainLayers = "lowerdir=" + skeletonDir + ":" + emptyDir
)

// systemFolders hold the host's programs and libraries.
var systemFolders = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"}

// liveFiles are shown as they are now, even with a Packaged folder, since the host changes them
// between two runs of its package manager. The last is part of the package database, and large.
var liveFiles = []string{"/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/var/lib/dpkg/info"}

// listedFiles are what toolchains need where there is no Packaged folder. Nothing here may hold a
// credential, which rules out gitconfig, pip.conf, npmrc, ssl/private and Maven's settings.xml.
var listedFiles = []string{
	// Finding programs and libraries.
	"/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/ld-musl-*",
	// Facts about the system.
	"/etc/os-release", "/etc/localtime", "/etc/protocols", "/etc/services", "/etc/mime.types", "/etc/fonts",
	// Public certificates and cipher settings.
	"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates/extracted", "/etc/crypto-policies",
	"/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/tls/openssl.cnf", "/etc/pki/ca-trust/extracted", "/etc/pki/java",
	// What files under /usr link to or cannot start without.
	"/etc/java*", "/etc/maven/m2.conf", "/etc/maven/logging", "/etc/R", "/etc/php", "/etc/mono", "/etc/texmf", "/etc/ImageMagick-*",
	"/etc/matplotlibrc", "/etc/ocamlfind.conf", "/etc/groff",
	// Package databases.
	"/var/lib/dpkg", "/var/lib/rpm", "/var/lib/pacman/local",
}

// hostSysfs describes the processors and memory. The rest of sysfs has serial numbers, disks and the host's interfaces.
var hostSysfs = []string{"/sys/devices/system", "/sys/kernel/mm"}

// KernelFiles are a fresh /proc, /dev and loopback.
var KernelFiles = []Entry{
	{Kind: Proc, Path: "/proc", Dir: true},
	// Keyrings have no namespace, so this would list the caller's keys.
	{Kind: Mask, Path: "/proc/keys"},
	// Anyone may write these, to set triggers for the whole host.
	{Kind: Mask, Path: "/proc/pressure"},
	{Kind: Device, Path: "/dev/null"},
	{Kind: Device, Path: "/dev/zero"},
	{Kind: Device, Path: "/dev/full"},
	{Kind: Device, Path: "/dev/random"},
	{Kind: Device, Path: "/dev/urandom"},
	{Kind: Device, Path: "/dev/tty"},
	{Kind: Terminals, Path: "/dev/pts", Dir: true},
	{Kind: Queues, Path: "/dev/mqueue", Dir: true},
	{Kind: Interfaces, Path: "/sys/devices/virtual/net", Dir: true},
	{Kind: Link, Path: "/sys/class/net/lo", Text: "../../devices/virtual/net/lo"},
	{Kind: Link, Path: "/dev/ptmx", Text: "pts/ptmx"},
	{Kind: Link, Path: "/dev/fd", Text: "/proc/self/fd"},
	{Kind: Link, Path: "/dev/stdin", Text: "/proc/self/fd/0"},
	{Kind: Link, Path: "/dev/stdout", Text: "/proc/self/fd/1"},
	{Kind: Link, Path: "/dev/stderr", Text: "/proc/self/fd/2"},
	{Kind: Link, Path: "/etc/mtab", Text: "/proc/self/mounts"},
}
