package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/state"
)

// List describes each session that listens, as JSON.
func List(ctx context.Context) (descriptions [][]byte, err error) {
	dir, err := state.Sessions.Path()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if description, err := ask(ctx, entry.Name(), toDescribe); err == nil {
			descriptions = append(descriptions, description)
		} else if !errors.Is(err, ErrNoSession) || ctx.Err() != nil {
			return nil, err
		}
	}
	return descriptions, nil
}

// Stop closes a session, and returns its result as JSON.
func Stop(ctx context.Context, id string) ([]byte, error) { return ask(ctx, id, toStop) }

// Denials returns what a session has been refused so far, as JSON.
func Denials(ctx context.Context, id string) ([]byte, error) { return ask(ctx, id, toDenials) }

// Allow widens a session by a policy, given as JSON.
func Allow(ctx context.Context, id string, policy []byte) error {
	_, err := ask(ctx, id, toAllow+string(policy))
	return err
}

// Snapshot stores a session's files under a name.
func Snapshot(ctx context.Context, id, name string) error {
	_, err := ask(ctx, id, toSnapshot+name)
	return err
}

func ask(ctx context.Context, id, purpose string) ([]byte, error) {
	conn, answer, err := dial(ctx, id, purpose)
	if err != nil {
		return nil, fmt.Errorf("session %s: %w", id, cmp.Or(context.Cause(ctx), err))
	}
	conn.Close()
	return answer, nil
}

// A Client runs one command in a session that another process owns. It is both the [sandbox.Starter] and the [sandbox.Process].
type Client struct {
	sandbox.Stopper
	Config   Config
	conn     *wire.Conn
	recorder *sandbox.Recorder
	// ended says that the session has reported the command's end.
	ended bool
}

func Dial(ctx context.Context, id string) (*Client, error) {
	conn, _, err := dial(ctx, id, toRun)
	c := &Client{conn: conn}
	if err == nil && conn.Receive(&c.Config) != nil {
		conn.Close()
		err = ErrNoSession
	}
	if err != nil {
		return nil, fmt.Errorf("--session %s: %w", id, err)
	}
	c.Send, c.Abort = func(signal *wire.Signal) { _ = conn.Send(&request{Signal: signal}) }, func() { conn.Close() }
	return c, nil
}

func (c *Client) Start(p *plan.Process, streams sandbox.Streams, recorder *sandbox.Recorder) (sandbox.Process, error) {
	c.recorder = recorder
	err := c.conn.Send(&request{Start: &start{*p, streams}})
	if wire.PeerGone(err) {
		err = sandbox.ErrSessionEnded
	}
	return c, err
}

func (c *Client) receive() (heard report, err error) {
	if c.conn.Receive(&heard) != nil {
		return report{}, sandbox.ErrSessionEnded
	} else if heard.Failure != nil {
		return heard, heard.Failure
	}
	return heard, nil
}

func (c *Client) Started(ctx context.Context) (sandbox.Started, error) {
	defer context.AfterFunc(ctx, c.Abort)()
	heard, err := c.receive()
	if err != nil {
		return sandbox.Started{}, err
	}
	return *heard.Started, nil
}

func (c *Client) Wait(stopped func()) *sandbox.Exit {
	heard, lost := c.receive()
	for ; lost == nil && heard.Exited == nil; heard, lost = c.receive() {
		stopped()
	}
	if lost != nil {
		c.conn.Close()
		return c.Ended(nil, lost)
	}
	c.ended = true
	last := heard.Exited
	c.recorder.Merge(sandbox.Record{Denials: last.Denials, Connections: last.Connections, Warnings: last.Warnings})
	exit := c.Ended(&last.Exited, nil)
	exit.Usage, exit.Reason = last.Usage, cmp.Or(exit.Reason, last.Reason)
	return exit
}

func (c *Client) Drain(output *os.File) {
	_ = c.conn.Send(&request{Leftover: output})
	output.Close()
}

// Close hangs up, which kills a command that has not ended.
func (c *Client) Close() {
	if c.ended {
		_ = c.conn.Send(&request{Done: true})
	}
	c.conn.Close()
}
