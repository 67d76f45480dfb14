package serve

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/serve/client"
)

type object = client.Object

const (
	create = "POST /v2/sandboxes"
	start  = "POST /process.Process/Start"
	stat   = "POST /filesystem.Filesystem/Stat"
)

func TestEveryCallNeedsItsOwnCredential(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c)
		mine, other := s.Create(nil), s.Create(object{"network": object{"allowPublicTraffic": false}})
		other.Prints("echo CANARY >f", "")
		for _, wrong := range []string{"", s.Key[:20], s.Key + "0", mine.Token} {
			for _, line := range []string{create, "GET /v2/sandboxes", "GET /snapshots", "DELETE /sandboxes/" + other.ID, "POST /v2/sandboxes/" + other.ID + "/connect", "GET /unknown"} {
				s.Send(line, nil, "X-API-Key", wrong).Want(401, `"code":401`)
			}
		}
		for _, wrong := range []string{"", s.Key, mine.Token, mine.TrafficToken, other.ID} {
			headers := []string{"X-Access-Token", wrong, "E2b-Traffic-Access-Token", wrong}
			for _, line := range []string{start, stat, "GET /files?path=f", "POST /files?path=f"} {
				other.Send(line, nil, headers...).Want(401)
			}
			for _, line := range []string{"POST /execute", "GET /contexts"} {
				other.Send(line, nil, append(headers, "E2b-Sandbox-Port", "49999")...).Want(401)
			}
			s.Send("GET /files?path=f", nil, append(headers, "Host", "49983-"+other.ID+".localhost")...).Want(401)
			s.Send("GET /", nil, append(headers, "Host", "80-"+other.ID+".localhost")...).Want(403)
		}
		other.Send("GET /files?path=f", nil, "X-Access-Token", other.TrafficToken).Want(401)
		other.Send("GET /files?path=f&signature=v1_", nil).Want(401)
		other.Send("GET /files?path=f", nil).Want(200, "CANARY")
		mine.Send("GET /files?path=f", nil).Want(404)
		if list := s.Control("GET /v2/sandboxes", nil).Want(200, mine.ID, other.ID); strings.Contains(list.Body, mine.Token) {
			t.Errorf("the listing has a token: %s", list.Body)
		}
	})
}

func TestOnlyATokenWakesASandbox(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c)
		b := s.Create(object{"autoPause": true, "autoResume": object{"enabled": true}})
		s.Control("POST /sandboxes/"+b.ID+"/pause", nil).Want(204)
		b.Send("GET /health", nil, "X-Access-Token", "").Want(502, "was not found")
		b.Send("GET /health", nil).Want(204)
	})
}

func TestResumingWithoutMemoryEndsTheProcesses(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c)
		b := s.Create(nil)
		b.Prints("sleep 300 >/dev/null 2>&1 & echo $! >pid", "")
		s.Control("POST /sandboxes/"+b.ID+"/pause", nil).Want(204)
		s.Control("POST /v2/sandboxes/"+b.ID+"/connect", object{"memory": false}).Want(201, b.Token)
		b.Prints("test -s pid && ! kill -0 $(cat pid) 2>/dev/null", "")
	})
}

func TestAWebPageCannotCall(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c, "--domain", "box.example")
		s.URL = strings.Replace(s.URL, "box.example", "127.0.0.1", 1)
		b := s.Create(nil)
		for _, host := range []string{"rebound.example", "localhost.rebound.example", "notbox.example", "80-" + b.ID + ".rebound.example"} {
			s.Control("GET /v2/sandboxes", nil, "Host", host).Want(403, "--domain")
			b.Send("GET /health", nil, "Host", host).Want(403)
		}
		for _, host := range []string{"localhost:1", "[::1]", "BOX.example."} {
			s.Control("GET /v2/sandboxes", nil, "Host", host).Want(200, `"domain":"box.example:`)
		}
		s.Control("GET /v2/sandboxes", nil, "Origin", "http://page.example").Want(403, "web page")
		b.Send(stat, object{"path": "/"}, "Origin", "null").Want(403)
		b.Prints("echo '<script></script>' >page.html", "")
		if r := b.Send("GET /files?path=page.html", nil).Want(200); r.Header.Get("Content-Security-Policy") != "sandbox" {
			t.Errorf("a program's page could run as the server: %v", r.Header)
		}
	})
}

func TestARequestReachesNothingOfTheOperators(t *testing.T) {
	harness.Need(t, "/bin/busybox")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("OPERATORS", "CANARY")
		secret := c.WriteFile(c.Home+"/secret", "CANARY")
		importImage(c, "private")
		c.Shell(`id=$($JCTL session start 2>/dev/null); $J --session $id sh -c 'echo CANARY >/tmp/f' 2>/dev/null
			$JCTL snapshot save $id saved:default; $JCTL session stop $id >/dev/null 2>&1`)
		earlier := client.Start(t, c, "--template", "base=private")
		earlier.Control("POST /sandboxes/"+earlier.Create(nil).ID+"/snapshots", object{"name": "on-private"}).Want(201)

		s := client.Start(t, c)
		b := s.Create(object{"envVars": object{"OPERATORS": ""}})
		for _, name := range []string{"private", "saved", "saved:default", "serve/../saved:default", "on-private", "last", c.Home} {
			s.Control(create, object{"templateID": name}).Want(404, "was not found")
			s.Control("DELETE /templates/"+url.PathEscape(name), nil).Want(404)
		}
		if r := s.Control("GET /snapshots", nil); r.Body != "[]" {
			t.Errorf("clients see the snapshots %s", r.Body)
		}
		s.Control("POST /sandboxes/"+b.ID+"/snapshots", object{"name": "saved"}).Want(201, "serve/saved:default")
		s.Control("POST /sandboxes/"+b.ID+"/snapshots", object{"name": "../saved"}).Want(400)
		c.Jail("--from", "saved:default", "cat", "/tmp/f").Run().Want(0, "CANARY\n")
		client.Start(t, c, "--team", "other").Control(create, object{"templateID": "serve/saved:default"}).Want(404)
		client.Start(t, c, "--template", "offered=saved:default").Create(object{"templateID": "offered"}).Prints("cat /tmp/f", "CANARY\n")

		b.Prints(`echo "[$OPERATORS]"; ln -s `+secret+` link`, "[]\n")
		for _, path := range []string{secret, "link", "../../.." + secret} {
			b.Send("GET /files?path="+path, nil).Want(404)
		}
		b.Send("POST /files?path="+secret, "inside").Want(200)
		c.Shell(`is CANARY <<<"$(cat ~/secret)"`)
		for _, name := range []string{"", "A=B", "A\x00"} {
			s.Control(create, object{"envVars": object{name: "x"}}).Want(400, "variable")
		}
	})
}

func TestWhatCannotBeEnforcedIsRefused(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c)
		b := s.Create(object{"aFieldOfALaterSDK": 1, "network": object{"rules": object{}, "egressProxy": nil}})
		for _, network := range []object{
			{"rules": object{"a.example": []object{{"transform": object{}}}}}, {"egressProxy": object{"address": "a.example:1080"}},
			{"allowPorts": []int{}}, {"denyOut": []string{"a.example"}}, {"allowOut": []string{"a.example"}}, {"denyOut": "0.0.0.0/0"},
		} {
			s.Control(create, object{"network": network}).Want(400)
			s.Control("PUT /sandboxes/"+b.ID+"/network", network).Want(400)
		}
		s.Control("PUT /sandboxes/"+b.ID+"/network", object{"allowPublicTraffic": false}).Want(400, "allowPublicTraffic")
		s.Control(create, object{"volumeMounts": []object{{"name": "v", "path": "/v"}}}).Want(400, "volumeMounts")
		s.Control("POST /v3/templates", nil).Want(501)
		if r := s.Control("GET /v2/sandboxes", nil); strings.Count(r.Body, "sandboxID") != 1 {
			t.Errorf("a refusal left a sandbox: %s", r.Body)
		}
	})
}

func TestAProgramNeverGetsTheServersCredentials(t *testing.T) {
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c)
		b := s.Create(nil)
		b.Send("POST /files?path=echo.py", `import http.server as h
class Echo(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(bytes(self.headers))
h.HTTPServer(("127.0.0.1", 8000), Echo).serve_forever()`).Want(200)
		b.Prints("python3 echo.py >/dev/null 2>&1 &", "")
		var r client.Reply
		harness.Eventually(t, "the port to open", func() bool {
			r = b.Send("GET /", nil, "E2b-Sandbox-Port", "8000", "X-API-Key", s.Key, "E2b-Traffic-Access-Token", b.TrafficToken)
			return r.Status != http.StatusBadGateway
		})
		if r.Want(200, "X-Forwarded-For"); strings.Contains(r.Body, s.Key) || strings.Contains(r.Body, b.Token) || strings.Contains(r.Body, b.TrafficToken) {
			t.Errorf("the program got %s", r.Body)
		}
		b.Send("GET /", nil, "E2b-Sandbox-Port", "8000", "X-API-Key", "the-programs-own").Want(200, "the-programs-own")
	})
}

func TestCommandsAreLoggedAndDieWithTheServer(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("JAIL_SERVE_KEY", "e2b_0123456789abcdef\n")
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			s := client.Start(t, c)
			running, paused := s.Create(object{"envVars": object{"A": "CANARY"}}), s.Create(nil)
			script := "setsid sleep 300 >/dev/null 2>&1 & echo " + signal.String()
			running.Prints(script, signal.String()+"\n")
			paused.Prints(script, signal.String()+"\n")
			s.Control("POST /sandboxes/"+paused.ID+"/pause", nil).Want(204)
			s.Signal(signal)
			out := s.Wait()
			c.WantNoProcesses()
			log := c.Bash(`$JCTL log --json; cat "$JAIL_HOME"/*.jsonl`).Run().WantStdout("echo " + signal.String())
			for _, secret := range []string{s.Key, running.ID, running.Token, running.TrafficToken, "CANARY"} {
				if strings.Contains(log.Stdout+out.Stderr, secret) {
					t.Errorf("%s is in the log or the server's messages", secret)
				}
			}
			if s.Key != "e2b_0123456789abcdef" {
				t.Errorf("the key is %q", s.Key)
			}
		}
	})
}

func TestTLS(t *testing.T) {
	harness.Need(t, "openssl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Bash(`openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert`).Run().WantCode(0)
		s := client.Start(t, c, "--tls-cert", "cert", "--tls-key", "key")
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(c.ReadFile("cert")))
		s.HTTP.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}
		b := s.Create(object{"network": object{"httpsPorts": []int{8443}}})
		b.Send("POST /files?path=both", c.ReadFile("cert")+c.ReadFile("key")).Want(200)
		b.Prints("openssl s_server -accept 127.0.0.1:8443 -cert both -www >/dev/null 2>&1 &", "")
		harness.Eventually(t, "the program's own HTTPS port", func() bool {
			return strings.Contains(b.Send("GET /", nil, "E2b-Sandbox-Port", "8443").Body, "s_server")
		})
		s.URL = strings.Replace(s.URL, "https:", "http:", 1)
		s.Control("GET /v2/sandboxes", nil).Want(400)
	})
}

func TestBadFlagsAreRefusedBeforeListening(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	for flags, want := range map[string]string{
		"--template base": "NAME=IMAGE", "--template a=missing": "missing", "--tls-cert f": "--tls-key", "--tls-cert f --tls-key f": "PEM",
		"--publish 80": "--publish", "--domain http://a": "--domain", "--team a/b": "--team", "--max-upload 5": "unit",
		"--max-sandboxes 0": "--max-sandboxes", "--listen x": "--listen", "--ro missing": "missing", "bash": "only flags",
	} {
		c.Ctl(append([]string{"serve", "--listen", "0"}, strings.Fields(flags)...)...).Run().Want(125, "").WantStderr(want)
	}
	c.Setenv("JAIL_SERVE_KEY", "a;b")
	c.Ctl("serve", "--listen", "0").Run().Want(125, "").WantStderr("key")
}
