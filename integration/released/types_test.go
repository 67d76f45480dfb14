package released

import (
	"cmp"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

const module = "github.com/jail/jail"

// load returns the declarations of one of the module's packages, as the compiler sees them.
func load(t *testing.T, dir string) *types.Scope {
	t.Helper()
	var stderr strings.Builder
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.Export}}", module+"/"+dir)
	list.Stderr = &stderr
	file, err := list.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", list, err, &stderr)
	}
	open := func(string) (io.ReadCloser, error) { return os.Open(strings.TrimSpace(string(file))) }
	pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(module + "/" + dir)
	if err != nil {
		t.Fatal(err)
	}
	return pkg.Scope()
}

// An api names the types that nsjail exports. To users, an alias of an internal type is the same
// as a type declared in place.
type api map[types.Type]string

// spell writes a type without the names of parameters, which no caller depends on.
func (a api) spell(t types.Type) string {
	t = types.Unalias(t)
	if name, ok := a[t]; ok {
		return name
	}
	switch t := t.(type) {
	case *types.Pointer:
		return "*" + a.spell(t.Elem())
	case *types.Slice:
		return "[]" + a.spell(t.Elem())
	case *types.Map:
		return "map[" + a.spell(t.Key()) + "]" + a.spell(t.Elem())
	case *types.Signature:
		params, results := a.spellAll(t.Params()), a.spellAll(t.Results())
		if t.Variadic() {
			params[len(params)-1] = "..." + strings.TrimPrefix(params[len(params)-1], "[]")
		}
		return strings.TrimSuffix("func("+strings.Join(params, ", ")+") ("+strings.Join(results, ", ")+")", " ()")
	}
	return t.String()
}

func (a api) spellAll(tuple *types.Tuple) (spelt []string) {
	for v := range tuple.Variables() {
		spelt = append(spelt, a.spell(v.Type()))
	}
	return spelt
}

func findAPI(t *testing.T, found surface) {
	scope, a := load(t, "nsjail"), api{}
	var exported []types.Object
	for _, name := range scope.Names() {
		if token.IsExported(name) {
			exported = append(exported, scope.Lookup(name))
		}
	}
	for _, object := range exported {
		if _, ok := object.(*types.TypeName); ok {
			a[types.Unalias(object.Type())] = object.Name()
		}
	}
	for _, object := range exported {
		name, kind := object.Name(), a.spell(object.Type())
		switch object := object.(type) {
		case *types.Const:
			if name == "Version" { // its value is meant to change
				found.add("const %s %s", name, kind)
			} else {
				found.add("const %s %s = %s", name, kind, object.Val().ExactString())
			}
		case *types.Var:
			found.add("var %s %s", name, kind)
		case *types.Func:
			found.add("func %s%s", name, strings.TrimPrefix(kind, "func"))
		case *types.TypeName:
			a.findMembers(found, name, object.Type())
		}
	}
}

func (a api) findMembers(found surface, name string, t types.Type) {
	if fields, ok := t.Underlying().(*types.Struct); ok {
		found.add("type %s struct", name)
		for field := range fields.Fields() {
			if field.Exported() {
				found.add("type %s field %s %s", name, field.Name(), a.spell(field.Type()))
			}
		}
	} else {
		found.add("type %s %s", name, a.spell(t.Underlying()))
	}
	for _, receiver := range []types.Type{t, types.NewPointer(t)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			if method.Obj().Exported() {
				found.add("func (%s) %s%s", a.spell(receiver), method.Obj().Name(), strings.TrimPrefix(a.spell(method.Type()), "func"))
			}
		}
	}
}

// printed are the types behind each JSON output. They are read from the source because no run
// shows every optional field. If a type moves, change its row, and never the output's name.
var printed = []struct{ output, dir, name string }{
	{"result", "nsjail", "Result"},
	{"session-ls", "nsjail", "SessionInfo"},
	{"apply", "cmd/internal/review", "Outcome"},
	{"diff", "cmd/internal/review", "File"},
	{"diff-list", "cmd/internal/review", "Summary"},
	{"batch", "cmd/internal/batch", "Result"},
	{"cache-ls", "nsjail/caches", "Info"},
	{"prune", "nsjail/storage", "Usage"},
	{"snapshot-ls", "nsjail/snapshot", "Summary"},
	{"doctor", "cmd/internal/doctor", "Report"},
	{"image-ls", "rootfs/image", "Info"},
	{"log", "cmd/internal/runlog", "Run"},
	{"scan", "cmd/internal/scan", "Finding"},
	{"selftest", "cmd/internal/selftest", "Report"},
}

func findJSON(t *testing.T, found surface) {
	for _, p := range printed {
		object := load(t, p.dir).Lookup(p.name)
		if object == nil {
			t.Fatalf("%s has no %s; name the type that is now printed as %s", p.dir, p.name, p.output)
		}
		findFields(found, p.output+" ", object.Type(), "")
	}
	findLogRecords(t, found)
}

// findFields adds what encoding/json writes for a type.
func findFields(found surface, path string, t types.Type, optional string) {
	kind := "any"
	switch u := t.Underlying().(type) {
	case *types.Pointer:
		findFields(found, path, u.Elem(), optional)
		return
	case *types.Basic:
		kind = "number"
		if u.Info()&types.IsNumeric == 0 {
			kind = u.Name()
		}
	case *types.Map:
		kind = "object"
		findFields(found, path+".*", u.Elem(), "")
	case *types.Slice:
		if t.String() == "[]byte" {
			kind = "base64"
		} else if !types.Identical(u.Elem(), types.Typ[types.Byte]) { // else it is raw JSON
			kind = "array"
			findFields(found, path+"[]", u.Elem(), "")
		}
	case *types.Struct:
		if t.String() == "time.Time" {
			kind = "time"
			break
		}
		findStructFields(found, path, u)
		kind = "object"
	}
	if !strings.HasSuffix(path, " ") {
		found.add("%s %s%s", path, kind, optional)
	}
}

func findStructFields(found surface, path string, s *types.Struct) {
	for i := range s.NumFields() {
		field := s.Field(i)
		name, options, _ := strings.Cut(reflect.StructTag(s.Tag(i)).Get("json"), ",")
		switch {
		case field.Embedded() && name == "":
			findFields(found, path, field.Type(), "")
		case field.Exported() && name != "-":
			optional := ""
			if strings.Contains(options, "omit") {
				optional = " optional"
			}
			findFields(found, path+"."+cmp.Or(name, field.Name()), field.Type(), optional)
		}
	}
}

// findLogRecords adds the fields of the log file itself, from runs that give it every kind.
// TestPolicyFile holds the keys of a record's policy.
func findLogRecords(t *testing.T, found surface) {
	c := harness.Self(t)
	c.WriteFile("input", "")
	c.Mkdir("many")
	c.Jail("--audit", "log", "--in", "input", "--cow", "many:/many", "sh", "-c", "cd /many && seq 1001 | xargs touch").Run().WantCode(0)
	c.Ctl("batch", "--audit", "log").Input(`{"argv": ["true"], "files": {"f": ""}}`).Run().WantCode(0)
	for _, record := range decodeLines[map[string]any](t, c.ReadFile("log")) {
		if _, ok := record["result"]; ok {
			record["result"] = map[string]any{} // a result, whose fields are listed above
		}
		findValues(found, "log-file "+record["event"].(string)+" ", record)
	}
}

func findValues(found surface, path string, value any) {
	kind := "number"
	switch value := value.(type) {
	case map[string]any:
		kind = "object"
		for name, field := range value {
			findValues(found, path+"."+name, field)
		}
	case []any:
		kind = "array"
		for _, element := range value {
			findValues(found, path+"[]", element)
		}
	case string:
		kind = "string"
	case bool:
		kind = "bool"
	case nil:
		kind = "null"
	}
	if !strings.HasSuffix(path, " ") {
		found.add("%s %s", path, kind)
	}
}
