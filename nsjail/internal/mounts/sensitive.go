package mounts

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
)

// Sensitive holds the parts of this host that are shared only with AllowSecrets.
type Sensitive struct {
	homes []rootfs.Source
	// runtime is the user's runtime folder, or empty.
	runtime string
	// credentials and state are resolved paths. The latter may not exist yet.
	credentials, state []string
}

// FindSensitive looks up the homes, credentials and state folders of this host.
func FindSensitive() *Sensitive {
	var p Sensitive
	for _, name := range homeFolders() {
		if home, err := rootfs.Resolve(name); err == nil && path.IsAbs(name) {
			p.homes = append(p.homes, home)
		}
	}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); path.IsAbs(dir) {
		p.runtime = hostfs.ResolveExisting(dir)
	}
	p.credentials = slices.Clone(systemCredentials)
	if home := os.Getenv("HOME"); path.IsAbs(home) {
		for _, name := range credentialsIn(home) {
			if source, err := rootfs.Resolve(name); err == nil {
				p.credentials = append(p.credentials, source.Path)
			}
		}
	}
	for _, kind := range []state.Kind{state.State, state.Data, state.Cache, state.Runtime} {
		if dir, err := state.Dir(kind); err == nil {
			p.state = append(p.state, hostfs.ResolveExisting(dir))
		}
	}
	slices.Sort(p.state)
	p.state = slices.Compact(p.state)
	return &p
}

// credentialsIn lists where a home folder may keep credentials.
func credentialsIn(home string) (names []string) {
	for _, name := range slices.Concat(credentialFiles, credentialFolders, credentialPaths) {
		names = append(names, path.Join(home, name))
	}
	return names
}

// homeFolders lists the homes of the caller, root and every person in /etc/passwd.
func homeFolders() []string {
	homes := []string{os.Getenv("HOME"), "/root"}
	passwd, _ := os.ReadFile("/etc/passwd")
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(line, ":"); len(fields) == 7 && !slices.Contains(homes, fields[5]) {
			// Those in /home are known by their place, which spares touching an automounted one.
			uid, _ := strconv.Atoi(fields[2])
			if uid == os.Geteuid() || 1000 <= uid && uid < 60000 && path.Dir(fields[5]) != "/home" {
				homes = append(homes, fields[5])
			}
		}
	}
	return homes
}

// Objection says what makes a source unfit to share, or is empty.
func (p *Sensitive) Objection(source rootfs.Source) string {
	name := source.Path
	within := func(folder string) bool { return rootfs.Within(name, folder) }
	var filesystem unix.Statfs_t
	_ = unix.Statfs(name, &filesystem)
	switch {
	case name == "/":
		return "is the whole host"
	case within("/proc"), within("/sys"), filesystem.Type == unix.PROC_SUPER_MAGIC, filesystem.Type == unix.SYSFS_MAGIC:
		return "shows the host's processes or kernel"
	case within("/dev") && !strings.HasPrefix(name, "/dev/shm/"):
		return "holds the host's devices and shared memory"
	case within("/run") && !strings.HasPrefix(name, "/run/media/"):
		return "holds the sockets and secrets of the host's services"
	case p.runtime != "" && (within(p.runtime) || rootfs.Within(p.runtime, name)):
		return "shows your runtime folder, with the sockets of your session"
	case slices.ContainsFunc(p.state, within):
		return "is jail's own state"
	case name == "/home":
		return "holds home folders"
	case path.Dir(name) == "/home" && source.IsDir():
		return "is a home folder"
	}
	for _, home := range p.homes {
		if home.Device == source.Device && home.Inode == source.Inode {
			return "is a home folder"
		} else if rootfs.Within(home.Path, name) {
			return "holds the home folder " + home.Path
		} else if within(home.Path) && (name == path.Join(home.Path, ".config") || slices.ContainsFunc(credentialsIn(home.Path), within)) {
			return "holds credentials"
		}
	}
	isCredentialFolder := func(part string) bool { return slices.Contains(credentialFolders, part) }
	if slices.ContainsFunc(p.credentials, within) || slices.ContainsFunc(strings.Split(name, "/"), isCredentialFolder) {
		return "holds credentials"
	}
	return ""
}

// refuseSensitive checks the sources that the caller named.
func (e *Editor) refuseSensitive(places *Sensitive) error {
	flags := []string{"--ro", "--rw", "--cow", "--in"}
	for i, shares := range [][]Share{e.Request.ReadOnly, e.Request.Writable, e.Request.CopyOnWrite, e.Request.Inputs} {
		for _, share := range shares {
			source, err := rootfs.Resolve(share.Source)
			if err != nil {
				continue // whatever shares it says why it cannot
			}
			if objection := places.Objection(source); objection != "" {
				return fmt.Errorf("%s %s: %s %s; share only the folder that the program needs, or add --allow-secrets",
					flags[i], share.Source, source.Path, objection)
			}
		}
	}
	// A worktree's .git file can name any folder, and --cow brings that along.
	for _, share := range e.shares {
		if !isCopyOnWrite(share) {
			continue
		}
		if objection := places.Objection(share.Source); objection != "" {
			return fmt.Errorf("--cow: a .git file leads to %s, which %s; correct that file, or add --allow-secrets", share.Source.Path, objection)
		}
	}
	return nil
}
