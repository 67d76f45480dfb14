// Package swap puts keys in place of their stand-ins in a request's headers, and the stand-ins back in its reply.
//
// A key and its stand-in are of one length, so no swap changes a Content-Length or a WebSocket's frames.
package swap

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// A Key is a secret Value and the text that a sandbox has in its place.
type Key struct{ Value, StandIn string }

// Keys are those of one host.
type Keys []Key

// Serve has proxy pass on a request that is known to go to the keys' own host, over TLS.
func (keys Keys) Serve(w http.ResponseWriter, r *http.Request, proxy *httputil.ReverseProxy) {
	if len(keys) == 0 {
		proxy.ServeHTTP(w, r)
		return
	}
	// Even a request with no stand-in can fetch a key that an earlier one left on the server.
	out := &reply{ResponseWriter: w, spellings: append(keys.insert(r.Header), keys.spellings()...)}
	out.body = newStream(out.spellings, func(data []byte) error {
		if _, err := w.Write(data); err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	})
	defer out.body.stop()
	askForPlainReply(r.Header)
	modify := proxy.ModifyResponse
	proxy.ModifyResponse = func(response *http.Response) error {
		out.spellings.hideIn(response.Header) // those of an upgrade never come to WriteHeader
		return errors.Join(modify(response), decode(response))
	}
	proxy.ServeHTTP(out, r)
	_ = out.body.finish()
	out.spellings.hideIn(w.Header()) // the trailers
}

// insert swaps in the keys. It returns the Basic credentials that it has encoded anew.
func (keys Keys) insert(header http.Header) (encoded Keys) {
	var pairs []string
	for _, key := range keys {
		pairs = append(pairs, key.StandIn, key.Value)
	}
	replacer := strings.NewReplacer(pairs...)
	for name, values := range header {
		for i, value := range values {
			values[i] = replacer.Replace(value)
			scheme, credentials, _ := strings.Cut(value, " ")
			if name != "Authorization" || !strings.EqualFold(scheme, "Basic") {
				continue
			}
			if login, err := base64.StdEncoding.DecodeString(strings.TrimSpace(credentials)); err == nil && replacer.Replace(string(login)) != string(login) {
				key := Key{base64.StdEncoding.EncodeToString([]byte(replacer.Replace(string(login)))), base64.StdEncoding.EncodeToString(login)}
				values[i], encoded = scheme+" "+key.Value, append(encoded, key)
			}
		}
	}
	return encoded
}

// spellings are the keys as they are, and as servers commonly escape them, longest first.
func (keys Keys) spellings() (all Keys) {
	for _, key := range keys {
		add := func(encode func(string) string) {
			value := encode(key.Value)
			standIn := strings.Repeat(encode(key.StandIn), len(value)/len(encode(key.StandIn))+1)[:len(value)]
			if !slices.ContainsFunc(all, func(other Key) bool { return other.Value == value }) {
				all = append(all, Key{value, standIn})
			}
		}
		add(func(text string) string { return text })
		add(url.PathEscape)
		add(url.QueryEscape)
		// As Python escapes a URL, and as those do that write hex in lower case.
		for _, variant := range [][]string{{"%2F", "/"}, {"%2B", "%2b", "%2F", "%2f", "%3A", "%3a", "%3D", "%3d"}} {
			add(func(text string) string { return strings.NewReplacer(variant...).Replace(url.QueryEscape(text)) })
		}
		// As JSON is written by Go, PHP, Gson and .NET.
		for _, variant := range [][]string{{}, {"/", `\/`}, {"=", `\u003d`}, {"+", `\u002B`}} {
			add(func(text string) string { return strings.NewReplacer(variant...).Replace(inJSON(text)) })
		}
		for offset := range 3 {
			for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
				// Only the characters that do not depend on what comes before or after.
				add(func(text string) string {
					return encoding.EncodeToString(append(make([]byte, offset), text...))[(offset*8+5)/6 : (offset+len(text))*8/6]
				})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Key) int { return len(b.Value) - len(a.Value) })
	return all
}

func inJSON(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted[1 : len(quoted)-1])
}

// hide swaps the stand-ins back in place.
func (keys Keys) hide(data []byte) {
	for _, key := range keys {
		for rest := data; ; {
			at := bytes.Index(rest, []byte(key.Value))
			if at < 0 {
				break
			}
			rest = rest[at+copy(rest[at:], key.StandIn):]
		}
	}
}

// hideIn drops a header whose name has a key, since names change their case on the way.
func (keys Keys) hideIn(header http.Header) {
	for name, values := range header {
		if lower := strings.ToLower(name); slices.ContainsFunc(keys, func(key Key) bool {
			return len(key.Value) <= len(name) && strings.Contains(lower, strings.ToLower(key.Value))
		}) {
			delete(header, name)
		}
		for i, value := range values {
			data := []byte(value)
			keys.hide(data)
			values[i] = string(data)
		}
	}
}

// askForPlainReply leaves a server only the compression that decode can undo.
func askForPlainReply(header http.Header) {
	header.Del("Sec-Websocket-Extensions")
	header.Del("Grpc-Accept-Encoding")
	if accepted := header.Get("Accept-Encoding"); strings.Contains(accepted, "gzip") && header.Get("Range") == "" {
		header.Set("Accept-Encoding", "gzip")
	} else if accepted != "" {
		header.Set("Accept-Encoding", "identity")
	}
}

// maxWindow is what RFC 9659 lets zstd use in HTTP.
const maxWindow = 8 << 20

var decoders = map[string]func(io.Reader) (io.ReadCloser, error){
	"gzip":    func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) },
	"deflate": zlib.NewReader,
	"zstd": func(r io.Reader) (io.ReadCloser, error) {
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	},
}

// decode undoes a reply's compression, or refuses the reply if it cannot.
func decode(response *http.Response) error {
	coding := strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ","))
	if response.StatusCode == http.StatusSwitchingProtocols && response.Header.Get("Sec-Websocket-Extensions") != "" {
		coding = "a WebSocket extension"
	} else if coding == "" || coding == "identity" {
		return nil
	}
	open := decoders[strings.TrimPrefix(coding, "x-")]
	if response.StatusCode == http.StatusPartialContent {
		return errors.New("the server sent a range of a compressed reply, in which the key could not be found; ask for the whole")
	} else if open == nil {
		return fmt.Errorf("the server compressed its reply with %.40q, in which the key could not be found", coding)
	}
	response.Header.Del("Content-Encoding")
	response.Header.Del("Content-Length")
	response.Body, response.ContentLength = &decoded{ReadCloser: response.Body, open: open}, -1
	return nil
}

// decoded opens its decoder at the first read, which waits for the server, so that the headers are not held up.
type decoded struct {
	io.ReadCloser
	open  func(io.Reader) (io.ReadCloser, error)
	plain io.Reader
}

func (d *decoded) Read(data []byte) (int, error) {
	if d.plain == nil {
		plain, err := d.open(d.ReadCloser)
		if err != nil {
			return 0, err // which for the empty body of a HEAD is io.EOF
		}
		d.plain = plain
	}
	return d.plain.Read(data)
}

// A reply is all that a client is sent, the gateway's own errors included, since those may quote the server.
type reply struct {
	http.ResponseWriter
	spellings Keys
	body      *stream
}

func (r *reply) WriteHeader(status int) {
	r.spellings.hideIn(r.Header())
	r.ResponseWriter.WriteHeader(status)
}

func (r *reply) Write(data []byte) (int, error) { return r.body.Write(data) }

// Flush is for the headers, since the body flushes itself.
func (r *reply) Flush() { r.body.flush() }

func (r *reply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	r.body.send = func(data []byte) error {
		_, err := conn.Write(data)
		return err
	}
	// Through the stream too, since an upgrade's status line has the server's own words.
	return upgraded{conn, r.body}, bufio.NewReadWriter(buffered.Reader, bufio.NewWriter(r.body)), nil
}

// upgraded is a client's WebSocket. A server does not mask its frames, so a key in one can be found.
type upgraded struct {
	net.Conn
	body *stream
}

func (u upgraded) Write(data []byte) (int, error) { return u.body.Write(data) }

func (u upgraded) Close() error {
	_ = u.body.finish()
	return u.Conn.Close()
}
