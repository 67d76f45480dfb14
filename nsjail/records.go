package nsjail

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The log's records, as docs/log.md describes them.
const (
	logSchema = 1
	// maxLogged bounds the entries in each of a result's long lists.
	maxLogged  = 1000
	timeLayout = "2006-01-02T15:04:05.000000Z"
)

type startRecord struct {
	Schema  int            `json:"schema"`
	Event   string         `json:"event"`
	ID      string         `json:"id"`
	Time    string         `json:"time"`
	Version string         `json:"version"`
	UID     int            `json:"uid"`
	Cwd     string         `json:"cwd"`
	Command []string       `json:"command"`
	Policy  map[string]any `json:"policy"`
	Limits  Limits         `json:"limits"`
	omissions
}

type inputsRecord struct {
	Schema int           `json:"schema"`
	Event  string        `json:"event"`
	ID     string        `json:"id"`
	Inputs []loggedInput `json:"inputs"`
	omissions
}

type loggedInput struct {
	Source string `json:"source"`
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
}

type endRecord struct {
	Schema int    `json:"schema"`
	Event  string `json:"event"`
	ID     string `json:"id"`
	Time   string `json:"time"`
	Result Result `json:"result"`
	omissions
}

func (r *run) startRecord() *startRecord {
	cwd, _ := os.Getwd()
	return &startRecord{
		Schema: logSchema, Event: "start", ID: r.result.ID, Time: time.Now().UTC().Format(timeLayout),
		Version: Version, UID: os.Geteuid(), Cwd: cwd, Command: r.cmd.Args,
		Policy: loggedPolicy(&r.cmd.Policy), Limits: r.result.Limits,
	}
}

func (r *run) inputsRecord() *inputsRecord {
	record := &inputsRecord{Schema: logSchema, Event: "inputs", ID: r.result.ID}
	for _, input := range r.files.inputs {
		record.Inputs = append(record.Inputs, loggedInput{input.source.Path, input.place, input.sha256})
	}
	return record
}

func (r *run) endRecord() *endRecord {
	result, omitted := r.result, map[string]int{}
	result.Stdout, result.Stderr, result.StdoutBase64, result.StderrBase64 = "", "", nil, nil
	result.Error = withoutSecrets(result.Error, &r.cmd.Policy)
	result.Warnings = slices.Clone(result.Warnings)
	for i, warning := range result.Warnings {
		result.Warnings[i] = withoutSecrets(warning, &r.cmd.Policy)
	}
	result.Changes = cut(result.Changes, "changes", omitted)
	result.Outputs = cut(result.Outputs, "outputs", omitted)
	result.Connections = cut(result.Connections, "connections", omitted)
	return &endRecord{
		Schema: logSchema, Event: "end", ID: result.ID, Time: time.Now().UTC().Format(timeLayout),
		Result: result, omissions: omissions{Entries: omitted},
	}
}

func cut[T any](list []T, name string, omitted map[string]int) []T {
	if len(list) <= maxLogged {
		return list
	}
	omitted[name] = len(list) - maxLogged
	return list[:maxLogged]
}

// loggedPolicy gives what a policy sets besides limits, under the flags' names.
func loggedPolicy(p *Policy) map[string]any {
	logged := map[string]any{}
	shares := func(name string, shares []Share) {
		logList(logged, name, shares, func(share Share) string { return strings.TrimSuffix(share.Source+":"+share.Target, ":") })
	}
	shares("ro", p.ReadOnly)
	shares("rw", p.Writable)
	shares("cow", p.CopyOnWrite)
	shares("in", p.Inputs)
	asIs := func(text string) string { return text }
	logList(logged, "hide", p.Hide, asIs)
	logList(logged, "protect", p.Protect, asIs)
	logList(logged, "tool", p.Tools, asIs)
	logList(logged, "publish", p.Publish, asIs)
	logList(logged, "allow-packages", p.PackageFiles, asIs)
	logList(logged, "allow-package", p.AllowPackages, withoutLogins)
	logList(logged, "allow-host", p.AllowHosts, withoutLogin)
	logList(logged, "add-host", p.AddHosts, withoutLogin)
	logList(logged, "env", p.Env, func(variable string) string {
		name, _, _ := strings.Cut(variable, "=")
		return name
	})
	logList(logged, "without", p.Without, func(layer Layer) string { return string(layer) })
	logList(logged, "require", p.Require, func(layer Layer) string { return string(layer) })
	logList(logged, "files", slices.Sorted(maps.Keys(p.Files)), func(name string) string {
		return fmt.Sprintf("%s sha256:%x", name, sha256.Sum256([]byte(p.Files[name])))
	})
	for name, value := range map[string]any{
		"chdir": p.Dir, "out": p.OutDir, "image": p.Image, "session": p.Session, "isolation": p.Isolation, "seccomp": p.Seccomp,
		"audit": p.Audit, "keep": p.Keep, "allow-secrets": p.AllowSecrets, "scan": p.Scan, "trace": p.Trace,
	} {
		if value != "" && value != false {
			logged[name] = value
		}
	}
	return logged
}

func logList[T any](logged map[string]any, name string, list []T, spell func(T) string) {
	var texts []string
	for _, item := range list {
		texts = append(texts, spell(item))
	}
	if texts != nil {
		logged[name] = texts
	}
}

// withoutSecrets removes what a message may have quoted from a bad variable or address.
func withoutSecrets(message string, p *Policy) string {
	for _, variable := range p.Env {
		if strings.HasPrefix(variable, "=") && strings.HasPrefix(message, "--env") {
			return "--env names no variable"
		}
	}
	for _, host := range slices.Concat(p.AllowHosts, p.AddHosts) {
		message = strings.ReplaceAll(message, strconv.Quote(host), strconv.Quote(withoutLogin(host)))
		message = strings.ReplaceAll(message, host, withoutLogin(host))
	}
	return withoutLogins(message)
}

// withoutLogin removes all up to an address's last @.
func withoutLogin(address string) string { return address[strings.LastIndexByte(address, '@')+1:] }

// withoutLogins removes the user and password of each URL in text.
func withoutLogins(text string) string {
	parts := strings.Split(text, "://")
	for i := 1; i < len(parts); i++ {
		authority, _, _ := strings.Cut(parts[i], " ")
		parts[i] = withoutLogin(authority) + parts[i][len(authority):]
	}
	return strings.Join(parts, "://")
}

func encodeLine(record any) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(record) // every field has a JSON form
	return line.Bytes()
}
