package nsjail

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/rootfs"
)

// A want is a host path that the program expected to find at inside.
type want struct {
	host, inside string
	count        int
}

// wantFor finds the host file, if any, that the program meant by a path which the sandbox lacks.
func (s *spec) wantFor(inside string) (w want, found bool) {
	w = want{host: inside, inside: inside}
	share := rootfs.Holder(s.shares, inside)
	switch {
	case s.files.copied(inside), s.policy.Image != "" && share == nil && rootfs.Holder(rootfs.HostSystem(), inside) != nil:
		return w, false
	case share != nil && share.Source.Path != "":
		w.host = share.Source.Path + strings.TrimPrefix(inside, share.Path)
	case rootfs.Within(inside, homeDir):
		w.host = path.Join(cmp.Or(os.Getenv("HOME"), homeDir), strings.TrimPrefix(inside, homeDir))
	case rootfs.Within(inside, workDir):
		cwd, _ := os.Getwd()
		w.host = path.Join(cwd, strings.TrimPrefix(inside, workDir))
	}
	source, err := rootfs.Resolve(w.host)
	if err != nil {
		return w, false
	}
	if s.shows(inside) {
		// Either a link leads out of what is shown, or the file came or went during the run.
		w = want{host: source.Path, inside: source.Path}
		return w, len(s.shownAt(source.Path)) == 0 && !s.shows(source.Path)
	}
	return w, true
}

// denial names the flag that best grants a want.
func (w want) denial(places *sensitivePlaces) Denial {
	cwd, _ := os.Getwd()
	name, local := strings.CutPrefix(w.host, cwd+"/")
	if w.host == cwd {
		name = "."
	} else if !local || strings.HasPrefix(name, "-") {
		name = w.host
	}
	var hint string
	switch folder := path.Dir(w.host); {
	case w.inside == path.Join(workDir, path.Base(w.host)) && !strings.Contains(name, ":"):
		hint = "--in " + shellQuote(name)
	case w.inside == w.host && path.Base(folder) == "bin" && new(inspector).isProgram(w.host):
		hint = "--tool " + shellQuote(w.host)
	case w.inside == w.host && !strings.Contains(name, ":"):
		hint = "--ro " + shellQuote(w.host)
	default:
		hint = "--ro " + shellQuote(name+":"+w.inside)
	}
	if source, err := rootfs.Resolve(w.host); err == nil && places.objection(source) != "" {
		hint += " --allow-secrets"
	}
	return Denial{Kind: "file", What: w.host, Count: w.count, Hint: hint}
}

// fitToSuggest reports whether a folder may stand for several wants in it.
func (p *sensitivePlaces) fitToSuggest(folder string) bool {
	source, err := rootfs.Resolve(folder)
	return err == nil && p.objection(source) == "" && !slices.Contains([]string{"/etc", "/opt", "/tmp", "/usr", "/var"}, folder)
}

const (
	// fewWants is the length that fold aims for.
	fewWants = 8
	// manySiblings in one folder are always given as the folder.
	manySiblings = 3
)

// fold shortens a list of wants by naming folders that fit, deepest first.
// What programs try in /etc on the off chance comes last.
func fold(wants []want, fit func(folder string) bool) []want {
	// A folder on the way to another want was most likely just passed through.
	onTheWay, deepest := map[string]bool{}, 0
	for _, w := range wants {
		deepest = max(deepest, depthOf(w.inside))
		for dir := path.Dir(w.inside); dir != "/"; dir = path.Dir(dir) {
			onTheWay[dir] = true
		}
	}
	wants = slices.DeleteFunc(wants, func(w want) bool { return onTheWay[w.inside] })
	for depth := deepest - 1; depth > 0; depth-- {
		wants = foldAt(wants, depth, fit, func(_, children int) bool { return children >= manySiblings })
	}
	for depth := deepest - 1; depth > 0 && len(wants) > fewWants; depth-- {
		wants = foldAt(wants, depth, fit, func(beneath, _ int) bool { return beneath > 1 })
	}
	key := func(w want) string {
		if rootfs.Within(w.host, "/etc") {
			return "~" + w.host
		}
		return w.host
	}
	slices.SortFunc(wants, func(a, b want) int { return cmp.Or(cmp.Compare(key(a), key(b)), cmp.Compare(a.inside, b.inside)) })
	return wants
}

// foldAt replaces wants by their folder at one depth, where that has enough of them.
func foldAt(wants []want, depth int, fit func(string) bool, enough func(beneath, children int) bool) (folded []want) {
	groups := map[want][]want{}
	for _, w := range wants {
		folder := want{host: w.host, inside: w.inside}
		for depthOf(folder.inside) > depth {
			folder = want{host: path.Dir(folder.host), inside: path.Dir(folder.inside)}
		}
		groups[folder] = append(groups[folder], w)
	}
	for folder, group := range groups {
		children := 0
		for _, w := range group {
			if folder.count += w.count; depthOf(w.inside) == depth+1 {
				children++
			}
		}
		if enough(len(group), children) && fit(folder.host) {
			group = []want{folder}
		}
		folded = append(folded, group...)
	}
	return folded
}

func depthOf(name string) int { return strings.Count(name, "/") }
