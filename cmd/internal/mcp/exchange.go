package mcp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// maxBatch bounds the replies that are held until a batch is complete.
const maxBatch = 100

// An exchange follows a client's calls on stdio, to do what the SDK does not. A call
// that was cancelled gets no reply. A batch is taken apart, since the SDK would end
// the connection over a bad one, and never answer one that holds a notification.
type exchange struct {
	out     io.Writer
	writing sync.Mutex

	mutex   sync.Mutex
	batches bool // are part of the client's version of MCP
	calls   map[jsonrpc.ID]*call
}

type call struct {
	line      *line
	cancelled bool
}

// A line is one of the client's, with the replies to it so far.
type line struct {
	isBatch bool
	waiting int
	replies [][]byte
}

func newExchange(out io.Writer) *exchange { return &exchange{out: out, calls: map[jsonrpc.ID]*call{}} }

// accept returns the valid messages in a line of JSON, and refuses the rest.
func (x *exchange) accept(text []byte) (valid [][]byte) {
	x.mutex.Lock()
	l, messages := &line{isBatch: text[0] == '['}, []json.RawMessage{text}
	if l.isBatch {
		messages = nil
		if !x.batches || json.Unmarshal(text, &messages) != nil || len(messages) == 0 || len(messages) > maxBatch {
			why := fmt.Sprintf("a batch needs MCP 2025-03-26 or earlier, and 1 to %d messages; send one message a line", maxBatch)
			l, messages = &line{replies: [][]byte{refusal(nil, jsonrpc.CodeInvalidRequest, why)}}, nil
		}
	}
	for _, message := range messages {
		if why := x.note(message, l); why != "" {
			l.replies = append(l.replies, refusal(message, jsonrpc.CodeInvalidRequest, why))
		} else {
			var compact bytes.Buffer
			_ = json.Compact(&compact, message) // it was decoded
			valid = append(valid, compact.Bytes())
		}
	}
	reply := l.reply()
	x.mutex.Unlock()
	_ = x.send(reply) // the SDK meets the same failure
	return valid
}

// note records a message, or says why it is refused.
func (x *exchange) note(text []byte, l *line) (why string) {
	message, err := jsonrpc.DecodeMessage(text)
	if err != nil {
		return "that is not a JSON-RPC 2.0 message"
	}
	request, _ := message.(*jsonrpc.Request)
	switch {
	case request == nil:
	case !request.IsCall():
		if c := x.calls[cancelledID(request)]; c != nil {
			c.cancelled = true
		}
	case x.calls[request.ID] != nil:
		return "a call with that id is still running"
	default:
		x.calls[request.ID] = &call{line: l}
		l.waiting++
		var params struct{ ProtocolVersion string }
		if request.Method == "initialize" && json.Unmarshal(request.Params, &params) == nil {
			x.batches = slices.Contains([]string{"2024-11-05", "2025-03-26"}, params.ProtocolVersion)
		}
	}
	return ""
}

// reply is nil until the line's last call has ended, and if there is nothing to say.
func (l *line) reply() []byte {
	if l.waiting > 0 || len(l.replies) == 0 {
		return nil
	} else if !l.isBatch {
		return l.replies[0]
	}
	return slices.Concat([]byte("["), bytes.Join(l.replies, []byte(",")), []byte("]"))
}

// Write takes one whole message from the SDK.
func (x *exchange) Write(data []byte) (int, error) {
	reply := bytes.Clone(bytes.TrimSpace(data))
	message, _ := jsonrpc.DecodeMessage(reply)
	x.mutex.Lock()
	if response, ok := message.(*jsonrpc.Response); ok && x.calls[response.ID] != nil {
		c := x.calls[response.ID]
		delete(x.calls, response.ID)
		if c.line.waiting--; !c.cancelled {
			c.line.replies = append(c.line.replies, reply)
		}
		reply = c.line.reply()
	}
	x.mutex.Unlock()
	return len(data), x.send(reply)
}

func (x *exchange) send(reply []byte) error {
	if reply == nil {
		return nil
	}
	x.writing.Lock()
	defer x.writing.Unlock()
	_, err := x.out.Write(append(reply, '\n'))
	return err
}

// Close leaves stdout open.
func (*exchange) Close() error { return nil }

// cancelledID returns the call that a notification cancels, or the zero ID.
func cancelledID(request *jsonrpc.Request) (id jsonrpc.ID) {
	var params struct{ RequestID any }
	if request.Method == "notifications/cancelled" && json.Unmarshal(request.Params, &params) == nil {
		id, _ = jsonrpc.MakeID(params.RequestID)
	}
	return id
}

// muteCancelled ends the HTTP response of a cancelled call with no reply in it.
func muteCancelled(next http.Handler) http.Handler {
	type key struct {
		session string
		id      jsonrpc.ID
	}
	var calls sync.Map // of *mutableResponse
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The SDK reads the body again, and refuses one that is broken or too long.
		body, _ := io.ReadAll(io.LimitReader(r.Body, maxMessageBytes))
		r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body), r.Body))
		message, _ := jsonrpc.DecodeMessage(body)
		session := r.Header.Get("Mcp-Session-Id")
		if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() {
			response := &mutableResponse{ResponseWriter: w}
			w = response
			calls.LoadOrStore(key{session, request.ID}, response)
			defer calls.CompareAndDelete(key{session, request.ID}, response)
		} else if ok {
			if response, found := calls.Load(key{session, cancelledID(request)}); found {
				response.(*mutableResponse).muted.Store(true)
			}
		}
		next.ServeHTTP(w, r)
	})
}

type mutableResponse struct {
	http.ResponseWriter
	muted atomic.Bool
}

func (m *mutableResponse) Write(data []byte) (int, error) {
	if m.muted.Load() {
		return len(data), nil
	}
	return m.ResponseWriter.Write(data)
}

func (m *mutableResponse) Flush() { _ = http.NewResponseController(m.ResponseWriter).Flush() }
