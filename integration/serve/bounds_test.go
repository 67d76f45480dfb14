package serve

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/serve/client"
)

func TestEachBoundRefusesClearly(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c, "--max-sandboxes", "2", "--max-snapshots", "1", "--max-upload", "64K", "--max-lifetime", "1h", "--max-output", "1K")
		b, spare := s.Create(nil), s.Create(nil)
		s.Control(create, nil).Want(429, "2")
		spare.Kill()
		s.Control("POST /sandboxes/"+b.ID+"/fork", object{"count": 2}).Want(201, `"sandbox":`, `"code":429`)
		s.Control("POST /sandboxes/"+b.ID+"/fork", object{"count": 21}).Want(400, "20")
		s.Control("POST /sandboxes/"+b.ID+"/timeout", object{"timeout": 3601}).Want(400, "--max-lifetime")
		for range 2 {
			s.Control("POST /sandboxes/"+b.ID+"/snapshots", object{"name": "first"}).Want(201)
		}
		s.Control("POST /sandboxes/"+b.ID+"/snapshots", nil).Want(429, "--max-snapshots")
		s.Control(create, io.MultiReader(strings.NewReader(strings.Repeat(" ", 1<<20+1)))).Want(413, "1M")

		b.Send(start, "\x00\xff\xff\xff\xff", "Content-Type", client.StreamType).Want(200, "a frame may be at most 4M")
		b.Start(client.Shell("head -c 100000 /dev/zero | tr '\\0' x")).Want(200, strings.Repeat("x", 1024)+`{"error":"signal: killed, at the server's --max-output"`)

		big := strings.Repeat("x", 64<<10+1)
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, _ = io.WriteString(packer, big)
		c.Check(packer.Close())
		b.Send("POST /files?path=f", big[1:]).Want(200)
		b.Send("POST /files?path=f", big).Want(413, "--max-upload")
		b.Send("POST /files?path=f", io.MultiReader(strings.NewReader(big))).Want(413, "--max-upload")
		b.Send("POST /files?path=f", &packed, "Content-Encoding", "gzip").Want(413, "--max-upload")
	})
}

func TestAnUploadToAFullDisk(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		b := client.Start(t, c, "--disk", "1M").Create(nil)
		b.Start(client.Shell("head -c 2M /dev/zero >filler")).Want(200, "No space")
		b.Send("POST /files?path=f", strings.Repeat("x", 64<<10)).Want(507)
	})
}

func TestTheOperatorsTimeoutBoundsEachCommandAndCell(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		b := client.Start(t, c, "--timeout", "200ms").Create(nil)
		b.Start(client.Shell("sleep 300")).Want(200, "at the server's --timeout")
		b.Send("POST /execute", object{"code": "sleep 300", "language": "bash"}, "E2b-Sandbox-Port", "49999").Want(200, `"type":"error"`, "end_of_execution")
	})
}

func TestPolledWatchers(t *testing.T) {
	const service = "POST /filesystem.Filesystem/"
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		b := client.Start(t, c).Create(nil)
		watcher := b.Send(service+"CreateWatcher", object{"path": "~"}).Want(200).Body
		b.Prints("mkdir made", "")
		harness.Eventually(t, "the event", func() bool {
			return strings.Contains(b.Send(service+"GetWatcherEvents", watcher).Want(200).Body, `{"name":"made","type":"EVENT_TYPE_CREATE"}`)
		})
		b.Send(service+"RemoveWatcher", watcher).Want(200)
		b.Send(service+"GetWatcherEvents", watcher).Want(404, "not_found")
	})
}

func TestASandboxAtItsBoundOnCallsLeavesOthersFree(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c)
		busy, other := s.Create(nil), s.Create(nil)
		first := client.Shell("sleep 300")
		first["tag"] = "long"
		line, request := start, first
		for range 512 {
			response, err := s.Open(line, client.Frame(request), busy.Headers("Content-Type", client.StreamType)...)
			c.Check(err)
			defer response.Body.Close()
			line, request = "POST /process.Process/Connect", object{"process": object{"tag": "long"}}
		}
		busy.Send(stat, object{"path": "/"}).Want(429, "resource_exhausted", "512 calls")
		busy.Start(client.Shell("true")).Want(200, "resource_exhausted", "512 calls")
		other.Prints("echo free", "free\n")
	})
}

func TestAClientThatStopsReadingStallsOnlyItsOwnCommand(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := client.Start(t, c)
		stalled, other := s.Create(nil), s.Create(nil)
		response, err := s.Open(start, client.Frame(client.Shell("head -c 200M /dev/zero; touch finished")), stalled.Headers("Content-Type", client.StreamType)...)
		c.Check(err)
		defer response.Body.Close()
		writer, last := c.Process("head"), ""
		harness.Eventually(t, "the program to be held back", func() bool {
			other.Prints("echo free", "free\n")
			before := last
			last = writer.Read("io")
			return last == before
		})
		stalled.Send(stat, object{"path": "finished"}).Want(404)
		stalled.Kill()
		if _, err := io.Copy(io.Discard, response.Body); err == nil {
			t.Error("the stream of a killed sandbox ended as if all were well")
		}
	})
}
