package queue

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jail/jail/cmd/internal/batch"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

// Work runs up to parallel jobs at once until ctx ends, and then hands back those
// that are unfinished. It pulls a ticket only when it could start the job, so
// that none waits here while another machine is idle.
func (q *Queue) Work(ctx context.Context, machine *batch.Machine, parallel int) error {
	ctx, cancel := q.whileUsable(ctx)
	defer cancel()
	var all sync.WaitGroup
	for range parallel {
		all.Go(func() {
			for ctx.Err() == nil {
				if _, consumer, err := q.open(ctx); err == nil {
					q.pull(ctx, consumer, machine)
				}
				pause(ctx, retryPause)
			}
		})
	}
	all.Wait()
	return context.Cause(q.broken)
}

// pull serves tickets until none has come for a while. A server that restarted
// has forgotten that we wait, and perhaps the consumer too.
func (q *Queue) pull(ctx context.Context, consumer jetstream.Consumer, machine *batch.Machine) {
	for ctx.Err() == nil {
		waiting, cancel := context.WithTimeout(ctx, requestTimeout)
		ticket, err := consumer.Next(jetstream.FetchContext(waiting))
		cancel()
		if err != nil {
			return
		}
		q.serve(ctx, ticket, machine)
	}
}

func (q *Queue) serve(ctx context.Context, ticket jetstream.Msg, machine *batch.Machine) {
	inProgress, release := context.WithCancel(ctx)
	defer release()
	go func() {
		for pause(inProgress, ackWait/4) {
			_ = ticket.InProgress()
		}
	}()
	if tokens := q.tokens(ticket.Subject()); len(tokens) == 3 {
		attempt := rand.Text()
		subject := func(kind string) string {
			return q.prefix + "batch." + tokens[1] + "." + kind + "." + tokens[2] + "." + attempt + "."
		}
		if text := q.fetch(ctx, subject("job")); text != nil {
			if result := execute(ctx, machine, text); ctx.Err() == nil {
				q.deliver(ctx, subject("result"), result)
			}
		}
	}
	// If either is lost, the ticket comes round again.
	if ctx.Err() != nil {
		_ = ticket.Nak()
	} else {
		_ = ticket.Ack()
	}
}

// execute parses the job again, since anyone who can publish to the queue could have sent it.
func execute(ctx context.Context, machine *batch.Machine, text []byte) *nsjail.Result {
	var request jobRequest
	if err := json.Unmarshal(text, &request); err != nil {
		return nsjail.Refusal(fmt.Errorf("the worker cannot read the job: %w", err))
	}
	job := batch.ParseQueued(request.Line, request.Job)
	if job.Err != nil {
		return job.Refuse(job.Err)
	}
	run := machine.Prepare(ctx, job, request.Limits)
	return run()
}

// fetch returns an encoded jobRequest, or nil if the job need not run.
func (q *Queue) fetch(ctx context.Context, subject string) (text []byte) {
	const maxRequestBytes = batch.MaxJobBytes + 4096 // allows for the fields that a jobRequest adds to its job
	for len(text) <= maxRequestBytes {
		reply := q.ask(ctx, subject+strconv.Itoa(len(text)), nil)
		text = append(text, reply[1:]...)
		if reply[0] == chunkLast {
			break
		} else if reply[0] != chunkMore || len(reply) == 1 {
			return nil
		}
	}
	return text
}

func (q *Queue) deliver(ctx context.Context, subject string, result *nsjail.Result) {
	var text bytes.Buffer
	_ = report.JSON(&text, result)
	for offset := 0; offset < text.Len(); {
		chunk := q.chunk(text.Bytes()[offset:])
		if q.ask(ctx, subject+strconv.Itoa(offset), chunk)[0] != chunkMore {
			return
		}
		offset += len(chunk) - 1
	}
}

// ask repeats a request through an outage. A submitter that stays away or
// silent counts as having the result already: if it returns, it issues a new ticket.
func (q *Queue) ask(ctx context.Context, subject string, data []byte) []byte {
	batchID := q.tokens(subject)[1]
	// Each further ticket of a suspended batch would hold up the queue as long again.
	if _, silent := q.silent.Load(batchID); silent && data == nil {
		return []byte{chunkDone}
	}
	for failures := 0; failures < 8; {
		waiting, cancel := context.WithTimeout(ctx, requestTimeout)
		reply, err := q.conn.RequestWithContext(waiting, subject, data)
		cancel()
		switch {
		case err == nil && len(reply.Data) > 0:
			return reply.Data
		case errors.Is(err, nats.ErrNoResponders) && data == nil:
			// No work is lost yet, and the tickets of a dead batch must not hold up the queue.
			return []byte{chunkDone}
		case errors.Is(err, context.DeadlineExceeded) && data == nil && q.conn.IsConnected() && failures > 0:
			const silentFor = 2 * time.Second // how long its other tickets are dropped
			q.silent.Store(batchID, true)
			time.AfterFunc(silentFor, func() { q.silent.Delete(batchID) })
			return []byte{chunkDone}
		case q.conn.IsConnected():
			failures++
		}
		if !pause(ctx, retryPause) {
			break
		}
	}
	return []byte{chunkDone}
}
