package stress

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/integration/internal/harness"
)

// A tree gives the content of each file of a project, and isFolder for each folder.
type tree map[string]string

const isFolder = "(a folder)"

func firstTree() tree {
	files := tree{}
	for _, folder := range []string{"d0", "d1", "d2"} {
		files[folder] = isFolder
		for i := range 4 {
			name := fmt.Sprint(folder, "/f", i)
			files[name] = "the original " + name + "\n"
		}
	}
	return files
}

func (files tree) write(c *harness.Caller, top string) {
	for name, content := range files {
		if content != isFolder {
			c.WriteFile(filepath.Join(top, name), content)
		}
	}
}

func readTree(c *harness.Caller, top string) tree {
	files := tree{}
	c.Check(fs.WalkDir(os.DirFS(top), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		} else if files[name] = isFolder; !entry.IsDir() {
			files[name] = c.ReadFile(filepath.Join(top, name))
		}
		return nil
	}))
	return files
}

// pick returns a random folder or file, or "" if there is none.
func (files tree) pick(random *rand.Rand, folder bool) string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool {
		return (files[name] == isFolder) != folder || strings.Contains(name, "/bulk")
	})
	if len(names) == 0 {
		return ""
	}
	return names[random.IntN(len(names))]
}

// move renames a file or folder, or deletes it if to is "".
func (files tree) move(from, to string) {
	for name, content := range maps.Clone(files) {
		if name == from || strings.HasPrefix(name, from+"/") {
			if delete(files, name); to != "" {
				files[to+name[len(from):]] = content
			}
		}
	}
}

// An edit is a line of shell, with the project before and after it.
type edit struct {
	script        string
	before, after tree
	// writes names the one file that it writes, if that is all it does.
	writes  string
	renames bool
}

func randomEdits(random *rand.Rand, files tree, count int) (edits []edit) {
	for len(edits) < count {
		e := edit{before: files, after: maps.Clone(files)}
		file, folder := files.pick(random, false), files.pick(random, true)
		// Few names, so that what was deleted is made again and a rename replaces something.
		newFile, newFolder := filepath.Join(folder, fmt.Sprint("f", random.IntN(8))), fmt.Sprint("d", random.IntN(6))
		write := func(name string) {
			// Whole blocks too, which is where a file that was cut short would end.
			size := []int{0, 1 + random.IntN(100), 4096, 1 + random.IntN(1<<20)}[random.IntN(4)]
			word := fmt.Sprint("edit-", len(edits))
			e.script, e.writes = fmt.Sprintf("yes %s | head -c %d >%s", word, size, name), name
			e.after[name] = strings.Repeat(word+"\n", size/len(word)+1)[:size]
		}
		move := func(command, from, to string) {
			e.script, e.renames = command+" "+from+" "+to, to != ""
			e.after.move(from, to)
		}
		switch kind := random.IntN(10); {
		case kind < 2:
			write(newFile)
		case kind < 4 && file != "":
			write(file)
		case kind == 4 && file != "":
			move("rm", file, "")
		case kind == 5 && file != "" && file != newFile:
			move("mv", file, newFile)
		case kind == 6 && folder != "":
			move("rm -r", folder, "")
		case kind == 7 && folder != "" && files[newFolder] == "":
			move("mv", folder, newFolder)
		case kind > 7 && files[newFolder] == "":
			const many = 60 // so that storing them takes a while
			e.script = fmt.Sprintf("mkdir %s && for i in $(seq %d); do echo $i-%d >%[1]s/bulk$i; done", newFolder, many, len(edits))
			e.after[newFolder] = isFolder
			for i := 1; i <= many; i++ {
				e.after[fmt.Sprint(newFolder, "/bulk", i)] = fmt.Sprintf("%d-%d\n", i, len(edits))
			}
		default:
			continue
		}
		edits, files = append(edits, e), e.after
	}
	return edits
}

func (e edit) touches(name string) bool {
	before, was := e.before[name]
	after, is := e.after[name]
	return was != is || before != after || name == e.writes
}

// faults lists how a project differs from any that an unfinished edit could leave.
// Only a file that was held back may be half written.
func (e edit) faults(got tree, heldBack []string) (faults []string) {
	all := tree{}
	for _, files := range []tree{got, e.before, e.after} {
		maps.Copy(all, files)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		content, there := got[name]
		before, was := e.before[name]
		after, is := e.after[name]
		switch {
		case there == was && content == before:
		case e.renames && was && !is && !slices.Contains(slices.Collect(maps.Values(got)), before):
			faults = append(faults, name+" is under neither of its names")
		case there == is && content == after:
		case slices.Contains(heldBack, name) && there && strings.HasPrefix(after, content):
		default:
			faults = append(faults, fmt.Sprintf("%s: there %v with %d bytes, %.20q; want there %v with %d bytes, %.20q",
				name, there, len(content), content, was, len(before), before))
		}
	}
	return faults
}
