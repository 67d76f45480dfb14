package mirror

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"

	"github.com/jail/jail/nsjail/egress/internal/allowlist"
)

// catalogTime ends a fetch that serves every waiting request, and so cannot end with one of them.
const catalogTime = 2 * time.Minute

// upstreams is the catalog of the caller's registries.
type upstreams struct {
	*Mirror
	// npmNeeds holds a map of each version's needs, for each package whose index was read.
	npmNeeds sync.Map
}

func (u *upstreams) releases(p allowlist.Package) (releases []release, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), catalogTime)
	defer cancel()
	var versions []string
	prefix := ""
	switch p.Kind {
	case allowlist.PyPI:
		return u.pythonReleases(ctx, p)
	case allowlist.NPM:
		var needs map[string][]allowlist.Need
		needs, err = u.readNPMNeeds(ctx, p)
		versions, prefix = slices.Collect(maps.Keys(needs)), "v"
	case allowlist.Go:
		versions, err = u.goVersions(ctx, p)
	}
	slices.SortFunc(versions, func(a, b string) int { return preferred(prefix, b, a) })
	for _, version := range versions {
		releases = append(releases, release{Package: at(p, version)})
	}
	return releases, err
}

func (u *upstreams) needs(r release) ([]allowlist.Need, error) {
	ctx, cancel := context.WithTimeout(context.Background(), catalogTime)
	defer cancel()
	switch r.Kind {
	case allowlist.PyPI:
		return u.pythonNeeds(ctx, r)
	case allowlist.Go:
		return u.goNeeds(ctx, r.Package)
	}
	known, _ := u.npmNeeds.Load(r.Name)
	byVersion, _ := known.(map[string][]allowlist.Need)
	if needs, ok := byVersion[r.Version]; ok {
		return needs, nil
	}
	byVersion, err := u.readNPMNeeds(ctx, at(r.Package, ""))
	return byVersion[r.Version], err
}

func (u *upstreams) readNPMNeeds(ctx context.Context, p allowlist.Package) (map[string][]allowlist.Need, error) {
	needs := map[string][]allowlist.Need{}
	err := u.withIndex(ctx, func() error {
		index, err := u.packument(ctx, p, true)
		if err != nil {
			return err
		}
		for version, manifest := range index.Versions {
			needs[version] = nil
			for _, group := range []string{"dependencies", "optionalDependencies", "peerDependencies"} {
				var specs map[string]string
				_ = json.Unmarshal(manifest[group], &specs) // early packages have other shapes here, which npm ignores too
				for _, name := range slices.Sorted(maps.Keys(specs)) {
					if need, ok := allowlist.NPMNeed(name, specs[name]); ok {
						needs[version] = append(needs[version], need)
					}
				}
			}
		}
		u.npmNeeds.Store(p.Name, needs)
		return nil
	})
	return needs, err
}

// pythonReleases stands for each version by the file whose metadata is cheapest to get.
func (u *upstreams) pythonReleases(ctx context.Context, project allowlist.Package) (releases []release, err error) {
	var files []pythonFile
	err = u.withIndex(ctx, func() (err error) { files, err = u.anyPythonFiles(ctx, project); return err })
	files = slices.DeleteFunc(files, func(file pythonFile) bool { return file.version == "" }) // eggs and installers
	slices.SortStableFunc(files, func(a, b pythonFile) int {
		return cmp.Or(allowlist.ComparePython(b.version, a.version), a.cost()-b.cost())
	})
	for _, file := range slices.CompactFunc(files, func(a, b pythonFile) bool { return a.version == b.version }) {
		releases = append(releases, release{at(project, file.version), file.Filename})
	}
	return releases, err
}

func (u *upstreams) pythonNeeds(ctx context.Context, r release) (needs []allowlist.Need, err error) {
	metadata, err := u.pythonMetadata(ctx, r.Name, u.artifact(at(r.Package, ""), r.file))
	for _, requirement := range slices.Concat(metadata.requires, metadata.buildRequires) {
		if need, ok := allowlist.PythonNeed(requirement); ok {
			needs = append(needs, need)
		}
	}
	return needs, err
}

// goVersions lists a module's tagged versions, or else its latest commit.
func (u *upstreams) goVersions(ctx context.Context, p allowlist.Package) ([]string, error) {
	list, err := u.golang.readModule(ctx, goRequest{module: p.Name, suffix: "v/list"})
	if err != nil {
		return nil, err
	}
	versions := slices.DeleteFunc(strings.Fields(string(list)), func(word string) bool { return !semver.IsValid(word) })
	if len(versions) > 0 {
		return versions, nil
	}
	var latest struct{ Version string }
	info, err := u.golang.readModule(ctx, goRequest{module: p.Name, suffix: "latest"})
	if err != nil || json.Unmarshal(info, &latest) != nil || !semver.IsValid(latest.Version) {
		return nil, err
	}
	return []string{latest.Version}, nil
}

func (u *upstreams) goNeeds(ctx context.Context, p allowlist.Package) (needs []allowlist.Need, err error) {
	text, err := u.golang.readModule(ctx, goRequest{p.Name, p.Version, ".mod"})
	if err != nil {
		return nil, err
	}
	file, err := modfile.ParseLax("go.mod", text, nil)
	if err != nil {
		return nil, errors.New("its go.mod is malformed")
	}
	for _, require := range file.Require {
		if p, err := allowlist.New(allowlist.Go, require.Mod.Path, require.Mod.Version); err == nil && p.Version != "" {
			needs = append(needs, allowlist.Need{Package: p})
		}
	}
	return needs, nil
}
