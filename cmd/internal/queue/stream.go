package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// The server's codes, from its errors.json, that the client has no name for.
const (
	codeAccountFull    = 10002
	codeNoPeers        = 10005
	codeServerFull     = 10023
	codeTooManyStreams = 10027
	codeNoMemory       = 10028
	codeNoStorage      = 10047
	codeNoLimits       = 10120
	codeStreamTooLarge = 10122
)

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

// findStream returns the queue's stream, and makes it if it is absent.
//
// Some accounts refuse a stream with no bound, and the server reserves all of a
// bound at once, so smaller ones are tried in turn. A ticket takes about 100
// bytes. Memory will do, since the submitter issues lost tickets again.
func (q *Queue) findStream(ctx context.Context, subject string) (jetstream.Stream, error) {
	stream, err := q.js.Stream(ctx, q.streamName)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return stream, err
	}
	for _, storage := range []jetstream.StorageType{jetstream.FileStorage, jetstream.MemoryStorage} {
		for _, maxBytes := range []int64{64 << 20, 1 << 20, 64 << 10} {
			stream, err = q.js.CreateStream(ctx, jetstream.StreamConfig{
				Name: q.streamName, Subjects: []string{subject}, Retention: jetstream.WorkQueuePolicy,
				MaxAge: 24 * time.Hour, MaxBytes: maxBytes, Storage: storage,
				Discard: jetstream.DiscardNew, // an old ticket may be a running job's, which would then run again
			})
			if err == nil {
				return stream, nil
			}
			// A batch or worker that started with this one may have taken the storage, or the name.
			if stream, absent := q.js.Stream(ctx, q.streamName); absent == nil {
				return stream, nil
			} else if !isOutOfStorage(err) {
				return nil, err
			}
		}
	}
	return nil, err
}

func errorCode(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}

func isOutOfStorage(err error) bool {
	switch errorCode(err) {
	case codeAccountFull, codeServerFull, codeNoMemory, codeNoStorage, codeStreamTooLarge:
		return true
	case codeNoPeers:
		return strings.Contains(err.Error(), "insufficient storage")
	}
	return false
}

const outOfStorage = "the NATS account or server has no room for the queue; give it 64 KiB of free JetStream storage, on disk or in memory"

// explainLimit describes a failure to open what, if a limit of the account or server is the cause.
func explainLimit(what string, err error) error {
	switch code := errorCode(err); {
	case errors.Is(err, nats.ErrNoResponders), code == jetstream.JSErrCodeJetStreamNotEnabled:
		return errors.New("the NATS server has no JetStream; start it with -js")
	case code == jetstream.JSErrCodeJetStreamNotEnabledForAccount:
		return errors.New("the NATS account has no JetStream; enable it for the account, with at least 64 KiB of storage")
	case code == codeNoLimits:
		return fmt.Errorf("the NATS account has no storage for a stream of one replica; give it some in tier R1, or make %s beforehand", what)
	case isOutOfStorage(err):
		return errors.New(outOfStorage)
	case code == codeTooManyStreams:
		return errors.New("the NATS account may have no more streams, and a queue needs one; delete one, or raise max_streams")
	case code == jetstream.JSErrCodeMaximumConsumersLimit:
		return errors.New("the NATS account may have no more consumers, and a queue needs one; delete one, or raise max_consumers")
	}
	return fmt.Errorf("open %s: %w", what, err)
}
