package network

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/jail/jail/integration/internal/harness"
)

// key is made up. Its canary is in nothing else.
const key, canary = "sk-ant-api03-" + canary + "0123456789", "CANARY"

// serveAPI starts a TLS server for api.test and other.test that the caller trusts. Scripts get
// its origin in $API, and in $FLAGS the flags that pin both names and pass $API inside.
func serveAPI(t *testing.T, c *harness.Caller, handler http.HandlerFunc) *server {
	harness.Long(t)
	harness.Need(t, "curl")
	s := serve(t, handler, "api.test", "other.test")
	c.Setenv("SSL_CERT_FILE", c.WriteFile(c.Home+"/ca.pem", s.cert))
	c.Setenv("KEY", key)
	c.Setenv("PORT", s.port)
	c.Setenv("API", "https://api.test:"+s.port)
	c.Setenv("FLAGS", "--add-host api.test:127.0.0.1 --add-host other.test:127.0.0.1 --env API --env PORT")
	return s
}

// sayWhetherKey answers without quoting anything.
func sayWhetherKey(w http.ResponseWriter, r *http.Request) {
	_, password, _ := r.BasicAuth()
	body, _ := io.ReadAll(r.Body)
	if r.Header.Get("Authorization") == "Bearer "+key || password == key {
		fmt.Fprintln(w, "key")
	} else if strings.Contains(fmt.Sprint(r.RequestURI, r.Header, string(body)), canary) {
		fmt.Fprintln(w, "misplaced")
	} else {
		fmt.Fprintln(w, "none")
	}
}

func TestOnlyItsHostGetsTheKey(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		api := serveAPI(t, c, sayWhetherKey)
		c.Setenv("PLAIN", serve(t, sayWhetherKey).port)
		c.Shell(`
			run() { $J $FLAGS --secret KEY@api.test:$PORT --secret KEY@api.test:$PLAIN --env PLAIN "${@:2}" sh -c "ask() { curl -sS -H \"Authorization: Bearer \$KEY\" \"\$@\"; }; $1"; }
			run 'ask $API; ask --http1.1 $API; ask --noproxy "*" $API; ask -x $ALL_PROXY $API; curl -s -u me:$KEY $API' | is key key key key key
			run 'curl -s "$API/$KEY?k=$KEY" -d $KEY; ask http://api.test:$PLAIN; ask --noproxy "*" http://api.test:$PLAIN' | is none none none
			run 'ask -k https://other.test:$PORT' --allow-host other.test:$PORT | is none
			run 'ask https://other.test:$PORT' --allow-url https://other.test:$PORT/ | is none

			run 'env; cat /proc/*/cmdline /proc/*/environ /.trust/* 2>/dev/null; true' | count -a -e CANARY -e 'PRIVATE KEY' | is 0
			run 'echo $KEY' | count -xE 'sk-ant-api03-[0-9A-Za-z]{16}' | is 1
			{ run true --plan; run 'ask $API' --json; } | count CANARY | is 0`)
		before := len(api.asked())
		c.Shell(`
			refused() { $J --json $FLAGS --secret KEY@api.test:$PORT --allow-host other.test:$PORT sh -c "curl -sk -H \"X-Key: \$KEY\" $1; true" | jq -r '.denials[].what'; }
			refused '-H "Host: other.test:$PORT" $API' | is "other.test (as the Host header on a connection to api.test:$PORT)"
			refused '--http1.1 --request-target https://other.test/ $API' | count 'Host header' | is 1
			refused '--connect-to ::api.test: https://other.test:$PORT' | is "other.test (as the TLS server name on a connection to api.test:$PORT)"
			refused '-X TRACE $API' | count 'never passed on' | is 1
			refused '-H "X-HTTP-Method-Override: trace" $API' | count 'never passed on' | is 1

			# The real server is always verified, whatever the client does.
			SSL_CERT_FILE= $J $FLAGS --secret KEY@api.test:$PORT curl -sk $API | count 'unknown authority' | is 1
			$J $FLAGS --secret KEY@third.test:$PORT --add-host third.test:127.0.0.1 curl -sk https://third.test:$PORT | count 'not third.test' | is 1`)
		if after := api.asked()[before:]; len(after) > 0 {
			t.Errorf("the server got %q", after)
		}
		c.Shell(`matches -rl CANARY "$JAIL_HOME" | is_empty; $JCTL log --json | grep -c "KEY@api.test:$PORT" >/dev/null`)
	})
}

func TestMistakesWithAKeyAreRefusedWithoutQuotingIt(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("KEY", key)
		c.Shell(`
			refused() { exits 125 $J "${@:2}" 2>message; count -e "$1" <message | is 1; count CANARY <message | is 0; }
			refused 'export UNSET=' --secret UNSET@api.test true
			refused 'NAME@HOST' --secret "$KEY@api.test" true
			refused 'NAME@HOST' --secret "KEY=$KEY" true
			refused 'no scheme' --secret KEY@https://api.test true
			refused 'drop that --env' --secret KEY@api.test --env KEY true
			refused 'drop that --env' --secret KEY@api.test --env "COPY=Bearer $KEY" true
			refused 'single quotes' --secret KEY@api.test echo "x$KEY"
			refused 'query' --allow-url "https://api.test/?key=$KEY" true
			refused 'cannot honour' --isolation wasm --secret KEY@api.test true
			refused 'raise --disk' --disk 4K --secret KEY@api.test true
			KEY=$KEY$'\n'more refused 'line break' --secret KEY@api.test true
			KEY=abc refused 'from 6' --secret KEY@api.test true
			session --secret KEY@api.test
			refused "session's secrets" --session $S --env KEY true
			refused 'drop that --env' --session $S --env "COPY=$KEY" true
			refused 'single quotes' --session $S echo "$KEY"
			refused 'looks like a key' --secret ghp_CANARY0123456789@api.test true
			refused 'user or password' --allow-url "https://me:$KEY@api.test/" true
			matches -rl CANARY "$JAIL_HOME" | is_empty`)
	})
}

func TestAnEchoedKeyIsSwappedBack(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		serveAPI(t, c, func(w http.ResponseWriter, r *http.Request) {
			var body io.WriteCloser
			switch coding := r.URL.Path[1:]; coding {
			case "gzip":
				body = gzip.NewWriter(w)
			case "deflate":
				body = zlib.NewWriter(w)
			case "zstd":
				body, _ = zstd.NewWriter(w)
			case "br":
				w.Header().Set("Content-Encoding", coding)
				fmt.Fprintln(w, key)
			case "bytes":
				for _, c := range key + "\n" {
					fmt.Fprintf(w, "%c", c)
					_ = http.NewResponseController(w).Flush()
				}
			case "headers":
				w.Header().Set("Link", key)
				w.WriteHeader(http.StatusEarlyHints)
				w.Header().Set("X-"+key, "name")
				w.Header().Set("Trailer", "Last")
				_ = http.NewResponseController(w).Flush()
				w.Header().Set("Last", key)
			case "basic":
				fmt.Fprintln(w, r.Header.Get("Authorization")[len("Basic "):])
			case "base64":
				fmt.Fprintln(w, base64.StdEncoding.EncodeToString([]byte("me:"+key+"!")))
			case "garbage":
				conn, _, _ := http.NewResponseController(w).Hijack()
				fmt.Fprintf(conn, "%s\r\n\r\n", key)
				conn.Close()
			default:
				fmt.Fprintln(w, key)
			}
			if body != nil {
				w.Header().Set("Content-Encoding", r.URL.Path[1:])
				fmt.Fprintln(body, key)
				body.Close()
			}
		})
		c.Shell(`
			run() { $J $FLAGS --secret KEY@api.test:$PORT sh -c "{ $1; } >out 2>&1; sed s/\$KEY/STAND-IN/ out"; }
			for version in --http1.1 --http2; do
				run "for how in plain gzip deflate zstd bytes; do curl -s $version --compressed \$API/\$how; done" | uniq -c | is '5 STAND-IN'
				run "curl -si $version \$API/headers" >got
				count -i CANARY <got | is 0
				count -iE '^(link|last): STAND-IN' <got | is 3
			done
			run 'curl -s $API/br' | count 'could not be found' | is 1
			run 'curl -s -u me:$KEY $API/basic | base64 -d; echo' | is me:STAND-IN
			run 'curl -s $API/base64 | base64 -d' | count -a CANARY | is 0
			run 'curl -s --http1.1 -H "Connection: Upgrade" -H "Upgrade: websocket" $API/garbage' | count 'malformed.*STAND-IN' | is 1
			run 'curl -sI $API/gzip -o /dev/null -w "%{http_code}\n"' | is 200`)
	})
}

func TestClientsTrustTheAuthority(t *testing.T) {
	harness.Need(t, "git", "python3", "node", "java", "go")
	for name, command := range map[string]string{
		"curl with no variables": `env -i curl -s -H "Authorization: Bearer $KEY" $API`,
		"git":                    `git -c http.extraHeader="Authorization: Bearer $KEY" ls-remote $API/repo | cut -f2`,
		"python": `python3 -c 'import os, ssl, urllib.request as u
strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT
assert strict.cert_store_stats()["x509_ca"] > 50
print(u.urlopen(u.Request(os.environ["API"], headers={"Authorization": "Bearer " + os.environ["KEY"]}), context=strict).read().decode(), end="")'`,
		"node": `node -e 'fetch(process.env.API, {headers: {Authorization: "Bearer " + process.env.KEY}}).then(r => r.text()).then(t => process.stdout.write(t))'`,
		"java": `echo 'import java.net.*; import java.net.http.*;
class A { public static void main(String[] x) throws Exception {
	var store = java.security.KeyStore.getInstance(new java.io.File(System.getProperty("java.home") + "/lib/security/cacerts"), "changeit".toCharArray());
	var request = HttpRequest.newBuilder(URI.create(System.getenv("API"))).header("Authorization", "Bearer " + System.getenv("KEY")).build();
	if (store.size() > 50) System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
} }' >A.java; java A.java`,
		"go": "/client/goclient",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.User(t)
			api := serveAPI(t, c, func(w http.ResponseWriter, r *http.Request) {
				if strings.HasSuffix(r.URL.Path, "/info/refs") {
					fmt.Fprint(w, strings.Repeat("1", 40), "\t")
				} else if strings.HasSuffix(r.URL.Path, "/HEAD") {
					http.NotFound(w, r)
					return
				}
				sayWhetherKey(w, r)
			})
			client := c.Mkdir("client")
			if name == "go" { // outside, since a sandbox has no build cache and would compile net/http each time
				build := exec.CommandContext(t.Context(), "go", "build", "-o", client, "./integration/network/testdata/goclient")
				build.Dir, build.Env = harness.ModuleRoot(t), append(os.Environ(), "CGO_ENABLED=0")
				if out, err := build.CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, out)
				}
			}
			c.Bash(`$J $FLAGS --ro "$3:/client" --secret KEY@api.test:$1 sh -c "$2"`, api.port, command, client).Run().Want(0, "key\n")
		})
	}
}

// Each side waits for the other, so a gateway that held anything back would hang.
func TestStreamsAreNotHeldUp(t *testing.T) {
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		next := make(chan struct{})
		var extensions atomic.Value
		serveAPI(t, c, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/next":
				next <- struct{}{}
			case "/events":
				for _, event := range []string{r.Proto + "\n", "ends like a key: sk-ant-api03-CA", "\n"} {
					fmt.Fprint(w, event)
					_ = http.NewResponseController(w).Flush()
					<-next
				}
			case "/socket":
				extensions.Store(r.Header.Get("Sec-WebSocket-Extensions"))
				conn, client, _ := http.NewResponseController(w).Hijack()
				defer conn.Close()
				fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
				for lines := bufio.NewScanner(client); lines.Scan(); {
					message := lines.Text() + r.Header.Get("X-Key")
					fmt.Fprintf(conn, "\x81%c%s", len(message), message)
				}
			}
		})
		c.Shell(`
			run() { $J $FLAGS --secret KEY@api.test:$PORT "$@"; }
			for version in --http1.1 --http2; do
				run sh -c "curl -sN $version \$API/events | for size in 9 32 1; do head -c \$size; curl -s \$API/next; done" | is HTTP/2.0 'ends like a key: sk-ant-api03-CA'
			done
			run python3 -c 'import os, socket, ssl
key, port = os.environ["KEY"].encode(), int(os.environ["PORT"])
s = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", port)), server_hostname="api.test").makefile("rwb")
s.write(b"GET /socket HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\nX-Key: %s\r\n\r\n" % key)
s.flush()
while s.readline().strip(): pass
for word in b"one", b"two":
    s.write(word + b"\n"); s.flush()
    print(s.read(s.read(2)[1]) == word + key)' | is True True`)
		if got := extensions.Load(); got != "" {
			t.Errorf("the server was offered the extensions %q", got)
		}
	})
}

func TestOnlyAllowedRequestsPass(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		api := serveAPI(t, c, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, r.Header["Upgrade"], r.Header["X-Original-Url"])
		})
		plain := serve(t, hello)
		c.Setenv("PLAIN", "http://api.test:"+plain.port)
		c.Shell(`
			rules=(--allow-url "get, POST $API/repos/me/**" --allow-url "$API/users/*/name" --allow-url "GET $PLAIN/open" --secret KEY@api.test:$PORT --allow-internet)
			run() { { $J $FLAGS "${rules[@]}" --json curl -s --path-as-is "$@" || true; } | jq -r '.denials[] | .hint // .what'; }
			run $API/repos/you/../me//%61/./b%2fc?q=/../x | is_empty
			run -X DELETE $API/users/a/name | is_empty
			run $PLAIN/open | is_empty
			run -p $PLAIN/open | is_empty
			$J $FLAGS "${rules[@]}" curl -s --http1.1 -H 'Connection: Upgrade' -H 'Upgrade: h2c' -H 'X-Original-URL: /admin' $API/repos/me | is '[] []'

			run $API/repos/me/%2e%2E/you | is "--allow-url 'GET $API/repos/you'"
			run -H 'X_HTTP_Method_Override: DELETE' -d x $API/repos/me/a | is "--allow-url 'DELETE $API/repos/me/a'"
			run $API/users/a%2Fb/name | is "--allow-url 'GET $API/users/a%2Fb/name'"
			for path in ..%2fyou '..;/you' %252e%252e/you '..\you'; do
				run "$API/repos/me/$path" | count 'servers differ' | is 1
			done
			for how in --proxy-basic --proxytunnel '--noproxy api.test'; do
				run $how $PLAIN/closed | is "--allow-url 'GET $PLAIN/closed'"
			done
			run http://api.test:$PORT/repos/me/a | is "--allow-url 'GET http://api.test:$PORT/repos/me/a'"
			run https://api.test:1/ | is '--allow-host api.test:1'

			hint=$(run -X PUT "$API/it's/*")
			eval "rules+=($hint)"
			run -X PUT "$API/it's/*" | is_empty
			run -X PUT "$API/it's/other" | count allow-url | is 1`)
		want := []string{"GET /repos/me/a/b%2Fc?q=/../x", "DELETE /users/a/name", "GET /repos/me", "PUT /it's/*", "GET /open", "GET /open"}
		if got := append(api.asked(), plain.asked()...); !slices.Equal(got, want) {
			t.Errorf("the servers got %q", got)
		}
	})
}

func TestPlainHTTPPassesAsItWasWritten(t *testing.T) {
	harness.Need(t, "curl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := serve(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, r.RequestURI, r.Header.Get("X-Forwarded-For"), r.Header.Get("X-Forwarded-Proto"))
		})
		for _, path := range []string{`/a|b/{c}/%7e/../"d"?e;f=%zz`, "//a/%2F"} {
			r := c.JSON(allow("a.test", s.port, "curl", "-sg", "--path-as-is", "-H", "X-Forwarded-For: 1", "-H", "X-Forwarded-Proto: 2", "http://a.test:"+s.port+path)...)
			wantOutput(t, r, path+" 1 2\n")
		}
	})
}

// Only loopback addresses are tried here. Package egress tests the rest, with a fake resolver and dialler.
func TestTheInternetLeavesOutTheHost(t *testing.T) {
	harness.Need(t, "curl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := serve(t, hello)
		c.Shell(`
			run() { $J --json --allow-internet --add-host pinned.test:127.0.0.1 "$@" | jq -r '.stdout + (.denials[0].hint // "")' | grep .; }
			for host in localhost 127.0.0.1 '[::ffff:127.0.0.1]' app.localhost pinned.test; do
				run sh -c "curl -sf --noproxy '' 'http://$host:$1/' || curl -sfp --noproxy '' 'http://$host:$1/'; true" | count -e '^--allow-host' | is 1
			done
			$J --json --allow-internet true | jq -r '.layers.unconfined[]' | count 'every public address' | is 1`, s.port)
		if len(s.asked()) > 0 {
			t.Errorf("the host's server got %q", s.asked())
		}
		c.Shell(`$J --allow-internet --add-host pinned.test:127.0.0.1 --allow-host 127.0.0.1:$1 curl -sf http://pinned.test:$1/ | is hello`, s.port)
	})
}
