package scan

import (
	"errors"
	"io"
	"path"
	"runtime"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A script follows values through shell code, in the order that it is written.
type script struct {
	*source
	variables map[string]word
	aliases   map[string]string
	// saved holds the files that downloads were written to.
	saved map[string]bool
	// fetches grows whenever the walk meets downloaded data, so comparing it
	// before and after a part of the script says whether that part has any.
	fetches int
	// piped says that stdin comes from a pipe, and fedDownload that it derives from the network.
	piped, fedDownload bool
	nesting
}

// shallowReader fails once its caller has recursed too far, since the parser
// has no bound of its own and a stack overflow cannot be recovered from.
type shallowReader struct{ io.Reader }

func (r shallowReader) Read(buffer []byte) (int, error) {
	if runtime.Callers(10*maxDepth, make([]uintptr, 1)) > 0 {
		return 0, tooDeep(0)
	}
	return r.Reader.Read(buffer)
}

func (s *source) readShell(code string) error {
	file, err := syntax.NewParser().Parse(shallowReader{strings.NewReader(code)}, "")
	if bad, ok := errors.AsType[syntax.ParseError](err); ok {
		return &syntaxError{int(bad.Pos.Line()), "it cannot be parsed as shell: " + bad.Text}
	} else if err != nil {
		return err
	}
	sh := &script{source: s, variables: map[string]word{}, aliases: map[string]string{}, saved: map[string]bool{}}
	sh.walk(file)
	return sh.err
}

func (s *script) walk(tree syntax.Node) {
	syntax.Walk(tree, func(n syntax.Node) bool {
		if n == nil { // Walk has been through what is beneath a node
			s.ascend()
			return true
		} else if !s.descend(0) {
			return false
		}
		deeper := s.visit(n)
		if !deeper {
			s.ascend()
		}
		return deeper
	})
}

// visit reports whether what is beneath n has yet to be walked.
func (s *script) visit(n syntax.Node) bool {
	switch n := n.(type) {
	case *syntax.Stmt:
		s.statement(n)
		return false
	case *syntax.BinaryCmd:
		if n.Op != syntax.Pipe && n.Op != syntax.PipeAll {
			return true
		}
		before, piped, fedDownload := s.fetches, s.piped, s.fedDownload
		s.walk(n.X)
		s.piped, s.fedDownload = true, fedDownload || s.fetches > before
		s.walk(n.Y)
		s.piped, s.fedDownload = piped, fedDownload
		return false
	case *syntax.Assign:
		if n.Name == nil || n.Value == nil || n.Index != nil {
			return true
		}
		s.variables[n.Name.Value] = s.argument(n.Value)
		return false
	case *syntax.Word:
		s.argument(n)
		return false
	case *syntax.CoprocClause:
		s.report(int(n.Pos().Line()), kindSpawn, "coproc")
	}
	return true
}

// argument expands a word, and looks at it as a path.
func (s *script) argument(n *syntax.Word) word {
	w := s.expand(n, "")
	if isCredential(w.text) {
		s.report(w.line, kindCredential, strings.ReplaceAll(w.text, placeholder, "*"))
	}
	if strings.HasPrefix(w.text, "/dev/tcp/") || strings.HasPrefix(w.text, "/dev/udp/") {
		s.report(w.line, kindNetwork, w.text)
		s.fetches++
		w.fetched = true
	}
	return w
}

// expand gives a word's text as far as it is known, and walks the commands in it.
// A backslash escapes only the special characters or, if none is given, any character.
func (s *script) expand(n *syntax.Word, special string) word {
	w, before := word{line: int(n.Pos().Line())}, s.fetches
	var text strings.Builder
	s.expandParts(&w, &text, n.Parts, special)
	w.text, w.fetched = text.String(), s.fetches > before
	return w
}

func (s *script) expandParts(w *word, text *strings.Builder, parts []syntax.WordPart, special string) {
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			for i := 0; i < len(part.Value); i++ {
				if part.Value[i] == '\\' && i+1 < len(part.Value) && (special == "" || strings.Contains(special, part.Value[i+1:i+2])) {
					i++
				}
				text.WriteByte(part.Value[i])
			}
		case *syntax.SglQuoted:
			if part.Dollar {
				text.WriteString(unescape(part.Value))
			} else {
				text.WriteString(part.Value)
			}
		case *syntax.DblQuoted:
			s.expandParts(w, text, part.Parts, "$`\"\\")
		case *syntax.ParamExp:
			s.walk(part)
			known, set := word{}, false
			if part.Param != nil {
				known, set = s.variables[part.Param.Value]
			}
			if known.fetched {
				s.fetches++
			}
			if set && len(known.text) <= maxTextBytes && s.chargeExpansion(known.text) {
				text.WriteString(known.text)
			} else {
				text.WriteString(placeholder)
			}
		default:
			s.walk(part)
			text.WriteString(placeholder)
			w.computed = true
		}
	}
}

func (s *script) statement(n *syntax.Stmt) {
	if n.Background {
		s.report(int(n.Pos().Line()), kindSpawn, "a background command (&)")
	}
	before, fedDownload := s.fetches, s.fedDownload
	defer func() { s.fedDownload = fedDownload }()
	var input *word
	var inputFile, outputs []word
	for _, redirect := range n.Redirs {
		switch target := s.argument(redirect.Word); redirect.Op {
		case syntax.Hdoc, syntax.DashHdoc:
			if redirect.Hdoc != nil {
				input = new(s.expand(redirect.Hdoc, "$`"))
			}
		case syntax.WordHdoc:
			input = &target
		case syntax.RdrIn:
			inputFile = []word{target}
			s.fedDownload = target.fetched || s.saved[path.Clean(target.text)]
		case syntax.RdrOut, syntax.AppOut, syntax.RdrAll:
			outputs = append(outputs, target)
		}
	}
	if call, simple := n.Cmd.(*syntax.CallExpr); simple {
		s.command(s.words(call), input, inputFile)
	} else if n.Cmd != nil {
		s.walk(n.Cmd)
	}
	if s.fetches > before || s.fedDownload {
		s.save(outputs...)
	}
}

func (s *script) save(files ...word) {
	for _, file := range files {
		if !strings.HasPrefix(file.text, "/dev/") && file.text != "-" {
			s.saved[path.Clean(file.text)] = true
		}
	}
}

func (s *script) words(call *syntax.CallExpr) (words []word) {
	for _, assign := range call.Assigns {
		s.walk(assign)
	}
	for i, arg := range call.Args {
		w := s.argument(arg)
		alias, aliased := s.aliases[w.text]
		if _, unquoted := arg.Parts[0].(*syntax.ParamExp); i > 0 || !aliased && !unquoted {
			words = append(words, w)
			continue
		} else if aliased && s.chargeExpansion(alias) {
			w.text = alias
		}
		for w.text = range strings.FieldsSeq(w.text) {
			words = append(words, w)
		}
	}
	return words
}

// command looks at a simple command, whose stdin may be the text input or the file inputFile.
func (s *script) command(words []word, input *word, inputFile []word) {
	const networkPrograms = "curl wget nc ncat netcat socat telnet ssh scp sftp ftp tftp rsync aria2c dig nslookup ping"
	// Every command is a process, so only those count that leave the script's control or rights.
	const spawningPrograms = "nohup setsid disown sudo doas su at crontab systemd-run"
	words, wrappers := unwrap(words)
	for _, w := range append(wrappers, words[:min(len(words), 1)]...) {
		if name := path.Base(w.text); listed(spawningPrograms, name) {
			s.report(w.line, kindSpawn, name)
		}
	}
	if len(words) == 0 {
		return
	}
	name, line, args := path.Base(words[0].text), words[0].line, words[1:]
	switch {
	case words[0].text == placeholder && words[0].computed:
		s.evaluates(line, "a command's output is run as a command", words[0].fetched)
	case name == "eval":
		s.evaluates(line, "eval", slices.ContainsFunc(args, func(w word) bool { return w.fetched }))
		var code []string
		for _, arg := range args {
			code = append(code, arg.text)
		}
		_ = s.embedded(line, false).read(shell, strings.Join(code, " ")) // the eval is reported already
	case name == "alias":
		for _, arg := range args {
			if alias, meaning, defined := strings.Cut(arg.text, "="); defined && len(meaning) <= maxTextBytes {
				s.aliases[alias] = meaning
			}
		}
	case name == "tee" && s.fedDownload:
		s.save(args...)
	case name == "cat" && slices.ContainsFunc(args, func(w word) bool { return s.saved[path.Clean(w.text)] }):
		s.fetches++
	case listed(networkPrograms, name):
		s.download(name, line, args)
	case name == "git" && slices.ContainsFunc(args[:min(len(args), 3)], func(w word) bool { return listed("clone fetch pull push ls-remote", w.text) }):
		s.report(line, kindNetwork, name)
	case s.installs(words):
	default:
		s.runs(words, input, inputFile)
	}
}

func (s *script) evaluates(line int, what string, fetched bool) {
	s.report(line, kindEval, what)
	if fetched {
		s.report(line, kindDownloadRun, "what was downloaded is evaluated")
	}
}

func (s *script) download(program string, line int, args []word) {
	s.report(line, kindNetwork, program)
	s.fetches++
	for i, arg := range args {
		short := !strings.HasPrefix(arg.text, "--") && strings.HasPrefix(arg.text, "-")
		if option, file, joined := strings.Cut(arg.text, "="); joined && strings.HasPrefix(option, "--output") {
			s.save(word{text: file})
		} else if i+1 < len(args) && (strings.HasPrefix(arg.text, "--output") || short && strings.HasSuffix(strings.ToLower(arg.text), "o")) {
			s.save(args[i+1])
		} else if strings.Contains(arg.text, "/") {
			s.save(word{text: path.Base(arg.text)})
		}
	}
}

// installs reports whether a command installs packages. That is network use,
// unless packages are allowed: then the mirror refuses any others by name.
func (s *script) installs(words []word) bool {
	if len(words) > 2 && interpreted(words[0].text) == python && words[1].text == "-m" {
		words = words[2:]
	}
	name := strings.TrimRight(path.Base(words[0].text), "0123456789.")
	mirrored := listed("pip npm yarn pnpm", name)
	if !mirrored && !listed("apt apt-get gem cargo", name) ||
		!slices.ContainsFunc(words[1:], func(w word) bool { return listed("install i ci add download", w.text) }) {
		return false
	}
	if !mirrored || s.Allowed == nil {
		s.report(words[0].line, kindNetwork, name+" installs packages")
	}
	return true
}

// runs follows a command into the code that it is given.
func (s *script) runs(words []word, input *word, inputFile []word) {
	run, name, line := invocationOf(words), path.Base(words[0].text), words[0].line
	downloaded := run.stdin && s.fedDownload
	if run.stdin {
		run.code, run.scripts = input, append(run.scripts, inputFile...)
	}
	for _, file := range run.scripts {
		if file.text == placeholder && file.computed {
			s.report(line, kindEval, name+" runs a command's output")
		}
		downloaded = downloaded || file.fetched || s.saved[path.Clean(file.text)]
		s.named(file.text, run.lang)
	}
	if run.code != nil && run.lang == shell {
		s.report(line, kindSpawn, name)
	}
	switch {
	case run.code != nil && strings.TrimSpace(run.code.text) == placeholder:
		s.report(line, kindEval, name+" runs computed code")
	case run.code != nil && run.lang != unknown:
		code := run.code.text
		if run.lang != shell {
			code = strings.ReplaceAll(code, placeholder, "_")
		}
		s.embedded(run.code.line, true).scan(run.lang, code)
	case run.stdin && s.piped && len(inputFile) == 0 && !downloaded:
		s.report(line, kindEval, name+" runs what is piped to it")
	}
	if downloaded || run.code != nil && run.code.fetched {
		s.report(line, kindDownloadRun, name+" runs what was downloaded")
	}
}
