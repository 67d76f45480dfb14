package scan

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/egress"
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

	ownProgram = "/proc/self/exe"
	// sandboxBytes is for a parser that does not keep to maxMemoryBytes by itself.
	sandboxBytes = 2 * maxMemoryBytes
	fewThreads   = "GOMAXPROCS=2"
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
	return false, cmp.Or(p.lines.Err(), io.EOF)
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

// ParserJob is the job of jailctl's that calls ServeParser.
const ParserJob = "scan-parser"

// A confinement is one way to start the parser process.
type confinement struct {
	// lacks is for the warning.
	lacks   string
	without []nsjail.Layer
	none    bool
}

// confinements are tried in order. The parser is started before it gets any code, so no file can cause a weaker one.
var confinements = []confinement{
	{},
	{lacks: "Landlock", without: []nsjail.Layer{nsjail.Landlock}},
	{lacks: "namespaces", without: []nsjail.Layer{nsjail.Namespaces}},
	{lacks: "a sandbox", none: true},
}

// New returns a Scanner whose parsers run in a sandbox, and tells warn if this
// host gives less of one. It judges imports by the values of --allow-package
// and --allow-packages, if there are any. Close must follow.
func New(packages, packageFiles []string, warn func(string)) (*Scanner, error) {
	parser := &confinedParser{warn: warn, ways: confinements}
	if len(packages)+len(packageFiles) > 0 {
		list, err := egress.Packages(packages, packageFiles)
		if err != nil {
			return nil, err
		}
		parser.allowed = byKind(list)
	}
	return &Scanner{Allowed: parser.allowed, Close: parser.close, parse: parser.parse, seen: map[sourceKey]bool{}}, nil
}

// A confinedParser keeps a parser process going, and starts another after a file has ended one.
type confinedParser struct {
	allowed map[string][]string
	warn    func(string)
	process *parserProcess
	// ways shrinks to the confinement that the first process got, so no later one gets less.
	ways []confinement
}

func (c *confinedParser) parse(src *source, lang language, code string) {
	err := c.ensure()
	if err == nil {
		var usable bool
		usable, err = c.process.ask(parseRequest{lang, []byte(code)}, src.add)
		if !usable {
			err, c.process = c.process.close(err), nil
		}
	}
	if err != nil {
		src.report(0, kindUnscanned, "the parser failed: "+err.Error())
	}
}

func (c *confinedParser) ensure() (err error) {
	if c.process != nil {
		return nil
	}
	var first error
	for _, how := range c.ways {
		c.process, err = how.start(c.allowed)
		if err != nil {
			first = cmp.Or(first, err)
			continue
		}
		if first != nil {
			cause := cmp.Or(errors.Unwrap(first), first) // without the advice, which is about jail's flags
			c.warn(fmt.Sprintf("the parsers run without %s; a full sandbox failed (%v), and jailctl doctor says why", how.lacks, cause))
		}
		c.ways = []confinement{how}
		break
	}
	return err
}

func (c *confinedParser) close() {
	if c.process != nil {
		_ = c.process.close(nil)
	}
}

// start returns a parser process that has answered.
func (how confinement) start(allowed map[string][]string) (*parserProcess, error) {
	stdin, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	replies, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, stdin.Close(), requests.Close())
	}
	p := &parserProcess{requests: requests, replies: replies, lines: bufio.NewScanner(replies)}
	p.lines.Buffer(nil, maxReplyBytes)
	launch := how.sandboxed
	if how.none {
		launch = unconfined
	}
	p.stop, err = launch([]string{"internal", nsjail.Version, ParserJob}, stdin, stdout)
	stdin.Close()
	stdout.Close()
	if err != nil {
		return nil, errors.Join(err, requests.Close(), replies.Close())
	}
	if _, err := p.ask(allowed, func(Finding) {}); err != nil {
		return nil, p.close(err)
	}
	return p, nil
}

func (how confinement) sandboxed(args []string, stdin, stdout *os.File) (stop func() string, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	cmd := nsjail.CommandContext(ctx, self, args...)
	cmd.Stdin, cmd.Stdout = stdin, stdout
	cmd.Policy = nsjail.Policy{
		Memory: sandboxBytes, Pids: 64, Disk: 1 << 20, Timeout: nsjail.Unlimited, Seccomp: "strict", Audit: "off",
		Env: []string{fewThreads}, ReadOnly: []nsjail.Share{{Source: self}}, AllowSecrets: true, // wherever jailctl is installed
		// To make a cgroup, jail may have to move the caller's shell, which reading files should not do.
		Without: append([]nsjail.Layer{nsjail.Cgroup}, how.without...),
	}
	if slices.Contains(how.without, nsjail.Namespaces) {
		cmd.Args[0] = ownProgram // root's program runs as a user who may be unable to walk the path
	}
	if err := cmd.Start(); err != nil {
		cancel()
		return nil, err
	}
	return func() string {
		cancel()
		result, _ := cmd.Wait()
		if result.Status == nsjail.StatusMemory {
			return fmt.Sprintf("it passed its memory limit of %d MiB", sandboxBytes>>20)
		}
		message, _, _ := strings.Cut(result.Stderr, "\n")
		return message
	}, nil
}

func unconfined(args []string, stdin, stdout *os.File) (stop func() string, err error) {
	cmd := exec.Command(ownProgram, args...)
	cmd.Stdin, cmd.Stdout, cmd.Env = stdin, stdout, []string{fewThreads}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() string {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		return ""
	}, nil
}
