package serve

import (
	"net/http"
	"time"
)

// The bounds that no flag sets. docs/serve.md lists them.
const (
	maxHeaderBytes  = 64 << 10
	maxControlBytes = 1 << 20
	// maxMessageBytes bounds a call on a sandbox, a frame of a stream, and a cell.
	maxMessageBytes  = 4 << 20
	maxUploadedFiles = 10_000
	maxForks         = 20
	// A tag is kept after its call, and after its command.
	maxTagBytes = 1 << 10

	// These are for each sandbox, so that no client can use up what another needs.
	maxCalls        = 512
	maxPortRequests = 256
	maxCommands     = 256
	maxWatchers     = 16
	// maxSignedCalls is half of the file calls that the pool runs at once.
	maxSignedCalls = 4
	// Once the calls hold maxHeldBytes of messages, only small ones are taken.
	maxHeldBytes      = 32 << 20
	smallMessageBytes = 64 << 10

	// A command waits for a listener that is maxUnreadChunks behind, and drops it after maxStall.
	chunkBytes      = 32 << 10
	maxUnreadChunks = 16
	maxStall        = 30 * time.Second
	maxUnreadEvents = 10_000
)

// A quota bounds how many of something there are at once.
type quota struct {
	what  string
	taken chan struct{}
}

func newQuota(most int, what string) quota { return quota{what, make(chan struct{}, most)} }

func (q quota) take() error {
	select {
	case q.taken <- struct{}{}:
		return nil
	default:
		return refuse(http.StatusTooManyRequests, "a sandbox may have %d %s at once; end some first", cap(q.taken), q.what)
	}
}

func (q quota) release() { <-q.taken }
