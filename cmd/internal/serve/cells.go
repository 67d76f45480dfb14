package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/jail/jail/cmd/internal/interpreter"
)

const cellKeepalive = 5 * time.Second

func (s *server) cellRoutes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]handler{
		"POST /execute":               s.execute,
		"POST /contexts":              createContext,
		"GET /contexts":               listContexts,
		"DELETE /contexts/{id}":       onContext((*interpreter.Context).Remove),
		"POST /contexts/{id}/restart": onContext((*interpreter.Context).Restart),
		"/":                           unsupported,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r); errors.Is(err, interpreter.ErrNoContext) {
				http.Error(w, err.Error(), http.StatusNotFound)
			} else if err != nil { // the SDKs show these bodies as they are
				explained := s.explain(r, err)
				http.Error(w, explained.Message, explained.Status)
			}
		})
	}
	return mux
}

func describeContext(c *interpreter.Context) object {
	return object{"id": c.ID, "language": c.Language, "cwd": c.Dir}
}

func createContext(w http.ResponseWriter, r *http.Request) error {
	var request struct{ Language, Cwd string }
	if err := readJSON(r, maxControlBytes, &request); err != nil {
		return err
	}
	language, err := interpreter.ParseLanguage(request.Language)
	if err != nil {
		return err
	}
	c, err := boxOf(r).interpreter.Create(language, call{}.folder(request.Cwd))
	if err != nil {
		return startError(err)
	}
	return reply(w, http.StatusOK, describeContext(c))
}

func listContexts(w http.ResponseWriter, r *http.Request) error {
	described := []object{}
	for _, c := range boxOf(r).interpreter.Contexts() {
		described = append(described, describeContext(c))
	}
	return reply(w, http.StatusOK, described)
}

func onContext(act func(*interpreter.Context)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		c, err := boxOf(r).interpreter.Context(r.PathValue("id"))
		if err != nil {
			return err
		}
		act(c)
		return reply(w, http.StatusOK, object{})
	}
}

type cellRequest struct {
	Code      *string
	ContextID string `json:"context_id"`
	Language  string
	Env       map[string]string `json:"env_vars"`
}

func (request cellRequest) context(in *interpreter.Interpreter) (*interpreter.Context, error) {
	if _, err := assignments(request.Env); err != nil {
		return nil, err
	}
	switch {
	case request.Code == nil:
		return nil, invalid(`the request needs "code", as a string`)
	case request.ContextID != "" && request.Language != "":
		return nil, invalid("give a context or a language, but not both")
	case request.ContextID != "":
		return in.Context(request.ContextID)
	}
	language, err := interpreter.ParseLanguage(request.Language)
	if err != nil {
		return nil, err
	}
	return in.Default(language), nil
}

// execute interrupts the cell if the client goes, since that is all that a timeout in the SDKs does.
func (s *server) execute(w http.ResponseWriter, r *http.Request) error {
	var request cellRequest
	if err := readJSON(r, maxMessageBytes, &request); err != nil {
		return err
	}
	c, err := request.context(boxOf(r).interpreter)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(r.Context())
	out := &lineWriter{w: w, failed: cancel}
	var pinging sync.WaitGroup
	pinging.Go(func() {
		for tick := time.Tick(cellKeepalive); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-tick:
				out.write(object{"type": "keepalive"})
			}
		}
	})
	cell := interpreter.Cell{Code: *request.Code, Env: request.Env, Timeout: s.limits.time, MaxOutput: s.limits.output}
	_, err = c.Run(ctx, cell, func(event interpreter.Event) { out.write(event) })
	cancel()
	pinging.Wait()
	switch {
	case !out.started:
		return startError(err)
	case boxOf(r).ended():
		abort()
	case err != nil: // it came while the cell waited for its turn
		out.write(interpreter.Event{Type: interpreter.Failed, Error: &interpreter.Error{Name: "NotRun", Value: s.explain(r, err).Message}})
	}
	out.write(object{"type": "end_of_execution"})
	return nil
}

// A lineWriter sends one JSON object a line, and gives up on a client that stops reading.
type lineWriter struct {
	w      http.ResponseWriter
	failed func()

	mutex   sync.Mutex
	started bool
}

func (out *lineWriter) write(value any) {
	text, err := json.Marshal(value)
	if err != nil {
		out.failed()
		return
	}
	out.mutex.Lock()
	defer out.mutex.Unlock()
	out.started = true
	out.w.Header().Set("Content-Type", "application/x-ndjson")
	control := http.NewResponseController(out.w)
	for piece := range slices.Chunk(append(escapeNonASCII(text), '\n'), chunkBytes) {
		_ = control.SetWriteDeadline(time.Now().Add(maxStall))
		if _, err := out.w.Write(piece); err != nil || control.Flush() != nil {
			out.failed()
			return
		}
	}
}

// escapeNonASCII is for SDKs that decode each piece of a reply alone, and so garble a character that is split.
// In JSON such characters occur only in strings.
func escapeNonASCII(text []byte) []byte {
	escaped := make([]byte, 0, len(text)+1)
	for _, c := range string(text) {
		if c < utf8.RuneSelf {
			escaped = append(escaped, byte(c))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}
