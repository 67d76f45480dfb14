package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// A job is ordinary work, which must behave with no flags as it does outside.
type job struct {
	name  string
	short bool
	needs string // programs besides the interpreter, separated by spaces
	code  string
	want  string
}

// runJobs gives each job's code to an interpreter, as its last argument.
func runJobs(t *testing.T, interpreter []string, jobs []job) {
	t.Parallel()
	if testing.Short() {
		jobs = slices.DeleteFunc(jobs, func(j job) bool { return !j.short })
	}
	if len(jobs) == 0 {
		harness.Long(t)
		t.Fatal("the table has no job")
	}
	for _, j := range jobs {
		t.Run(j.name, func(t *testing.T) {
			harness.Need(t, append(strings.Fields(j.needs), interpreter[0])...)
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				args := slices.Concat(interpreter[1:], []string{j.code})
				c.Jail(append([]string{"--result", "result.json", interpreter[0]}, args...)...).
					Run().WantCode(0).WantLines(j.want).WantQuiet()
				if t.Failed() {
					t.Logf("outside the sandbox:\n%v", c.Command(interpreter[0], args...).Run())
				}
				if r := harness.ParseResult(t, c.ReadFile("result.json")); len(r.Denials)+len(r.LimitsHit) > 0 {
					t.Errorf("an ordinary job met denials %+v and limits %v", r.Denials, r.LimitsHit)
				}
			})
		})
	}
}

var bash = []string{"bash", "-euo", "pipefail", "-c"}

func TestPython(t *testing.T) {
	runJobs(t, []string{"python3", "-c"}, []job{
		{name: "an event loop is woken by a thread", code: `
import asyncio
async def main():
    print(await asyncio.get_running_loop().run_in_executor(None, pow, 6, 2), flush=True)
    child = await asyncio.create_subprocess_exec("echo", "child")
    print(await child.wait())
asyncio.run(main())`, want: "36\nchild\n0"},

		{name: "process pools and shared memory", code: `
import multiprocessing as mp
from multiprocessing import shared_memory
for method in "fork", "spawn", "forkserver":
    with mp.get_context(method).Pool(1) as pool:
        print(pool.apply(len, [method]))
block = shared_memory.SharedMemory(create=True, size=16)
block.close(); block.unlink()`, want: "4\n5\n10"},

		{name: "names, a terminal, loopback, a semaphore and renames", short: true, code: `
import _multiprocessing, _socket as socket, grp, os, pwd
me = pwd.getpwuid(os.getuid())
print(me.pw_dir == os.environ["HOME"], me.pw_name == os.environ["USER"], grp.getgrgid(os.getgid()).gr_name != "")
master, slave = os.openpty()
os.write(master, b"typed\n")
print(os.read(slave, 5).decode(), os.path.dirname(os.ttyname(slave)))
server = socket.socket(); server.bind((b"127.0.0.1", 0)); server.listen()
socket.socket().connect((b"localhost", server.getsockname()[1]))
print(_multiprocessing.SemLock(1, 1, 1, "/lock", True).acquire())
os.makedirs("x/y"); os.mkdir("z"); os.mknod("x/y/file")
os.link("x/y/file", "z/link"); os.rename("x/y", "z/y")
print(os.stat("z/y/file").st_nlink)`, want: "True True True\ntyped /dev/pts\nTrue\n2"},

		{name: "an HTTP server and its client", code: `
import http.server, threading, urllib.request
open("page", "w").write("served")
http.server.SimpleHTTPRequestHandler.log_message = lambda *_: None
server = http.server.ThreadingHTTPServer(("localhost", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f"http://localhost:{server.server_port}/page").read().decode())`, want: "served"},

		{name: "sockets of every ordinary kind", code: `
import os, socket
udp = socket.socket(type=socket.SOCK_DGRAM); udp.bind(("127.0.0.1", 0))
udp.sendto(b"udp", udp.getsockname()); print(udp.recv(9).decode())
for name in os.path.abspath("sock"), "\0abstract-%d" % os.getpid():
    server = socket.socket(socket.AF_UNIX); server.bind(name); server.listen()
    client = socket.socket(socket.AF_UNIX); client.connect(name)
    socket.send_fds(client, [b"x"], [0]); print(len(socket.recv_fds(server.accept()[0], 1, 1)[1]))
print(socket.if_nameindex()[0][1], socket.gethostbyname(socket.gethostname()) != "")`, want: "udp\n1\n1\nlo True"},

		{name: "sqlite, mmap, locks and copies", code: `
import fcntl, mmap, os, shutil, sqlite3, tempfile
db = sqlite3.connect("db"); db.execute("pragma journal_mode=wal"); db.execute("create table t as select 7"); db.commit()
print(db.execute("select * from t").fetchone()[0])
with tempfile.TemporaryFile() as f:
    os.posix_fallocate(f.fileno(), 0, 4096); fcntl.flock(f, fcntl.LOCK_EX); fcntl.lockf(f, fcntl.LOCK_EX)
    mmap.mmap(f.fileno(), 0)[:6] = b"mapped"; os.fsync(f); print(f.read(6).decode())
with tempfile.TemporaryDirectory() as d:
    shutil.copytree(".", d + "/copy"); shutil.move(d + "/copy", "moved"); print(os.path.exists("moved/db"))
print(os.write(os.memfd_create("m"), b"abc"))`, want: "7\nmapped\nTrue\n3"},

		{name: "certificates, time zones and services", needs: "/etc/ssl/certs/ca-certificates.crt /usr/share/zoneinfo/Asia/Tokyo /etc/services", code: `
import datetime, socket, ssl, zoneinfo
print(ssl.create_default_context().cert_store_stats()["x509_ca"] > 0)
print(datetime.datetime.fromtimestamp(0, zoneinfo.ZoneInfo("Asia/Tokyo")).hour, socket.getservbyname("https"))`, want: "True\n9 443"},

		{name: "timers, priorities and facts about the machine", code: `
import ctypes, getpass, os, platform, resource, signal, uuid
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM]); signal.setitimer(signal.ITIMER_REAL, 0.01)
print(signal.sigwait([signal.SIGALRM]).name)
os.nice(1); os.sched_setaffinity(0, os.sched_getaffinity(0)); resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
os.close(os.pidfd_open(os.getpid())); os.getloadavg(); uuid.uuid4(); getpass.getuser()
print(platform.system(), os.cpu_count() > 0, ctypes.CDLL(None).abs(-3))`, want: "SIGALRM\nLinux True 3"},

		{name: "a virtual environment", code: `
import subprocess, venv
venv.create("env", symlinks=True)
subprocess.run(["env/bin/python", "-c", "import sys; print(sys.prefix != sys.base_prefix)"], check=True)`, want: "True"},
	})
}

func TestNode(t *testing.T) {
	runJobs(t, []string{"node", "-e"}, []job{
		{name: "children and workers", code: `
const cp = require("child_process"), {Worker} = require("worker_threads");
console.log(String(cp.spawnSync("tr", ["a-z", "A-Z"], {input: "piped"}).stdout));
require("fs").writeFileSync("child.js", "process.send('forked'); process.disconnect()");
cp.fork("child.js", {execArgv: []}).on("message", m => {
	console.log(m);
	new Worker("require('worker_threads').parentPort.postMessage('worker')", {eval: true}).on("message", console.log);
});`, want: "PIPED\nforked\nworker"},

		{name: "a server, a file watcher and the os module", code: `
const fs = require("fs"), http = require("http"), os = require("os");
console.log(os.userInfo().username !== "", "lo" in os.networkInterfaces(), os.cpus().length > 0);
const server = http.createServer((_, res) => res.end("served")).listen(0, "localhost", () =>
	http.get({host: "localhost", port: server.address().port, agent: false}, res => res.on("data", data => {
		server.close();
		const watcher = fs.watch(".", (_, name) => { watcher.close(); console.log(String(data), name); });
		fs.promises.copyFile("/etc/passwd", "copy");
	})));`, want: "true true true\nserved copy"},
	})
}

func TestPerl(t *testing.T) {
	runJobs(t, []string{"perl", "-le"}, []job{
		{name: "fork, pipes and System V IPC", code: `
pipe my $r, my $w;
if (!fork) { print $w "from child"; exit 3 }
close $w; chomp(my $line = <$r>); wait; print "$line ", $? >> 8;
my $id = shmget(0, 64, 0600) // die $!;
shmwrite($id, "shm", 0, 3) && shmread($id, my $back, 0, 3) or die $!;
shmctl($id, 0, 0); print $back`, want: "from child 3\nshm"},

		{name: "core modules and the locale", code: `
use File::Temp "tempdir"; use POSIX; use IO::Socket::INET;
print -d tempdir(CLEANUP => 1), " ", setlocale(LC_CTYPE, ""), " ", IO::Socket::INET->new(Listen => 1, LocalAddr => "localhost")->sockhost`,
			want: "1 C.UTF-8 127.0.0.1"},
	})
}

func TestCompilers(t *testing.T) {
	runJobs(t, bash, []job{
		{name: "C with a shared library, through make", needs: "gcc make", code: `
echo 'int answer(void) { return 42; }' >lib.c
echo 'int answer(void); int main(void) { return answer(); }' >main.c
printf 'main: main.o liba.so\n\tcc -o $@ main.o -L. -la\nliba.so: lib.c\n\tcc -shared -fPIC -o $@ $<\n' >Makefile
make -s -j2
LD_LIBRARY_PATH=. ./main || echo $?
make -q && echo fresh`, want: "42\nfresh"},

		{name: "C++ with threads and exceptions", needs: "g++", code: `
g++ -pthread -xc++ - <<'END'
#include <pthread.h>
#include <stdio.h>
void *run(void *) { try { throw 7; } catch (int n) { printf("caught %d\n", n); } return nullptr; }
int main() { pthread_t t; pthread_create(&t, nullptr, run, nullptr); return pthread_join(t, nullptr); }
END
./a.out`, want: "caught 7"},

		{name: "Go", needs: "go", code: `
echo 'package main; func main() { c := make(chan int); go func() { c <- 42 }(); println(<-c) }' >main.go
go run -gcflags='all=-N -l' main.go 2>&1`, want: "42"},

		{name: "Java", needs: "javac java", code: `
cat >Main.java <<'END'
import java.net.*;
import java.nio.file.*;
public class Main {
	public static void main(String[] args) throws Exception {
		try (ServerSocket server = new ServerSocket(0, 1, InetAddress.getByName("localhost"))) {
			new Socket("localhost", server.getLocalPort()).close();
		}
		Files.delete(Files.createTempFile("a", "b"));
		java.security.MessageDigest.getInstance("SHA-256").digest(new java.security.SecureRandom().generateSeed(4));
		System.out.println(new ProcessBuilder("sh", "-c", "exit 4").start().waitFor());
		System.out.println(System.getProperty("user.home").equals(System.getenv("HOME")));
	}
}
END
javac -J-XX:TieredStopAtLevel=1 Main.java
java Main`, want: "4\ntrue"},
	})
}

func TestShellTools(t *testing.T) {
	runJobs(t, bash, []job{
		{name: "process substitution, here-documents and fifos", short: true, code: `
cat <(echo substituted) - <<<here
mkfifo fifo; echo queued >fifo & cat fifo; wait
coproc cat; echo echoed >&"${COPROC[1]}"; read -r line <&"${COPROC[0]}"; echo "$line"`, want: "substituted\nhere\nqueued\nechoed"},

		{name: "devices", code: `
for d in zero random urandom; do head -c 3 /dev/$d | wc -c; done
echo gone >/dev/null; (echo x >/dev/full) 2>/dev/null || echo full`, want: "3\n3\n3\nfull"},

		{name: "scripts run from every writable folder", code: `
for d in . "${TMPDIR:-/tmp}" "$HOME"; do
	f=$(mktemp -p "$d"); printf '#!/usr/bin/env sh\necho ran\n' >"$f"; chmod +x "$f"; "$f"; rm "$f"
done`, want: "ran\nran\nran"},

		{name: "text tools", code: `
seq 1000 | sort -rn -S 1K | awk 'NR <= 2' | xargs -P2 -n1 echo | sort -n >f
sed -i s/9/8/ f; cat f; echo é | wc -m; find . -name f -size -2 | grep -c .`, want: "899\n1000\n2\n1"},

		{name: "copies keep modes, times and links", code: `
mkdir -p a/b; echo x >a/b/f; ln -s b/f a/l; chmod 750 a/b/f; touch -d @86400 a/b/f; truncate -s 1M a/sparse
cp -a a c; d=$(mktemp -d); mv c "$d"; install -m 600 a/b/f g
stat -L -c '%a %Y' "$d/c/l"; stat -c %a g; rm -r a "$d"; df . >/dev/null; ls -l / >/dev/null`, want: "750 86400\n600"},

		{name: "tar", needs: "tar gzip xz", code: `
mkdir -p src/d out; echo packed >src/d/f; ln src/d/f src/hard; ln -s d src/soft
tar czf a.tgz src; tar xzf a.tgz -C out; tar cJf a.txz -C out src; rm -r out/src; tar xpf a.txz -C out
diff -r src out/src; cat out/src/soft/f; stat -c %h out/src/hard`, want: "packed\n2"},

		{name: "git", needs: "git", code: `
git config --global user.name Test; git config --global user.email test@example.invalid
git init -q -b main repo; cd repo; echo 1 >f; git add f; git commit -qm one
git switch -qc topic; echo 2 >f; git commit -qam two; git switch -q main; git merge -q topic; git gc -q
git clone -q . ../clone; git -C ../clone log --format=%s; git fsck`, want: "two\none"},

		{name: "process tools", needs: "ps pgrep free top", code: `
ps -o comm= -p $$; sleep 60 & pgrep -P $$ | grep -cx $!; kill $!; wait || true
{ ps aux; free; top -bn1; uptime; nproc; id; uname -a; } >/dev/null
timeout 0.01 sleep 60 || echo $?; nice nohup setsid -w flock lock echo wrapped`, want: "bash\n1\n124\nwrapped"},
	})
}
