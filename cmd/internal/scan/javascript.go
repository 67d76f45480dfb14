package scan

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/tdewolff/parse/v2"
	"github.com/tdewolff/parse/v2/js"
)

// A javaScriptFile lowers one syntax tree.
//
// The tree has no positions. But its literals are slices of the code, which
// places them, and the tree is walked in the code's order, so a variable is the
// next token of its name.
type javaScriptFile struct {
	code       []byte
	lineStarts []int
	at         int // how far the walk has come
	variables  map[*js.Var]*value
	// imported is by name, since the parser does not declare what is imported.
	imported map[string]*value
	nesting
}

func lowerJavaScript(code string) (*node, error) {
	if rest, found := strings.CutPrefix(code, "#!"); found {
		code = "//" + rest
	}
	// The parser appends a zero byte. With spare capacity it makes no copy, so its slices point into code.
	j := &javaScriptFile{code: append(make([]byte, 0, len(code)+1), code...), variables: map[*js.Var]*value{}, imported: map[string]*value{}}
	tree, err := js.Parse(parse.NewInputBytes(j.code), js.Options{})
	if err != nil {
		// CommonJS may return at the top level.
		if script, scriptErr := js.Parse(parse.NewInputBytes(j.code), js.Options{Inline: true}); scriptErr == nil {
			tree, err = script, nil
		}
	}
	if syntax, ok := errors.AsType[*parse.Error](err); ok {
		return nil, &syntaxError{syntax.Line, "it cannot be parsed as JavaScript: " + syntax.Message}
	} else if err != nil {
		return nil, err
	}
	start := 0
	for line := range strings.Lines(code) {
		j.lineStarts, start = append(j.lineStarts, start), start+len(line)
	}
	for _, statement := range tree.List {
		if statement, ok := statement.(*js.ImportStmt); ok {
			for _, alias := range append([]js.Alias{{Binding: statement.Default}}, statement.List...) {
				j.imported[string(alias.Binding)] = &value{}
			}
		}
	}
	return j.lower(&tree.BlockStmt), j.err
}

func (j *javaScriptFile) line() int {
	line, _ := slices.BinarySearch(j.lineStarts, j.at)
	return max(line, 1)
}

// pass moves past a slice of the code, and returns the line that it starts on.
func (j *javaScriptFile) pass(data []byte) int {
	start := int(reflect.ValueOf(data).Pointer() - reflect.ValueOf(j.code).Pointer())
	if len(data) == 0 || start < 0 || start >= len(j.code) {
		return j.line()
	}
	j.at = start + 1
	line := j.line()
	j.at = start + len(data)
	return line
}

// seek moves past the next token that is name, if that is near, and returns its line.
func (j *javaScriptFile) seek(name []byte) int {
	const maxSeekTokens = 1000
	lexer := js.NewLexer(parse.NewInputBytes(j.code[j.at:]))
	for range maxSeekTokens {
		kind, data := lexer.Next()
		if kind == js.ErrorToken {
			break
		} else if bytes.Equal(data, name) {
			return j.pass(data)
		}
	}
	return j.line()
}

func (j *javaScriptFile) name(v *js.Var) *node {
	for v.Link != nil {
		v = v.Link
	}
	if name := string(v.Data); j.variables[v] == nil {
		j.variables[v] = j.imported[name]
		if v.Decl != js.NoDecl {
			j.variables[v] = &value{}
		} else if j.variables[v] == nil {
			j.variables[v] = global(name)
		}
	}
	return &node{op: opName, line: j.seek(v.Data), variable: j.variables[v]}
}

func (j *javaScriptFile) group(op op, parts ...any) *node {
	lowered := group(op, 0)
	for _, part := range parts {
		lowered.parts = append(lowered.parts, j.lower(part))
	}
	lowered.line = j.line()
	return lowered
}

func (j *javaScriptFile) lower(tree any) *node {
	if v := reflect.ValueOf(tree); tree == nil || v.Kind() == reflect.Pointer && v.IsNil() || !j.descend(j.line()) {
		return &node{}
	}
	defer j.ascend()
	switch n := tree.(type) {
	case *js.Var:
		return j.name(n)
	case js.LiteralExpr:
		return j.lower(&n)
	case *js.LiteralExpr:
		return j.lowerLiteral(n)
	case *js.DirectivePrologueStmt:
		j.pass(n.Value)
		return &node{}
	case *js.TemplateExpr:
		return j.lowerTemplate(n)
	case *js.DotExpr:
		of := j.lower(n.X)
		key := j.lower(n.Y)
		return member(of, key.line, key.text)
	case *js.IndexExpr:
		return j.group(opMember, n.X, n.Y)
	case *js.CallExpr:
		return j.lowerCall(n.X, &n.Args)
	case *js.NewExpr:
		return j.lowerCall(n.X, n.Args)
	case *js.ArrayExpr:
		return j.fields(opList, reflect.ValueOf(n.List))
	case *js.Element:
		return j.lower(n.Value)
	case *js.GroupExpr:
		return j.lower(n.X)
	case *js.CommaExpr:
		return j.fields(opEither, reflect.ValueOf(n.List))
	case *js.CondExpr:
		return j.group(opEither, n.Cond, n.X, n.Y)
	case *js.UnaryExpr:
		if n.Op == js.AwaitToken {
			return j.lower(n.X)
		}
	case *js.BinaryExpr:
		switch n.Op {
		case js.EqToken, js.AddEqToken:
			return j.group(opAssign, n.X, n.Y)
		case js.AddToken:
			return j.group(opConcat, n.X, n.Y)
		case js.OrToken, js.AndToken, js.NullishToken:
			return j.group(opEither, n.X, n.Y)
		}
	case *js.DoWhileStmt:
		return j.group(opOther, n.Body, n.Cond)
	case *js.Property:
		if _, method := n.Value.(*js.MethodDecl); method {
			return j.lower(n.Value)
		}
		return group(opOther, 0, j.key(n.Name), j.lower(n.Value), j.lower(n.Init))
	case *js.Scope:
		return &node{}
	}
	return j.lowerBinding(tree)
}

// lowerBinding lowers whatever gives a name a value.
func (j *javaScriptFile) lowerBinding(tree any) *node {
	switch n := tree.(type) {
	case *js.BindingElement:
		return j.group(opAssign, n.Binding, n.Default)
	case *js.BindingArray:
		return j.pattern(n.List, n.Rest)
	case *js.Params:
		return j.pattern(n.List, n.Rest)
	case *js.BindingObject:
		pieces := group(opUnpack, j.line())
		for _, item := range n.List {
			key := j.key(item.Key)
			target := j.lower(item.Value.Binding)
			pieces.parts = append(pieces.parts, group(opMember, key.line, target, key), j.group(opOther, item.Value.Default))
		}
		pieces.parts = append(pieces.parts, j.lower(n.Rest))
		return pieces
	case *js.ArrowFunc:
		return j.function(&n.Params, &n.Body)
	case *js.FuncDecl:
		j.lower(n.Name)
		return j.function(&n.Params, &n.Body)
	case *js.MethodDecl:
		return group(opOther, 0, j.lower(&n.Name), j.function(&n.Params, &n.Body))
	case *js.ImportStmt:
		return j.lowerImport(n)
	case *js.ExportStmt:
		if n.Module != nil {
			return j.module(n.Module)
		}
		for _, alias := range n.List {
			j.pass(alias.Binding)
		}
	}
	return j.fields(opOther, reflect.Indirect(reflect.ValueOf(tree)))
}

// fields lowers all that a struct or slice holds. The tree's types declare
// their fields in the code's order.
func (j *javaScriptFile) fields(op op, of reflect.Value) *node {
	lowered := group(op, j.line())
	var each func(reflect.Value)
	each = func(field reflect.Value) {
		switch field.Kind() {
		case reflect.Interface, reflect.Pointer:
			if !field.IsNil() {
				lowered.parts = append(lowered.parts, j.lower(field.Interface()))
			}
		case reflect.Struct:
			lowered.parts = append(lowered.parts, j.lower(field.Addr().Interface()))
		case reflect.Slice:
			for i := 0; i < field.Len() && field.Type().Elem().Kind() != reflect.Uint8; i++ {
				each(field.Index(i))
			}
		}
	}
	if of.Kind() != reflect.Struct {
		each(of)
		return lowered
	}
	for i := range of.NumField() {
		each(of.Field(i))
	}
	return lowered
}

func (j *javaScriptFile) pattern(list []js.BindingElement, rest js.IBinding) *node {
	pieces := group(opUnpack, j.line())
	for _, element := range list {
		pieces.parts = append(pieces.parts, j.lower(element.Binding), j.group(opOther, element.Default))
	}
	pieces.parts = append(pieces.parts, j.lower(rest))
	return pieces
}

func (j *javaScriptFile) function(params *js.Params, body *js.BlockStmt) *node {
	targets := j.lower(params)
	// The assignment is what evaluates the parameters' defaults.
	return group(opFunction, targets.line, targets, group(opAssign, targets.line, targets, &node{}), j.lower(body))
}

// key lowers a property's name. In {a} that token is the value too, so it is not passed.
func (j *javaScriptFile) key(name *js.PropertyName) *node {
	if name == nil {
		return &node{}
	} else if name.IsComputed() {
		return j.lower(name.Computed)
	}
	before := j.at
	key := j.lower(&name.Literal)
	if j.at == before {
		key.line = j.seek(name.Literal.Data)
	}
	if name.Literal.TokenType != js.StringToken && !bytes.HasPrefix(bytes.TrimLeft(j.code[j.at:], " \t"), []byte(":")) {
		j.at = before
	}
	return key
}

func (j *javaScriptFile) lowerLiteral(n *js.LiteralExpr) *node {
	line := j.pass(n.Data)
	switch {
	case n.TokenType == js.StringToken:
		return stringNode(line, unescape(string(n.Data[1:len(n.Data)-1])))
	case n.TokenType == js.ImportToken:
		return &node{op: opName, line: line, text: "import", variable: global("import")}
	case js.IsIdentifierName(n.TokenType):
		return &node{op: opWord, line: line, text: string(n.Data)}
	}
	return &node{line: line}
}

func (j *javaScriptFile) lowerTemplate(n *js.TemplateExpr) *node {
	tag := j.lower(n.Tag)
	text := group(opConcat, 0)
	piece := func(data []byte, closer int) {
		text.parts = append(text.parts, stringNode(j.pass(data), unescape(string(data[1:max(len(data)-closer, 1)]))))
	}
	for _, part := range n.List {
		piece(part.Value, len("${"))
		text.parts = append(text.parts, j.lower(part.Expr))
	}
	piece(n.Tail, len("`"))
	text.line = text.parts[0].line
	if n.Tag != nil {
		return group(opCall, text.line, tag, text)
	}
	return text
}

func (j *javaScriptFile) lowerCall(callee js.IExpr, args *js.Args) *node {
	call := j.group(opCall, callee)
	if args != nil {
		for _, arg := range args.List {
			call.parts = append(call.parts, j.lower(arg.Value))
		}
	}
	return call
}

func (j *javaScriptFile) module(quoted []byte) *node {
	return &node{op: opModule, line: j.pass(quoted), text: unescape(string(quoted[1 : len(quoted)-1]))}
}

func (j *javaScriptFile) lowerImport(n *js.ImportStmt) *node {
	module := j.module(n.Module)
	lowered := group(opOther, module.line, module)
	for _, alias := range append([]js.Alias{{Name: []byte("*"), Binding: n.Default}}, n.List...) {
		target := &node{op: opName, variable: j.imported[string(alias.Binding)]}
		if len(alias.Binding) == 0 || target.variable == nil {
			continue
		}
		imported := module
		if alias.Name == nil {
			imported = member(module, module.line, string(alias.Binding))
		} else if string(alias.Name) != "*" {
			imported = member(module, module.line, strings.Trim(string(alias.Name), `'"`))
		}
		lowered.parts = append(lowered.parts, group(opAssign, module.line, target, imported))
	}
	return lowered
}
