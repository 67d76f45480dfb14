package stage

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Unpack returns a cached folder that holds Debian packages of any release and architecture.
// They are not installed, and the folder may be closed to other users.
func Unpack(ctx context.Context, suite, arch string, packages ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	root, err := ModuleRoot()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(strings.Join(packages, " ")))
	dir := filepath.Join(cache, "jail-ci", fmt.Sprintf("%s-%s-%s-%x", packages[0], suite, arch, sum[:4]))
	unpack := exec.CommandContext(ctx, filepath.Join(root, ".ci", "unpack-packages"), append([]string{dir, suite, arch}, packages...)...)
	if out, err := unpack.CombinedOutput(); err != nil {
		return "", fmt.Errorf("unpack %s of Debian %s: %w: %s", packages[0], suite, err, out)
	}
	return dir, nil
}
