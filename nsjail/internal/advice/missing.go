package advice

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs"
)

// A missingPath is a host path that the program expected to find at inside.
type missingPath struct {
	host, inside string
	count        int
}

// findMissing finds the host file, if any, that the program meant by a path which the sandbox lacks.
func findMissing(v *mounts.View, inside string, inImage bool) (m missingPath, found bool) {
	m = missingPath{host: inside, inside: inside}
	switch shared := v.HostPathAt(inside); {
	case v.IsCopied(inside), inImage && v.ShareAt(inside) == nil && rootfs.MountAt(rootfs.HostSystem(), inside) != nil:
		return m, false
	case shared != "":
		m.host = shared
	case rootfs.Within(inside, plan.HomeDir):
		m.host = path.Join(cmp.Or(os.Getenv("HOME"), plan.HomeDir), strings.TrimPrefix(inside, plan.HomeDir))
	case rootfs.Within(inside, plan.WorkDir):
		cwd, _ := os.Getwd()
		m.host = path.Join(cwd, strings.TrimPrefix(inside, plan.WorkDir))
	}
	source, err := rootfs.Resolve(m.host)
	if err != nil {
		return m, false
	}
	if v.Shows(inside) {
		// Either a link leads out of what is shown, or the file came or went during the run.
		m = missingPath{host: source.Path, inside: source.Path}
		return m, len(v.ShownAt(source.Path)) == 0 && !v.Shows(source.Path)
	}
	return m, true
}

// denial names the flag that best shows a missing path.
func (m missingPath) denial(places *mounts.Sensitive) sandbox.Denial {
	cwd, _ := os.Getwd()
	name, local := strings.CutPrefix(m.host, cwd+"/")
	if m.host == cwd {
		name = "."
	} else if !local || strings.HasPrefix(name, "-") {
		name = m.host
	}
	var hint string
	switch folder := path.Dir(m.host); {
	case m.inside == path.Join(plan.WorkDir, path.Base(m.host)) && !strings.Contains(name, ":"):
		hint = "--in " + plan.Quote(name)
	case m.inside == m.host && path.Base(folder) == "bin" && new(hostfs.Inspector).IsProgram(m.host):
		hint = "--tool " + plan.Quote(m.host)
	case m.inside == m.host && !strings.Contains(name, ":"):
		hint = "--ro " + plan.Quote(m.host)
	default:
		hint = "--ro " + plan.Quote(name+":"+m.inside)
	}
	if source, err := rootfs.Resolve(m.host); err == nil && places.Objection(source) != "" {
		hint += " --allow-secrets"
	}
	return sandbox.Denial{Kind: "file", What: m.host, Count: m.count, Hint: hint}
}

// fitToSuggest reports whether a folder may stand for several missing paths in it.
func fitToSuggest(p *mounts.Sensitive, folder string) bool {
	source, err := rootfs.Resolve(folder)
	return err == nil && p.Objection(source) == "" && !slices.Contains([]string{"/etc", "/opt", "/tmp", "/usr", "/var"}, folder)
}

const (
	// fewPaths is the length that fold aims for.
	fewPaths = 8
	// manySiblings in one folder are always given as the folder.
	manySiblings = 3
)

// fold shortens a list of missing paths by naming folders that fit, deepest first.
// What programs try in /etc on the off chance comes last.
func fold(missing []missingPath, fit func(folder string) bool) []missingPath {
	// A folder on the way to another missing path was most likely just passed through.
	onTheWay, deepest := map[string]bool{}, 0
	for _, m := range missing {
		deepest = max(deepest, depthOf(m.inside))
		for dir := path.Dir(m.inside); dir != "/"; dir = path.Dir(dir) {
			onTheWay[dir] = true
		}
	}
	missing = slices.DeleteFunc(missing, func(m missingPath) bool { return onTheWay[m.inside] })
	for depth := deepest - 1; depth > 0; depth-- {
		missing = foldAt(missing, depth, fit, func(_, children int) bool { return children >= manySiblings })
	}
	for depth := deepest - 1; depth > 0 && len(missing) > fewPaths; depth-- {
		missing = foldAt(missing, depth, fit, func(beneath, _ int) bool { return beneath > 1 })
	}
	key := func(m missingPath) string {
		if rootfs.Within(m.host, "/etc") {
			return "~" + m.host
		}
		return m.host
	}
	slices.SortFunc(missing, func(a, b missingPath) int {
		return cmp.Or(cmp.Compare(key(a), key(b)), cmp.Compare(a.inside, b.inside))
	})
	return missing
}

// foldAt replaces missing paths by their folder at one depth, where that has enough of them.
func foldAt(missing []missingPath, depth int, fit func(string) bool, enough func(beneath, children int) bool) (folded []missingPath) {
	groups := map[missingPath][]missingPath{}
	for _, m := range missing {
		folder := missingPath{host: m.host, inside: m.inside}
		for depthOf(folder.inside) > depth {
			folder = missingPath{host: path.Dir(folder.host), inside: path.Dir(folder.inside)}
		}
		groups[folder] = append(groups[folder], m)
	}
	for folder, group := range groups {
		children := 0
		for _, m := range group {
			folder.count += m.count
			if depthOf(m.inside) == depth+1 {
				children++
			}
		}
		if enough(len(group), children) && fit(folder.host) {
			group = []missingPath{folder}
		}
		folded = append(folded, group...)
	}
	return folded
}

func depthOf(name string) int { return strings.Count(name, "/") }
