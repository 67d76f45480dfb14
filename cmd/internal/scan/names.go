package scan

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/egress"
)

// Roles are functions that are no finding, but that values pass through.
const (
	roleImport     = "(import)"      // returns the module that its argument names
	roleMakeImport = "(make import)" // returns such a function
	roleMember     = "(member)"      // returns a member of its first argument
	roleSame       = "(same)"        // returns its argument, or as good as
	roleOpen       = "(open)"        // returns a file or its content
	roleJoin       = "(join)"        // joins a path
)

// names is what a language's dotted names mean.
type names struct {
	// kinds has whole names, and whole modules as NAME.*.
	kinds map[string]string
	// globals are the objects whose members are the global names.
	globals []string
	// transparent members stand for the thing itself.
	transparent []string
	judgeImport func(s *source, line int, module string)
}

func (n *names) kindOf(name string) string {
	module, _, _ := strings.Cut(name, ".")
	return cmp.Or(n.kinds[name], n.kinds[module+".*"])
}

// table reads lists of names, in which a.b,c is short for a.b and a.c.
func table(lists map[string]string) map[string]string {
	kinds := map[string]string{}
	for kind, list := range lists {
		for item := range strings.FieldsSeq(list) {
			split := strings.LastIndex(item, ".") + 1
			for last := range strings.SplitSeq(item[split:], ",") {
				kinds[item[:split]+last] = kind
			}
		}
	}
	return kinds
}

var pythonNames = sync.OnceValue(func() *names {
	return &names{globals: []string{"builtins", "__builtins__"}, transparent: []string{"__call__", "__dict__"}, judgeImport: judgePythonImport, kinds: table(map[string]string{
		kindSpawn: `subprocess.run,call,check_call,check_output,Popen,getoutput,getstatusoutput
			os.system,popen,fork,forkpty,posix_spawn,posix_spawnp,execl,execle,execlp,execlpe,execv,execve,execvp,execvpe
			os.spawnl,spawnle,spawnlp,spawnlpe,spawnv,spawnve,spawnvp,spawnvpe posix.system,fork,execv,execve
			pty.spawn,fork pexpect.spawn,run multiprocessing.Process,Pool concurrent.futures.ProcessPoolExecutor
			asyncio.create_subprocess_exec,create_subprocess_shell asyncio.subprocess.create_subprocess_exec,create_subprocess_shell`,
		kindEval: `eval exec compile execfile runpy.run_path,run_module code.interact,InteractiveInterpreter,InteractiveConsole
			pickle.load,loads,Unpickler marshal.load,loads dill.load,loads yaml.unsafe_load types.FunctionType,CodeType
			ctypes.CDLL,PyDLL ctypes.cdll.LoadLibrary importlib.util.spec_from_file_location importlib.machinery.SourceFileLoader`,
		kindNetwork: `socket.socket,create_connection,create_server,getaddrinfo,gethostbyname socketserver.TCPServer,UDPServer,ThreadingTCPServer
			urllib.request.urlopen,urlretrieve,build_opener http.client.HTTPConnection,HTTPSConnection http.server.HTTPServer,ThreadingHTTPServer
			asyncio.open_connection,start_server xmlrpc.client.ServerProxy ftplib.* smtplib.* imaplib.* poplib.* telnetlib.* urllib2.*
			requests.* httpx.* aiohttp.* urllib3.* paramiko.* pycurl.* websocket.* websockets.* boto3.*`,
		roleImport: "__import__ importlib.import_module,__import__",
		roleMember: "getattr",
		roleSame:   "functools.partial str shlex.split os.path.expanduser,expandvars,abspath",
		roleOpen:   "open io.open",
		roleJoin:   "os.path.join pathlib.Path,PurePath",
	})}
})

var javaScriptNames = sync.OnceValue(func() *names {
	return &names{globals: []string{"globalThis", "global", "window", "self"}, transparent: []string{"default", "call", "apply"}, judgeImport: judgeJavaScriptImport, kinds: table(map[string]string{
		kindSpawn: `child_process.exec,execSync,execFile,execFileSync,spawn,spawnSync,fork cluster.fork process.execve
			execa execa.execa,execaSync,execaCommand,sync,$ cross-spawn shelljs.exec zx.$ Deno.run,Command Bun.spawn,spawnSync,$`,
		kindEval: `eval Function vm.runInContext,runInNewContext,runInThisContext,compileFunction,Script,SourceTextModule
			process.dlopen,binding module._compile`,
		kindNetwork: `fetch XMLHttpRequest WebSocket EventSource http.get,request,createServer https.get,request,createServer
			http2.connect,createServer,createSecureServer net.connect,createConnection,createServer,Socket,Server tls.connect,createServer
			dgram.createSocket dns.* dns/promises.* axios.* node-fetch.* undici.* got.* request.* superagent.* ws.* Deno.connect,listen,serve`,
		roleImport:     "require import module.require process.mainModule.require require.main.require process.getBuiltinModule",
		roleMakeImport: "module.createRequire",
		roleMember:     "Reflect.get",
		roleSame:       "util.promisify String",
		roleOpen:       "fs.readFileSync,createWriteStream fs.promises.readFile fs/promises.readFile",
		roleJoin:       "path.join,resolve",
	})}
})

var credentialPaths = sync.OnceValue(func() []string {
	return strings.Fields(`.ssh .aws .azure .gnupg .kube .netrc .npmrc .pypirc .pgpass .git-credentials .vault-token .password-store .env
		.docker/config.json .config/gcloud .config/gh .cargo/credentials .cargo/credentials.toml .m2/settings.xml .terraformrc
		id_rsa id_dsa id_ecdsa id_ed25519 etc/shadow etc/gshadow etc/sudoers etc/ssl/private run/secrets`)
})

// isCredential reports whether text is a path that passes through a well-known
// place for credentials. Text with a space in it is taken for prose.
func isCredential(text string) bool {
	if len(text) < len(".ssh") || len(text) > maxTextBytes || strings.ContainsAny(text, " \t\n") || isURL(text) {
		return false
	}
	// A path may follow an option, as in --key=PATH or -d @PATH.
	text = "/" + strings.ReplaceAll(strings.ReplaceAll(text, "=", "/"), "@", "/") + "/"
	return strings.HasPrefix(text, "//proc/") && strings.HasSuffix(text, "/environ/") ||
		slices.ContainsFunc(credentialPaths(), func(known string) bool {
			return strings.Contains(text, known) && strings.Contains(text, "/"+known+"/")
		})
}

// pythonLibrary is the standard library of any recent Python, less the modules that begin with _.
const pythonLibrary = `abc aifc annotationlib antigravity argparse array ast asynchat asyncio asyncore atexit audioop base64 bdb binascii bisect builtins
	bz2 cProfile calendar cgi cgitb chunk cmath cmd code codecs codeop collections colorsys compileall compression concurrent
	configparser contextlib contextvars copy copyreg crypt csv ctypes curses dataclasses datetime dbm decimal difflib dis distutils
	doctest email encodings ensurepip enum errno faulthandler fcntl filecmp fileinput fnmatch fractions ftplib functools gc
	genericpath getopt getpass gettext glob graphlib grp gzip hashlib heapq hmac html http idlelib imaplib imghdr imp importlib
	inspect io ipaddress itertools json keyword lib2to3 linecache locale logging lzma mailbox mailcap marshal math mimetypes mmap
	modulefinder msilib msvcrt multiprocessing netrc nis nntplib nt ntpath nturl2path numbers opcode operator optparse os ossaudiodev
	pathlib pdb pickle pickletools pipes pkgutil platform plistlib poplib posix posixpath pprint profile profiling pstats pty pwd
	py_compile pyclbr pydoc pydoc_data pyexpat queue quopri random re readline reprlib resource rlcompleter runpy sched secrets select
	selectors shelve shlex shutil signal site smtpd smtplib sndhdr socket socketserver spwd sqlite3 sre_compile sre_constants
	sre_parse ssl stat statistics string stringprep struct subprocess sunau symtable sys sysconfig syslog tabnanny tarfile telnetlib
	tempfile termios textwrap this threading time timeit tkinter token tokenize tomllib trace traceback tracemalloc tty turtle
	turtledemo types typing unicodedata unittest urllib uu uuid venv warnings wave weakref webbrowser winreg winsound wsgiref xdrlib
	xml xmlrpc zipapp zipfile zipimport zlib zoneinfo`

const nodeLibrary = `assert async_hooks buffer child_process cluster console constants crypto dgram diagnostics_channel dns domain
	events fs http http2 https inspector module net os path perf_hooks process punycode querystring readline repl stream
	string_decoder sys timers tls trace_events tty url util v8 vm wasi worker_threads zlib`

// pythonProviders pairs a module with a package whose name does not give it away.
const pythonProviders = `pil:pillow bs4:beautifulsoup4 sklearn:scikit-learn skimage:scikit-image cv2:opencv-python
	cv2:opencv-python-headless attr:attrs google:protobuf crypto:pycryptodome git:gitpython grpc:grpcio fitz:pymupdf
	mpl-toolkits:matplotlib pkg-resources:setuptools psycopg2:psycopg2-binary mysqldb:mysqlclient websocket:websocket-client`

func listed(list, name string) bool {
	for item := range strings.FieldsSeq(list) {
		if item == name {
			return true
		}
	}
	return false
}

// byKind sorts the names and patterns out of the mirror's list. Dependencies are
// not known until the mirror runs, so an import of one is flagged.
func byKind(packages []string) map[string][]string {
	allowed := map[string][]string{}
	for _, line := range packages {
		if p, err := egress.ParsePackage(line); err == nil {
			allowed[p.Kind] = append(allowed[p.Kind], p.Name)
		}
	}
	return allowed
}

// covers reports whether an allowed name, which may end in *, takes in a name.
func covers(allowed, name string) bool {
	prefix, isPattern := strings.CutSuffix(allowed, "*")
	return allowed == name || isPattern && strings.HasPrefix(name, prefix)
}

func pythonName(name string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(name), func(c rune) bool { return c == '-' || c == '_' || c == '.' }), "-")
}

func judgePythonImport(s *source, line int, module string) {
	top, _, _ := strings.Cut(module, ".")
	if s.Allowed == nil || top == "" || top[0] == '_' || listed(pythonLibrary, top) {
		return
	}
	name := pythonName(top)
	if !slices.ContainsFunc(s.Allowed["pypi"], func(allowed string) bool {
		allowed = pythonName(allowed)
		return covers(allowed, name) || allowed == "py"+name || allowed == "python-"+name || listed(pythonProviders, name+":"+allowed) ||
			listed("google azure zope ruamel", name) && strings.HasPrefix(allowed, name+"-") // many packages share these
	}) {
		finding := importFinding(line, "pypi", top)
		if len(top) <= unix.NAME_MAX {
			finding.module = top
		}
		s.add(finding)
	}
}

func judgeJavaScriptImport(s *source, line int, module string) {
	if isURL(module) {
		s.report(line, kindDownloadRun, "import of "+module)
		return
	} else if strings.HasPrefix(module, "data:") {
		s.report(line, kindEval, "import of a data: URL")
		return
	}
	name, rest, _ := strings.Cut(module, "/")
	if strings.HasPrefix(name, "@") {
		rest, _, _ = strings.Cut(rest, "/")
		name += "/" + rest
	}
	local := name == "" || name[0] == '.' || name[0] == '#' || name == "file:"
	if s.Allowed != nil && !local && !strings.HasPrefix(name, "node:") && !listed(nodeLibrary, name) &&
		!slices.ContainsFunc(s.Allowed["npm"], func(allowed string) bool { return covers(allowed, name) }) {
		s.add(importFinding(line, "npm", name))
	}
}

func importFinding(line int, kind, name string) Finding {
	return Finding{Line: line, Kind: kindImport, What: name + " is not an allowed package; --allow-package " + kind + ":" + name}
}
