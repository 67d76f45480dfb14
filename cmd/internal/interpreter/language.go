package interpreter

import (
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/jail/jail/cmd/internal/pool"
)

// A Language is one of the constants below.
type Language string

const (
	Python     Language = "python"
	JavaScript Language = "javascript"
	TypeScript Language = "typescript"
	Bash       Language = "bash"
)

// ParseLanguage also takes the usual short names. No name means Python. An error wraps pool.ErrInvalid.
func ParseLanguage(name string) (Language, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "", "python", "python3", "py":
		return Python, nil
	case "javascript", "js", "node", "nodejs":
		return JavaScript, nil
	case "typescript", "ts":
		return TypeScript, nil
	case "bash", "shell", "sh":
		return Bash, nil
	}
	return "", fmt.Errorf("%w: there is no language %.40q; use python, javascript, typescript or bash", pool.ErrInvalid, name)
}

//go:embed kernels/*/*.*
var sources embed.FS

// command starts a language's kernel. Each source file NAME.* travels in the variable JAIL_SOURCE_NAME,
// which the kernel removes. So it needs no file inside, and fills neither the log nor the list of processes.
func (l Language) command() (args, env []string) {
	var folder string
	switch l {
	case Python:
		folder, args = "python", []string{"python3", "-u", "-c", `import os; exec(os.environ.pop("JAIL_SOURCE_boot"))`}
	case JavaScript, TypeScript:
		// Node cannot move a descriptor, and its stdin must not be the requests. Its parser is one of its internals.
		folder, args = "node", []string{
			"/bin/sh", "-c", `exec "$@" 3<&0 </dev/null`, "sh",
			"node", "--expose-internals", "-e", `require.importHere = (name, options) => import(name, options); new Function("require", process.env.JAIL_SOURCE_kernel)(require)`, string(l),
		}
	case Bash:
		folder, args = "bash", []string{"bash", "-c", `eval "$JAIL_SOURCE_kernel"`}
	}
	names, _ := fs.Glob(sources, "kernels/"+folder+"/*")
	for _, name := range names {
		source, _ := sources.ReadFile(name) // it was just listed
		env = append(env, "JAIL_SOURCE_"+strings.TrimSuffix(path.Base(name), path.Ext(name))+"="+string(source))
	}
	return args, env
}

// request encodes a cell as one line of JSON. Bash has no JSON, so it gets each
// NAME=VALUE, an empty field, AsScript and the code, with a NUL after each.
func (l Language) request(cell Cell) ([]byte, error) {
	var fields strings.Builder
	for name, value := range cell.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return nil, fmt.Errorf("%w: the variable %.40q needs a name with no = or NUL, and a value with no NUL", pool.ErrInvalid, name)
		}
		fields.WriteString(name + "=" + value + "\x00")
	}
	if fields.Len()+len(cell.Code) > maxCellBytes {
		return nil, fmt.Errorf("%w: a cell and its variables may hold %d MiB; put the data in a file", pool.ErrInvalid, maxCellBytes>>20)
	}
	code := strings.TrimPrefix(cell.Code, "\ufeff")
	if l != Bash {
		line, err := json.Marshal(map[string]any{"code": code, "env": cell.Env, "as_script": cell.AsScript, "hide_saved": cell.HideSaved})
		return append(line, '\n'), err
	} else if strings.Contains(code, "\x00") {
		return nil, fmt.Errorf("%w: bash cannot run code that holds a NUL", pool.ErrInvalid)
	}
	if strings.Count(code, "\r\n") == strings.Count(code, "\n") { // among bare newlines, a CR is data
		code = strings.ReplaceAll(code, "\r\n", "\n")
	}
	return fmt.Appendf(nil, "%s\x00%t\x00%s\x00", &fields, cell.AsScript, code), nil
}
