package nsjail

import (
	"slices"
	"strings"
)

// What is known to hold credentials. docs/secrets.md repeats these lists.
var (
	// credentialFiles and credentialFolders are names at the top of a share.
	credentialFiles = []string{
		".netrc", "_netrc", ".npmrc", ".pypirc", ".condarc", "pip.conf", ".git-credentials", ".pgpass", ".my.cnf",
		".s3cfg", ".boto", ".vault-token", ".dockercfg", ".terraformrc", ".dev.vars",
		"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519",
	}
	credentialFolders = []string{".ssh", ".aws", ".azure", ".oci", ".kube", ".gnupg", ".password-store"}

	// credentialPaths lie beneath the top of a share or a home folder, in
	// folders that hold harmless things too.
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

	// templateWords mark a .env file that is meant to be published.
	templateWords = []string{"example", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"}
	// usualEnvFiles stand in for .env* in a folder that is too large to list.
	usualEnvFiles = []string{
		".env", ".envrc", ".envs", ".env.local", ".env.dev", ".env.development", ".env.development.local",
		".env.test", ".env.test.local", ".env.staging", ".env.prod", ".env.production", ".env.production.local",
	}
)

// hiddenName reports whether a name at the top of a share is a well-known
// credential that the policy does not allow.
func (s *spec) hiddenName(name string) bool {
	return !s.policy.AllowSecrets && isCredentialName(name)
}

func isCredentialName(name string) bool {
	if strings.HasPrefix(name, ".env") {
		return !isEnvTemplate(name)
	}
	return slices.Contains(credentialFiles, name) || slices.Contains(credentialFolders, name)
}

func isEnvTemplate(name string) bool {
	words := strings.FieldsFunc(strings.ToLower(name), func(c rune) bool { return strings.ContainsRune(".-_", c) })
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(templateWords, word) })
}
