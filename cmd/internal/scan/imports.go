package scan

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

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

// byKind sorts the names out of a list of KIND:NAME[@VERSION].
func byKind(packages []string) map[string][]string {
	allowed := map[string][]string{}
	for _, text := range packages {
		kind, name, _ := strings.Cut(text, ":")
		if at := strings.LastIndex(name, "@"); at > 0 {
			name = name[:at]
		}
		allowed[kind] = append(allowed[kind], name)
	}
	return allowed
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
		return allowed == name || allowed == "py"+name || allowed == "python-"+name || listed(pythonProviders, name+":"+allowed) ||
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
	if s.Allowed != nil && !local && !strings.HasPrefix(name, "node:") && !listed(nodeLibrary, name) && !slices.Contains(s.Allowed["npm"], name) {
		s.add(importFinding(line, "npm", name))
	}
}

func importFinding(line int, kind, name string) Finding {
	return Finding{Line: line, Kind: kindImport, What: name + " is not an allowed package; --allow-package " + kind + ":" + name}
}
