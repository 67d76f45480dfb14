package steps

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/script"
)

// Candidates lists the files that a program's name may mean, in order: those on
// the PATH in env, whose relative entries lie in dir.
func Candidates(name string, env []string, dir string) (files []string) {
	if strings.Contains(name, "/") {
		return []string{name}
	}
	var folders string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			folders = value
		}
	}
	for folder := range strings.SplitSeq(folders, ":") {
		if !path.IsAbs(folder) {
			folder = path.Join(dir, folder)
		}
		files = append(files, folder+"/"+name)
	}
	return files
}

// searchPath sets e.path to the first executable of the [Candidates], or fails.
func (e Executable) searchPath(s *script.Script, stat script.Addr, dir string) {
	var rows []script.Struct
	for _, file := range Candidates(e.args[0], e.env, dir) {
		rows = append(rows, script.Struct{file})
	}
	found, errno := s.Label(), s.Var()
	s.Set(errno, -int(unix.ENOENT))
	s.Each(rows, func(file []script.Word) {
		s.Set(e.path, file[0])
		ifRegular(s, e.path, stat, func() {
			s.Jump(stat.Word(script.StatMode).Has(0o111), found)
			s.Set(errno, -int(unix.EACCES))
		})
	})
	s.FailIf(errno.Failed(), executing())
	s.Mark(found)
}
