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
	for _, share := range e.copyOnWriteShares() {
		if objection := places.Objection(share.Source); objection != "" {
			return fmt.Errorf("--cow: a .git file leads to %s, which %s; correct that file, or add --allow-secrets", share.Source.Path, objection)
		}
	}
	return nil
}

// What is known to hold credentials. docs/secrets.md repeats these lists.
var (
	// credentialFiles and credentialFolders are names in a share or a home folder.
	credentialFiles = []string{
		".netrc", "_netrc", ".npmrc", ".pypirc", ".condarc", "pip.conf", ".git-credentials", ".pgpass", ".my.cnf",
		".s3cfg", ".boto", ".vault-token", ".dockercfg", ".terraformrc", ".dev.vars",
		"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519",
	}
	credentialFolders = []string{".ssh", ".aws", ".azure", ".oci", ".kube", ".gnupg", ".password-store"}

	// credentialPaths lie in folders that hold harmless things too.
	credentialPaths = []string{
		".docker/config.json", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials",
		".m2/settings.xml", ".gradle/gradle.properties", ".terraform.d/credentials.tfrc.json",
		".config/gcloud", ".config/gh", ".config/git/credentials", ".config/containers/auth.json",
		".config/rclone", ".config/sops", ".config/google-chrome", ".config/chromium", ".mozilla",
		".local/share/keyrings", ".cache/huggingface/token", ".claude/.credentials.json", ".codex/auth.json",
		"etc/npmrc",
	}
	// systemCredentials are what a root caller's program could read in a share of /etc.
	systemCredentials = []string{
		"/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private",
	}

	// projectCredentials are further names of files in a project.
	projectCredentials = []string{".htpasswd", ".secrets", ".sentryclirc", ".vault_pass", ".vault-pass", "kubeconfig"}
	// dataStems name a secret when a data format's extension follows, and source code otherwise.
	dataStems    = []string{"credentials", ".credentials", "secrets", ".secrets", "secret"}
	dataPrefixes = []string{"client_secret", "service-account", "service_account", "serviceaccount"}

	// templateWords mark a file that is meant to be published.
	templateWords = []string{"example", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"}
	// usualSecrets are looked up one by one in a folder that cannot be listed.
	usualSecrets = []string{
		".env", ".envrc", ".envs", ".env.local", ".env.dev", ".env.development", ".env.development.local",
		".env.test", ".env.test.local", ".env.staging", ".env.prod", ".env.production", ".env.production.local",
		"prod.env", "credentials.json", "secrets.toml", "secrets.yml", "secrets.yaml", "secrets.json", "master.key",
		"server.key", "server.pem", "tls.key", "key.pem", "terraform.tfstate", "terraform.tfstate.backup",
	}
	// venvNames are all that venv, virtualenv, uv and pip put at the top of a venv.
	venvNames = []string{"pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "man", ".gitignore", ".lock", "CACHEDIR.TAG"}
)

// isCredentialName reports whether a file or folder is hidden for its name.
func isCredentialName(name string) bool {
	if strings.HasPrefix(name, ".env") {
		return !isTemplate(name) && !strings.HasSuffix(name, ".d.ts")
	}
	return slices.Contains(credentialFiles, name) || slices.Contains(credentialFolders, name)
}

// isCredentialFile reports whether a file in dir is hidden for its name. A folder of that name is not.
func isCredentialFile(dir, name string) bool {
	for _, backup := range []string{".backup", ".bak", ".old", ".orig", "~"} {
		name = strings.TrimSuffix(name, backup)
	}
	extension := path.Ext(name)
	stem := name[:len(name)-len(extension)]
	begins := func(prefix string) bool {
		return len(stem) >= len(prefix) && strings.EqualFold(stem[:len(prefix)], prefix)
	}
	switch strings.ToLower(extension) {
	case ".pem", ".key", ".ppk", ".p8", ".tfstate", ".kdbx", ".kubeconfig":
		return true
	case ".p12", ".pfx", ".jks", ".keystore":
		// Java keeps public certificates in these formats too, and Android's debug key is no secret.
		return !strings.Contains(strings.ToLower(stem), "trust") && !begins("cacerts") && name != "debug.keystore"
	case ".env":
		return !isTemplate(name)
	case ".json":
		return slices.Contains(dataStems, stem) || slices.ContainsFunc(dataPrefixes, begins) && !isTemplate(name)
	case ".yml", ".yaml":
		return slices.Contains(dataStems, stem) && path.Base(dir) != "templates" // a Helm chart's source
	case ".toml", ".ini", ".csv", ".properties", ".tfvars":
		return slices.Contains(dataStems, stem)
	case "":
		if slices.ContainsFunc([]string{"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"}, begins) || begins("ssh_host_") && strings.HasSuffix(name, "_key") {
			return true
		}
	}
	return slices.Contains(projectCredentials, name) || slices.Contains(credentialFiles, name) || strings.HasPrefix(name, ".dev.vars.") && !isTemplate(name)
}

func isTemplate(name string) bool {
	words := strings.FieldsFunc(strings.ToLower(name), func(c rune) bool { return strings.ContainsRune(".-_", c) })
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(templateWords, word) })
}

// isPublicPEM reports whether a text has PEM blocks (RFC 7468), and only public ones.
func isPublicPEM(text string) bool {
	blocks := strings.Split(text, "-----BEGIN ")[1:]
	for _, block := range blocks {
		label, _, _ := strings.Cut(block, "-----")
		has := func(word string) bool { return strings.Contains(label, word) }
		if !slices.ContainsFunc([]string{"CERTIFICATE", "PUBLIC KEY", "X509 CRL", "PARAMETERS", "PKCS7"}, has) || has("PRIVATE") {
			return false
		}
	}
	return len(blocks) > 0
}
