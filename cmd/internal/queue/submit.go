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
	"golang.org/x/sync/semaphore"

	"github.com/jail/jail/cmd/internal/batch"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

const (
	// maxOpenBytes bounds the text of the jobs that await a result.
	maxOpenBytes = 4 * batch.MaxJobBytes
	// maxAttempts keeps a job that brings its machine down from doing so for ever.
	maxAttempts   = 5
	auditInterval = 2 * time.Second
)

// A submitter is one batch on the queue.
type submitter struct {
	*Queue
	id string
	// finished has room for every open job, so a slow reader of results never stalls a reply.
	finished chan *openJob

	mutex sync.Mutex
	jobs  map[string]*openJob // by line number
	// heard says that a worker has asked for something.
	heard bool
}

type openJob struct {
	*batch.Job
	order  []byte
	issued time.Time
	// attempts has, for each time that a worker took the job, its result so far.
	attempts map[string][]byte
	result   *nsjail.Result
}

// Runner has workers run the jobs, with so many queued or running at once.
func (q *Queue) Runner(window int, limits batch.Limits) batch.Runner {
	return func(ctx context.Context, jobs <-chan *batch.Job, done func(*batch.Job, *nsjail.Result)) error {
		ctx, cancel := q.whileUsable(ctx)
		defer cancel()
		s := &submitter{Queue: q, id: rand.Text(), jobs: map[string]*openJob{}, finished: make(chan *openJob, window)}
		if _, err := q.conn.Subscribe(q.prefix+"batch."+s.id+".>", s.answer); err != nil {
			return err
		}
		slots, room := semaphore.NewWeighted(int64(window)), semaphore.NewWeighted(maxOpenBytes)
		var helpers sync.WaitGroup
		helpers.Go(func() { s.audit(ctx) })
		helpers.Go(func() {
			for {
				select {
				case job := <-s.finished:
					done(job.Job, job.result)
					room.Release(int64(len(job.Text)))
					slots.Release(1)
				case <-ctx.Done():
					return
				}
			}
		})
		for {
			var job *batch.Job
			select {
			case job = <-jobs:
			case <-ctx.Done():
			}
			if job == nil || slots.Acquire(ctx, 1) != nil || room.Acquire(ctx, int64(len(job.Text))) != nil {
				break
			}
			s.submit(job, limits)
		}
		_ = slots.Acquire(ctx, int64(window))
		err := context.Cause(ctx)
		cancel()
		helpers.Wait()
		return err
	}
}

func (s *submitter) submit(job *batch.Job, limits batch.Limits) {
	var text bytes.Buffer
	_ = report.JSON(&text, order{job.Line, job.Text, limits}) // the job has been parsed
	key := strconv.Itoa(job.Line)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.jobs[key] = &openJob{Job: job, order: text.Bytes(), attempts: map[string][]byte{}}
	s.issue(key)
}

func (s *submitter) ticket(key string) string { return s.prefix + "ticket." + s.id + "." + key }

// issue does not wait to hear that the ticket was stored: the audit finds one that was not.
func (s *submitter) issue(key string) {
	s.jobs[key].issued = time.Now()
	_ = s.conn.Publish(s.ticket(key), nil)
}

// audit issues again the tickets that the server has lost, or a worker has given up.
func (s *submitter) audit(ctx context.Context) {
	var warned, warnedOfRoom bool
	for pause(ctx, auditInterval) {
		began := time.Now()
		stream, consumer, err := s.open(ctx)
		if err != nil {
			continue
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(s.ticket("*")))
		if err != nil {
			continue
		}
		var probe string // one ticket is issued with a reply, to hear why they are not stored
		s.mutex.Lock()
		for key, job := range s.jobs {
			if info.State.Subjects[s.ticket(key)] > 0 || began.Sub(job.issued) <= auditInterval/2 {
				continue
			} else if probe == "" {
				probe, job.issued = s.ticket(key), time.Now()
			} else {
				s.issue(key)
			}
		}
		unserved := !s.heard && len(s.jobs) > 0 && consumer.CachedInfo().NumAckPending == 0
		s.mutex.Unlock()
		if probe != "" && s.refusedForRoom(ctx, probe) {
			if !warnedOfRoom {
				s.say("waiting, since " + noRoom)
			}
			warnedOfRoom = true
		} else if unserved && !warned {
			warned = true
			s.say("waiting for a worker; start one with jailctl worker --nats URL")
		}
	}
}

// refusedForRoom issues a ticket, and reports whether there was no room for it.
// Other streams can fill an account after this one was made.
func (s *submitter) refusedForRoom(ctx context.Context, ticket string) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := s.js.Publish(ctx, ticket, nil)
	return lacksRoom(err)
}

// answer serves a worker's request.
func (s *submitter) answer(request *nats.Msg) {
	tokens := s.tokens(request.Subject)
	if len(tokens) != 6 {
		return
	}
	kind, key, attempt := tokens[2], tokens[3], tokens[4]
	offset, err := strconv.Atoi(tokens[5])
	reply := []byte{pieceUnwanted}
	s.mutex.Lock()
	s.heard = true
	switch job := s.jobs[key]; {
	case job == nil || err != nil || offset < 0:
	case kind == "job" && offset <= len(job.order):
		if job.attempts[attempt] = nil; len(job.attempts) > maxAttempts {
			s.finish(key, job.Refuse(fmt.Errorf("%d workers in turn took this job and never answered; see whether it brings their machines down", maxAttempts)))
		} else {
			reply = s.piece(job.order[offset:])
		}
	case kind == "result" && len(request.Data) > 0 && offset <= len(job.attempts[attempt]):
		// A piece that is sent again replaces itself.
		job.attempts[attempt] = append(job.attempts[attempt][:offset], request.Data[1:]...)
		if text := job.attempts[attempt]; len(text) > maxResultBytes {
			s.finish(key, job.Refuse(fmt.Errorf("the job ran, but its result is over the limit of %d MiB; lower --max-output", maxResultBytes>>20)))
		} else if request.Data[0] == pieceLast {
			s.finish(key, decodeResult(job.Job, text))
		} else {
			reply = []byte{pieceMore}
		}
	}
	s.mutex.Unlock()
	_ = request.Respond(reply) // the worker asks again
}

func (s *submitter) finish(key string, result *nsjail.Result) {
	job := s.jobs[key]
	delete(s.jobs, key)
	job.result, job.attempts, job.order = result, nil, nil
	s.finished <- job
}

func decodeResult(job *batch.Job, text []byte) *nsjail.Result {
	var result nsjail.Result
	if json.Unmarshal(text, &result) != nil || result.Status == "" || result.Status == nsjail.StatusCancelled {
		return job.Refuse(errors.New("a worker answered with something that is not a result; see who else can publish to this queue"))
	}
	return &result
}
