package scan

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// jailctl scan reads the files itself, and sends each to a parser process that
// can see none. The messages are lines of JSON. The first is Scanner.Allowed,
// and each one after it a parseRequest. Each gets replies, up to one that is Done.

type parseRequest struct {
	Language language
	Code     []byte
}

// A parseReply is a finding, or the end of them.
type parseReply struct {
	Line         int
	Kind         string
	What, Module []byte
	// Done ends the replies to a request. With Exiting, the process takes no more.
	Done, Exiting bool
}

const (
	// maxReplyBytes holds a finding's 200 characters and a module's name.
	maxReplyBytes = 4 << 10
	// maxWait is for a parser that does not keep to maxCPUTime by itself.
	maxWait = time.Minute
)

// ServeParser is the parser process.
func ServeParser(in io.Reader, out io.Writer) error {
	requests, buffer := json.NewDecoder(in), bufio.NewWriter(out)
	answer := func(findings []Finding, exiting bool) error {
		replies := json.NewEncoder(buffer)
		for _, f := range findings {
			_ = replies.Encode(parseReply{Line: f.Line, Kind: f.Kind, What: []byte(f.What), Module: []byte(f.module)}) // Flush has the error
		}
		_ = replies.Encode(parseReply{Done: true, Exiting: exiting})
		return buffer.Flush()
	}
	s := new(Scanner)
	if err := requests.Decode(&s.Allowed); err != nil {
		return err
	}
	for {
		if err := answer(s.Findings(), false); err != nil {
			return err
		}
		var request parseRequest
		if err := requests.Decode(&request); err != nil {
			return err
		}
		s.findings = nil
		s.source("", func(string) bool { return false }).scanWatched(request.Language, string(request.Code), func(reason string) {
			_ = answer([]Finding{{Kind: kindUnscanned, What: reason}}, true)
			os.Exit(0)
		})
	}
}

// A parserProcess is jailctl scan's end. A file may have taken the process over, so its replies are checked.
type parserProcess struct {
	requests, replies *os.File
	lines             *bufio.Scanner
	// stop kills the process, and says how it ended.
	stop func() (ending string)
}

var errBadReply = errors.New("its answer was malformed")

// ask sends a message and passes on the findings. It reports whether the process takes more.
func (p *parserProcess) ask(message any, found func(Finding)) (usable bool, err error) {
	deadline := time.Now().Add(maxWait)
	_, _ = p.requests.SetWriteDeadline(deadline), p.replies.SetReadDeadline(deadline)
	if err := json.NewEncoder(p.requests).Encode(message); err != nil {
		return false, err
	}
	for count := 0; p.lines.Scan(); count++ {
		var reply parseReply
		switch err := json.Unmarshal(p.lines.Bytes(), &reply); {
		case err == nil && reply.Done:
			return !reply.Exiting, nil
		case err != nil, count == maxTokens, reply.Line < 0, !slices.Contains(kinds, reply.Kind),
			len(reply.Module) > 0 && !filepath.IsLocal(string(reply.Module)):
			return false, errBadReply
		}
		found(Finding{Line: reply.Line, Kind: reply.Kind, What: string(reply.What), module: string(reply.Module)})
	}
	if err := p.lines.Err(); err != nil {
		return false, err
	}
	return false, io.EOF
}

// close ends the process. Given the error of ask, it returns one that says more.
func (p *parserProcess) close(err error) error {
	p.requests.Close()
	p.replies.Close()
	if ending := p.stop(); ending != "" && err != nil && err != errBadReply {
		return errors.New(ending)
	}
	return err
}
