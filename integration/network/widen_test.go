package network

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestTheOwnerWidensASession(t *testing.T) {
	harness.Need(t, "python3", "java")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		serveAPI(t, c, hello)
		c.Setenv("PLAIN", serve(t, hello).port)
		c.Setenv("FREE", harness.FreePort(t))
		c.Shell(`
			session
			inside() { $J --session $S "$@"; }
			exits 6 inside curl -s http://one.test:$PLAIN 2>/dev/null
			$JCTL session denials $S | is 'refused network one.test; allow it with --allow-host one.test'

			$JCTL session allow $S --allow-host one.test:$PLAIN --add-host one.test:127.0.0.1
			inside curl -s http://one.test:$PLAIN | is hello
			$JCTL session allow --allow-host localhost:$PLAIN $S --allow-host two.test:$PLAIN --add-host two.test:127.0.0.1
			inside curl -s --noproxy '*' http://one.test:$PLAIN http://two.test:$PLAIN http://localhost:$PLAIN | is hello hello hello

			$JCTL session allow $S --allow-url "GET $API/open" --add-host api.test:127.0.0.1
			inside curl -s $API/open $API/closed | is hello "jail: refused GET $API/closed; allow it with --allow-url 'GET $API/closed'"
			$JCTL session denials --json $S | jq -r .what | is one.test "GET $API/closed"
			inside sh -c 'echo "class A { public static void main(String[] x) throws Exception { new java.net.URL(x[0]).openStream().transferTo(System.out); } }" >A.java
				java A.java $0 2>/dev/null' $API/open | is hello

			inside sh -c 'echo served >index.html; python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &'
			$JCTL session allow $S --publish $FREE:8000
			await curl -sf http://127.0.0.1:$FREE -o page
			is served <page

			$JCTL session allow $S --allow-internet
			inside --json true | jq -r '.layers.unconfined[]' | count 'every public address' | is 1
			$JCTL log --json | grep '(session allow)' | count -e "$S" | is 5`)
	})
}

func TestARefusedWideningChangesNothing(t *testing.T) {
	harness.Need(t, "curl", "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := serve(t, hello)
		c.Shell(`
			session --disk 2M --ro "$(dirname "$JCTL"):/programs" --ro "$HOME:/owner" --allow-secrets
			refused() { exits 125 $JCTL session allow "${@:2}" 2>&1 | count -e "$1" | is 1; }
			refused 'nothing to allow' $S
			refused 'when the session starts' $S --allow-host localhost:$1 --rw .
			refused 'when the session starts' $S --secret HOME@api.test
			refused 'no scheme' $S --allow-host localhost:$1 --allow-host http://a.test
			refused 'choose another port' $S --allow-host localhost:$1 --publish $1:8000
			refused 'no such session' 0123456789abcdef --allow-host a.test

			# A command has the program and the state folder, and still cannot widen its own session.
			exits 125 $J --session $S --env JAIL_HOME=/owner/jail /programs/jailctl session allow $S --allow-host localhost:$1 2>/dev/null
			exits 125 $J --session $S --allow-host localhost:$1 true 2>/dev/null

			$J --session $S sh -c 'python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &'
			await $J --session $S curl -sf -o /dev/null http://localhost:8000 2>/dev/null
			refused 'already in use' $S --allow-host localhost:$1 --allow-host localhost:8000
			exits 7 $J --session $S curl -s http://localhost:$1 2>/dev/null
			exits 1 $J --session $S sh -c 'head -c 3M /dev/zero >full' 2>/dev/null
			refused 'raise --disk' $S --allow-host localhost:$1 --allow-url https://api.test/
			$JCTL session allow $S --allow-host other.test
			exits 22 $J --session $S curl -sf --noproxy '' http://localhost:$1 2>/dev/null`, s.port)
		if len(s.asked()) > 0 {
			t.Errorf("the server got %q", s.asked())
		}
	})
}
