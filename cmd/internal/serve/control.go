package serve

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
)

// envdVersion tells the SDKs which features they may use.
const envdVersion = "0.6.4"

const (
	defaultLifetime     = 5 * time.Minute
	defaultForkLifetime = 15 * time.Second
)

func (s *server) controlRoutes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]handler{
		"POST /sandboxes":                 s.create,
		"POST /v2/sandboxes":              s.create,
		"GET /sandboxes":                  s.list,
		"GET /v2/sandboxes":               s.list,
		"GET /sandboxes/{id}":             s.withBox(s.describe),
		"DELETE /sandboxes/{id}":          s.withBox(kill),
		"POST /sandboxes/{id}/connect":    s.withBox(s.connect),
		"POST /v2/sandboxes/{id}/connect": s.withBox(s.connect),
		"POST /sandboxes/{id}/timeout":    s.withBox(s.setTimeout),
		"POST /sandboxes/{id}/pause":      s.withBox(pause),
		"POST /sandboxes/{id}/fork":       s.withBox(s.fork),
		"PUT /sandboxes/{id}/network":     s.withBox(setNetwork),
		"GET /sandboxes/{id}/metrics":     s.withBox(listMetrics),
		"POST /sandboxes/{id}/snapshots":  s.withBox(s.saveSnapshot),
		"GET /snapshots":                  s.listSnapshots,
		"DELETE /templates/{name...}":     s.removeSnapshot,
		"/":                               unsupported,
	} {
		mux.Handle(pattern, s.rest(handle))
	}
	return mux
}

func (s *server) withBox(handle func(http.ResponseWriter, *http.Request, *box) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		b := s.find(r.PathValue("id"))
		if b == nil {
			return refuse(http.StatusNotFound, "the sandbox %.100q was not found; it may have been killed, or have timed out", r.PathValue("id"))
		}
		return handle(w, r, b)
	}
}

func (s *server) identity(b *box) object {
	return object{"sandboxID": b.ID, "templateID": b.templateID, "alias": b.templateID, "clientID": "jail", "envdVersion": envdVersion, "domain": s.portDomain}
}

// handle is the only reply that has a sandbox's tokens.
func (s *server) handle(b *box) object {
	handle := s.identity(b)
	handle["envdAccessToken"], handle["trafficAccessToken"] = b.token, b.trafficToken
	return handle
}

func (s *server) detail(b *box) object {
	detail := s.identity(b)
	detail["startedAt"], detail["endAt"], detail["state"] = b.started(), b.Deadline().UTC(), b.state()
	detail["cpuCount"], detail["memoryMB"], detail["diskSizeMB"] = b.cpuCount(), b.Limits.MemoryBytes>>20, b.Limits.DiskBytes>>20
	onTimeout := "pause"
	if b.onExpiry == pool.Kill {
		onTimeout = "kill"
	}
	detail["lifecycle"] = object{"onTimeout": onTimeout, "autoResume": b.autoResume}
	if b.metadata != nil {
		detail["metadata"] = b.metadata
	}
	rules := b.egress.Load()
	detail["network"], detail["allowInternetAccess"] = network{rules.destinations, b.ingress}, rules.Internet
	return detail
}

// started is cut to the precision of JavaScript's dates, since clients send it back as a filter.
func (b *box) started() time.Time { return b.Started.UTC().Truncate(time.Millisecond) }

func (b *box) state() string {
	if b.Paused() {
		return "paused"
	}
	return "running"
}

func (s *server) describe(w http.ResponseWriter, _ *http.Request, b *box) error {
	return reply(w, http.StatusOK, s.detail(b))
}

func kill(w http.ResponseWriter, _ *http.Request, b *box) error {
	b.Kill()
	return noContent(w, nil)
}

func (s *server) capped(lifetime time.Duration) time.Duration {
	if s.MaxLifetime > 0 {
		return min(lifetime, s.MaxLifetime)
	}
	return lifetime
}

// lifetime checks a request's timeout, which is nil if it was left out.
func (s *server) lifetime(seconds *float64, usual time.Duration) (time.Duration, error) {
	most := s.capped(math.MaxInt32 * time.Second).Seconds()
	switch {
	case seconds == nil:
		return s.capped(usual), nil
	case *seconds < 0 || *seconds > most:
		return 0, invalid("the timeout must be from 0 to %.0f seconds; the operator can raise that with --max-lifetime", most)
	}
	return cmp.Or(time.Duration(*seconds*float64(time.Second)), 1), nil // to the pool, 0 is for ever
}

func (s *server) connect(w http.ResponseWriter, r *http.Request, b *box) error {
	request := struct {
		Timeout *float64
		Memory  bool
	}{Memory: true}
	if err := readJSON(r, maxControlBytes, &request); err != nil {
		return err
	}
	lifetime, err := s.lifetime(request.Timeout, defaultLifetime)
	if err != nil {
		return err
	}
	resumed, err := b.keepUntil(time.Now().Add(lifetime), request.Memory)
	if err != nil {
		return err
	} else if resumed {
		return reply(w, http.StatusCreated, s.handle(b))
	}
	return reply(w, http.StatusOK, s.handle(b))
}

// keepUntil resumes a paused sandbox, and never shortens the life of one that runs.
func (b *box) keepUntil(deadline time.Time, keepProcesses bool) (resumed bool, err error) {
	b.changing.Lock()
	defer b.changing.Unlock()
	if deadline.After(b.Deadline()) {
		b.SetDeadline(deadline)
	}
	b.filesOnly = false
	if resumed, err = b.Resume(deadline); resumed && err == nil && !keepProcesses {
		if err = b.Pause(false); err == nil {
			_, err = b.Resume(deadline)
		}
	}
	return resumed, err
}

func (s *server) setTimeout(w http.ResponseWriter, r *http.Request, b *box) error {
	var request struct{ Timeout *float64 }
	if err := readJSON(r, maxControlBytes, &request); err != nil {
		return err
	} else if request.Timeout == nil {
		return invalid("the request needs a timeout, in seconds")
	}
	lifetime, err := s.lifetime(request.Timeout, 0)
	if err != nil {
		return err
	} else if b.Paused() {
		return pool.ErrPaused
	}
	b.SetDeadline(time.Now().Add(lifetime))
	return noContent(w, nil)
}

func pause(w http.ResponseWriter, r *http.Request, b *box) error {
	request := struct{ Memory bool }{true}
	if err := readJSON(r, maxControlBytes, &request); err != nil {
		return err
	}
	b.changing.Lock()
	defer b.changing.Unlock()
	err := b.Pause(request.Memory)
	if err == nil {
		b.filesOnly = !request.Memory
	}
	return noContent(w, err)
}
