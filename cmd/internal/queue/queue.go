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
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/pflag"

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

// Options say which queue to use, and how to reach it.
type Options struct {
	URL                              string
	name, creds, nkey, ca, cert, key string
}

// AddFlags adds the flags that batch and worker share.
func (o *Options) AddFlags(set *pflag.FlagSet) {
	set.StringVar(&o.URL, "nats", "", "the NATS server's `URL`, or several with commas; tls:// insists on TLS")
	set.StringVar(&o.name, "nats-queue", "default", "the queue's `NAME`, to keep pools of workers apart")
	set.StringVar(&o.creds, "nats-creds", "", "a user's credentials `FILE`")
	set.StringVar(&o.nkey, "nats-nkey", "", "a `FILE` that holds an NKey seed")
	set.StringVar(&o.ca, "nats-ca", "", "trust the certificates in this `FILE`")
	set.StringVar(&o.cert, "nats-cert", "", "the client's certificate `FILE`")
	set.StringVar(&o.key, "nats-key", "", "the `FILE` of that certificate's key")
}

func (o *Options) credentials() (options []nats.Option, err error) {
	if user := os.Getenv("NATS_USER"); user != "" {
		options = append(options, nats.UserInfo(user, os.Getenv("NATS_PASSWORD")))
	}
	if token := os.Getenv("NATS_TOKEN"); token != "" {
		options = append(options, nats.Token(token))
	}
	if o.creds != "" {
		options = append(options, nats.UserCredentials(o.creds))
	}
	if o.nkey != "" {
		option, err := nats.NkeyOptionFromSeed(o.nkey)
		if err != nil {
			return nil, fmt.Errorf("--nats-nkey: %w", err)
		}
		options = append(options, option)
	}
	if o.ca != "" {
		options = append(options, nats.RootCAs(o.ca))
	}
	if (o.cert == "") != (o.key == "") {
		return nil, errors.New("--nats-cert and --nats-key go together; give both")
	} else if o.cert != "" {
		options = append(options, nats.ClientCert(o.cert, o.key))
	}
	return options, nil
}

// Connect fails if the server cannot be used now. It waits out later
// outages, and reports them to say.
func (o *Options) Connect(ctx context.Context, say func(string)) (*Queue, error) {
	if o.name == "" || strings.Trim(strings.ToLower(o.name), "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
		return nil, fmt.Errorf("--nats-queue %q: use letters, digits, - and _", o.name)
	}
	options, err := o.credentials()
	if err != nil {
		return nil, err
	}
	broken, fail := context.WithCancelCause(context.Background())
	q := &Queue{say: say, prefix: "jail." + o.name + ".v1.", streamName: "jail_v1_" + o.name, broken: broken}
	q.conn, err = nats.Connect(o.URL, append(options,
		nats.Name("jailctl"), nats.Timeout(2*requestTimeout), nats.PingInterval(2*requestTimeout),
		nats.MaxReconnects(-1), nats.ReconnectWait(retryPause),
		nats.ReconnectBufSize(-1), // every sender retries by itself
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				say("lost the NATS server (" + err.Error() + "); waiting for it")
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { say("the NATS server is back") }),
		nats.ClosedHandler(func(conn *nats.Conn) {
			fail(fmt.Errorf("the NATS server closed the connection: %w", conn.LastError()))
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) {
				fail(fmt.Errorf("%w; allow this user %s>, $JS.API.>, $JS.ACK.> and _INBOX.>", err, q.prefix))
			} else {
				say(err.Error())
			}
		}))...)
	if err != nil {
		fail(err)
		return nil, explain(err)
	}
	ctx, cancel := q.whileUsable(ctx)
	defer cancel()
	if q.js, err = jetstream.New(q.conn); err == nil {
		_, _, err = q.open(ctx)
	}
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		q.conn.Close()
		return nil, err
	}
	return q, nil
}

// explain describes a failure to connect. It leaves out the URL, which may hold a password.
func explain(err error) error {
	fix := "check --nats, and that the server is running"
	if _, ok := errors.AsType[*url.Error](err); ok {
		return errors.New("--nats is not a URL; write one like nats://HOST:4222, and percent-encode a password")
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		fix = "name its certificate authority with --nats-ca"
	} else if errors.Is(err, nats.ErrAuthorization) {
		fix = "give --nats-creds, --nats-nkey, NATS_USER and NATS_PASSWORD, or NATS_TOKEN"
	} else if strings.Contains(strings.ToLower(err.Error()), "certificate") { // a TLS alert from the server has no exported type
		fix = "check --nats-ca, --nats-cert and --nats-key"
	}
	return fmt.Errorf("connect to NATS: %w; %s", err, fix)
}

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
