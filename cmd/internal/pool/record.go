package pool

import "github.com/jail/jail/nsjail"

// Record logs, as a command, work that a process which is already running will do. If it
// fails, the work must not be done. Otherwise end must follow, with how the work ended.
func (s *Sandbox) Record(args ...string) (end func(*nsjail.Result), err error) {
	return s.hosted.Record(args...)
}
