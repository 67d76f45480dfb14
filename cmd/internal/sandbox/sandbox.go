// Package sandbox starts sandboxes for jailctl.
package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/jail/jail/nsjail"
)

// Programs returns jailctl itself, and the jail beside it or "" if there is none.
var Programs = sync.OnceValues(func() (helper, launcher string) {
	helper, _ = os.Executable()
	launcher = filepath.Join(filepath.Dir(helper), "jail")
	if _, err := os.Stat(launcher); err != nil {
		return helper, ""
	}
	return helper, launcher
})

// Command returns a Cmd whose PID 1 is jail where possible, which starts sooner than jailctl.
func Command(ctx context.Context, policy nsjail.Policy, name string, args ...string) *nsjail.Cmd {
	cmd := nsjail.CommandContext(ctx, name, args...)
	cmd.Policy = policy
	// jailctl reads the package lists again for each sandbox, so a program that
	// could edit one would choose what the next sandbox may install.
	cmd.Policy.Protect = slices.Concat(policy.Protect, policy.PackageFiles)
	cmd.Helper, cmd.Launcher = Programs()
	return cmd
}
