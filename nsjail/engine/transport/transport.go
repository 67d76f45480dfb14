// Package transport joins an engine, in the sandbox, to its agent, in the guest's kernel.
//
// The two share one byte stream: a socket into gVisor, or a port of the microVM. yamux divides
// it into many. Each begins with a [Request], but for those that follow a [Command].
//
//	engine                       agent
//	  Setup, Network, Kill  -->
//	                        <--  Report: Failure, or nothing
//	  Command, its streams  -->
//	                        <--  Report: Started, or Failure
//	           wire.Signal  -->  (any number)
//	                        <--  Report: Stopped, Refused (any number)
//	                        <--  Report: Ended
//	                        <--  Report: Totals
//	                  Dial  -->
//	                        <--  Report, then the connection's bytes both ways
//	                        <--  Dial, then the connection's bytes both ways
//
// The agent trusts the engine. The engine trusts nothing.
package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/libp2p/go-yamux/v5"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

type (
	Link   = yamux.Session
	Stream = yamux.Stream
)

const (
	// MaxGuestStreams bounds the connections and name lookups that a guest has open.
	MaxGuestStreams = 1024
	// maxEngineStreams is more than any session's commands need.
	maxEngineStreams = 1 << 16
	// windowBytes bounds what waits unread in one stream.
	windowBytes = 256 << 10
	// never stands for no time limit, since a paused sandbox must find its link as it left it.
	never = 100 * 365 * 24 * time.Hour
)

// EngineEnd and AgentEnd divide a stream, and take it over.
func EngineEnd(stream io.ReadWriteCloser) (*Link, error) {
	return yamux.Client(timeless{ReadWriteCloser: stream}, config(MaxGuestStreams), nil)
}

func AgentEnd(stream io.ReadWriteCloser) (*Link, error) {
	return yamux.Server(timeless{ReadWriteCloser: stream}, config(maxEngineStreams), nil)
}

func config(incoming uint32) *yamux.Config {
	c := yamux.DefaultConfig()
	c.EnableKeepAlive, c.MeasureRTTInterval, c.ConnectionWriteTimeout = false, never, never
	c.MaxIncomingStreams, c.InitialStreamWindowSize, c.MaxStreamWindowSize = incoming, windowBytes, windowBytes
	c.LogOutput, c.ReadBufSize = io.Discard, 64<<10
	return c
}

// timeless makes a stream the net.Conn that yamux asks for.
type timeless struct{ io.ReadWriteCloser }

func (timeless) LocalAddr() net.Addr              { return nil }
func (timeless) RemoteAddr() net.Addr             { return nil }
func (timeless) SetDeadline(time.Time) error      { return nil }
func (timeless) SetReadDeadline(time.Time) error  { return nil }
func (timeless) SetWriteDeadline(time.Time) error { return nil }

// Open starts a stream with a request.
func Open(link *Link, request *Request) (*Stream, error) {
	stream, err := link.OpenStream(context.Background())
	if err != nil {
		return nil, err
	}
	if err := wire.Write(stream, request); err != nil {
		_ = stream.Reset()
		return nil, err
	}
	return stream, nil
}

// A Socket is a connection whose directions end apart.
type Socket interface {
	io.ReadWriteCloser
	CloseWrite() error
	// SetLinger(0) makes Close reset the connection.
	SetLinger(seconds int) error
}

// Join copies both ways until both have ended, and closes the two. A socket that fails at once is a reset
// on the other side. One that has sent something just ends there, as in the gateway, since a stream's
// reset discards what waits in it. received is called once the stream will bring the socket nothing more.
func Join(stream *Stream, socket Socket, received func()) {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		n, err := Copy(stream, socket)
		if err == nil || n > 0 {
			_ = stream.CloseWrite()
		}
		if err != nil {
			_ = stream.Reset()
		}
	}()
	_, err := Copy(socket, stream)
	switch received(); {
	case err == nil:
		_ = socket.CloseWrite()
	case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
		// Its peer has gone, but may have said why. The other side may not listen until it has written all.
		go Copy(io.Discard, stream) //nolint:errcheck // the reset below ends it
	default:
		_ = stream.Reset()
		_ = socket.SetLinger(0)
		socket.Close()
	}
	<-sent
	socket.Close()
	_ = stream.Reset() // which does nothing once both directions have ended
}

// Copy is io.Copy by plain reads and writes, since gVisor and FUSE may lack splice(2).
func Copy(to io.Writer, from io.Reader) (int64, error) {
	return io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
}
