package mounts

import (
	"cmp"
	"os"
	"slices"

	"github.com/jail/jail/nsjail/internal/gitconfig"
	"github.com/jail/jail/nsjail/internal/gitlogins"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
)

const systemGitConfig = gitconfig.SystemFile

// AddGitIdentity has git commit under the caller's name and address, if the program gets a repository. Those
// two values go in the system's configuration, which the repository's own overrides, as it does outside.
func (e *Editor) AddGitIdentity() error {
	given := e.givenPaths()
	i := slices.IndexFunc(given, func(top string) bool { return hostfs.Exists(top + "/.git") })
	if e.Plan.Setup.Bare || i < 0 && len(e.gitControls) == 0 || e.root.Upper.Path != "" {
		return nil
	}
	gitDir := ""
	if i >= 0 {
		// The inspector is its own, since a file that cannot be read is no reason to refuse the run.
		if r := findRepository(new(hostfs.Inspector), given[i]+"/.git"); r != nil {
			gitDir = r.own
		}
	}
	name, email := gitconfig.Identity(gitDir)
	text := ""
	for _, variable := range [][2]string{{"name", cmp.Or(os.Getenv("GIT_AUTHOR_NAME"), name)}, {"email", cmp.Or(os.Getenv("GIT_AUTHOR_EMAIL"), email, os.Getenv("EMAIL"))}} {
		if variable[1] != "" {
			text += "[user]\n\t" + variable[0] + " = " + gitlogins.Quote(variable[1]) + "\n"
		}
	}
	switch {
	case text == "":
	case e.BaseHas(systemGitConfig):
		const beside = systemGitConfig + "." + plan.UserName
		e.AddFile(beside, "[include]\n\tpath = "+systemGitConfig+"\n"+text)
		e.Plan.SetEnv("GIT_CONFIG_SYSTEM", beside)
	default:
		e.AddFile(systemGitConfig, text)
	}
	return nil
}
