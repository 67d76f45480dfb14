package batch

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/jail/jail/integration/internal/harness"
)

// A server is a nats-server on loopback.
type server struct {
	c       *harness.Caller
	process *harness.Background
	port    string
}

func startServer(t *testing.T, c *harness.Caller, config string) *server {
	harness.Long(t)
	harness.Need(t, "nats-server")
	c.WriteFile("nats.conf", config+"\n")
	s := &server{c: c, port: "-1"}
	s.start()
	return s
}

func (s *server) start() {
	s.process = s.c.Command("nats-server", "-c", "nats.conf", "-js", "-sd", "store", "-a", "127.0.0.1", "-p", s.port).Start()
	log := s.process.Await("Server is ready").Stderr
	s.port = regexp.MustCompile(`client connections on 127.0.0.1:(\d+)`).FindStringSubmatch(log)[1]
}

func (s *server) command(name string, args ...string) *harness.Cmd {
	return s.c.Ctl(append([]string{name, "--nats", "nats://127.0.0.1:" + s.port}, args...)...)
}

func (s *server) worker(args ...string) *harness.Background {
	worker := s.command("worker", args...).Start()
	worker.Await("ready for jobs")
	return worker
}

// gated returns jobs that wait for the file gate/open, and the flag that shows it to them.
func gated(c *harness.Caller, count int) (input, flag string, want map[string]string) {
	want = map[string]string{}
	for i := range count {
		input += job(i, fmt.Sprintf("until test -e /gate/open; do sleep 0.2; done; echo done %d", i))
		want[fmt.Sprint(i)] = fmt.Sprintf("exited done %d\n", i)
	}
	return input, "--ro=" + c.Mkdir("gate") + ":/gate", want
}

func TestWorkersFlagsAreTheCeilingAndAnySizeIsCarried(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := startServer(t, c, "max_payload: 16384")
		worker := s.worker("-m", "64M", "--max-output", "4M", "--env", "WHERE=worker")
		big := strings.Repeat("0123456789<é\n", 100_000)
		input := job("big", "cat - a", fields{"stdin": big, "files": fields{"a": big}}) + "oops\n" +
			job("more", `echo $WHERE; printf '\377' >&2`, fields{"memory": "1G"})
		c.WriteFile("limits.toml", "pids = 20\n")
		out := s.command("batch", "--policy", "limits.toml", "--cpus", "0").Input(input).Run().WantCode(1)
		got := check(t, out.Stdout, map[string]string{"big": "exited " + big + big, "line 2": "error line 2", "more": "exited worker"})
		if r := got["more"]; r.Limits["memory_bytes"] != 64<<20 || r.Limits["pids"] != 20 || r.Limits["cpus"] != 2 || string(r.StderrBase64) != "\xff" {
			t.Errorf("got %v", r)
		}
		worker.Signal(syscall.SIGTERM)
		worker.Wait().WantCode(0)
	})
}

func TestAWorkerDies(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			c := harness.Self(t)
			s := startServer(t, c, "")
			input, gate, want := gated(c, 8)
			doomed := s.worker(gate)
			batch := s.command("batch").Input(input).Start()
			c.Process("sh")
			s.worker(gate)
			doomed.Signal(signal)
			doomed.Wait()
			c.WriteFile("gate/open", "")
			check(t, batch.Wait().WantCode(0).Stdout, want)
		})
	}
}

func TestTheServerRestarts(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"kept", "lost"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			c := harness.Self(t)
			s := startServer(t, c, "")
			input, gate, want := gated(c, 8)
			s.worker(gate, "-j", "2")
			batch := s.command("batch", "-j", "5").Input(input).Start()
			c.Process("sh")
			s.process.Signal(syscall.SIGKILL)
			s.process.Wait()
			c.WriteFile("gate/open", "")
			batch.Await("lost the NATS server")
			if store == "lost" {
				c.Check(os.RemoveAll(c.Path("store")))
			}
			s.start()
			check(t, batch.Wait().WantCode(0).Stdout, want)
		})
	}
}

func TestJobsWaitForAWorkerButNotForADeadBatch(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	s := startServer(t, c, "")
	dead := s.command("batch").Input(job("a", "touch /seen/dead")).Start()
	live := s.command("batch").Input(job("a", "echo live")).Start()
	dead.Await("waiting for a worker")
	dead.Signal(syscall.SIGKILL)
	dead.Wait()
	s.worker("-j", "1", "--rw", c.Mkdir("seen")+":/seen")
	check(t, live.Wait().WantCode(0).Stdout, map[string]string{"a": "exited live"})
	check(t, s.command("batch").Input(job("b", "touch /seen/live; echo /seen/*")).Run().Stdout, map[string]string{"b": "exited /seen/live\n"})
	if c.Exists("seen/dead") {
		t.Error("the job of a dead batch ran")
	}
}

func TestASuspendedBatchDoesNotHoldUpAnother(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	s := startServer(t, c, "")
	input, gate, want := gated(c, 30)
	c.WriteFile("gate/open", "")
	suspended := s.command("batch").Input(input).Start()
	suspended.Await("waiting for a worker")
	suspended.Signal(syscall.SIGSTOP)
	s.worker("-j", "1", gate)
	check(t, s.command("batch").Input(job("a", "echo live")).Run().Stdout, map[string]string{"a": "exited live"})
	suspended.Signal(syscall.SIGCONT)
	check(t, suspended.Wait().WantCode(0).Stdout, want)
}

func TestAStreamOfTheWrongKindIsRefused(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	s := startServer(t, c, "")
	conn, err := nats.Connect("127.0.0.1:" + s.port)
	c.Check(err)
	defer conn.Close()
	for name, config := range map[string]string{
		"kept": `"subjects": ["jail.kept.v1.ticket.>"], "retention": "limits"`,
		"wide": `"subjects": ["jail.wide.>"], "retention": "workqueue"`,
	} {
		_, err = conn.Request("$JS.API.STREAM.CREATE.jail_v1_"+name, fmt.Appendf(nil, `{"name": "jail_v1_%s", %s}`, name, config), time.Minute)
		c.Check(err)
		s.command("batch", "--nats-queue", name).Run().WantCode(125).WantStderr("must be a work queue")
	}
}

// oneAccount is the configuration of a server whose one account has these JetStream settings.
func oneAccount(settings string) string {
	return "accounts: {pool: {users: [{user: u, password: p}], jetstream: " + settings + "}}\nno_auth_user: u"
}

func TestLittleStorageIsEnough(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{
		"a small account": oneAccount("{max_file: 2MB, max_mem: 0}"),
		"the least":       oneAccount("{max_file: 65536, max_mem: 0}"),
		"only memory":     oneAccount("{max_file: 0, max_mem: 2MB}"),
		"small streams":   oneAccount("{disk_max_stream_bytes: 100000, max_mem: 0, max_streams: 1, max_consumers: 1}"),
		"a small server":  "jetstream: {max_file_store: 2MB, max_memory_store: 1KB}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, harness.Self(t), config)
			s.command("worker").Start() // it races the batch to make the stream
			check(t, s.command("batch").Input(job("a", "echo hi")).Run().WantCode(0).Stdout, map[string]string{"a": "exited hi"})
		})
	}
}

func TestTooLittleStorageIsExplained(t *testing.T) {
	t.Parallel()
	for settings, want := range map[string]string{
		"{max_file: 1000, max_mem: 0}": "give it 64 KiB of free JetStream storage",
		"{max_file: 0, max_mem: 0}":    "64 KiB",
		"disabled":                     "enable it for the account",
		"{max_streams: 1}":             "raise max_streams",
	} {
		s := startServer(t, harness.Self(t), oneAccount(settings))
		s.command("batch", "--nats-queue", "first").Run() // takes the one stream, where there is one
		for _, command := range []string{"batch", "worker"} {
			s.command(command).Run().WantCode(125).WantStderr(want)
		}
	}
}

func TestAnAccountThatFillsIsWaitedFor(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	s := startServer(t, c, oneAccount("{max_file: 100000, max_mem: 0}"))
	s.worker()
	conn, err := nats.Connect("127.0.0.1:" + s.port)
	c.Check(err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	c.Check(err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "other"})
	c.Check(err)
	for size := 1 << 16; size > 0; size /= 2 {
		_, _ = js.Publish(t.Context(), "other", make([]byte, size)) // some are refused, and the rest fill the account
	}
	batch := s.command("batch").Input(job("a", "echo hi")).Start()
	batch.Await("has no room for the queue")
	c.Check(js.DeleteStream(t.Context(), "other"))
	check(t, batch.Wait().WantCode(0).Stdout, map[string]string{"a": "exited hi"})
}

func TestCredentialsAndTLS(t *testing.T) {
	t.Parallel()
	harness.Need(t, "openssl")
	c := harness.Self(t)
	c.Bash(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test \
		-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem`).Run().WantCode(0)
	pair, err := nkeys.CreateUser()
	c.Check(err)
	public, _ := pair.PublicKey()
	seed, _ := pair.Seed()
	c.WriteFile("seed", string(seed))
	s := startServer(t, c, `tls { cert_file: cert.pem, key_file: key.pem, ca_file: cert.pem, verify: true, timeout: 60 }
		authorization { timeout: 60, users: [{user: grader, password: canary}, {nkey: `+public+`}] }`)
	tls := []string{"--nats-ca", "cert.pem", "--nats-cert", "cert.pem", "--nats-key", "key.pem"}
	s.worker(append(tls, "--nats-nkey", "seed")...)

	s.command("batch").Run().WantCode(125).WantStderr("--nats-ca")
	s.command("batch", tls[:2]...).Run().WantCode(125).WantStderr("connect to NATS")
	out := c.Ctl(append([]string{"batch", "--nats", "tls://grader:mistaken@127.0.0.1:" + s.port}, tls...)...).Run().WantCode(125).WantStderr("NATS_PASSWORD")
	if strings.Contains(out.Stderr, "mistaken") {
		t.Errorf("the password was printed: %s", out.Stderr)
	}
	c.Setenv("NATS_USER", "grader")
	c.Setenv("NATS_PASSWORD", "canary")
	check(t, s.command("batch", tls...).Input(job("a", "echo hi")).Run().WantCode(0).Stdout, map[string]string{"a": "exited hi"})
}

// claim returns the public half of key, and the JWT in which issuer vouches for it.
func claim(c *harness.Caller, key, issuer nkeys.KeyPair, more fields) (public, jwt string) {
	public, _ = key.PublicKey()
	issuerPublic, _ := issuer.PublicKey()
	maps.Copy(more, fields{"version": 2})
	body, _ := json.Marshal(fields{"iss": issuerPublic, "sub": public, "name": "test", "iat": 1, "nats": more})
	encode := base64.RawURLEncoding.EncodeToString
	jwt = encode([]byte(`{"typ":"JWT","alg":"ed25519-nkey"}`)) + "." + encode(body)
	signature, err := issuer.Sign([]byte(jwt))
	c.Check(err)
	return public, jwt + "." + encode(signature)
}

func TestACredentialsFileWithTheDocumentedSubjects(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	operator, _ := nkeys.CreateOperator()
	system, _ := nkeys.CreateAccount()
	account, _ := nkeys.CreateAccount()
	_, operatorJWT := claim(c, operator, operator, fields{"type": "operator"})
	systemKey, systemJWT := claim(c, system, operator, fields{"type": "account"})
	accountKey, accountJWT := claim(c, account, operator, fields{"type": "account", "limits": fields{
		"subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "streams": -1, "consumer": -1, "max_bytes_required": true,
	}})
	user, _ := nkeys.CreateUser()
	seed, _ := user.Seed()
	subjects := fields{"allow": []string{"jail.default.>", "$JS.API.>", "$JS.ACK.>", "_INBOX.>"}}
	_, userJWT := claim(c, user, account, fields{"type": "user", "subs": -1, "data": -1, "payload": -1, "pub": subjects, "sub": subjects})
	c.WriteFile("creds", fmt.Sprintf("-----BEGIN NATS USER JWT-----\n%s\n------END NATS USER JWT------\n\n"+
		"-----BEGIN USER NKEY SEED-----\n%s\n------END USER NKEY SEED------\n", userJWT, seed))
	s := startServer(t, c, fmt.Sprintf("operator: %q\nsystem_account: %q\nresolver: MEMORY\nresolver_preload: {%[2]q: %q, %q: %q}",
		operatorJWT, systemKey, systemJWT, accountKey, accountJWT))

	s.worker("--nats-creds", "creds")
	submit := func(args ...string) harness.Output {
		return s.command("batch", args...).Input(job("a", "echo hi")).Run()
	}
	check(t, submit("--nats-creds", "creds").WantCode(0).Stdout, map[string]string{"a": "exited hi"})
	submit().WantCode(125).WantStderr("--nats-creds")
	submit("--nats-creds", "creds", "--nats-queue", "other").WantCode(125).WantStderr("allow this user jail.other.")
}
