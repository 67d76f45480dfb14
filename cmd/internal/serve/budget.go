package serve

import (
	"io"
	"net/http"
	"sync/atomic"

	"github.com/jail/jail/cmd/internal/flags"
)

// A charge counts the bytes of one call's messages against its sandbox. They are in the server's
// memory, which no sandbox's limit covers, for as long as the client or the program stalls the call.
type charge struct {
	own int64
	all *atomic.Int64
}

type chargeKey struct{}

// chargeOf returns one that is counted against nothing if the request is not on a sandbox.
func chargeOf(r *http.Request) *charge {
	if c, ok := r.Context().Value(chargeKey{}).(*charge); ok {
		return c
	}
	return &charge{all: new(atomic.Int64)}
}

// Write counts a part of a message. It goes by what the other calls hold, so that the largest listing
// can be sent alone. It never refuses a small message, which may be the signal that ends the stall.
func (c *charge) Write(part []byte) (int, error) {
	c.own += int64(len(part))
	if others := c.all.Add(int64(len(part))) - c.own; others > maxHeldBytes && c.own > smallMessageBytes {
		return 0, refuse(http.StatusTooManyRequests, "the sandbox's other calls hold more than %s of messages; wait for some to end", flags.FormatSize(maxHeldBytes))
	}
	return len(part), nil
}

func (c *charge) release() {
	c.all.Add(-c.own)
	c.own = 0
}

// charged counts what is read from the body of r.
func charged(r *http.Request, body io.Reader) io.Reader { return io.TeeReader(body, chargeOf(r)) }
