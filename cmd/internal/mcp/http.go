package mcp

import (
	"context"
	"crypto/subtle"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// HTTPOptions say where to listen, and for whom.
type HTTPOptions struct {
	// Address is [HOST:]PORT, on loopback if it has no host.
	Address string
	Token   string
	// Origins are the web pages that may call.
	Origins []string
	// Idle is how long a silent client keeps its sandbox; 0 is for ever.
	Idle time.Duration
}

// ListenAndServe serves streamable HTTP until ctx ends.
func (s *Server) ListenAndServe(ctx context.Context, o HTTPOptions) error {
	defer s.close()
	address := o.Address
	if port := strings.TrimPrefix(address, ":"); !strings.Contains(port, ":") {
		address = "127.0.0.1:" + port
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("--listen %s: %w; give a free PORT or HOST:PORT", o.Address, err)
	}
	if listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		o.Origins = append(o.Origins, "http://"+listener.Addr().String(), "http://localhost:"+port)
	} else {
		s.say("other machines can connect, and the token travels unencrypted; put a TLS proxy in front")
	}
	handler := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return s.sdk },
		&sdk.StreamableHTTPOptions{SessionTimeout: o.Idle, MaxRequestBodyBytes: maxMessageBytes})
	server := &http.Server{Handler: o.guard(s.endOnDelete(muteCancelled(handler))), ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	s.say("listening on http://" + listener.Addr().String() + "/mcp")
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// endOnDelete ends the sandbox of a client that disconnects, since the SDK would
// first wait for its running calls.
func (s *Server) endOnDelete(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			s.mutex.Lock()
			clients := maps.Clone(s.clients)
			s.mutex.Unlock()
			for session, c := range clients {
				if session.ID() == r.Header.Get("Mcp-Session-Id") {
					c.endBox(true)
				}
			}
		}
		next.ServeHTTP(w, r)
	})
}

// guard checks the bearer token, and the Origin: without that, a web page in the
// operator's browser could reach a server on loopback, as by DNS rebinding.
func (o HTTPOptions) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		origin := r.Header.Get("Origin")
		if slices.Contains(o.Origins, origin) {
			w.Header().Set("Access-Control-Allow-Origin", origin)
			w.Header().Set("Access-Control-Expose-Headers", "Mcp-Session-Id")
			w.Header().Add("Vary", "Origin")
		}
		switch {
		case origin != "" && !slices.Contains(o.Origins, origin):
			http.Error(w, "this Origin may not call; the operator can name it with --allow-origin", http.StatusForbidden)
		case origin != "" && r.Method == http.MethodOptions: // a browser's preflight, which never has the token
			w.Header().Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
			w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
			w.WriteHeader(http.StatusNoContent)
		case !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare([]byte(token), []byte(o.Token)) != 1:
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "send the server's token as Authorization: Bearer TOKEN", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
