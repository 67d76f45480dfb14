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

// A submitter is one batch on the queue.
type submitter struct {
	*Queue
	id string
	// finished has capacity for every pending job, so a slow reader of results never stalls a reply.
	finished chan *pendingJob

	mutex sync.Mutex
	jobs  map[string]*pendingJob // by line number
	// sawWorker says that a worker has asked for something.
	sawWorker bool
}

type pendingJob struct {
	*batch.Job
	request []byte
	issued  time.Time
	// attempts has, for each time that a worker took the job, its result so far.
	attempts map[string][]byte
	result   *nsjail.Result
}

// Runner has workers run the jobs, with up to window of them queued or running at once.
func (q *Queue) Runner(window int, limits batch.Limits, truncate bool) batch.Runner {
	return func(ctx context.Context, jobs <-chan *batch.Job, done func(*batch.Job, *nsjail.Result)) error {
		ctx, cancel := q.whileUsable(ctx)
		defer cancel()
		s := &submitter{Queue: q, id: rand.Text(), jobs: map[string]*pendingJob{}, finished: make(chan *pendingJob, window)}
		if _, err := q.conn.Subscribe(q.prefix+"batch."+s.id+".>", s.answer); err != nil {
			return err
		}
		const maxPendingBytes = 4 * batch.MaxJobBytes // of the text of the jobs that await a result
		slots, memory := semaphore.NewWeighted(int64(window)), semaphore.NewWeighted(maxPendingBytes)
		var background sync.WaitGroup
		background.Go(func() { s.reissueLost(ctx) })
		background.Go(func() {
			for {
				select {
				case job := <-s.finished:
					done(job.Job, job.result)
					memory.Release(int64(len(job.Text)))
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
			if job == nil || slots.Acquire(ctx, 1) != nil || memory.Acquire(ctx, int64(len(job.Text))) != nil {
				break
			}
			s.submit(job, jobRequest{job.Line, job.ForWorker(truncate), limits})
		}
		_ = slots.Acquire(ctx, int64(window))
		err := context.Cause(ctx)
		cancel()
		background.Wait()
		return err
	}
}

func (s *submitter) submit(job *batch.Job, request jobRequest) {
	var text bytes.Buffer
	_ = report.JSON(&text, request) // the job has been parsed
	key := strconv.Itoa(job.Line)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.jobs[key] = &pendingJob{Job: job, request: text.Bytes(), attempts: map[string][]byte{}}
	s.issue(key)
}

func (s *submitter) ticket(key string) string { return s.prefix + "ticket." + s.id + "." + key }

// issue does not wait to hear that the ticket was stored: reissueLost finds one that was not.
func (s *submitter) issue(key string) {
	s.jobs[key].issued = time.Now()
	_ = s.conn.Publish(s.ticket(key), nil)
}

// reissueLost issues again the tickets that the server has lost, or a worker has given up.
func (s *submitter) reissueLost(ctx context.Context) {
	const reissueInterval = 2 * time.Second
	warnOfStorage := sync.OnceFunc(func() { s.say("waiting, since " + outOfStorage) })
	warnOfWorkers := sync.OnceFunc(func() { s.say("waiting for a worker; start one with jailctl worker --nats URL") })
	for pause(ctx, reissueInterval) {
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
			if info.State.Subjects[s.ticket(key)] > 0 || began.Sub(job.issued) <= reissueInterval/2 {
				continue
			} else if probe == "" {
				probe, job.issued = s.ticket(key), time.Now()
			} else {
				s.issue(key)
			}
		}
		unserved := !s.sawWorker && len(s.jobs) > 0 && consumer.CachedInfo().NumAckPending == 0
		s.mutex.Unlock()
		if probe != "" && s.refusedForStorage(ctx, probe) {
			warnOfStorage()
		} else if unserved {
			warnOfWorkers()
		}
	}
}

// refusedForStorage issues a ticket, and reports whether the server had no storage for it.
// Other streams can fill an account after this one was made.
func (s *submitter) refusedForStorage(ctx context.Context, ticket string) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := s.js.Publish(ctx, ticket, nil)
	return isOutOfStorage(err)
}

// answer serves a worker's request.
func (s *submitter) answer(request *nats.Msg) {
	tokens := s.tokens(request.Subject)
	if len(tokens) != 6 {
		return
	}
	kind, key, attempt := tokens[2], tokens[3], tokens[4]
	offset, err := strconv.Atoi(tokens[5])
	reply := []byte{chunkDone}
	s.mutex.Lock()
	s.sawWorker = true
	switch job := s.jobs[key]; {
	case job == nil || err != nil || offset < 0:
	case kind == "job" && offset <= len(job.request):
		const maxAttempts = 5 // keeps a job that brings its machine down from doing so for ever
		job.attempts[attempt] = nil
		if len(job.attempts) > maxAttempts {
			s.finish(key, job.Refuse(fmt.Errorf("%d workers in turn took this job and never answered; see whether it brings their machines down", maxAttempts)))
		} else {
			reply = s.chunk(job.request[offset:])
		}
	case kind == "result" && len(request.Data) > 0 && offset <= len(job.attempts[attempt]):
		// A chunk that is sent again replaces itself.
		job.attempts[attempt] = append(job.attempts[attempt][:offset], request.Data[1:]...)
		if text := job.attempts[attempt]; len(text) > maxResultBytes {
			s.finish(key, job.Refuse(fmt.Errorf("the job ran, but its result is over the limit of %d MiB; lower --max-output", maxResultBytes>>20)))
		} else if request.Data[0] == chunkLast {
			s.finish(key, decodeResult(job.Job, text))
		} else {
			reply = []byte{chunkMore}
		}
	}
	s.mutex.Unlock()
	_ = request.Respond(reply) // the worker asks again
}

func (s *submitter) finish(key string, result *nsjail.Result) {
	job := s.jobs[key]
	delete(s.jobs, key)
	job.result, job.attempts, job.request = result, nil, nil
	s.finished <- job
}

func decodeResult(job *batch.Job, text []byte) *nsjail.Result {
	var result nsjail.Result
	if json.Unmarshal(text, &result) != nil || result.Status == "" || result.Status == nsjail.StatusCancelled {
		return job.Refuse(errors.New("a worker answered with something that is not a result; see who else can publish to this queue"))
	}
	job.BlameOldWorker(&result)
	return &result
}
