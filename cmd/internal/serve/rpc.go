package serve

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Commands and files are called in the Connect protocol, with JSON as its codec.
const (
	unaryType  = "application/json"
	streamType = "application/connect+json"
)

// A frame is one of these flags, a big-endian length of four bytes, and a message.
const (
	messageFlag = 0
	endFlag     = 2
)

func (s *server) callRoutes() http.Handler {
	mux := http.NewServeMux()
	for method, handle := range map[string]http.HandlerFunc{
		"process.Process/Start":                  streaming(s, startCommand),
		"process.Process/Connect":                streaming(s, connectCommand),
		"process.Process/StreamInput":            s.streamed(streamInput),
		"process.Process/List":                   unary(s, listCommands),
		"process.Process/SendInput":              unary(s, sendInput),
		"process.Process/CloseStdin":             unary(s, closeStdin),
		"process.Process/SendSignal":             unary(s, sendSignal),
		"process.Process/Update":                 unary(s, resize),
		"filesystem.Filesystem/Stat":             unary(s, stat),
		"filesystem.Filesystem/MakeDir":          unary(s, makeDir),
		"filesystem.Filesystem/ListDir":          unary(s, listDir),
		"filesystem.Filesystem/Move":             unary(s, move),
		"filesystem.Filesystem/Remove":           unary(s, remove),
		"filesystem.Filesystem/WatchDir":         streaming(s, watchDir),
		"filesystem.Filesystem/CreateWatcher":    unary(s, createWatcher),
		"filesystem.Filesystem/GetWatcherEvents": unary(s, watcherEvents),
		"filesystem.Filesystem/RemoveWatcher":    unary(s, removeWatcher),
	} {
		mux.Handle("POST /"+method, handle)
	}
	mux.Handle("GET /files", s.rest(download))
	mux.Handle("POST /files", s.rest(s.upload))
	mux.Handle("/", s.rest(unsupported))
	return mux
}

// A call is a request on a sandbox, as one of its two users.
type call struct {
	*http.Request
	box  *box
	root bool
}

func callAs(r *http.Request, user string) (call, error) {
	if user != "" && user != "user" && user != "root" {
		return call{}, refuse(http.StatusUnauthorized, "there is no user %.100q; choose user or root", user)
	}
	return call{r, boxOf(r), user == "root"}, nil
}

func newCall(r *http.Request, contentType string) (call, error) {
	if given, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); given != contentType {
		return call{}, refuse(http.StatusUnsupportedMediaType, "this call takes only %s", contentType)
	}
	user, _, _ := r.BasicAuth()
	return callAs(r, user)
}

var rpcCodes = map[int]string{
	http.StatusBadRequest:            "invalid_argument",
	http.StatusUnauthorized:          "unauthenticated",
	http.StatusForbidden:             "permission_denied",
	http.StatusNotFound:              "not_found",
	http.StatusConflict:              "already_exists",
	http.StatusRequestEntityTooLarge: "invalid_argument",
	http.StatusUnsupportedMediaType:  "unimplemented",
	http.StatusTooManyRequests:       "resource_exhausted",
	http.StatusBadGateway:            "unavailable",
	http.StatusGatewayTimeout:        "deadline_exceeded",
	http.StatusInsufficientStorage:   "resource_exhausted",
}

func (r *refusal) rpc() object {
	return object{"code": cmp.Or(rpcCodes[r.Status], "internal"), "message": r.Message}
}

func isRPC(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, "/process.") || strings.HasPrefix(r.URL.Path, "/filesystem.")
}

// refuseRPC answers a call that has not begun. To a Connect client, a bare 429 would mean that the sandbox is out of reach.
func (s *server) refuseRPC(w http.ResponseWriter, r *http.Request, why *refusal) {
	if r.Header.Get("Content-Type") == streamType {
		s.streamed(func(call, *stream) error { return why })(w, r)
		return
	}
	_ = reply(w, why.Status, why.rpc())
}

// unary serves a call with one request and one reply.
func unary[Request any](s *server, act func(call, Request) (object, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		var result object
		c, err := newCall(r, unaryType)
		if err == nil {
			err = readJSON(r, maxMessageBytes, &request)
		}
		if err == nil {
			result, err = act(c, request)
		}
		var text []byte
		if err == nil {
			text, err = json.Marshal(result)
		}
		if err == nil {
			_, err = chargeOf(r).Write(text)
		}
		if err != nil {
			s.refuseRPC(w, r, s.explain(r, err))
			return
		}
		w.Header().Set("Content-Type", unaryType)
		_, _ = w.Write(text) // if that fails, there is nobody to tell
	}
}

// readFrame returns io.EOF only between frames.
func readFrame(from io.Reader, into any) error {
	var head [5]byte
	if _, err := io.ReadFull(from, head[:]); err == io.EOF {
		return err
	} else if err != nil {
		return malformed("a frame", err)
	}
	size := int64(binary.BigEndian.Uint32(head[1:]))
	if head[0] != messageFlag {
		return invalid("a request's frame must have the flag 0, and no compression")
	} else if size > maxMessageBytes {
		return tooLarge("a frame", maxMessageBytes)
	}
	text, err := io.ReadAll(io.LimitReader(from, size)) // a length alone allocates nothing
	if err != nil || int64(len(text)) < size {
		return malformed("a frame", cmp.Or(err, io.ErrUnexpectedEOF))
	}
	return decode(text, into)
}

// A stream is a reply in frames.
type stream struct {
	w       http.ResponseWriter
	started bool
	// quiet fires when nothing has been sent for the interval that the client asked for.
	quiet    *time.Timer
	interval time.Duration
}

func (out *stream) send(message object) error { return out.write(messageFlag, message) }

func (out *stream) write(flag byte, message object) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	out.started = true
	out.w.Header().Set("Content-Type", streamType)
	if _, err := out.w.Write(append(binary.BigEndian.AppendUint32([]byte{flag}, uint32(len(text))), text...)); err != nil || flag == endFlag {
		return err // the last frame goes out with the reply's own end
	}
	out.quiet.Reset(out.interval)
	return http.NewResponseController(out.w).Flush()
}

// streamed serves a call whose reply is in frames.
func (s *server) streamed(act func(call, *stream) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		seconds, _ := strconv.ParseUint(r.Header.Get("Keepalive-Ping-Interval"), 10, 16)
		out := &stream{w: w, interval: time.Duration(cmp.Or(seconds, 90)) * time.Second}
		out.quiet = time.NewTimer(out.interval)
		defer out.quiet.Stop()
		c, err := newCall(r, streamType)
		if err == nil {
			err = act(c, out)
		}
		end := object{}
		if err != nil {
			explained := s.explain(r, err)
			if out.started && explained.Status == http.StatusBadGateway {
				abort()
			}
			end["error"] = explained.rpc()
		}
		_ = out.write(endFlag, end)
	}
}

// streaming serves a call with one request and many replies.
func streaming[Request any](s *server, act func(call, Request, *stream) error) http.HandlerFunc {
	return s.streamed(func(c call, out *stream) error {
		var request Request
		if err := readFrame(charged(c.Request, c.Body), &request); err != nil {
			return malformed("the request's frame", err)
		}
		// net/http notices that a client has gone only once the body has been read to its end.
		if _, err := io.ReadFull(c.Body, make([]byte, 1)); err != io.EOF {
			return invalid("this call takes one frame")
		}
		return act(c, request, out)
	})
}
