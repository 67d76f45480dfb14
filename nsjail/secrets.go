package nsjail

import (
	"errors"
	"slices"
	"strings"
)

func (s *spec) resolveSecrets() error {
	if p := s.policy; len(p.Hide) > 0 {
		return errors.New("--hide: not available in this version")
	}
	return nil
}

// hiddenName reports whether a name at the top of a share is a well-known
// credential that the policy does not allow.
func (s *spec) hiddenName(name string) bool {
	if s.policy.AllowSecrets {
		return false
	}
	if rest, found := strings.CutPrefix(name, ".env"); found {
		words := strings.FieldsFunc(strings.ToLower(rest), func(c rune) bool { return strings.ContainsRune(".-_", c) })
		return !slices.ContainsFunc(words, func(word string) bool { return slices.Contains(templateWords, word) })
	}
	return slices.Contains(credentialFiles, name) || slices.Contains(credentialFolders, name)
}

var (
	// templateWords mark a .env file that is meant to be published.
	templateWords = []string{"example", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"}

	credentialFiles = []string{
		".netrc", "_netrc", ".npmrc", ".pypirc", ".git-credentials", ".pgpass", ".my.cnf", ".s3cfg", ".boto",
		".vault-token", ".dockercfg", ".terraformrc", ".dev.vars", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519",
	}
	credentialFolders = []string{".ssh", ".aws", ".azure", ".gnupg", ".kube", ".password-store", ".oci"}
)
