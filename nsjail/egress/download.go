package egress

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"time"
)

// minSplicedBody is the least that repays splicing, after which the connection cannot be reused.
const minSplicedBody = 8 << 20

// A download is the body of a large plain HTTP response. Past its first read
// it bypasses net/http, so that the kernel can move it without a copy.
type download struct {
	io.ReadCloser
	gateway   *gateway
	client    http.ResponseWriter
	server    *metered
	remaining int64
	begun     bool
}

// trace learns which connection the response will come on.
func (d *download) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { d.server, _ = got.Conn.(*metered) }}
}

// takeOver replaces a response's body, if that is worthwhile.
func (d *download) takeOver(r *http.Response) {
	if d.server != nil && r.StatusCode == http.StatusOK && r.Body != http.NoBody && r.ContentLength >= minSplicedBody {
		d.ReadCloser, d.remaining, r.Body = r.Body, r.ContentLength, d
	}
}

// Read needs a buffer larger than the transport's, which the first call then
// empties. What it returns must have been flushed to the client before the next.
func (d *download) Read(buffer []byte) (n int, err error) {
	defer func() { d.remaining -= int64(n) }()
	if !d.begun {
		d.begun = true
		return d.ReadCloser.Read(buffer)
	}
	if err := d.burst(); err != nil {
		return 0, err
	} else if d.remaining == 0 {
		return 0, io.EOF
	}
	n, err = d.server.Read(buffer[:min(int64(len(buffer)), d.remaining)])
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (d *download) burst() error {
	deadline := time.Now().Add(d.gateway.idle)
	_ = http.NewResponseController(d.client).SetWriteDeadline(deadline)
	err := d.gateway.splice(d.client, d.server.Conn, d.remaining, func(n int64) {
		d.remaining -= n
		d.server.traffic.moved(d.server.flow, 0, n)
	})
	if !time.Now().Before(deadline) { // a splice that could not write has lost what it held
		return os.ErrDeadlineExceeded
	}
	return err
}

func (d *download) Close() error {
	d.server.Close()
	return d.ReadCloser.Close()
}
