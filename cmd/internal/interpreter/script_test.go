package interpreter

import "testing"

// scripts runs each cell as a script, in order, and checks its transcript.
func scripts(t *testing.T, c *Context, cells [][2]string) {
	t.Helper()
	for _, cell := range cells {
		want(t, c, Cell{Code: cell[0], AsScript: true}, cell[1])
	}
}

func TestBashEndsAsAScript(t *testing.T) {
	scripts(t, start(t, bash).Default(Bash), [][2]string{
		{"set -euo pipefail; x=1; exec >/dev/null 2>&1", ""},
		{"false; false | true && echo $x$absent", "stdout 1|"},
		{`trap 'echo "bye $?"' EXIT; trap 'echo failed' ERR; return 4`, "stdout …bye 4|…exited 4"},
		{"false; sleep 300 & server=$!", ""},
		{"sleep .01 & wait; echo waited", "stdout waited|"},
		{"sleep 300 & own=$!; trap 'echo bye' EXIT; echo stop me; while :; do :; done", "stdout stop me|\nerror Interrupted…"},
		{"while kill -0 $own 2>/dev/null; do sleep .01; done; kill $server", ""},
		{"wc -c <<END\na\r\nEND\n", "stdout 3|"},
		{"echo a\r\necho b\r\n", "stdout a|b|"},
	})
}

func TestJavaScriptEndsAsAScript(t *testing.T) {
	const write = "for (const [name, text] of [['a.cjs', 'exports.n = '], ['b.mjs', 'export const n = ']]) fs.writeFileSync(name, text + version)"
	const load = "import {n} from './b.mjs'; console.log(n, require('./a.cjs').n)"
	scripts(t, start(t, node).Default(JavaScript), [][2]string{
		{"new Promise(() => {})", ""},
		{"await new Promise(() => {})", "…exited 13"},
		{"process.on('exit', (code) => console.log('bye', code)); void (process.exitCode = 2)", "stdout bye 2|…exited 2"},
		{"process.on('uncaughtException', () => console.log('caught')); void setTimeout(() => absent)", "stdout caught|"},
		{"setTimeout(console.log, 50, 'stale'); net.createServer().listen('socket'); absent", "error ReferenceError…"},
		{"const server = net.createServer().listen('socket', () => setTimeout(() => server.close(() => console.log('own')), 100))", "stdout own|"},
		{"let version = 1; " + write, ""},
		{load, "stdout 1 1|"},
		{"version++; " + write, ""},
		{load, "stdout 2 2|"},
		{"void require('node:test')('first', () => {})", "…first…"},
		{"void require('node:test')('second', () => {})", "…second…"},
	})
}
