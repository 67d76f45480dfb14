package mounts

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/image"
)

// The files by which a sandbox trusts the gateway's authority.
const (
	trustDir = "/.trust"
	// TrustAuthority has that one certificate. TrustBundle has the usual ones too, and so does TrustKeystore, for Java.
	TrustAuthority = trustDir + "/authority.pem"
	TrustBundle    = trustDir + "/bundle.pem"
	TrustKeystore  = trustDir + "/cacerts"
)

// Where distributions keep the usual authorities.
var (
	systemBundles   = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem"}
	systemKeystores = []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"}
)

// AddTrustFiles adds those files, empty, for the supervisor to fill through the stage.
func (e *Editor) AddTrustFiles() {
	entries := []rootfs.Entry{{Kind: rootfs.Scratch, Path: trustDir, Dir: true}}
	for _, place := range []string{TrustAuthority, TrustBundle, TrustKeystore} {
		entries = append(entries, rootfs.Entry{Kind: rootfs.File, Path: place})
	}
	e.root.Entries, e.Plan.Setup.SendStage = slices.Insert(e.root.Entries, 0, entries...), true
}

// CoverTrustStores shows them in place of the system's, for the clients that obey no variable.
// It reports whether there was a Java keystore to cover.
func (e *Editor) CoverTrustStores() (java bool) {
	if e.root.Upper.Path != "" {
		return false // a build must be able to replace them
	}
	cover := func(names []string, backing string) (covered bool) {
		for _, name := range names {
			if place, _ := e.systemFile(name); place != "" && !e.isMasked(place) {
				e.root.Entries, covered = append(e.root.Entries, rootfs.Entry{Kind: rootfs.Mask, Path: place, Backing: backing}), true
			}
		}
		return covered
	}
	cover(systemBundles, TrustBundle)
	const inJDK = "/lib/security/cacerts"
	keystores := slices.Clone(systemKeystores)
	for _, home := range slices.Concat([]string{"/usr/lib/jvm/*", "/opt/java/*"}, e.toolchains) {
		found, _ := filepath.Glob(e.root.Base.Path + home + inJDK)
		for _, name := range found {
			keystores = append(keystores, strings.TrimPrefix(name, e.root.Base.Path))
		}
	}
	return cover(keystores, TrustKeystore)
}

// UsualAuthorities returns the host path of the bundle that the sandbox would otherwise have, or "".
func (v *View) UsualAuthorities() string {
	for _, name := range systemBundles {
		if _, hostPath := v.systemFile(name); hostPath != "" {
			return hostPath
		}
	}
	return ""
}

// HostAuthorities returns the host's own bundle, or "".
func HostAuthorities() string {
	if i := slices.IndexFunc(systemBundles, hostfs.Exists); i >= 0 {
		return systemBundles[i]
	}
	return ""
}

// systemFile follows a name in the image, or else on the host, to a regular file that the sandbox shows.
func (v *View) systemFile(name string) (place, hostPath string) {
	base := image.Image{Root: v.root.Base.Path}
	place, err := base.Follow(name, nil)
	if err != nil {
		return "", ""
	}
	// A file that a program could have written, or that the caller put there from elsewhere, is not the system's.
	mount := rootfs.MountAt(slices.DeleteFunc(v.Entries(), func(entry rootfs.Entry) bool { return entry.Backing != "" }), place)
	shown := base.Root != "" && mount == nil || mount != nil && (mount.Kind == rootfs.System || mount.Kind == rootfs.Share && !mount.Writable && v.HostPathAt(place) == place)
	if info, err := os.Lstat(path.Join(base.Root, place)); err != nil || !info.Mode().IsRegular() || !shown {
		return "", ""
	}
	return place, path.Join(base.Root, place)
}
