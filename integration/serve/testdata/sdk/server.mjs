// Starts jailctl serve, and points the SDKs at it.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { networkInterfaces } from 'node:os'
import { createInterface } from 'node:readline'

assert.deepEqual(Object.keys(networkInterfaces()), ['lo'], 'the SDKs may run only where they cannot reach their vendor')

export async function serve(...flags) {
  const server = spawn(process.env.JCTL, ['serve', '--listen', '0', ...flags], { stdio: ['ignore', 'pipe', 'inherit'] })
  const ended = once(server, 'exit')
  process.on('exit', () => server.kill())
  const names = []
  for await (const line of createInterface(server.stdout)) {
    const [, name, value] = line.match(/^export (\w+)=(.+)$/)
    process.env[name] = value
    if (names.push(name) === 3) break
  }
  assert.deepEqual(names, ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_API_KEY'])
  return { pid: server.pid, stop: (signal) => server.kill(signal) && ended }
}
