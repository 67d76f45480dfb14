// Package queue spreads a batch over many machines, through NATS JetStream.
//
// The stream holds only a ticket for each job. A worker that pulls one asks
// the submitter for the job, runs it, hands the result back, and only then
// acknowledges the ticket. Both travel in chunks, so any size fits.
//
//	jail.QUEUE.v1.ticket.BATCH.JOB                       in the stream, empty
//	jail.QUEUE.v1.batch.BATCH.job.JOB.ATTEMPT.OFFSET     request; the reply is a chunk
//	jail.QUEUE.v1.batch.BATCH.result.JOB.ATTEMPT.OFFSET  request that is a chunk
//
// The submitter alone knows which jobs lack a result. It takes the first for
// each, and issues again any ticket that vanishes before then. So a dead
// worker or server can make a job run twice, but never answer twice or not at all.
package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jail/jail/cmd/internal/batch"
)

const (
	// ackWait is how long a silent worker keeps a ticket.
	ackWait        = 8 * time.Second
	requestTimeout = 5 * time.Second
	retryPause     = 250 * time.Millisecond
	maxResultBytes = 256 << 20
	consumerName   = "workers"
)

// A chunk begins with one of these.
const (
	chunkMore = '+'
	chunkLast = '.'
	// chunkDone is a reply: the job has its result already.
	chunkDone = '-'
)

// A jobRequest is what a worker gets for a ticket.
type jobRequest struct {
	Line   int             `json:"line"`
	Job    json.RawMessage `json:"job"`
	Limits batch.Limits    `json:"limits"`
}

// A Queue is a connection to one named queue.
type Queue struct {
	conn *nats.Conn
	js   jetstream.JetStream
	say  func(string)
	// prefix begins every subject.
	prefix, streamName string
	// broken ends when the connection is of no more use.
	broken context.Context
	// silent holds the batches that have lately left a request for a job unanswered.
	silent sync.Map
}

// Close sends what is pending and disconnects.
func (q *Queue) Close() {
	if q.conn.IsConnected() {
		_ = q.conn.FlushTimeout(time.Second)
	}
	q.conn.Close()
}

// whileUsable returns a context that also ends if the connection breaks for good.
func (q *Queue) whileUsable(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(q.broken, func() { cancel(context.Cause(q.broken)) })
	return ctx, func() { stop(); cancel(nil) }
}

// open finds the stream and its consumer, and makes them if they are absent.
// Ones that exist keep their settings, such as replicas.
func (q *Queue) open(ctx context.Context) (jetstream.Stream, jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	tickets := q.prefix + "ticket.>"
	stream, err := q.findStream(ctx, tickets)
	if err != nil {
		return nil, nil, explainLimit("the stream "+q.streamName, err)
	}
	// Any wider subject would have the server answer in the submitter's place.
	if config := stream.CachedInfo().Config; config.Retention != jetstream.WorkQueuePolicy || !slices.Equal(config.Subjects, []string{tickets}) {
		return nil, nil, fmt.Errorf("the stream %s must be a work queue on the one subject %s; make it so, or delete it", q.streamName, tickets)
	}
	consumer, err := stream.Consumer(ctx, consumerName)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		consumer, err = stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
			Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait, MaxAckPending: -1, MaxWaiting: 1 << 16,
		})
	}
	if err != nil {
		return nil, nil, explainLimit("the consumer "+consumerName+" of the stream "+q.streamName, err)
	}
	return stream, consumer, nil
}

// chunk returns as much of data as one message can carry.
func (q *Queue) chunk(data []byte) []byte {
	if size := int(min(q.conn.MaxPayload(), 512<<10)) - 1; len(data) > size {
		return append([]byte{chunkMore}, data[:size]...)
	}
	return append([]byte{chunkLast}, data...)
}

// tokens returns the dot-separated words of a subject that follow the queue's prefix.
func (q *Queue) tokens(subject string) []string {
	return strings.Split(strings.TrimPrefix(subject, q.prefix), ".")
}

// pause reports whether ctx outlived the wait.
func pause(ctx context.Context, wait time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(wait):
		return true
	}
}
