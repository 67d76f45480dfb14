// Turns a cell into a script whose declarations are global, and can be made again by a later cell.
"use strict";

const { Map, Number, Object, process } = globalThis; // a cell may take these names
const path = require("path");

/** @typedef {{type: string, start: number, end: number, [field: string]: any}} SyntaxNode */
/** @typedef {{specifier: string, options: object | undefined, names: [local: string, exported: string][]}} Import */

const parserName = "internal/deps/acorn/acorn/dist/acorn";
const { parse } = require(parserName);

/**
 * Lists a node and all beneath it, with whether each is in a function.
 * @param {SyntaxNode} node
 * @param {SyntaxNode} parent
 * @returns {Generator<{node: SyntaxNode, parent: SyntaxNode, inFunction: boolean}>}
 */
function* walk(node, parent, inFunction = false) {
  yield { node, parent, inFunction };
  for (const child of Object.values(node).flat()) {
    if (typeof child?.type === "string") yield* walk(child, node, inFunction || /Function|StaticBlock/.test(node.type));
  }
}

/**
 * @param {SyntaxNode | null} pattern
 * @returns {string[]}
 */
function namesIn(pattern) {
  if (!pattern || pattern.type === "Identifier") return pattern ? [pattern.name] : [];
  return (pattern.properties ?? pattern.elements ?? [pattern.left ?? pattern.argument ?? pattern.value]).flatMap(namesIn);
}

/**
 * @param {SyntaxNode} node
 * @returns {Import}
 */
function describeImport(node) {
  const text = (/** @type {SyntaxNode} */ name) => name.name ?? name.value;
  /** @type {[SyntaxNode[], SyntaxNode[]]} */
  const [specifiers, attributes] = [node.specifiers, node.attributes ?? []];
  return {
    specifier: node.source.value,
    options: attributes.length ? { with: Object.fromEntries(attributes.map(({ key, value }) => [text(key), value.value])) } : undefined,
    names: specifiers.map((one) => [one.local.name, one.imported ? text(one.imported) : one.type === "ImportDefaultSpecifier" ? "default" : "*"]),
  };
}

/**
 * @param {string} code
 * @param {string} filename
 * @returns {SyntaxNode}
 */
function parseCell(code, filename) {
  try {
    return parse(code, { ecmaVersion: "latest", allowAwaitOutsideFunction: true, allowImportExportEverywhere: true, allowHashBang: true });
  } catch (/** @type {any} */ error) {
    if (!error.loc) throw error;
    const { line, column } = error.loc;
    const refusal = new SyntaxError(error.message);
    refusal.stack = `${filename}:${line}\n${code.split("\n")[line - 1]}\n${" ".repeat(column)}^\nSyntaxError: ${error.message}`;
    throw refusal;
  }
}

const builtIn = new Set(Object.getOwnPropertyNames(globalThis).filter((name) => /^[A-Z]/.test(name)));
/** Those of them that cells have taken for variables. @type {Set<string>} */
const taken = new Set();

/**
 * Renames a variable such as URL to URL$, in this cell and later ones, since Node's fetch uses the global of that name.
 * @param {string} code
 * @param {SyntaxNode} program
 * @returns {string}
 */
function spareBuiltIns(code, program) {
  for (const statement of program.body) {
    const node = statement.declaration ?? statement;
    for (const one of node.declarations ?? []) for (const name of namesIn(one.id)) if (builtIn.has(name)) taken.add(name);
    for (const one of node.specifiers ?? [node]) taken.delete((one.local ?? one.id)?.name); // an import, class or function keeps its name
  }
  /** What to add at each position. @type {Map<number, string>} */
  const suffixes = new Map();
  for (const { node, parent } of taken.size ? walk(program, program) : []) {
    if (node.type !== "Identifier" || !taken.has(node.name) || suffixes.has(node.end)) continue;
    const isLabel = !parent.computed && [parent.key, parent.property, parent.imported].includes(node);
    if (parent.shorthand) suffixes.set(node.end, `: ${node.name}$`);
    else if (!isLabel) suffixes.set(node.end, "$");
  }
  for (const [end, suffix] of [...suffixes].sort(([a], [b]) => b - a)) code = code.slice(0, end) + suffix + code.slice(end);
  return code;
}

/**
 * The caller first defines the globals and loads the imports. A script that awaits gives a promise of
 * a list that holds its last value. Every line keeps its number.
 * @param {string} code
 * @param {string} filename
 * @returns {{script: string, imports: Import[], globals: string[], awaits: boolean, hasValue: boolean}}
 */
function rewrite(code, filename) {
  if (/^\s*\{[^]*\}\s*$/.test(code)) {
    try {
      return rewrite(`(${code})`, filename);
    } catch {
      // It is a block, and not an object.
    }
  }
  const original = parseCell(code, filename);
  const renamed = spareBuiltIns(code, original);
  const program = renamed === code ? original : parseCell((code = renamed), filename);
  const nodes = [...walk(program, program)];
  const awaits = nodes.some(({ node, inFunction }) => !inFunction && (node.type === "AwaitExpression" || node.await));
  /** @type {{start: number, end: number, text: string}[]} */
  const edits = [];
  /** @type {(start: number, end: number, text: string) => unknown} */
  const edit = (start, end, text) => edits.push({ start, end, text: text + code.slice(start, end).replace(/[^\n]/g, "") });
  /** @type {Import[]} */
  const imports = [];
  /** @type {[string[], string[]]} */
  const [globals, functions] = [[], []];

  if (code.startsWith("#!")) edit(0, 2, "//");
  for (const { node, parent, inFunction } of nodes) {
    const top = parent === program || parent.type.startsWith("Export");
    if (node.type === "ImportDeclaration") {
      imports.push(describeImport(node));
      edit(node.start, node.end, ";");
    } else if (node.type.startsWith("Export") && parent === program) {
      const nameless = node.type === "ExportDefaultDeclaration" && !node.declaration.id;
      if (nameless) edit(node.start, code.indexOf("default", node.start) + "default".length, ";0,");
      else edit(node.start, node.declaration?.start ?? node.end, ";");
    } else if (node.type === "ImportExpression") {
      edit(node.start, node.start + "import".length, "__load");
    } else if (node.type === "MetaProperty" && node.meta.name === "import") {
      edit(node.start, node.end, "__meta");
    } else if (node.type === "FunctionDeclaration" && top && node.id) {
      functions.push(node.id.name);
    } else if (node.type === "ClassDeclaration" && top && node.id) {
      globals.push(node.id.name);
      edit(node.start, node.start, `var {} = ${node.id.name} = `);
      edit(node.end, node.end, ";");
    } else if (node.type === "VariableDeclaration" && (top ? !/using/.test(node.kind) : node.kind === "var" && !inFunction)) {
      const [first] = node.declarations;
      globals.push(...node.declarations.flatMap((/** @type {SyntaxNode} */ one) => namesIn(one.id)));
      if (parent.left === node) {
        edit(node.start, first.start, ""); // for (var x of xs)
        continue;
      }
      // The assignments go in a declaration of nothing, which is allowed wherever this was, and has no value.
      edit(node.start, first.start, "var {} = [");
      for (const one of node.declarations) if (!one.init && node.kind !== "var") edit(one.end, one.end, " = undefined");
      edit(node.declarations.at(-1).end, node.declarations.at(-1).end, code[node.end - 1] === ";" || !top ? "]" : "];");
    }
  }
  const last = program.body.at(-1);
  const hasValue = last?.type === "ExpressionStatement";
  if (awaits && hasValue) {
    edits.unshift({ start: last.start, end: last.start, text: ";return [(" });
    const end = last.end - Number(code[last.end - 1] === ";");
    edit(end, end, ")]");
  }

  let [body, done] = ["", 0];
  for (const { start, end, text } of edits.sort((a, b) => a.start - b.start || a.end - b.end)) {
    [body, done] = [body + code.slice(done, start) + text, end];
  }
  body += code.slice(done);
  const strict = program.body[0]?.directive === "use strict" ? '"use strict";' : "";
  // Within the async function, a function declaration is local until it is copied out.
  const copied = functions.map((name) => `globalThis.${name} = ${name};`).join("");
  return { script: awaits ? `${strict}(async () => {${copied}${body}\n})()` : body, imports, globals: [...globals, ...functions], awaits, hasValue };
}

/**
 * Turns TypeScript into JavaScript, without checking its types.
 * @param {string} code
 * @returns {string}
 */
function stripTypes(code) {
  const { stripTypeScriptTypes } = /** @type {any} */ (require("module"));
  if (stripTypeScriptTypes) {
    const warn = process.emitWarning;
    process.emitWarning = () => {}; // that this is experimental
    try {
      return stripTypeScriptTypes(code);
    } catch (/** @type {any} */ error) {
      if (error.code !== "ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX") throw error; // an enum needs the compiler
    } finally {
      process.emitWarning = warn;
    }
  }
  const compiler = findCompiler();
  // Imports that this cell does not use must stay, for the next.
  const keepImports = parseInt(compiler.version) < 5 ? { preserveValueImports: true } : { verbatimModuleSyntax: true };
  const { outputText, diagnostics } = compiler.transpileModule(code, {
    compilerOptions: { target: "es2022", module: "esnext", ...keepImports },
    reportDiagnostics: true,
  });
  if (diagnostics.length) throw new SyntaxError(compiler.flattenDiagnosticMessageText(diagnostics[0].messageText, "\n"));
  return outputText.replace(/^export \{\};\n$/m, "");
}

/** Looks in the project, among npm's global packages, and among Debian's. */
function findCompiler() {
  const places = ["typescript", path.join(process.execPath, "../../lib/node_modules/typescript"), "/usr/local/lib/node_modules/typescript", "/usr/share/nodejs/typescript"];
  for (const place of places) {
    try {
      return require(place);
    } catch (/** @type {any} */ error) {
      if (error.code !== "MODULE_NOT_FOUND") throw error;
    }
  }
  throw new Error(`Node ${process.version} cannot run this TypeScript by itself; install the npm package typescript, or use Node 22.13 or later and no enum or namespace`);
}

module.exports = { rewrite, stripTypes };
