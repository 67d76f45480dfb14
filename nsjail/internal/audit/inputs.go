package audit

import (
	"github.com/jail/jail/nsjail/internal/sandbox"
)

type inputsRecord struct {
	header
	Inputs []sandbox.Input `json:"inputs"`
	omissions
}

// Inputs records the copies that the program was given.
func (l *Log) Inputs(inputs []sandbox.Input) error {
	line := encodeRecord(&inputsRecord{header: header{schema, "inputs", l.id}, Inputs: inputs})
	l.written = append(l.written, line...)
	return l.file.Append(line)
}
