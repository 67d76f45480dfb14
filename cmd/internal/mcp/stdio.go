package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// endBytes is how much of each end of a bad line is searched for its id.
const endBytes = 256

// ServeStdio serves one client until it leaves or ctx ends. It answers a bad line
// itself: the SDK would end the connection, and the client's sandbox with it.
func (s *Server) ServeStdio(ctx context.Context) error {
	defer s.close()
	valid, forward := io.Pipe()
	calls := newExchange(os.Stdout)
	go func() { forward.CloseWithError(calls.forwardValidLines(os.Stdin, forward)) }()
	transport := &sdk.IOTransport{Reader: valid, Writer: calls, MaxLineLength: maxMessageBytes + 1}
	session, err := s.sdk.Connect(context.Background(), transport, nil)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- session.Wait() }()
	select {
	case err = <-done:
	case <-ctx.Done():
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (x *exchange) forwardValidLines(in io.Reader, forward io.Writer) error {
	for lines := bufio.NewReader(in); ; {
		line, err := readLine(lines)
		refuse := func(code int, message string) { _ = x.send(refusal(line, code, message)) } // the SDK meets the same failure
		tooLong := len(line) > maxMessageBytes
		line = bytes.TrimSpace(line)
		switch {
		case len(line) == 0:
		case tooLong:
			refuse(jsonrpc.CodeInvalidRequest, fmt.Sprintf("a message may hold %d MiB; send less at a time", maxMessageBytes>>20))
		case !json.Valid(line):
			refuse(jsonrpc.CodeParseError, "that line is not JSON; send one message a line")
		default:
			for _, message := range x.accept(line) {
				if _, err := forward.Write(append(message, '\n')); err != nil {
					return err
				}
			}
		}
		if err != nil {
			return err
		}
	}
}

// idField finds the id of a message that cannot be decoded, without which its
// sender would wait for ever. MCP forbids a null one.
func idField(line []byte) string {
	const anID = `("id" *: *(?:0|[1-9]\d*|"[\w.:-]*")) *`
	// outerID matches an id where clients put it: before the params, or last.
	const outerID = `^\{(?: *"\w+" *: *"[^"\\]*" *,)* *` + anID + `[,}]|, *` + anID + `\}$`
	ends := slices.Concat(line[:min(len(line), endBytes)], line[max(len(line)-endBytes, min(len(line), endBytes)):])
	if found := regexp.MustCompile(outerID).FindSubmatch(ends); found != nil {
		return string(found[1]) + string(found[2]) + ","
	}
	return ""
}

func refusal(line []byte, code int, message string) []byte {
	return fmt.Appendf(nil, `{"jsonrpc":"2.0",%s"error":{"code":%d,"message":%q}}`, idField(line), code, message)
}

// readLine keeps little more than maxMessageBytes of a line, and its end.
func readLine(lines *bufio.Reader) (line []byte, err error) {
	for {
		chunk, err := lines.ReadSlice('\n')
		if len(line) > maxMessageBytes+2*endBytes {
			line = slices.Delete(line, maxMessageBytes+endBytes, len(line)-endBytes)
		}
		line = append(line, chunk...)
		if err != bufio.ErrBufferFull {
			return line, err
		}
	}
}
