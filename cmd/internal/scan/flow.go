package scan

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// placeholder stands for a part of a string that is not known. It is valid shell, so the string can still be parsed.
const placeholder = "${_}"

// A value is what an expression may be.
type value struct {
	// names are dotted names, from a module or a global.
	names []string
	// text is a string, or a list as a shell would write it.
	text string
	// fetched says that it derives from the network.
	fetched bool
}

func (v *value) merge(other value) {
	const maxNames = 8
	for _, name := range other.names {
		if len(v.names) < maxNames && !slices.Contains(v.names, name) {
			v.names = append(slices.Clip(v.names), name)
		}
	}
	v.fetched = v.fetched || other.fetched
}

// A flow follows values through one program, with no regard to control.
type flow struct {
	*source
	table     *names
	reporting bool
	// saved holds the names of files that downloads were written to.
	saved           map[string]bool
	credentialLines map[int]bool
}

func (s *source) follow(program *node, table *names) {
	f := &flow{source: s, table: table, saved: map[string]bool{}, credentialLines: map[int]bool{}}
	// Quiet passes report nothing. They carry values to uses that are written before their assignments.
	const quietPasses = 2
	for pass := range quietPasses + 1 {
		f.reporting = pass == quietPasses
		f.eval(program)
	}
}

func (f *flow) eval(n *node) (v value) {
	switch n.op {
	case opName:
		v = *n.variable
		if !f.chargeExpansion(v.text) {
			v.text = ""
		}
		return v
	case opString:
		return f.literal(n.line, n.text)
	case opWord:
		return value{text: n.text}
	case opModule:
		return f.module(n.line, n.text)
	case opMember:
		return f.member(f.eval(n.parts[0]), f.eval(n.parts[1]).text)
	case opCall:
		return f.call(n)
	case opAssign:
		v = f.eval(n.parts[1])
		f.assign(n.parts[0], v)
		return v
	}
	var text strings.Builder
	for _, part := range n.parts {
		got := f.eval(part)
		v.fetched = v.fetched || got.fetched
		switch {
		case n.op == opEither:
			v.merge(got)
			if text.Len() == 0 {
				text.WriteString(got.text)
			}
		case text.Len() > maxTextBytes:
		case n.op == opConcat && part.op == opString:
			text.WriteString(got.text)
		case n.op == opConcat:
			text.WriteString(cmp.Or(got.text, placeholder))
		case n.op == opList:
			text.WriteString(quote(cmp.Or(got.text, placeholder)) + " ")
		}
	}
	v.text = text.String()
	if len(v.text) > 2*maxTextBytes {
		v.text = ""
	}
	if n.op == opConcat {
		f.checkBuilt(n, v.text)
	}
	return v
}

// checkBuilt looks at a path put together from pieces, unless a piece on that line was reported already.
func (f *flow) checkBuilt(n *node, text string) {
	if f.reporting && !f.credentialLines[n.line] {
		f.literal(n.line, text)
	}
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func (f *flow) literal(line int, text string) value {
	if f.reporting && isCredential(text) {
		f.credentialLines[line] = true
		f.report(line, kindCredential, strings.ReplaceAll(text, placeholder, "*"))
	}
	return value{text: text}
}

func (f *flow) module(line int, name string) value {
	if f.reporting {
		f.table.judgeImport(f.source, line, name)
	}
	name = strings.TrimPrefix(name, "node:")
	return value{names: []string{name}, fetched: isURL(name)}
}

func (f *flow) member(of value, key string) value {
	v := value{fetched: of.fetched}
	for _, name := range of.names {
		switch {
		case key == "" || len(name)+len(key) > 200:
		case slices.Contains(f.table.globals, name):
			v.names = append(v.names, key)
		case slices.Contains(f.table.transparent, key):
			v.names = append(v.names, name)
		default:
			v.names = append(v.names, name+"."+key)
		}
	}
	return v
}

func (f *flow) assign(target *node, v value) {
	switch target.op {
	case opName:
		target.variable.merge(v)
		target.variable.text = v.text
		if len(v.text) > 2*maxTextBytes {
			target.variable.text = ""
		}
	case opUnpack:
		for _, part := range target.parts {
			if part.op == opMember {
				f.assign(part.parts[0], f.member(v, f.eval(part.parts[1]).text))
			} else {
				f.assign(part, value{fetched: v.fetched})
			}
		}
	default:
		f.eval(target)
	}
}

func (f *flow) call(n *node) value {
	// The object is kept apart, for methods of values that have no name.
	var object, callee value
	var method string
	if target := n.parts[0]; target.op == opMember {
		object, method = f.eval(target.parts[0]), f.eval(target.parts[1]).text
		callee = f.member(object, method)
	} else {
		callee = f.eval(target)
	}
	online := slices.ContainsFunc(callee.names, func(name string) bool { return f.table.kindOf(name) == kindNetwork })
	result := value{fetched: callee.fetched || online}

	args := make([]value, len(n.parts)-1)
	fedDownload := false
	for i, arg := range n.parts[1:] {
		if arg.op == opFunction && result.fetched {
			f.assign(arg.parts[0], value{fetched: true})
		}
		args[i] = f.eval(arg)
		fedDownload = fedDownload || args[i].fetched
		for _, name := range args[i].names {
			// Passed to be called, as in .then(eval).
			if kind := f.table.kindOf(name); kind == kindEval || kind == kindSpawn {
				f.use(arg.line, kind, name, result.fetched)
			}
		}
	}
	if online || fedDownload {
		f.noteSaved(append(args, object))
	}
	result.fetched = result.fetched || fedDownload
	for _, name := range callee.names {
		f.callNamed(n, name, args, fedDownload, &result)
	}
	if method == "format" {
		result.text = object.text
	}
	return result
}

func (f *flow) callNamed(n *node, name string, args []value, fedDownload bool, result *value) {
	var first value
	if len(args) > 0 {
		first = args[0]
	}
	switch kind := f.table.kindOf(name); kind {
	case "":
	case roleImport:
		if first.text == "" || strings.Contains(first.text, placeholder) {
			f.use(n.line, kindEval, name+" of a computed name", fedDownload)
		} else {
			f.use(n.line, "", name, f.isSaved(first.text))
			result.merge(f.module(n.line, first.text))
		}
	case roleMakeImport:
		result.names = []string{"require"}
	case roleMember:
		if len(args) > 1 {
			result.merge(f.member(first, args[1].text))
		}
	case roleSame:
		result.merge(first)
		result.text = first.text
	case roleOpen:
		result.text = first.text
		result.fetched = result.fetched || f.isSaved(first.text)
	case roleJoin:
		var pieces []string
		for _, arg := range args[:min(len(args), 32)] {
			pieces = append(pieces, cmp.Or(arg.text, placeholder))
		}
		if text := strings.Join(pieces, "/"); len(text) <= maxTextBytes {
			result.text = text
			f.checkBuilt(n, text)
		}
	case kindSpawn:
		command := first.text
		if len(args) > 1 && n.parts[2].op == opList {
			command += " " + args[1].text
		}
		f.use(n.line, kind, name, fedDownload || f.isSaved(command))
		if f.reporting {
			_ = f.embedded(n.line, false).read(shell, command) // it may be no shell at all, and is reported already
		}
	default:
		f.use(n.line, kind, name, kind == kindEval && (fedDownload || f.isSaved(first.text)))
	}
}

func (f *flow) use(line int, kind, name string, downloaded bool) {
	if f.reporting && kind != "" {
		f.report(line, kind, name)
	}
	if f.reporting && downloaded {
		f.report(line, kindDownloadRun, name+" is given what was downloaded")
	}
}

// noteSaved remembers the file names that a download meets.
func (f *flow) noteSaved(values []value) {
	for _, v := range values {
		if strings.ContainsAny(v.text, "./") && !isURL(v.text) && !strings.ContainsAny(v.text, " \n") {
			f.saved[path.Clean(v.text)] = true
		}
	}
}

func (f *flow) isSaved(command string) bool {
	return len(f.saved) > 0 && slices.ContainsFunc(strings.Fields(command), func(word string) bool { return f.saved[path.Clean(strings.Trim(word, "'"))] })
}

func isURL(text string) bool {
	return strings.HasPrefix(text, "http://") || strings.HasPrefix(text, "https://") || strings.HasPrefix(text, "ftp://")
}
