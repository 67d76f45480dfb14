package network

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
)

const javaClient = `public class Get {
	public static void main(String[] args) throws Exception {
		System.out.write(new java.net.URL(args[0]).openStream().readAllBytes());
		System.out.flush();
	}
}`

func TestClients(t *testing.T) {
	harness.Long(t)
	for name, client := range map[string]struct{ needs, script string }{
		"curl":   {"curl", `curl -sSf $PLAIN && curl -sSf --cacert ca $SECURE`},
		"direct": {"curl", `curl -sSf --noproxy '*' $PLAIN && curl -sSf --noproxy '*' --cacert ca $SECURE`},
		"SOCKS":  {"curl", `curl -sSf -x $ALL_PROXY $PLAIN && curl -sSf --socks5 ${ALL_PROXY#*//} --cacert ca $SECURE`},
		"Python": {"python3", `SSL_CERT_FILE=ca python3 -c 'import os, urllib.request as u
assert "all" not in u.getproxies()
for name in "PLAIN", "SECURE": print(u.urlopen(os.environ[name]).read().decode(), end="")'`},
		"Node": {"node", `NODE_EXTRA_CA_CERTS=ca node -e '(async () => { for (const url of [process.env.PLAIN, process.env.SECURE])
			process.stdout.write(await (await fetch(url)).text()) })()'`},
		"Java": {"javac", `echo "$JAVA" >Get.java; java -XX:TieredStopAtLevel=1 Get.java $PLAIN && curl -sSf --cacert ca $SECURE`},
	} {
		t.Run(name, func(t *testing.T) {
			harness.Need(t, "curl", client.needs)
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				plain, secure := serve(t, hello), serve(t, hello, "api.wild.test")
				r := c.JSON(allow("plain.test", plain.port,
					"--allow-host", "*.wild.test:"+secure.port, "--add-host", "api.wild.test:127.0.0.1",
					"--env", "PLAIN=http://plain.test:"+plain.port+"/", "--env", "SECURE=https://api.wild.test:"+secure.port+"/",
					"--env", "JAVA="+javaClient, "--env", "CA="+secure.cert, "sh", "-c", `echo "$CA" >ca; `+client.script)...)
				wantOutput(t, r, "hello\nhello\n")
				seen := connections(t, r)
				if len(seen) != 2 || seen[0].Host != "plain.test" || seen[1].Host != "api.wild.test" {
					t.Fatalf("connections: %+v", seen)
				}
				for _, each := range seen {
					if each.Count != 1 || each.Sent == 0 || each.Received == 0 {
						t.Errorf("connection: %+v", each)
					}
				}
			})
		})
	}
}

func TestGit(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "git")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Shell(`git init -q r; cd r; echo hello >f; git add f; git -c user.name=a -c user.email=a@a.test commit -qm a; git update-server-info`)
		s := serve(t, http.FileServer(http.Dir(c.Path("r/.git"))).ServeHTTP, "git.test")
		c.Jail(allow("git.test", s.port, "--env", "CA="+s.cert, "sh", "-c",
			`echo "$CA" >ca; GIT_SSL_CAINFO=ca git clone -q https://git.test:`+s.port+`/ r && cat r/f`)...).Run().Want(0, "hello\n").WantQuiet()
	})
}

// Like a database, this server speaks first; and it answers only after the client's end of file.
func TestPlainTCP(t *testing.T) {
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		port := serveTCP(t, func(conn net.Conn) {
			fmt.Fprint(conn, "hi\n")
			data, _ := io.ReadAll(conn)
			_, _ = conn.Write(data)
		})
		r := c.JSON(allow("db.test", port, "python3", "-c", `import random, socket
s = socket.create_connection(("db.test", `+port+`)); f = s.makefile("rb")
print(f.readline().decode(), end="")
data = b"x" + random.randbytes(19_999_999); s.sendall(data); s.shutdown(socket.SHUT_WR)
print(f.read() == data)`)...)
		wantOutput(t, r, "hi\nTrue\n")
		if seen := connections(t, r); len(seen) != 1 || seen[0].Sent != 20e6 || seen[0].Received != 20e6+3 {
			t.Errorf("connections: %+v", seen)
		}
	})
}

func TestLargeDownloadsArriveWhole(t *testing.T) {
	harness.Need(t, "curl")
	data := make([]byte, 20_000_003)
	_, _ = rand.Read(data)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(data)))
			_, _ = w.Write(data[:len(data)/2])
			if r.URL.Path == "/slow" {
				time.Sleep(300 * time.Millisecond)
			}
			if r.URL.Path != "/cut" {
				_, _ = w.Write(data[len(data)/2:])
			}
		})
		r := c.JSON(allow("big.test", s.port, "sh", "-c", `curl -sf -o a $0/a -o b $0/slow && sha256sum <a && sha256sum <b
			curl -sfI -o /dev/null $0/a; echo $?; curl -sf -o c $0/cut; echo $?`, "http://big.test:"+s.port)...)
		wantOutput(t, r, strings.Repeat(fmt.Sprintf("%x  -\n", sha256.Sum256(data)), 2)+"0\n18\n")
		if seen := connections(t, r); len(seen) != 1 || seen[0].Received/10_000 != 5000 {
			t.Errorf("connections: %+v", seen)
		}
	})
}

func TestLastWordsAreDelivered(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		got := make(chan string, 1)
		port := serveTCP(t, func(conn net.Conn) {
			data, _ := io.ReadAll(conn)
			got <- string(data)
		})
		c.Jail("--allow-host", "127.0.0.1:"+port, "bash", "-c", "echo bye >/dev/tcp/127.0.0.1/"+port).Run().Want(0, "").WantQuiet()
		harness.Eventually(t, "the server's end of file", func() bool { return len(got) > 0 })
		if text := <-got; text != "bye\n" {
			t.Errorf("the server got %q", text)
		}
	})
}

func TestLocalhost(t *testing.T) {
	harness.Need(t, "curl", "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		allowed, other := serve(t, hello), serve(t, hello)
		c.Jail("--allow-host", "localhost:"+allowed.port, "sh", "-c", strings.NewReplacer("ALLOWED", allowed.port, "OTHER", other.port).Replace(`
			curl -sf http://localhost:ALLOWED/; curl -sf http://127.0.0.1:ALLOWED/; curl -sf --noproxy '' http://localhost:ALLOWED/
			curl -sf http://localhost:OTHER/ || curl -sf --noproxy '' http://localhost:OTHER/ || echo closed
			echo own >index.html; python3 -m http.server OTHER >/dev/null 2>&1 &
			for host in localhost 127.0.0.1 0.0.0.0 sandbox; do curl -sf --retry 50 --retry-delay 1 --retry-connrefused http://$host:OTHER/; done`),
		).Run().WantLines("hello\nhello\nhello\nclosed\nown\nown\nown\nown")
		if asked := other.asked(); len(asked) > 0 {
			t.Errorf("a port that was not allowed was asked %v", asked)
		}
	})
}

func TestPublish(t *testing.T) {
	harness.Need(t, "curl", "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		port := harness.FreePort(t)
		held, err := net.Listen("tcp", "127.0.0.1:"+port)
		c.Check(err)
		c.Jail("--publish", port+":8000", "true").Run().WantRefusal("127.0.0.1:"+port, "in use")
		held.Close()

		run := c.Jail("--publish", port+":8000", "--result", "result.json", "python3", "-uc", `import socket
s = socket.create_server(("127.0.0.1", 8000)); print("listening")
c, _ = s.accept(); c.recv(4096); c.sendall(b"HTTP/1.0 200 OK\r\n\r\ninside\n")`).Start()
		run.Await("listening")
		c.Command("curl", "-sSf", "http://127.0.0.1:"+port).Run().Want(0, "inside\n")
		run.Wait().WantCode(0).WantQuiet()
		seen := connections(t, harness.ParseResult(t, c.ReadFile("result.json")))
		if len(seen) != 1 || !seen[0].Inbound || seen[0].Port != 8000 || seen[0].Sent != 26 || seen[0].Received == 0 {
			t.Errorf("connections: %+v", seen)
		}
	})
}
