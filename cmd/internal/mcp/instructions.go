package mcp

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/rootfs"
)

const scratchFolder = "/sandbox"

// A folder is a share or an input: its resolved path on the host, and its place inside.
type folder struct{ source, place string }

func sharedFolders(lists ...[]nsjail.Share) (folders []folder) {
	for _, share := range slices.Concat(lists...) {
		named, _ := filepath.Abs(share.Source)
		source, _ := filepath.EvalSymlinks(named) // the pool refuses a share that is not there
		place := cmp.Or(share.Target, named)
		if !path.IsAbs(place) {
			place = path.Join(scratchFolder, place)
		}
		folders = append(folders, folder{source, path.Clean(place)})
	}
	return folders
}

func inputFolders(p nsjail.Policy) []folder {
	inputs := slices.Clone(p.Inputs)
	for i, input := range inputs {
		named, _ := filepath.Abs(input.Source)
		inputs[i].Target = cmp.Or(input.Target, path.Base(named))
	}
	return sharedFolders(inputs)
}

// callersPlace is where a share shows the server's own working folder, or "".
func callersPlace(p nsjail.Policy) (place string) {
	here, _ := os.Getwd()
	here, _ = filepath.EvalSymlinks(here)
	for _, f := range sharedFolders(p.ReadOnly, p.Writable, p.CopyOnWrite) {
		if f.source != "" && rootfs.Within(here, f.source) {
			place = path.Join(f.place, strings.TrimPrefix(here, f.source))
		}
	}
	return place
}

// projectFolder is where to start if that would otherwise be an empty /sandbox, or else "".
// A client starts its servers wherever it likes, so their working folder is seldom shared.
// It is never a writable share, where a client that takes its folder for scratch space would do real harm.
func projectFolder(p nsjail.Policy) string {
	fillsScratch := slices.ContainsFunc(sharedFolders(p.ReadOnly, p.Writable, p.CopyOnWrite), func(f folder) bool { return rootfs.Within(f.place, scratchFolder) })
	if fillsScratch || len(p.Inputs) > 0 || p.Image != "" || callersPlace(p) != "" {
		return ""
	}
	for _, f := range sharedFolders(p.CopyOnWrite) {
		if info, err := os.Stat(f.source); err == nil && info.IsDir() {
			return f.place
		}
	}
	return ""
}

// instructions tell a model what the policy gives it. They name no path that it could not find inside.
func instructions(p nsjail.Policy) string {
	lines := []string{"These tools share one private Linux sandbox. Files, background processes and variables last until reset."}
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	switch shown := callersPlace(p); {
	case path.IsAbs(p.Dir):
		add("The working folder is %s.", p.Dir)
	case shown == "" && p.Image != "":
		add("The working folder is the image's, or else %s.", path.Join(scratchFolder, p.Dir))
	default:
		add("The working folder is %s.", path.Join(cmp.Or(shown, scratchFolder), p.Dir))
	}
	fate := "are thrown away when the sandbox ends"
	if p.Keep {
		fate = "are kept for the user to review and apply"
	}
	for _, f := range trackedFolders(p) {
		add("%s is a copy of the user's. Changes to it show in diff and list_changes, and %s.", f.place, fate)
	}
	for _, f := range sharedFolders(p.Writable) {
		add("%s is the user's own. Changes to it are real at once.", f.place)
	}
	for _, f := range sharedFolders(p.ReadOnly) {
		add("%s is the user's, and is read-only.", f.place)
	}
	if p.OutDir != "" {
		add("Files left in /out go to the user when the sandbox ends.")
	}
	add("/sandbox, /tmp and the home folder are writable scratch space. The host's other files are out of reach.")
	add("Network: %s.", cmp.Or(strings.Join(reachable(p), "; "), "none, so nothing can be downloaded or installed"))
	if len(p.Publish) > 0 {
		add("The user can reach these ports, given as [THEIRS:]YOURS: %s.", someOf(p.Publish))
	}
	add("Limits: %s.", strings.Join(limitsInWords(p), ", "))
	add("No argument can lift a limit or a denial; if one blocks the task, tell the user the flag that the result names.")
	return strings.Join(lines, "\n")
}

// reachable says what the network offers, and is empty if there is none.
func reachable(p nsjail.Policy) (parts []string) {
	add := func(format string, items []string) {
		if len(items) > 0 {
			parts = append(parts, fmt.Sprintf(format, someOf(items)))
		}
	}
	if p.AllowInternet {
		parts = append(parts, "every public address")
	}
	add("the hosts %s", p.AllowHosts)
	add("the requests %s", p.AllowURLs)
	add("keys as VARIABLE@HOST, each of which works only in HTTPS headers to its host: %s", p.Secrets)
	add("the packages %s", p.AllowPackages)
	var lists []string
	for _, name := range p.PackageFiles {
		lists = append(lists, filepath.Base(name))
	}
	add("the packages listed in %s", lists)
	return parts
}

func someOf(items []string) string {
	const most = 40 // keeps the instructions short
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

func limitsInWords(p nsjail.Policy) (parts []string) {
	add := func(applies bool, format string, value any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	call, memory, disk := callLimitsOf(p), cmp.Or(p.Memory, option.DefaultMemory), cmp.Or(p.Disk, option.DefaultDisk)
	if p.Disk == 0 && memory > 0 && !p.DiskBacked {
		disk = min(disk, memory/4*3) // as a session has it
	}
	add(call.wallTime > 0, "%v for each call", call.wallTime)
	add(call.cpuTime > 0, "%v of CPU time for each command or interpreter", call.cpuTime)
	add(call.maxOutput > 0, "%s of output for each call", flags.FormatSize(call.maxOutput))
	add(memory > 0, "%s of memory", flags.FormatSize(memory))
	add(disk > 0, "%s of disk", flags.FormatSize(disk))
	add(p.CPUs >= 0, "%g CPUs", cmp.Or(p.CPUs, option.DefaultCPUs))
	add(p.Pids >= 0, "%d processes", cmp.Or(p.Pids, option.DefaultPids))
	if len(parts) == 0 {
		return []string{"none"}
	}
	return parts
}
