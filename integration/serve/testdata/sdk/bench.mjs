// Does what integration/bench asks on each line of input, and answers with a line.
import { createInterface } from 'node:readline'
import { Sandbox } from 'e2b'
import { serve } from './server.mjs'

const server = await serve()
const held = []
for await (const order of createInterface(process.stdin)) {
  if (order === 'create') {
    held.push(await Sandbox.create())
    await held.at(-1).commands.run('true')
  } else {
    for (const sandbox of held.splice(0)) await sandbox.kill()
  }
  console.log('done')
}
await server.stop()
