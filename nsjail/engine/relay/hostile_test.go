package relay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/wire"
)

// dialled gets the addresses that the engine would have connected to.
var dialled atomic.Pointer[chan string]

func TestMain(m *testing.M) {
	killTicks = 40
	dial = func(_, address string) (net.Conn, error) {
		if addresses := dialled.Load(); addresses != nil {
			*addresses <- address
		}
		return nil, unix.ECONNREFUSED
	}
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// connect returns an engine, and the link of a guest that has answered its setup.
func connect(t *testing.T) (*Guest, *transport.Link) {
	ours, theirs := net.Pipe()
	link := must(transport.AgentEnd(theirs))
	t.Cleanup(func() { link.Close() })
	go func() { _ = wire.Write(accept(link), new(transport.Report)) }()
	return must(Connect(ours, new(wire.EngineJob))), link
}

func accept(link *transport.Link) *transport.Stream {
	stream := must(link.AcceptStream())
	_ = wire.Read(stream, math.MaxUint32, new(transport.Request))
	return stream
}

func encode(reports ...transport.Report) []byte {
	var data bytes.Buffer
	for _, report := range reports {
		_ = wire.Write(&data, &report)
	}
	return data.Bytes()
}

func report(r wire.EngineReport) transport.Report { return transport.Report{EngineReport: r} }

var (
	started = report(wire.EngineReport{Started: true})
	ended   = report(wire.EngineReport{Ended: true})
	totals  = transport.Report{Totals: new(transport.Totals)}
)

// run starts a command, to which the guest answers with these bytes and then nothing.
func run(t *testing.T, spawn wire.Spawn, answer []byte) (told []wire.EngineReport, last wire.EngineReport, err error) {
	g, link := connect(t)
	go func() { _, _ = accept(link).Write(answer) }()
	spawn.Args = []string{"program"}
	c := must(g.launch(spawn, transport.Command{}, nil))
	last, err = c.follow(func(r wire.EngineReport) { told = append(told, r) })
	return told, last, err
}

func TestAGuestThatIgnoresAKillIsEnded(t *testing.T) {
	for name, answer := range map[string][]byte{"before the start": nil, "after it": encode(started)} {
		if _, _, err := run(t, wire.Spawn{Timeout: time.Millisecond}, answer); !errors.Is(err, errDeaf) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOutputThatNeverComesCannotOutlastTheTimeLimit(t *testing.T) {
	_, stdout, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	promise := transport.Report{Totals: &transport.Totals{Bytes: [4]int64{1: math.MaxInt64 - 1}, Connections: math.MaxInt64}}
	_, last, err := run(t, wire.Spawn{Timeout: time.Millisecond, Streams: [3]*os.File{1: stdout}}, encode(started, ended, promise))
	if err != nil || !last.TimedOut || last.Status.Signal() != unix.SIGKILL {
		t.Errorf("got %+v", last)
	}
}

func TestAGuestSetsOnlyItsOwnFields(t *testing.T) {
	forged := wire.EngineReport{Module: "m", Size: 1, Trap: "t", TimedOut: true, DiskFull: true, Lasted: time.Hour, PeakBytes: -1, MemoryKills: -1}
	first, last := forged, forged
	first.Started, last.Ended, last.Status = true, true, 7<<8
	told, got, err := run(t, wire.Spawn{}, encode(report(first), report(last), totals))
	got.Lasted /= time.Hour
	if err != nil || !reflect.DeepEqual(append(told, got), []wire.EngineReport{{Started: true}, {Ended: true, Status: 7 << 8}}) {
		t.Errorf("got %+v, %+v and %v", told, got, err)
	}
}

func TestABrokenProtocolEndsTheGuest(t *testing.T) {
	for name, answer := range map[string][]byte{
		"an end with no start": encode(ended),
		"a second start":       encode(started, started),
		"a status of no end":   encode(started, report(wire.EngineReport{Ended: true, Status: 0x137f})),
		"a report too large":   encode(started, report(wire.EngineReport{Refused: strings.Repeat("x", wire.MaxEngineReport)})),
	} {
		if _, _, err := run(t, wire.Spawn{}, answer); !errors.Is(err, ErrLost) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestRefusalsAreBounded(t *testing.T) {
	flood := bytes.Repeat(encode(report(wire.EngineReport{Refused: "mount"})), maxRefusals+5)
	told, _, err := run(t, wire.Spawn{}, bytes.Join([][]byte{encode(started), flood, encode(ended, totals)}, nil))
	if err != nil || len(told) != 1+maxRefusals {
		t.Errorf("got %d reports and %v", len(told), err)
	}
}

func TestAGuestMayOnlyDialAnAddress(t *testing.T) {
	addresses := make(chan string, 10)
	dialled.Store(&addresses)
	defer dialled.Store(nil)
	_, link := connect(t)
	for _, request := range []transport.Request{
		{Command: new(transport.Command)}, {Kill: 1}, {Dial: &transport.Dial{Address: "name.test:80"}}, {Dial: &transport.Dial{Address: "[fe80::1%lo]:80"}},
		{Dial: &transport.Dial{Address: "127.0.0.1:80"}}, {Dial: &transport.Dial{Address: "127.0.0.2:80", Query: []byte("q")}},
	} {
		_, _ = io.ReadAll(must(transport.Open(link, &request)))
	}
	if len(addresses) != 2 || <-addresses != "127.0.0.1:80" || <-addresses != "127.0.0.1:53" {
		t.Errorf("want one connection and one lookup, at the gateway's own address")
	}
}

func TestAGuestsStreamsAreBounded(t *testing.T) {
	_, link := connect(t)
	var last *transport.Stream
	for range transport.MaxGuestStreams + 1 {
		last = must(link.OpenStream(t.Context()))
	}
	_ = last.SetReadDeadline(time.Now().Add(time.Minute))
	if _, err := last.Read(make([]byte, 1)); err == nil || os.IsTimeout(err) {
		t.Errorf("want the stream past the bound reset; got %v", err)
	}
}

// FuzzStreams sends anything on each stream of a command, and on one of the guest's own.
func FuzzStreams(f *testing.F) {
	var taken, dialling bytes.Buffer
	_ = wire.Write(&taken, &transport.Taken{Bytes: 2})
	_ = wire.Write(&dialling, &transport.Request{Dial: &transport.Dial{Address: "127.0.0.1:80"}})
	counted := transport.Report{Totals: &transport.Totals{Bytes: [4]int64{2, 3}}}
	f.Add(encode(started, report(wire.EngineReport{Refused: "bpf"}), ended, counted), taken.Bytes(), dialling.Bytes())
	f.Add(encode(report(wire.EngineReport{Failure: wire.StepExec.Fail("execute", unix.ENOENT)})), []byte("out"), []byte{})
	f.Fuzz(func(t *testing.T, control, streams, own []byte) {
		g, link := connect(t)
		go func() {
			for _, data := range [][]byte{control, streams, streams} {
				if stream, err := link.AcceptStream(); err == nil {
					_, _ = stream.Write(data)
					_ = stream.CloseWrite()
				}
			}
			if stream, err := link.OpenStream(context.Background()); err == nil {
				_, _ = stream.Write(own)
				stream.Close()
			}
		}()
		stdin, typed, _ := os.Pipe()
		_, _ = typed.WriteString("input")
		typed.Close()
		stdout := must(os.OpenFile("/dev/zero", os.O_WRONLY, 0))
		c, err := g.launch(wire.Spawn{Args: []string{"program"}, Timeout: time.Second, Streams: [3]*os.File{stdin, stdout}}, transport.Command{}, nil)
		if err != nil {
			return
		}
		if last, err := c.follow(func(wire.EngineReport) {}); err == nil && (!last.Ended || !last.Status.Exited() && !last.Status.Signaled()) {
			t.Errorf("got %+v", last)
		}
	})
}

// FuzzLink sends anything in place of yamux's frames, and then hangs up.
func FuzzLink(f *testing.F) {
	frame := func(kind, flags, stream byte, data []byte) []byte {
		return append([]byte{0, kind, 0, flags, 0, 0, 0, stream, 0, 0, 0, byte(len(data))}, data...)
	}
	f.Add(frame(0, 2, 1, encode(transport.Report{})))
	f.Add(append(frame(1, 1, 2, nil), frame(0, 4, 2, []byte{1, 0, 0, 0, 0})...))
	f.Add(append(frame(2, 1, 0, nil), frame(3, 0, 0, nil)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		ours, theirs := net.Pipe()
		go func() {
			_, _ = theirs.Read(make([]byte, 1))
			go func() { _, _ = io.Copy(io.Discard, theirs) }()
			_, _ = theirs.Write(data)
			theirs.Close()
		}()
		g, err := Connect(ours, new(wire.EngineJob))
		if err != nil {
			return
		}
		select {
		case <-g.link.CloseChan():
		case <-time.After(time.Minute):
			t.Error("the engine did not notice that the guest had gone")
		}
	})
}
