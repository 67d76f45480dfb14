package mounts

import (
	"slices"
	"strconv"
	"strings"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/rootfs"
)

// RenameUser gives the sandbox's user and group another name and home, and adds empty folders where the root
// has none. It may follow every other step, but only if the root is writable, since it adds no Landlock rule.
func (e *Editor) RenameUser(name, home string, folders ...string) {
	id := strconv.Itoa(e.Plan.Setup.ID)
	for i := range e.root.Entries {
		switch entry := &e.root.Entries[i]; {
		case entry.Kind == rootfs.Scratch && entry.Path == plan.HomeDir:
			entry.Path = home
		case entry.Kind == rootfs.File && (entry.Path == "/etc/passwd" || entry.Path == "/etc/group"):
			// An image may have an account of that name, under another number.
			lines := slices.DeleteFunc(strings.SplitAfter(entry.Text, "\n"), func(line string) bool { return strings.HasPrefix(line, name+":") })
			entry.Text = strings.NewReplacer("\n"+plan.UserName+":x:"+id+":", "\n"+name+":x:"+id+":", ":"+plan.HomeDir+":", ":"+home+":").Replace(strings.Join(lines, ""))
		}
	}
	for _, folder := range folders {
		if !e.BaseHas(folder) && !e.HasOwn(folder) {
			e.root.Entries = append(e.root.Entries, rootfs.Entry{Kind: rootfs.Scratch, Dir: true, Writable: true, Path: folder})
		}
	}
	e.Plan.SetEnv("HOME", home)
	e.Plan.SetEnv("USER", name)
	e.Plan.SetEnv("LOGNAME", name)
}
