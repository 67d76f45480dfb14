package wire

import (
	"errors"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func pair(t *testing.T) (a, b *Conn) {
	t.Helper()
	a, theirs, err := Pair("b", NonBlocking)
	if err != nil {
		t.Fatal(err)
	}
	b = &Conn{File: theirs}
	t.Cleanup(func() { CloseAll(a.File, b.File) })
	return a, b
}

func TestAMessageArrivesWholeWithItsFiles(t *testing.T) {
	a, b := pair(t)
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	// Larger than the socket's buffer, and not UTF-8.
	sent := Spawn{Args: []string{"\xff\xfe", "", strings.Repeat("x", 2<<20)}, Timeout: -1, Filter: []byte{0, 1}, Affinity: &unix.CPUSet{5}}
	sent.Streams[1] = writer
	failed := make(chan error)
	go func() { failed <- errors.Join(a.Send(&Request{Spawn: &sent}), writer.Close(), a.File.Close()) }()

	var got Request
	if err := errors.Join(b.Receive(&got), <-failed); err != nil {
		t.Fatal(err)
	}
	if _, err := got.Spawn.Streams[1].WriteString("through"); err != nil {
		t.Fatal(err)
	}
	got.Spawn.Streams[1].Close()
	if text, _ := io.ReadAll(reader); string(text) != "through" {
		t.Errorf("the pipe carried %q", text)
	}
	if got.Spawn.Streams[1] = writer; !reflect.DeepEqual(*got.Spawn, sent) {
		t.Error("the message changed on the way")
	}
	if err := b.Receive(&got); !errors.Is(err, io.EOF) {
		t.Errorf("after the close: %v", err)
	}
}

func TestAnOversizedMessageIsRefused(t *testing.T) {
	a, _ := pair(t)
	if err := a.Send(&Request{Spawn: &Spawn{Dir: strings.Repeat("x", maxMessageBytes)}}); err == nil {
		t.Fatal("it was sent")
	}
}

func TestASendToAClosedPeerSaysSo(t *testing.T) {
	a, b := pair(t)
	a.CloseWrite()
	if err := b.Receive(new(Request)); !errors.Is(err, io.EOF) {
		t.Errorf("after CloseWrite: %v", err)
	}
	if err := b.Send(new(Report)); err != nil {
		t.Errorf("a reply after CloseWrite: %v", err)
	}
	a.Close()
	if err := b.Send(new(Report)); !PeerGone(err) {
		t.Errorf("after Close: %v", err)
	}
}

func TestAnEngineReportIsBoundedAndBringsNoDescriptor(t *testing.T) {
	a, engine := pair(t)
	supervisor := EngineConn{a.File}
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	err = unix.Sendmsg(int(engine.File.Fd()), encode(&EngineReport{Trap: "a\xffb"}).data, unix.UnixRights(int(writer.Fd())), nil, 0)
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	if report, err := supervisor.Receive(); err != nil || report.Trap != "a\ufffdb" {
		t.Errorf("got %+v, %v", report, err)
	}
	polled := []unix.PollFd{{Fd: int32(reader.Fd())}}
	if _, err := unix.Poll(polled, 0); err != nil || polled[0].Revents&unix.POLLHUP == 0 {
		t.Errorf("the pipe that was sent is still open (%v)", err)
	}

	long := EngineReport{Trap: strings.Repeat("x", MaxEngineReport)}
	if err := errors.Join(EngineConn{engine.File}.Send(long), engine.Send(&long)); err != nil {
		t.Fatal(err)
	}
	if report, err := supervisor.Receive(); err != nil || len(report.Trap) != maxEngineText {
		t.Errorf("an honest engine's text came with %d bytes, %v", len(report.Trap), err)
	}
	if _, err := supervisor.Receive(); !errors.Is(err, errMalformed) {
		t.Errorf("an oversized report: %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	var seed encoder
	seed.value(reflect.ValueOf(Request{Setup: &Setup{Hostname: "h"}, Spawn: &Spawn{Args: []string{"a", "b"}}}))
	f.Add(seed.data)
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Request
		d := decoder{data: data}
		if d.value(reflect.ValueOf(&first).Elem()); d.err != nil {
			return
		}
		var e encoder
		e.value(reflect.ValueOf(first))
		d = decoder{data: e.data}
		if d.value(reflect.ValueOf(&second).Elem()); d.err != nil || len(d.data) > 0 || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v came back as %+v, %v", first, second, d.err)
		}
	})
}
