// Runs JavaScript or TypeScript cells, one for each request on descriptor 3, in Node's global scope.
// This is the body of a function of require, to which language.go adds import() in the working folder.
"use strict";

// A cell may take these names.
const { AbortController, Array, Buffer, Error, JSON, Number, Object, Promise, Reflect, String, process, setImmediate, setInterval, clearInterval } = globalThis;
const { writeSync } = require("fs");
const util = require("util");
const vm = require("vm");

/** @type {typeof import("./rewrite.js")} */
const { rewrite, stripTypes } = new Function("require", "module", `${process.env.JAIL_SOURCE_rewrite}; return module.exports`)(require, {});
/** @type {(specifier: string, options?: object) => Promise<any>} */
const importHere = /** @type {any} */ (require).importHere;
const typescript = process.argv.splice(1)[0] === "typescript";

delete process.env.JAIL_SOURCE_kernel;
delete process.env.JAIL_SOURCE_rewrite;
process.execArgv = []; // or child_process.fork would start another kernel

const deleteKey = Map.prototype.delete; // Node's cache of modules overrides its own
const PIECE_BYTES = 4000;
const MAX_TEXT = 1 << 19;

/** @typedef {{code: string, env: Record<string, string> | null, as_script: boolean}} Request */

let token = "";
let cells = 0;
/** Ends the running cell with an error. @type {((error: unknown) => void) | undefined} */
let abandon;

// Node queues what a full pipe will not take, which would put it after a child's output. And an
// interrupt in the middle of a write would leave its stream stuck. So writes go straight to the pipe.
const [stdout, stderr] = [process.stdout, process.stderr].map((/** @type {any} */ stream) => {
  /** @type {(data: string | Uint8Array, ...rest: any[]) => boolean} */
  const write = (data, ...rest) => {
    const bytes = typeof data === "string" ? Buffer.from(data, typeof rest[0] === "string" ? /** @type {any} */ (rest[0]) : "utf8") : data;
    stream._handle?.setBlocking(true); // a child may have turned it off
    for (let done = 0; done < bytes.length; ) done += writeSync(stream.fd, bytes, done);
    if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1));
    return true;
  };
  return (stream.write = write);
});

/**
 * Sends a message in the frames that stream.go describes.
 * @param {(text: string) => unknown} write
 * @param {object} message
 */
function send(write, message) {
  const text = JSON.stringify(message).replace(/[^\0-~]/g, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
  write(token + "<\n");
  for (let start = 0; start < text.length; start += PIECE_BYTES) write(`${token}+${text.slice(start, start + PIECE_BYTES)}\n`);
  write(token + ">\n");
}

/** @type {(name: string, value: unknown) => unknown} */
const assign = (name, value) => Object.defineProperty(globalThis, name, { value, writable: true, enumerable: true });

/** @param {string} text */
function cut(text) {
  if (text.length <= MAX_TEXT) return text;
  return `${text.slice(0, MAX_TEXT / 2)}\n[... ${text.length - MAX_TEXT} characters left out ...]\n${text.slice(-MAX_TEXT / 2)}`;
}

/** @param {unknown} value */
function describe(value) {
  const shown = cut(util.inspect(value));
  if (typeof value === "string") return { text: cut(value), repr: shown };
  try {
    if (Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype) {
      const json = JSON.stringify(value);
      if (json.length <= 4 * MAX_TEXT) return { text: shown, json: JSON.parse(json) };
    }
  } catch {
    // It is null, or holds what JSON cannot.
  }
  return { text: shown };
}

/** @param {unknown} error */
function describeError(error) {
  // What lies beneath the cell is this kernel, and Node's own workings.
  const shown = util.inspect(error).replace(/\n +at .*(\[eval\]|\bnode:|<anonymous>\)).*?( \{)?$/gm, "$2");
  // inspect puts brackets round an error that has no frames.
  const traceback = cut(util.types.isNativeError(error) ? shown.replace(/^\[([^]*)\]$/, "$1") : shown) + "\n";
  if (!util.types.isNativeError(error) && !(error instanceof Error)) {
    return { name: "Uncaught", value: describe(error).text, traceback: "Uncaught " + traceback };
  }
  return { name: String(error.name), value: cut(String(error.message)), traceback };
}

/** The timers that were set while the cell ran, so that an interrupt ends a loop that sleeps. @type {NodeJS.Timeout[]} */
let timers = [];
for (const name of /** @type {const} */ (["setTimeout", "setInterval"])) {
  const apply = (/** @type {Function} */ set, /** @type {unknown} */ self, /** @type {unknown[]} */ args) => {
    const timer = Reflect.apply(set, self, args);
    // Those that have fired are dropped now and then, or a long cell would hold them all.
    if (abandon && timers.push(timer) % 10000 === 0) timers = timers.filter((/** @type {any} */ one) => !one._destroyed);
    return timer;
  };
  assign(name, new Proxy(globalThis[name], { apply }));
}

function clearTimers() {
  // Node's own, such as those of fetch, are not referenced.
  for (const timer of timers) if (timer.hasRef()) clearInterval(timer);
}

function interruption() {
  clearTimers();
  const error = new Error("the cell was interrupted");
  error.name = "Interrupted";
  error.stack = `${error.name}: ${error.message}`;
  return error;
}

/** Node holds a SIGINT that comes just as a script ends, and stops the next script with it. This is that script. */
function drainInterrupt() {
  try {
    vm.runInThisContext("Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50)", { breakOnSigint: true });
  } catch {
    // There was one.
  }
}

/**
 * Makes a global that can be assigned to. Some of Node's own, such as crypto, have only a getter.
 * @param {string} name
 */
function declare(name) {
  const existing = Object.getOwnPropertyDescriptor(globalThis, name);
  if (!existing) assign(name, undefined);
  else if (existing.get) Object.defineProperty(globalThis, name, { set: (value) => assign(name, value) });
}

/**
 * Returns the value of the last expression, in a list so that a promise is not awaited here.
 * @param {string} code
 * @returns {Promise<unknown[]>}
 */
async function evaluate(code) {
  const filename = `<cell ${cells}>`;
  const { script, imports, globals, awaits, hasValue } = rewrite(typescript ? stripTypes(code) : code, filename);
  globals.forEach(declare);
  for (const { specifier, options, names } of imports) {
    const module = await importHere(specifier, options);
    for (const [local, exported] of names) {
      if (exported !== "*" && !(exported in module)) throw new SyntaxError(`the module '${specifier}' has no export named '${exported}'`);
      assign(local, exported === "*" ? module : module[exported]);
    }
  }
  try {
    const value = vm.runInThisContext(script, { filename, breakOnSigint: true, displayErrors: false });
    return awaits ? (await value) ?? [] : hasValue ? [value] : [];
  } catch (error) {
    throw /** @type {any} */ (error)?.code === "ERR_SCRIPT_EXECUTION_INTERRUPTED" ? interruption() : error;
  }
}

const activeCount = () => process.getActiveResourcesInfo?.().length ?? 0;

/**
 * Waits until Node has nothing to do, or no more than what earlier cells left running.
 * @param {number} earlier
 * @param {AbortSignal} over
 */
function settle(earlier, over) {
  return new Promise((resolve) => {
    const poll = setInterval(() => earlier > idleCount && activeCount() <= earlier && resolve(null), 10).unref();
    const idle = () => resolve(requests.ref());
    process.once("beforeExit", idle);
    if (earlier <= idleCount) requests.unref();
    over.addEventListener("abort", () => {
      clearInterval(poll);
      process.off("beforeExit", idle);
      requests.ref();
    });
  });
}

const turn = () => new Promise((resolve) => setImmediate(resolve));

/** Makes the next require or import of the project's own files read them again, since they may have been edited. */
function forgetModules() {
  const isOwn = (/** @type {string} */ name) => /^(file:)?\//.test(name) && !/\/(node_modules|nodejs)\/|\.node$/.test(name);
  for (const name of Object.keys(require.cache).filter(isOwn)) delete require.cache[name];
  const loaderName = "internal/modules/esm/loader";
  const imported = require(loaderName).getOrInitializeCascadedLoader?.().loadCache;
  for (const url of imported?.keys() ?? []) if (isOwn(url)) deleteKey.call(imported, url);
}

/**
 * Evaluates a cell, and waits for its work. As in a script, a promise that nothing is left to resolve holds up nothing.
 * @param {string} code
 * @param {AbortSignal} over
 */
async function evaluateAsScript(code, over) {
  forgetModules();
  const earlier = activeCount();
  let [finished, value] = [false, /** @type {unknown} */ (undefined)];
  const evaluated = evaluate(code).then(async ([last]) => {
    finished = true;
    value = util.types.isPromise(last) ? await last : last;
  });
  const settled = settle(earlier, over).then(turn);
  await Promise.race([evaluated, settled]);
  await settled;
  if (!finished && earlier > idleCount) await evaluated; // settle could only guess
  if (!finished) process.exitCode ??= 13; // Node's own code for this
  return [value];
}

/**
 * Stops the timers, servers and connections of a script that failed, and the children of one that was interrupted.
 * @param {boolean} interrupted
 */
async function stopWork(interrupted) {
  abandon = () => {}; // what is cut off may throw
  clearTimers();
  for (const handle of /** @type {any} */ (process)._getActiveHandles()) {
    if ([requests, process.stdout, process.stderr].includes(handle)) continue;
    if (interrupted) handle.kill?.("SIGKILL");
    handle.unref?.();
    (handle.destroy ?? handle.close)?.call(handle);
  }
  await turn().then(turn);
  clearTimers();
}

const SCRIPT_EVENTS = ["exit", "beforeExit", "uncaughtException", "unhandledRejection", "SIGINT"];

/**
 * Removes the listeners that a script gave to process, and returns those that were for its exit.
 * @returns {Function[]}
 */
function takeListeners() {
  const emitter = /** @type {NodeJS.EventEmitter} */ (process);
  const added = (/** @type {string} */ event) => emitter.listeners(event).filter((listener) => !ownListeners.includes(listener));
  const atExit = added("exit");
  for (const event of SCRIPT_EVENTS) for (const listener of added(event)) emitter.off(event, /** @type {any} */ (listener));
  return atExit;
}

/** @param {Request} request */
async function run(request) {
  cells++;
  const before = Object.keys(request.env ?? {}).map((name) => ({ name, value: process.env[name] }));
  const over = new AbortController();
  let [exit, interrupted] = [1, false];
  Object.assign(process.env, request.env);
  try {
    const value = await new Promise((resolve, reject) => {
      abandon = reject;
      if (request.as_script) return void evaluateAsScript(request.code, over.signal).then(resolve, reject);
      evaluate(request.code).then(async ([last]) => {
        const awaited = util.types.isPromise(last) ? await last : last;
        await turn(); // which reports any promise that the cell left rejected
        resolve([awaited]);
      }).catch(reject);
    });
    if (value[0] !== undefined) send(stdout, { result: { ...describe(value[0]), is_main_result: true } });
    exit = Number(process.exitCode ?? 0) & 0xff;
  } catch (error) {
    over.abort();
    const described = describeError(error);
    send(stderr, { error: described });
    interrupted = described.name === "Interrupted";
    if (interrupted) drainInterrupt();
    if (request.as_script) await stopWork(interrupted);
  }
  over.abort();
  process.exitCode = exit;
  try {
    for (const listener of request.as_script ? takeListeners() : []) if (!interrupted) listener.call(process, exit);
    exit = Number(process.exitCode ?? 0) & 0xff;
  } catch (error) {
    send(stderr, { error: describeError(error) });
    exit ||= 1;
  }
  // Node's test runner reports only once in a process, so a later cell's tests would print nothing.
  if (request.as_script && /** @type {any} */ (process).moduleLoadList.includes("NativeModule internal/test_runner/harness")) process.exit(exit);
  timers = [];
  abandon = process.exitCode = undefined;
  for (const { name, value } of before) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  for (const write of [stdout, stderr]) send(write, { exit });
}

Object.assign(globalThis, {
  __load: importHere,
  __meta: { url: require("url").pathToFileURL("[cell]").href, dirname: process.cwd() },
  /** @param {unknown[]} values */
  display: (...values) => values.forEach((value) => send(stdout, { result: describe(value) })),
});
process.on("SIGINT", () => abandon?.(interruption()));
process.on("uncaughtException", (error) => {
  if (process.listenerCount("uncaughtException") > 1) return; // the cell handles it
  if (abandon) abandon(error);
  else stderr(describeError(error).traceback);
});
const ownListeners = SCRIPT_EVENTS.flatMap((event) => /** @type {NodeJS.EventEmitter} */ (process).listeners(event));

const requests = new (require("net").Socket)({ fd: 3, readable: true, writable: false });
const idleCount = activeCount();
let pending = "";
requests.setEncoding("utf8").on("end", () => process.exit());
requests.on("data", (/** @type {string} */ text) => {
  const lines = text.split("\n");
  lines[0] = pending + lines[0];
  pending = lines.pop() ?? "";
  for (const line of lines) {
    if (token) void run(JSON.parse(line));
    else token = line;
  }
});
