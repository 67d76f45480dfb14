package serve

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/jail/jail/cmd/internal/pool"
)

type createRequest struct {
	TemplateID      string
	Timeout         *float64
	Metadata        map[string]string
	EnvVars         map[string]string
	Internet        *bool `json:"allow_internet_access"`
	Network         json.RawMessage
	AutoPause       bool
	AutoPauseMemory *bool
	AutoResume      struct{ Enabled bool }
	IAM             map[string]any
	VolumeMounts    []any
}

// check returns what a request asks for, apart from the template's root.
func (s *server) check(request createRequest) (chosen settings, rules egress, err error) {
	chosen = settings{templateID: cmp.Or(request.TemplateID, defaultTemplates[0]), metadata: request.Metadata, autoResume: request.AutoResume.Enabled}
	if request.AutoPause {
		chosen.onExpiry = pool.Pause
		if isFalse(request.AutoPauseMemory) {
			chosen.onExpiry = pool.PauseFiles
		}
	}
	if len(request.IAM) > 0 || len(request.VolumeMounts) > 0 {
		return chosen, rules, invalid("iam and volumeMounts belong to the hosted service; the operator can give a key with --secret, and a folder with --ro or --rw")
	} else if chosen.autoResume && chosen.onExpiry == pool.PauseFiles {
		return chosen, rules, invalid("autoResume cannot wake a sandbox that kept only its files; drop it, or drop autoPauseMemory")
	}
	if chosen.lifetime, err = s.lifetime(request.Timeout, defaultLifetime); err != nil {
		return chosen, rules, err
	} else if chosen.variables, err = assignments(request.EnvVars); err != nil {
		return chosen, rules, err
	}
	asked, err := parseNetwork(request.Network)
	chosen.ingress = asked.ingress
	return chosen, egress{asked.destinations, request.Internet}, err
}

func isFalse(choice *bool) bool { return choice != nil && !*choice }

func (c settings) spec(rules egress) pool.Spec {
	return pool.Spec{Network: rules.narrowing(), Lifetime: c.lifetime, OnExpiry: c.onExpiry}
}

func (s *server) create(w http.ResponseWriter, r *http.Request) error {
	var request createRequest
	if err := readJSON(r, maxControlBytes, &request); err != nil {
		return err
	}
	b, err := s.createOnce(r.Context(), r.Header.Get("Idempotency-Key"), request)
	if err != nil {
		return err
	}
	return reply(w, http.StatusCreated, s.handle(b))
}

func (s *server) createBox(ctx context.Context, request createRequest) (*box, error) {
	chosen, rules, err := s.check(request)
	if err != nil {
		return nil, err
	}
	root, err := s.findTemplate(chosen.templateID)
	if err != nil {
		return nil, err
	}
	spec := chosen.spec(rules)
	spec.Image, spec.Snapshot = root.image, root.snapshot
	sandbox, err := s.pool.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	return s.adopt(sandbox, chosen, rules), nil
}

// A creation is the outcome of the first request that bore an Idempotency-Key. It lasts as long as its sandbox.
type creation struct {
	digest [sha256.Size]byte
	done   chan struct{}
	box    *box
	err    error
}

// createOnce gives a retry the sandbox that the first try made.
func (s *server) createOnce(ctx context.Context, key string, request createRequest) (*box, error) {
	if key == "" {
		return s.createBox(ctx, request)
	}
	text, _ := json.Marshal(request) // it came from JSON
	mine := &creation{digest: sha256.Sum256(text), done: make(chan struct{})}
	s.mutex.Lock()
	first := cmp.Or(s.creations[key], mine)
	s.creations[key] = first
	s.mutex.Unlock()
	if first.digest != mine.digest {
		return nil, refuse(http.StatusConflict, "that Idempotency-Key came with a different request; use a new one")
	} else if first != mine {
		<-first.done
		return first.box, first.err
	}
	defer close(mine.done)
	forget := func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		delete(s.creations, key)
	}
	// A client that gives up will try again, and should then find its sandbox.
	if mine.box, mine.err = s.createBox(context.WithoutCancel(ctx), request); mine.err != nil {
		forget()
	} else {
		context.AfterFunc(mine.box.life, forget)
	}
	return mine.box, mine.err
}

func (s *server) fork(w http.ResponseWriter, r *http.Request, source *box) (err error) {
	request := struct {
		Count   int
		Timeout *float64
	}{Count: 1}
	if err := readJSON(r, maxControlBytes, &request); err != nil {
		return err
	} else if request.Count < 1 || request.Count > maxForks {
		return invalid("the count must be from 1 to %d", maxForks)
	}
	chosen, rules := source.settings, *source.egress.Load()
	if chosen.lifetime, err = s.lifetime(request.Timeout, defaultForkLifetime); err != nil {
		return err
	}
	sandboxes, errs := s.pool.Fork(r.Context(), source.Sandbox, slices.Repeat([]pool.Spec{chosen.spec(rules)}, request.Count))
	results := make([]object, len(sandboxes))
	for i, sandbox := range sandboxes {
		if errs[i] != nil {
			results[i] = object{"error": s.explain(r, errs[i])}
		} else {
			results[i] = object{"sandbox": s.handle(s.adopt(sandbox, chosen, rules))}
		}
	}
	return reply(w, http.StatusCreated, results)
}
