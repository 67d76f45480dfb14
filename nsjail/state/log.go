package state

// The audit log's writer and its reader share these. docs/log.md has the format.
const (
	LogName   = "audit.jsonl" // of the default log, in [Log]
	LogSchema = 1
)

// LogParts lists the names of a log's files, newest first.
func LogParts(name string) []string { return []string{name, name + ".1", name + ".2", name + ".3"} }

// An Input is a host file or folder that was copied in.
type Input struct {
	Source string `json:"source"`
	Path   string `json:"path"`
	// SHA256 of a folder covers its names, modes and contents.
	SHA256 string `json:"sha256"`
}

// Omissions count, by field, the entries cut from the ends of a record's lists, and the bytes cut from its texts.
type Omissions struct {
	Omitted      map[string]int `json:"omitted,omitempty"`
	OmittedBytes map[string]int `json:"omitted_bytes,omitempty"`
}
