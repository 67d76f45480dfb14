package serve

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/serve/client"
)

// These tests are of what one holder of a credential can take from the others.

func TestStalledSignedURLsLeaveTheOwnersFileCallsFree(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c)
		b := s.Create(nil)
		b.Prints("truncate -s 100M big", "")
		sum := sha256.Sum256([]byte("big:read::" + b.Token))
		line := "GET /files?path=big&signature=v1_" + url.QueryEscape(base64.RawStdEncoding.EncodeToString(sum[:]))
		stranger := *s
		stranger.HTTP = &http.Client{Transport: s.HTTP.Transport} // which never gives up
		opened := make(chan *http.Response, 8)
		for range cap(opened) {
			go func() {
				response, _ := stranger.Open(line, nil) //nolint:bodyclose // closed below
				opened <- response
			}()
		}
		var unread []*http.Response
		for range 4 {
			unread = append(unread, <-opened) //nolint:bodyclose // closed below
		}
		b.Prints("sleep 0.3", "") // time for the rest to begin, if they can
		b.Send(stat, object{"path": "big"}).Want(200)
		for range 4 { // each that ends makes room for one that waited
			unread[0].Body.Close()
			unread = append(unread[1:], <-opened) //nolint:bodyclose // closed below
		}
		for _, response := range unread {
			if response.Body.Close(); response.StatusCode != http.StatusOK {
				t.Errorf("a download that waited got %s", response.Status)
			}
		}
	})
}

func TestASandboxsCallsHoldLittleOfTheServersMemory(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c)
		busy, other := s.Create(nil), s.Create(nil)
		busy.Start(object{"process": object{"cmd": "true"}, "tag": strings.Repeat("t", 1025)}).Want(200, "invalid_argument", "tag")

		first := client.Shell("sleep 300")
		first["tag"] = "long"
		padding := strings.Repeat("x", 4<<20-100)
		line, frame, large := start, client.Frame(first), client.Frame(object{"process": object{"tag": "long"}, "padding": padding})
		for range 1 + 9 {
			response, err := s.Open(line, frame, busy.Headers("Content-Type", client.StreamType)...)
			c.Check(err)
			defer response.Body.Close()
			line, frame = "POST /process.Process/Connect", large
		}
		request := object{"path": "/", "padding": padding[:100<<10]}
		busy.Send(stat, request).Want(429, "resource_exhausted", "32M")
		busy.Prints("mkdir many; cd many; touch $(seq 1000)", "")
		busy.Send("POST /filesystem.Filesystem/ListDir", object{"path": "many"}).Want(429, "32M")
		other.Send(stat, request).Want(200)
		busy.Send("POST /process.Process/SendSignal", object{"process": object{"tag": "long"}, "signal": "SIGNAL_SIGKILL"}).Want(200)
		harness.Eventually(t, "the ended calls to make room", func() bool { return busy.Send(stat, request).Status == http.StatusOK })
	})
}

func TestAClientCannotReplaceASnapshotThatItCannotSee(t *testing.T) {
	harness.Need(t, "/bin/busybox")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		importImage(c, "private")
		offering, s := client.Start(t, c, "--template", "base=private"), client.Start(t, c)
		offering.Control("POST /sandboxes/"+offering.Create(nil).ID+"/snapshots", object{"name": "theirs"}).Want(201)
		s.Control("POST /sandboxes/"+s.Create(nil).ID+"/snapshots", object{"name": "theirs"}).Want(409, "choose another")
		offering.Control("GET /snapshots", nil).Want(200, "serve/theirs:default")
	})
}

func TestWhatAKilledForkLeftIsRemoved(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		const left, recent, operators = "fork/0123456789abcdef-abcdefgh", "fork/0123456789abcdef-bcdefghi", "fork/mine"
		c.Shell(`id=$($JCTL session start 2>/dev/null)
			for name in ` + left + ` ` + operators + `; do $JCTL snapshot save $id $name >/dev/null; done
			find "$JAIL_HOME" -name snapshot.json -exec sed -i 's/"created":"..../"created":"2000/' {} +
			$JCTL snapshot save $id ` + recent + ` >/dev/null; $JCTL session stop $id >/dev/null 2>&1`)
		client.Start(t, c)
		if out := c.Ctl("snapshot", "ls").Run().WantStdout(recent).WantStdout(operators); strings.Contains(out.Stdout, left) {
			t.Errorf("the snapshots are:\n%s", out.Stdout)
		}
	})
}
