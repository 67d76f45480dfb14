package transfer

import (
	"fmt"

	"github.com/jail/jail/nsjail/internal/gitconfig"
)

// readIgnoreRules comes before the program starts, so that neither it nor a later edit on the host has a say.
func (t *Trees) readIgnoreRules() error {
	t.run.ExcludesFile = gitconfig.ExcludesFile
	warnings, err := t.run.LeaveOut(t.Gitignore, t.Exclude)
	if err != nil {
		return fmt.Errorf("--gitignore: %w; mend that, or use --exclude in its place", err)
	}
	t.recorder.Warn(warnings...)
	return nil
}
