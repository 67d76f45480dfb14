package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/git"
)

// These bound the reading of one tree's ignore rules.
const (
	maxRuleBytes   = 4 << 20
	maxRuleFolders = 500_000
)

// ignoreRules say what git ignores in a host folder. They read the host's files as
// they are asked, until they are frozen. They never read what a program wrote.
type ignoreRules struct {
	Root Text `json:"root"`
	// Repositories are by the path of their top in Root. That of "" may lie above Root, or be none.
	Repositories map[Text]*repositoryRules `json:"repositories"`

	frozen  bool
	folders map[string]folderRules
	// excludesFile is [Run.ExcludesFile]. original gives a file in Root as it was when the run began.
	excludesFile func(gitDir, commonDir string) string
	original     func(name string) (text string, known bool)
	// topIgnored says that the repository above Root ignores all of it.
	topIgnored bool
	bytes      int
	// failure is the first. After it nothing is ignored, since what is missing may have been an exception.
	failure error
}

type repositoryRules struct {
	// Files are in the order of their precedence, the lowest first.
	Files []ruleFile `json:"files,omitempty"`
	// Tracked are the paths in Root that a pattern matches though the index has them.
	Tracked []Text `json:"tracked,omitempty"`

	top, gitDir string
	patterns    git.Patterns
	// tracked has Tracked, and the folders above each. It is nil until it is needed.
	tracked map[string]bool
}

// A ruleFile has the patterns for the paths beneath an absolute Folder.
type ruleFile struct {
	Folder Text `json:"folder"`
	Text   Text `json:"text"`
}

type folderRules struct {
	*repositoryRules
	// matched is the outermost folder, this or one above it, that a pattern matches.
	matched string
}

func parentOf(name string) string { return name[:max(strings.LastIndexByte(name, '/'), 0)] }

// ignoredAs returns "" unless git ignores a path in Root. Then it returns the outermost
// folder that makes it so, with a slash after it, or else the path itself.
func (r *ignoreRules) ignoredAs(name string, isFolder bool) string {
	if before, _, found := strings.Cut("/"+name+"/", "/.git/"); found { // no pattern is about a .git
		name, isFolder = strings.TrimPrefix(before, "/"), true
	}
	if name == "" {
		return ""
	}
	folder := r.folder(parentOf(name))
	switch {
	case folder.matched == "" && !folder.patterns.Match(r.absolute(name), isFolder):
	case r.tracks(folder.repositoryRules, name), r.failure != nil:
	case folder.matched != "" || isFolder:
		return cmp.Or(folder.matched, name) + "/"
	default:
		return name
	}
	return ""
}

func (r *ignoreRules) absolute(name string) string { return join(string(r.Root), name) }

// folder returns the rules for what a folder holds.
func (r *ignoreRules) folder(name string) folderRules {
	rules, known := r.folders[name]
	if known {
		return rules
	} else if name != "" {
		rules = r.folder(parentOf(name))
		if rules.matched == "" && rules.patterns.Match(r.absolute(name), true) {
			rules.matched = name
		}
		if rules.matched != "" && !r.tracks(rules.repositoryRules, name) {
			return rules // git does not look inside
		}
	}
	if !r.frozen {
		r.findRepository(name)
	}
	if own := r.Repositories[Text(name)]; own != nil {
		rules = folderRules{repositoryRules: own}
	}
	if !r.frozen && rules.matched == "" {
		text, known := r.original(join(name, ".gitignore"))
		if !known {
			text = r.read(r.absolute(name)+"/.gitignore", unix.O_NOFOLLOW, maxRuleBytes)
		}
		r.add(rules.repositoryRules, r.absolute(name), text)
	}
	r.folders[name] = rules
	return rules
}

// findRepository adds the repository whose top is a folder. Root always gets one.
func (r *ignoreRules) findRepository(name string) {
	folder := r.absolute(name)
	top, gitDir := folder, r.gitDirOf(folder)
	for name == "" && gitDir == "" && top != "/" {
		top = path.Dir(top)
		gitDir = r.gitDirOf(top)
	}
	if gitDir == "" && name != "" {
		return
	} else if gitDir == "" {
		top = folder
	}
	repository := &repositoryRules{top: top, gitDir: gitDir}
	r.Repositories[Text(name)] = repository
	r.addExcludes(repository, top)
	for end := len(top); end < len(folder); end += 1 + strings.IndexByte(folder[end+1:]+"/", '/') {
		r.add(repository, folder[:end], r.read(folder[:end]+"/.gitignore", unix.O_NOFOLLOW, maxRuleBytes))
	}
	// Whoever shares an ignored folder means to work in it.
	if top != folder && repository.patterns.Match(folder, true) {
		r.topIgnored, repository.Files, repository.patterns = true, nil, git.Patterns{}
	}
}

// addExcludes adds the two files that lie outside the working tree.
func (r *ignoreRules) addExcludes(repository *repositoryRules, top string) {
	common := repository.gitDir
	if common != "" {
		common = resolveFrom(common, git.ParsePointer(r.read(common+"/commondir", 0, unix.PathMax)))
	}
	r.add(repository, top, r.read(resolveFrom(top, r.excludesFile(repository.gitDir, common)), 0, maxRuleBytes))
	if common != "" {
		r.add(repository, top, r.read(common+"/info/exclude", 0, maxRuleBytes))
	}
}

func resolveFrom(folder, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return join(folder, name)
}

// gitDirOf returns the git folder that a folder's .git is or names, or "".
func (r *ignoreRules) gitDirOf(folder string) string {
	dir := join(folder, ".git")
	if pointer := git.ParseDotGit(r.read(dir, 0, unix.PathMax)); pointer != "" {
		dir = resolveFrom(folder, pointer)
	}
	if _, err := os.Lstat(dir + "/HEAD"); err != nil {
		return ""
	}
	return dir
}

// read passes over all but a regular file that can be opened, as git does.
func (r *ignoreRules) read(name string, flags int, limit int64) string {
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK|flags, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	} else if info.Size() > limit {
		r.failure = cmp.Or(r.failure, fmt.Errorf("%s is larger than %d bytes", name, limit))
		return ""
	}
	text, err := io.ReadAll(io.LimitReader(file, limit))
	r.failure = cmp.Or(r.failure, err)
	return string(text)
}

func (r *ignoreRules) add(repository *repositoryRules, folder, text string) {
	r.bytes += len(text)
	if r.bytes > maxRuleBytes {
		r.failure = cmp.Or(r.failure, fmt.Errorf("the ignore rules of %s hold more than %d MiB", r.Root, maxRuleBytes>>20))
	} else if text != "" {
		repository.Files = append(repository.Files, ruleFile{Text(folder), Text(text)})
		repository.patterns.Add(folder, text)
	}
}

// tracks reports whether a repository's index has a path, or something beneath it.
func (r *ignoreRules) tracks(repository *repositoryRules, name string) bool {
	if repository.tracked == nil {
		if !r.frozen {
			repository.Tracked = r.readIndex(repository)
		}
		repository.tracked = map[string]bool{}
		for _, name := range convert[string](repository.Tracked) {
			for ; name != "" && !repository.tracked[name]; name = parentOf(name) {
				repository.tracked[name] = true
			}
		}
	}
	// A sparse index has a folder, with a slash after it, in place of its files.
	for folder := parentOf(name); folder != ""; folder = parentOf(folder) {
		if repository.tracked[folder+"/"] {
			return true
		}
	}
	return repository.tracked[name]
}

// readIndex lists the paths in Root that a repository tracks.
func (r *ignoreRules) readIndex(repository *repositoryRules) (names []Text) {
	if repository.gitDir == "" {
		return nil
	}
	read := func(name string) ([]byte, error) {
		name = repository.gitDir + "/" + name
		if err := unix.Access(name, unix.R_OK); err != nil {
			return nil, err
		}
		return []byte(r.read(name, 0, git.MaxInMemory)), nil
	}
	content, err := read("index")
	if err == unix.ENOENT {
		return nil
	}
	var index *git.Index
	if err == nil {
		// Only the repository's config says which hash it has.
		if index, err = git.ParseIndex(content, git.SHA1, read); err != nil {
			index, err = git.ParseIndex(content, git.SHA256, read)
		}
	}
	if err != nil {
		r.failure = cmp.Or(r.failure, fmt.Errorf("%s/index does not say what is tracked: %w", repository.gitDir, err))
		return nil
	}
	for _, e := range index.Entries {
		if name, within := strings.CutPrefix(join(repository.top, e.Name), strings.TrimSuffix(string(r.Root), "/")+"/"); within {
			names = append(names, Text(name))
		}
	}
	return names
}

// freeze reads the rules of every folder that git would enter, but for those in skip.
func (r *ignoreRules) freeze(skip map[string]bool) error {
	for queue := []string{""}; len(queue) > 0 && r.failure == nil; queue = queue[1:] {
		if len(r.folders) >= maxRuleFolders {
			return fmt.Errorf("%s has more than %d folders", r.Root, maxRuleFolders)
		}
		r.folder(queue[0])
		entries, _ := os.ReadDir(r.absolute(queue[0])) // git could not look in it either
		for _, entry := range entries {
			name := join(queue[0], entry.Name())
			if entry.IsDir() && entry.Name() != ".git" && !skip[name] && !tooDeep(name) && r.ignoredAs(name, true) == "" {
				queue = append(queue, name)
			}
		}
	}
	for _, top := range slices.Sorted(maps.Keys(r.Repositories)) {
		repository := r.Repositories[top]
		r.tracks(repository, "")
		repository.Tracked = slices.DeleteFunc(repository.Tracked, func(name Text) bool {
			// A submodule or a sparse folder may be matched as a folder.
			return !strings.HasSuffix(string(name), "/") && !repository.patterns.Match(r.absolute(string(name)), false) &&
				(r.Repositories[name] == nil || !repository.patterns.Match(r.absolute(string(name)), true))
		})
	}
	return cmp.Or(r.failure, r.restore())
}

// restore readies rules that were frozen, from their stored fields alone.
func (r *ignoreRules) restore() error {
	r.frozen, r.folders = true, map[string]folderRules{}
	if r.Repositories[""] == nil || slices.Contains(slices.Collect(maps.Values(r.Repositories)), nil) {
		return errors.New("its ignore rules are malformed")
	}
	for _, repository := range r.Repositories {
		repository.patterns, repository.tracked = git.Patterns{}, nil
		for _, file := range repository.Files {
			repository.patterns.Add(string(file.Folder), string(file.Text))
		}
	}
	return nil
}
