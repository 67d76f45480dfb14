package audit

import (
	"os"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/logfile"
	"github.com/jail/jail/nsjail/state"
)

type inputsRecord struct {
	header
	Inputs []state.Input `json:"inputs"`
	state.Omissions
}

// Inputs records the copies that the program was given.
func (l *Log) Inputs(inputs []state.Input) error {
	record := &inputsRecord{header: header{state.LogSchema, "inputs", l.id}, Inputs: inputs}
	line := encodeRecord(record, &record.Omissions)
	l.written = append(l.written, line...)
	return l.file.Append(line)
}

// Files returns the resolved names that the log at an absolute path can have,
// newest first, and those of them that are regular files. Unless a run has
// opened the log, it foresees what opening it will create.
func Files(name string, opened bool) (names, files []string) {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, nil // a pipe or a device is never rotated, and holds no records
	}
	names = state.LogParts(hostfs.ResolveCreated(name))
	for i, part := range names {
		if info, err := os.Lstat(part); err == nil && info.Mode().IsRegular() || !opened && i == 0 && os.IsNotExist(err) {
			files = append(files, part)
		}
	}
	if !opened && len(files) < len(names) && logfile.Full(names[0]) {
		files = names[:len(files)+1]
	}
	return names, files
}

// FilesOf is [Files] for the log that a policy names, if there is one.
func FilesOf(setting string, opened bool) (names, files []string) {
	name, err := Path(setting)
	if err != nil || setting == Off {
		return nil, nil
	}
	return Files(name, opened)
}
