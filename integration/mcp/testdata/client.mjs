// Drives every tool with the official client: client.mjs stdio JAILCTL FLAG..., or client.mjs http URL TOKEN.
// The server shares ./project at /project with --cow, and has -m 512M and -t 5m.
import assert from "node:assert/strict";
import { createRequire } from "node:module";

const require = createRequire(process.env.CLIENT_HOME + "/");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const [kind, target, ...rest] = process.argv.slice(2);

const strays = [];

async function connect() {
  const transport = kind === "stdio"
    ? new StdioClientTransport({ command: target, args: ["mcp", ...rest], env: process.env })
    : new StreamableHTTPClientTransport(new URL(target), { requestInit: { headers: { Authorization: `Bearer ${rest[0]}` } } });
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  // Having listed the tools, the client checks each result against its schema.
  const { tools } = await client.listTools();
  assert.deepEqual(tools.map((tool) => tool.name).sort(), ["diff", "edit_file", "job", "list_changes", "read_file", "reset", "run_code", "run_command", "write_file"]);
  assert.deepEqual(tools.filter((tool) => tool.annotations?.openWorldHint !== false), []);
  // It reports a reply to a call that it has cancelled.
  client.onerror = (error) => /unknown message ID/.test(error.message) && strays.push(error.message);
  return {
    async call(name, args = {}, options = {}) {
      const result = await client.callTool({ name, arguments: args }, undefined, options);
      const images = result.content.filter((part) => part.type === "image");
      return { ...result.structuredContent, failed: !!result.isError, text: result.content[0].text, images, copies: result.structuredContent?.images };
    },
    async leave() {
      await transport.terminateSession?.();
      await client.close();
    },
  };
}

// want checks each field against a value or a pattern.
function want(result, fields) {
  for (const [name, value] of Object.entries(fields)) {
    const message = `want ${name} to be ${value} in ${JSON.stringify(result).slice(0, 1000)}`;
    (value instanceof RegExp ? assert.match : assert.deepEqual)(result[name], value, message);
  }
  return result;
}

const { call, leave } = await connect();
const sh = (command, more, options) => call("run_command", { command, ...more }, options);
const py = (code, more, options) => call("run_code", { language: "python", code, ...more }, options);
const js = (code) => call("run_code", { language: "javascript", code });

// Commands.
want(await sh("echo out; echo err >&2; exit 3"), { stdout: "out\n", stderr: "err\n", exit_code: 3, failed: true, text: /Exit code 3/ });
want(await sh("sleep 300 & echo $! >/tmp/pid"), { failed: false });
want(await call("run_code", { language: "shell", code: "kill -0 $(</tmp/pid) && echo alive" }), { stdout: "alive\n" });
want(await sh("seq 200000"), { truncated: true, stdout: /^1\n2\n[^]{8000,8300}bytes left out[^]{8000,8300}\n200000\n$/ });
want(await sh("sleep 300", { timeout: 0.2 }), { status: "timeout", text: /time limit of 200ms/ });
want(await sh("unshare --user true"), { text: /refused syscall unshare/ });
want(await sh("true", { allow_host: "localhost" }), { failed: true, text: /allow_host/ });
want(await js("console.log(require('path').basename('/a/b'))"), { stdout: "b\n" });
want(await js("import os from 'node:os'; console.log(await os.hostname())"), { stdout: "sandbox\n" });
want(await call("run_code", { language: "cobol", code: "" }), { failed: true, text: /python, javascript or shell/ });
want(await sh("grep absent old", { timeout: null, cwd: null }), { exit_code: 1, failed: false });
want(await sh("cd . && grep absent old"), { exit_code: 1, failed: false });
for (const command of ["false && grep old old", "set -e; false; grep old old"]) want(await sh(command), { exit_code: 1, failed: true });
want(await sh("grep absent missing"), { exit_code: 2, failed: true });
want(await sh("pwd", { cwd: "../tmp" }), { stdout: "/tmp\n" });
want(await sh("echo ran", { cwd: "absent" }), { failed: true, stdout: "", text: /absent is not a folder/ });

// Background jobs.
const { job: id } = want(await sh("echo one; mkfifo go; read <go; rm go; echo two; exit 3", { background: true, cwd: "/tmp" }), { status: "running", failed: false });
let heard = "";
while (heard === "") heard = want(await call("job", { id, wait: 0.05 }), { status: "running" }).stdout;
assert.equal(heard, "one\n");
await sh("until test -p /tmp/go; do sleep 0.05; done; echo >/tmp/go");
want(await call("job", { id, wait: 300 }), { status: "exited", exit_code: 3, stdout: "two\n" });
const server = await sh("sleep 300 & echo $! >/tmp/child; wait", { background: true });
await sh("until test -s /tmp/child; do sleep 0.05; done");
want(await call("job", { id: server.job, stop: true }), { status: "cancelled", failed: false });
want(await sh("while kill -0 $(</tmp/child); do sleep 0.05; done"), { exit_code: 0 });
assert.deepEqual((await call("job")).jobs.map((job) => job.status), ["exited", "cancelled"]);
want(await call("job", { id: "9" }), { failed: true, text: /no job "9"/ });

// JavaScript and bash keep their state, and shell does not.
want(await js("const n = 6; setTimeout(() => console.log('late'), 50); n"), { stdout: "late\n", value: "6" });
want(await js("n * 7"), { stdout: "", text: /42/ });
want(await js("process.exitCode = 5"), { exit_code: 5, failed: true });
want(await js("absent"), { exit_code: 1, stderr: /^ReferenceError: absent/ });
for (const [language, stdout] of [["bash", "/usr 1\n"], ["shell", "/project\n"]]) {
  await call("run_code", { language, code: "cd /usr; n=1" });
  want(await call("run_code", { language, code: "echo $PWD $n" }), { stdout });
}

// Python.
want(await py("x = 20\nprint('é', end='')"), { stdout: "é", failed: false });
want(await py("import os\nos.system('echo child')\nx + 22"), { stdout: "child\n42\n" });
want(await py("def f():\n    return 1 / 0\nf()"), { failed: true, stderr: /^Traceback.*\n  File "<cell 3>", line 3[^]*return 1 \/ 0[^]*ZeroDivisionError/ });
want(await py("1 +"), { failed: true, stderr: /^  File "<cell 4>"[^]*SyntaxError/ });
want(await py("exit(4)"), { exit_code: 4 });
want(await py("input()"), { stderr: /EOFError/ });
want(await py("import asyncio\nawait asyncio.sleep(0, x)"), { stdout: "20\n" });
want(await py("while True: pass", { timeout: 0.3 }), { status: "timeout", text: /variables are kept/ });
want(await py("import ctypes\nctypes.CDLL(None).unshare(0x10000000)"), { stdout: "-1\n", text: /refused syscall unshare/ });
want(await py("x"), { stdout: "20\n", denials: [] });
const plot = await py("import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]); plt.savefig('/tmp/plot.png'); plt.show()\n_ = plt.bar([1], [x])");
want(plot, { failed: false, stderr: /^(Matplotlib is building the font cache.*\n)?$/, notes: ["Figures returned as images: 2."] });
assert.deepEqual(plot.images.map((image) => Buffer.from(image.data, "base64").toString("latin1", 1, 4)), ["PNG", "PNG"]);
assert.deepEqual(plot.copies, plot.images.map(({ mimeType, data }) => ({ mime_type: mimeType, data })));
const picture = await call("read_file", { path: "/tmp/plot.png" });
want(picture, { encoding: "image", mime_type: "image/png", content: picture.images[0].data });
const notebook = await py("%matplotlib inline\n!ls\nfrom PIL import Image\nimage = Image.new('L', (1, 1))\nimage.save('/tmp/a.png')\ndisplay([1], image)\n'end'");
want(notebook, { stdout: "old\n[1]\n'end'\n", notes: ["Figures returned as images: 1."] });
const noise = await py("import numpy\nfor _ in range(4):\n    plt.figure(figsize=(9, 9)).figimage(numpy.random.rand(850, 850, 3))");
want(noise, { failed: false, stderr: /6 MiB in all/ });
assert.equal(noise.images.length, 2);

// Progress comes while a call runs.
want(await sh("until test -e /tmp/heard; do sleep 0.1; done", {}, { onprogress: () => sh("touch /tmp/heard") }), { exit_code: 0 });

// Cancellation ends the work itself, not only the wait for it.
for (const [run, code] of [[sh, "echo $$ >/tmp/started; exec sleep 300"], [py, "os.system('echo $$ >/tmp/started; exec sleep 300')"]]) {
  const abort = new AbortController();
  const rejected = assert.rejects(run(code, {}, { signal: abort.signal }));
  await sh("until test -s /tmp/started; do sleep 0.05; done");
  abort.abort();
  await rejected;
  want(await sh("while kill -0 $(</tmp/started); do sleep 0.05; done; rm /tmp/started"), { exit_code: 0 });
}
want(await py("x"), { stdout: "20\n", images: [] });
want(await py("b = b'x' * (700 << 20)\nimport time; time.sleep(30)"), { status: "memory", text: /memory limit of 512M[^]*variables are lost/ });
want(await py("x"), { stderr: /NameError/ });

// Files.
const long = "€".repeat(30000);
want(await call("write_file", { path: "/tmp/a b/-long", content: long }), { size: 90000 });
const page = await call("read_file", { path: "/tmp/a b/-long" });
assert.equal(page.content + (await call("read_file", { path: "/tmp/a b/-long", offset: page.next_offset })).content, long);
await call("write_file", { path: "~/bytes", content: "AP8=", encoding: "base64" });
want(await call("read_file", { path: "/home/sandbox/bytes" }), { content: "AP8=", encoding: "base64" });
want(await call("write_file", { path: "/usr/x", content: "" }), { failed: true, text: /Read-only/ });
await sh(`ln -s ${process.cwd()}/canary /tmp/link`);
want(await call("read_file", { path: "/tmp/link" }), { failed: true, text: /No such file/ });
want(await call("read_file", { path: "/project/old" }), { content: "old\n" });
await call("write_file", { path: "/project/new", content: "new\n" });
want(await call("edit_file", { path: "new", old: "new", new: "a\nb\nc" }), { replacements: 1, line: 1, size: 6 });
want(await call("edit_file", { path: "new", old: "\n", new: "" }), { failed: true, text: /3 times/ });
want(await call("read_file", { path: "new", start_line: 2, end_line: 2 }), { content: "b\n" });
want(await call("diff"), { diff: /\+\+\+ b\/new\n@@ -0,0 \+1,3 @@\n\+a\n\+b\n\+c\n$/, truncated: false });
want(await call("list_changes"), { changes: [{ kind: "added", path: `${process.cwd()}/project/new` }] });

const other = await connect();
want(await other.call("run_command", { command: "ls -A /tmp /project" }), { stdout: "/project:\nold\n\n/tmp:\n" });
// Leaving does not wait for a call that still runs.
const abandoned = other.call("run_command", { command: "touch /tmp/started; sleep 300" }).catch(() => {});
await other.call("run_command", { command: "until test -e /tmp/started; do sleep 0.05; done" });
await other.leave();
await abandoned;

await py("y = 1");
want(await call("reset"), { kept: /^\w+$/ });
want(await py("import os\n'y' in globals(), os.listdir('/tmp')"), { stdout: "(False, [])\n" });
await call("write_file", { path: "/project/last", content: "last\n" });
assert.deepEqual(strays, []);
await leave();
