package mounts

import (
	"path"
	"slices"
	"strings"
)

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

// mayBePublic reports whether a name is one that certificates and public keys have too.
func mayBePublic(name string) bool {
	extension := strings.ToLower(path.Ext(name))
	return (extension == ".pem" || extension == ".key") && !isCredentialName(path.Base(name))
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

// venvNames are all that venv, virtualenv, uv and pip put at the top of a venv.
var venvNames = []string{"pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "man", ".gitignore", ".lock", "CACHEDIR.TAG"}
