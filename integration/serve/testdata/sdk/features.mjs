// Drives each feature of jailctl serve through the stock SDKs.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import dns from 'node:dns'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { after, describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox as Interpreter } from '@e2b/code-interpreter'
import * as e2b from 'e2b'
import { serve } from './server.mjs'

const { Sandbox } = e2b
const { equal, deepEqual, match, ok, rejects } = assert

// Browsers and curl resolve *.localhost by themselves, but glibc does not.
const lookup = dns.lookup
dns.lookup = (host, ...rest) => lookup(host.endsWith('.localhost') ? '127.0.0.1' : host, ...rest)

const site = createServer((_, reply) => reply.end('reached')).listen(0, '127.0.0.1').unref()
await once(site, 'listening')
const port = site.address().port
const flags = ['--template', 'tiny=small', '--disk', '64M',
  ...['one', 'two', 'three'].flatMap((name) => ['--add-host', `${name}.example:127.0.0.1`]),
  '--allow-host', `one.example:${port}`, '--allow-host', `two.example:${port}`]
let server = await serve(...flags)
after(() => server.stop())

test("the README's recipe", () => {
  equal(execFileSync(process.execPath, ['--openssl-config=/dev/null', 'recipe.mjs'], { encoding: 'utf8' }), '42\n')
})

const output = async (sandbox, line, options) => (await sandbox.commands.run(line, options)).stdout
const until = async (holds) => { while (!(await holds())) await sleep(20) }
const state = async (sandbox) => (await sandbox.getInfo()).state

// feature runs a test with a sandbox of its own.
const feature = (name, body, options = {}, kind = Sandbox) => test(name, { timeout: 50_000 }, async () => {
  const sandbox = await kind.create(options)
  await body(sandbox)
  await sandbox.kill()
})

// echo listens on a port inside. It answers with a request's Host, and over a WebSocket with one greeting.
const echo = `
import base64, hashlib, http.server
class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if key := self.headers["Sec-WebSocket-Key"]:
            self.send_response(101)
            self.send_header("Upgrade", "websocket")
            self.send_header("Connection", "Upgrade")
            self.send_header("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()).decode())
            self.end_headers()
            size, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
            text = b"hello " + bytes(c ^ mask[i % 4] for i, c in enumerate(self.rfile.read(size)))
            self.wfile.write(bytes([0x81, len(text)]) + text)
            self.close_connection = True
            return
        body = f"{self.headers['Host']} {self.path}".encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Echo)
print("listening", flush=True)
server.serve_forever()
`
async function listen(sandbox) {
  await sandbox.files.write('echo.py', echo)
  const { promise, resolve } = Promise.withResolvers()
  const command = await sandbox.commands.run('python3 echo.py', { background: true, onStdout: resolve })
  await promise
  await command.disconnect()
  return sandbox.getHost(8000)
}

describe('one server', { concurrency: 4 }, () => {
  feature('Python cells', async (sandbox) => {
    await sandbox.runCode('x = 6')
    const run = await sandbox.runCode('import os, sys\nprint("é😀", os.environ["A"], os.environ["B"])\nprint("e", file=sys.stderr)\n{"n": x * 7}', { envs: { B: 'cell' } })
    deepEqual([run.logs, run.results[0].json, run.executionCount], [{ stdout: ['é😀 sandbox cell\n'], stderr: ['e\n'] }, { n: 42 }, 2])
    equal((await sandbox.runCode('1 / 0')).error.name, 'ZeroDivisionError')
    await rejects(sandbox.runCode('import time; time.sleep(600)', { timeoutMs: 300 }), e2b.TimeoutError)
    equal((await sandbox.runCode('x')).text, '6')
    const [figure] = (await sandbox.runCode('import matplotlib.pyplot as p\np.plot([1, 2], [3, 4])\np.show()')).results
    deepEqual([figure.png.slice(0, 5), figure.chart.elements[0].points], ['iVBOR', [[1, 3], [2, 4]]])
  }, { envs: { A: 'sandbox' } }, Interpreter)

  feature('contexts and languages', async (sandbox) => {
    const context = await sandbox.createCodeContext({ cwd: '/tmp' })
    await sandbox.runCode('import os; x = os.getcwd()', { context })
    equal((await sandbox.runCode('x', { context })).text, '/tmp')
    equal((await sandbox.runCode('x')).error.name, 'NameError')
    await sandbox.restartCodeContext(context)
    equal((await sandbox.runCode('x', { context })).error.name, 'NameError')
    deepEqual((await sandbox.listCodeContexts()).at(-1), { id: context.id, language: 'python', cwd: '/tmp' })
    await sandbox.removeCodeContext(context)
    await rejects(sandbox.runCode('1', { context }), e2b.NotFoundError)
    await sandbox.runCode('const n = await Promise.resolve(6)', { language: 'js' })
    equal((await sandbox.runCode('n * 7', { language: 'js' })).text, '42')
    await sandbox.runCode('n=42', { language: 'bash' })
    deepEqual((await sandbox.runCode('echo $n', { language: 'bash' })).logs.stdout, ['42\n'])
    await rejects(sandbox.runCode('1', { language: 'cobol' }), /cobol/)
  }, {}, Interpreter)

  feature('create, connect, list and kill', async (sandbox) => {
    const metadata = { 'a b&': '100% =+é' }
    const second = await Sandbox.create({ metadata, idempotencyKey: 'once' })
    equal((await Sandbox.create({ metadata, idempotencyKey: 'once' })).sandboxId, second.sandboxId)
    const pages = Sandbox.list({ query: { metadata }, limit: 1 })
    deepEqual([(await pages.nextItems())[0].sandboxId, (await pages.nextItems())[0].sandboxId, pages.hasNext], [second.sandboxId, sandbox.sandboxId, false])
    equal(await output(await Sandbox.connect(sandbox.sandboxId), 'echo $E2B_SANDBOX_ID'), sandbox.sandboxId + '\n')
    const command = await second.commands.run('sleep 600', { background: true })
    deepEqual([await second.kill(), await second.kill(), await second.isRunning()], [true, false, false])
    await rejects(command.wait(), /killed/)
    await rejects(Sandbox.connect(second.sandboxId), e2b.SandboxNotFoundError)
  }, { metadata: { 'a b&': '100% =+é' } })

  feature('time-outs', async (sandbox) => {
    const { endAt } = await sandbox.getInfo()
    await sandbox.connect({ timeoutMs: 1000 })
    deepEqual((await sandbox.getInfo()).endAt, endAt)
    await sandbox.setTimeout(1)
    await until(async () => !(await sandbox.isRunning()))
    await rejects(sandbox.getInfo(), e2b.SandboxNotFoundError)
  })

  feature('a pause at the time-out, and waking', async (sandbox) => {
    await sandbox.setTimeout(1)
    await until(async () => (await state(sandbox)) === 'paused')
    deepEqual([await output(sandbox, 'echo awake'), await state(sandbox)], ['awake\n', 'running'])
  }, { lifecycle: { onTimeout: 'pause', autoResume: true } })

  feature('pause', async (sandbox) => {
    const command = await sandbox.commands.run('echo kept >f; read -r word; echo $word', { background: true, stdin: true })
    deepEqual([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning(), await state(sandbox)], [true, false, false, 'paused'])
    await rejects(sandbox.commands.run('true'))
    await sandbox.connect()
    await command.sendStdin('alive\n')
    equal((await command.wait()).stdout, 'alive\n')
    const { pid } = await sandbox.commands.run('sleep 600', { background: true })
    await sandbox.pause({ keepMemory: false })
    await sandbox.connect()
    equal(await output(sandbox, `cat f; kill -0 ${pid} || echo gone`), 'kept\ngone\n')
  })

  feature('metrics', async (sandbox) => {
    await sandbox.files.write('big', new Uint8Array(3 << 20).buffer)
    await until(async () => (await sandbox.getMetrics()).at(-1).diskUsed >= 3 << 20)
    const last = (await sandbox.getMetrics()).at(-1)
    deepEqual([last.diskTotal, last.memTotal], [64 << 20, 2 ** 31])
    deepEqual(await sandbox.getMetrics({ start: new Date(1000), end: new Date(2000) }), [])
  })

  feature('fork', async (sandbox) => {
    await sandbox.files.write('f', 'source')
    const forks = await sandbox.fork({ count: 2, timeoutMs: 60_000 })
    await forks[0].files.write('f', 'changed')
    deepEqual(await Promise.all([sandbox, ...forks].map((each) => output(each, 'cat f; echo " $A"'))), ['source a\n', 'changed a\n', 'source a\n'])
  }, { envs: { A: 'a' } })

  feature('templates', async (sandbox) => {
    equal(await sandbox.files.read('/marker'), 'small\n')
    const again = await Sandbox.create((await sandbox.createSnapshot()).snapshotId)
    equal(await again.files.read('/marker'), 'small\n')
    await rejects(Sandbox.create('small'), /not found/)
  }, { template: 'tiny' })

  feature('network rules', async (sandbox) => {
    const reach = () => output(sandbox, `for name in one two three; do curl -fso /dev/null http://$name.example:${port} && echo $name; done; true`)
    equal(await reach(), 'one\n')
    await sandbox.updateNetwork({})
    equal(await reach(), 'one\ntwo\n')
    await sandbox.updateNetwork({ allowInternetAccess: false })
    equal(await reach(), '')
    await rejects(sandbox.updateNetwork({ rules: { 'one.example': [{ transform: { headers: { a: 'b' } } }] } }), /cannot be enforced/)
    equal(await reach(), '')
  }, { network: { allowOut: ['one.example', 'three.example'], denyOut: [e2b.ALL_TRAFFIC] } })

  feature('commands', async (sandbox) => {
    equal(await output(sandbox, 'id -un; pwd; echo $A $B; echo ok >/made && cat /made', { envs: { B: 'call' } }), 'user\n/home/user\nsandbox call\nok\n')
    equal(await output(sandbox, 'id -u; pwd; grep CapEff /proc/self/status', { user: 'root' }), '0\n/root\nCapEff:\t0000000000000000\n')
    equal((await output(sandbox, 'head -c 3000000 /dev/zero', { cwd: '/tmp' })).length, 3000000)
    await rejects(sandbox.commands.run('echo bad >&2; exit 3'), { exitCode: 3, stderr: 'bad\n', error: 'exit status 3' })
    await rejects(sandbox.commands.run('true', { cwd: '/nowhere' }), e2b.InvalidArgumentError)
    await rejects(sandbox.commands.run('true', { user: 'nobody' }), e2b.AuthenticationError)
    await rejects(sandbox.commands.run('sleep 600', { timeoutMs: 200 }), e2b.TimeoutError)
    await until(async () => (await sandbox.commands.list()).length === 0)
    const daemon = await output(sandbox, 'sleep 600 >/dev/null 2>&1 & echo -n $!')
    equal(await output(sandbox, `kill -0 ${daemon} && echo alive`), 'alive\n')
  }, { envs: { A: 'sandbox', B: 'sandbox' } })

  feature('background commands and their input', async (sandbox) => {
    const first = await sandbox.commands.run('cat', { background: true, stdin: true })
    await first.disconnect()
    deepEqual((await sandbox.commands.list()).map((each) => [each.pid, each.args.at(-1)]), [[first.pid, 'cat']])
    const again = await sandbox.commands.connect(first.pid)
    await again.sendStdin('a')
    const input = sandbox.commands.streamInput(first.pid)
    await input.send('b')
    await until(() => again.stdout === 'ab')
    await input.close()
    await again.closeStdin()
    equal((await again.wait()).exitCode, 0)
    const sleeper = await sandbox.commands.run('sleep 600 & sleep 600', { background: true })
    deepEqual([await sleeper.kill(), await sandbox.commands.kill(99999)], [true, false])
    await rejects(sleeper.wait(), { exitCode: -1, error: 'signal: killed' })
  })

  feature('terminals', async (sandbox) => {
    let shown = ''
    const terminal = await sandbox.pty.create({ cols: 91, rows: 17, onData: (data) => { shown += Buffer.from(data) } })
    await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size\n'))
    await until(() => shown.includes('17 91'))
    await sandbox.pty.resize(terminal.pid, { cols: 100, rows: 30 })
    await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit 4\n'))
    await rejects(terminal.wait(), { exitCode: 4 })
    match(shown, /30 100/)
  })

  feature('files', async ({ files }) => {
    await files.write([{ path: 'a/é b.txt', data: 'one' }, { path: '/top/empty', data: '' }])
    await files.write('~/a/z/packed', 'x'.repeat(100_000), { gzip: true, metadata: { by: 'test' } })
    deepEqual([await files.read('a/é b.txt'), await files.read('/top/empty'), (await files.read('a/z/packed')).length], ['one', '', 100_000])
    const { path, size, permissions, owner, metadata } = await files.rename('a/z/packed', 'a/y/moved')
    deepEqual([path, size, permissions, owner, metadata], ['/home/user/a/y/moved', 100_000, '-rw-r--r--', 'user', { by: 'test' }])
    deepEqual((await files.list('a', { depth: 2 })).map((entry) => entry.name), ['y', 'moved', 'z', 'é b.txt'])
    deepEqual([await files.makeDir('d'), await files.makeDir('d'), await files.exists('/top/empty/x')], [true, false, false])
    equal((await files.write('f', '', { user: 'root' })).path, '/root/f')
    await files.remove('a')
    await rejects(files.read('a/é b.txt'), e2b.FileNotFoundError)
    await rejects(files.read('d'), e2b.InvalidArgumentError)
  })

  feature('watching', async ({ files }) => {
    const seen = []
    await files.makeDir('w/deep')
    const watch = await files.watchDir('w', (event) => seen.push(`${event.type} ${event.name} ${event.entry?.type}`), { recursive: true, includeEntry: true })
    await files.write('w/deep/f', 'x')
    await until(() => seen.includes('write deep/f file'))
    await files.remove('w/deep/f')
    await until(() => seen.includes('remove deep/f undefined'))
    await watch.stop()
    await rejects(files.watchDir('missing', () => {}), e2b.FileNotFoundError)
  })

  feature('signed URLs', async (sandbox) => {
    const body = new FormData()
    body.append('file', 'signed')
    equal((await fetch(await sandbox.uploadUrl('f', { useSignatureExpiration: 600 }), { method: 'POST', body })).status, 200)
    const url = await sandbox.downloadUrl('f')
    equal(await (await fetch(url)).text(), 'signed')
    const refused = [fetch(url, { method: 'POST', body }), fetch(url.replace('path=f', 'path=g')), fetch(url + '&username=root'),
      fetch(await sandbox.downloadUrl('f', { useSignatureExpiration: -600 }))]
    deepEqual((await Promise.all(refused)).map((reply) => reply.status), [401, 401, 401, 401])
  })

  feature('ports', async (sandbox) => {
    const host = await listen(sandbox)
    equal(await (await fetch(`http://${host}/a//b?c=1;d`)).text(), `${host} /a//b?c=1;d`)
    const socket = new WebSocket(`ws://${host}`)
    await once(socket, 'open')
    socket.send('socket')
    equal((await once(socket, 'message'))[0].data, 'hello socket')
    match((await (await fetch(`http://${sandbox.getHost(8001)}`)).json()).message, /port is not open/)
  })

  feature('private ports', async (sandbox) => {
    const url = `http://${await listen(sandbox)}`
    equal((await fetch(url)).status, 403)
    equal(await (await fetch(url, { headers: { 'e2b-traffic-access-token': sandbox.trafficAccessToken } })).text(), 'app:8000 /')
  }, { network: { allowPublicTraffic: false, maskRequestHost: 'app:${PORT}' } })
})

feature('snapshots outlive the server', async (sandbox) => {
  await sandbox.files.write('f', 'saved')
  const { snapshotId } = await sandbox.createSnapshot({ name: 'mine' })
  await sandbox.files.write('f', 'later')
  deepEqual((await sandbox.listSnapshots().nextItems()).map((each) => each.snapshotId), [snapshotId])
  await sandbox.kill()
  sandbox.kill = () => {} // its server is about to go
  await server.stop('SIGKILL')
  server = await serve(...flags)
  equal(await (await Sandbox.create('mine')).files.read('f'), 'saved')
  equal((await Sandbox.listSnapshots({ name: 'mine' }).nextItems()).length, 1)
  deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false])
  await rejects(Sandbox.create(snapshotId), /not found/)
})
