package review

import (
	"path"
	"slices"

	"github.com/jail/jail/rootfs/workspace"
)

// An attempt is one apply's way from the changes that it has decided on to the steps that the host lacks.
type attempt struct {
	*decision
	steps []*step
	// how has each change's [Note.How].
	how map[*change]string
}

// add adds the steps for a change, or says why it conflicts with the host.
func (a *attempt) add(c *change) (conflict string) {
	found := a.host.stat(c.path)
	if c.bundle != nil && c.bundle.branched {
		a.addFolders(c)
	}
	done, conflict := a.check(c, a.applying, a.resumed)
	resolved := c
	if conflict != "" {
		resolved, done, conflict = a.resolve(c, conflict)
	}
	if conflict == "" && !done {
		a.steps = append(a.steps, &step{change: resolved, found: found})
	}
	return conflict
}

// resolve returns what to apply in place of a change that conflicts.
func (a *attempt) resolve(c *change, conflict string) (resolved *change, done bool, remains string) {
	now, err := workspace.Inspect(c.path)
	isHistory := c.repository != "" && c.bundle != nil
	switch {
	case err != nil, c.twice:
		return nil, false, conflict
	case isHistory && a.merges && !c.bundle.branched:
		return nil, false, conflict + ", and no branch is added to a repository with reftables, or after a git command that stopped midway"
	case isHistory && a.Force:
		return nil, false, conflict + ", and --force does not overwrite git's history"
	case isHistory:
		return nil, false, conflict
	case now.Is(workspace.File) && now.SHA256 != "" && now.SHA256 == a.interrupted.Merged[workspace.Text(c.path)]:
		a.how[c] = "merged"
		return c, true, ""
	case a.merges && c.repository == "" && now.Is(workspace.File) && c.Old.Is(workspace.File) && c.New.Is(workspace.File):
		merged, why := a.merge(c, now)
		if merged != nil {
			a.how[c], merged.merged = "merged", true
			return merged, merged.New.Equal(now), ""
		}
		conflict += ", and " + why
	}
	if !a.Force || !a.chosen.names(c.path, "/") {
		return nil, false, conflict
	}
	forced := new(*c)
	forced.Old, forced.Stale = now, false
	// The rules judged what the run replaced, and not what is there now.
	if r := a.whyWithheld(forced); r != nil && c.bundle == nil && !a.chosen.names(c.path, r.top) {
		return nil, false, conflict + ", and " + r.why
	}
	a.addFolders(c)
	if done, conflict = a.check(forced, a.applying, a.resumed); conflict == "" {
		a.how[c] = "forced"
	}
	return forced, done, conflict
}

// addFolders adds steps for the folders that a new file needs and the host lacks.
func (a *attempt) addFolders(c *change) {
	var missing []string
	for folder := path.Dir(c.path); c.New != nil && len(folder) > len(c.tree.Root) && a.host.stat(folder).Mode == 0; folder = path.Dir(folder) {
		if planned := a.at[folder]; planned != nil && planned.makesFolder() && a.applying[folder] {
			break
		}
		missing = append(missing, folder)
	}
	if len(missing) > 0 {
		if above := path.Dir(missing[len(missing)-1]); !a.willBeFolder(above, a.applying) {
			return // the check reports it
		}
	}
	for _, folder := range slices.Backward(missing) {
		made := &change{path: folder, tree: c.tree, repository: c.repository}
		made.New = &workspace.Node{Type: workspace.Folder, Mode: 0o777 &^ uint32(umask())}
		a.at[folder], a.applying[folder] = made, true
		a.steps = append(a.steps, &step{change: made, implied: true})
	}
}
