package serve

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

type object = map[string]any

// A refusal is an error whose words a client may see. Its JSON is the control API's error.
type refusal struct {
	Status  int    `json:"code"`
	Message string `json:"message"`
	// SandboxID is set when the sandbox or its port is out of reach.
	SandboxID string `json:"sandboxId,omitempty"`
}

func (r *refusal) Error() string { return r.Message }

func refuse(status int, format string, args ...any) error {
	return &refusal{Status: status, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return refuse(http.StatusBadRequest, format, args...) }

// unreachable is for a sandbox that is gone or paused. The SDKs choose their error's class by its words.
func unreachable(id string) *refusal {
	return &refusal{http.StatusBadGateway, "The sandbox was not found", id}
}

var poolStatuses = map[error]int{
	pool.ErrFull:       http.StatusTooManyRequests,
	pool.ErrClosed:     http.StatusServiceUnavailable,
	pool.ErrEnded:      http.StatusNotFound,
	pool.ErrPaused:     http.StatusConflict,
	pool.ErrNoTemplate: http.StatusNotFound,
	pool.ErrInvalid:    http.StatusBadRequest,
}

// explain turns any error into one for the client of r, with no path of the host's in it.
func (s *server) explain(r *http.Request, err error) *refusal {
	if b := boxOf(r); b != nil && (b.ended() || errors.Is(err, pool.ErrEnded) || errors.Is(err, pool.ErrPaused)) {
		return unreachable(b.ID)
	} else if known, ok := errors.AsType[*refusal](err); ok {
		return known
	}
	explained := &refusal{Status: http.StatusInternalServerError, Message: s.redact.Error(err.Error(), err)}
	if errors.As(err, new(*nsjail.ExecError)) {
		explained.Status = http.StatusBadRequest
	}
	for cause, status := range poolStatuses {
		if errors.Is(err, cause) {
			explained.Status = status
		}
	}
	return explained
}

// A handler replies, or else returns an error before it has written anything.
type handler func(http.ResponseWriter, *http.Request) error

// rest gives a handler's errors the control API's form.
func (s *server) rest(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := handle(w, r); err != nil {
			explained := s.explain(r, err)
			_ = reply(w, explained.Status, explained)
		}
	}
}

// reply returns no error for a failed write, since there is then nobody to tell.
func reply(w http.ResponseWriter, status int, body any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(text)
	return nil
}

func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func unsupported(_ http.ResponseWriter, r *http.Request) error {
	return refuse(http.StatusNotImplemented, "jailctl serve does not offer %s %.200q", r.Method, r.URL.Path)
}

func tooLarge(what string, most int64) error {
	return refuse(http.StatusRequestEntityTooLarge, "%s may be at most %s", what, flags.FormatSize(most))
}

// boundedBody returns a request's body, decompressed. The bound holds both before and after that.
func boundedBody(r *http.Request, what string, most int64) (io.Reader, error) {
	if r.ContentLength > most {
		return nil, tooLarge(what, most)
	}
	body := http.MaxBytesReader(nil, r.Body, most)
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		inflated, err := gzip.NewReader(body)
		if err != nil {
			return nil, invalid("the body is not gzip: %v", err)
		}
		body = http.MaxBytesReader(nil, inflated, most)
	default:
		return nil, refuse(http.StatusUnsupportedMediaType, "the encoding %.40q is not supported; use gzip or none", encoding)
	}
	return clientReader{body, what}, nil
}

// A clientReader blames the client for its errors.
type clientReader struct {
	io.Reader
	what string
}

func (c clientReader) Read(into []byte) (int, error) {
	n, err := c.Reader.Read(into)
	if passed, ok := errors.AsType[*http.MaxBytesError](err); ok {
		err = tooLarge(c.what, passed.Limit)
	} else if err != nil && err != io.EOF {
		err = malformed(c.what, err)
	}
	return n, err
}

func malformed(what string, err error) error {
	if errors.As(err, new(*refusal)) {
		return err
	}
	return invalid("%s cannot be read: %.200v", what, err)
}

// readJSON leaves into as it is if the body is empty.
func readJSON(r *http.Request, most int64, into any) error {
	body, err := boundedBody(r, "a request", most)
	if err != nil {
		return err
	}
	text, err := io.ReadAll(charged(r, body))
	if err != nil {
		return err
	}
	return decode(text, into)
}

func decode(text []byte, into any) error {
	if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); len(text) == 0 {
		return nil
	}
	err := json.Unmarshal(text, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return invalid("%.100q cannot be a JSON %.40s", wrong.Field, wrong.Value)
	} else if ok {
		return invalid("the request must be a JSON object")
	} else if err != nil {
		return malformed("the request's JSON", err)
	}
	return nil
}
