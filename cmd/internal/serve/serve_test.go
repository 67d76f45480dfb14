package serve

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/jail/jail/nsjail/snapshot"
)

// wantRefusal checks that an error, if there is one, blames the client.
func wantRefusal(t *testing.T, err error) {
	t.Helper()
	if known, is := errors.AsType[*refusal](err); err != nil && (!is || known.Status/100 != 4) {
		t.Errorf("%#v is no refusal", err)
	}
}

func TestAListenerThatStopsReadingIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled, slow := newListener(), newListener()
		p := &process{listeners: map[*listener]bool{stalled: true, slow: true}}
		go func() {
			for i := range 100 {
				p.broadcast(chunk{"stdout", []byte{byte(i)}})
			}
		}()
		for i := range 100 {
			time.Sleep(maxStall - time.Second)
			if got := <-slow.chunks; got.data[0] != byte(i) {
				t.Fatalf("chunk %d is %v", i, got)
			}
		}
		if len(stalled.chunks) != maxUnreadChunks || stalled.dropped == nil || slow.dropped != nil {
			t.Errorf("%d chunks are unread, and the errors are %v and %v", len(stalled.chunks), stalled.dropped, slow.dropped)
		}
	})
}

func TestAWatcherKeepsItsFirstEventsAndThenStops(t *testing.T) {
	w, added := &watcher{}, 0
	for added <= maxUnreadEvents && w.add(object{}, nil) {
		added++
	}
	if events, err := w.take(); added != maxUnreadEvents || len(events) != added || err == nil {
		t.Errorf("added %d, and took %d and %v", added, len(events), err)
	}
}

func TestAQuotaRefusesUntilReleased(t *testing.T) {
	q := newQuota(1, "calls")
	first, second := q.take(), q.take()
	q.release()
	if third := q.take(); first != nil || second == nil || third != nil {
		t.Errorf("got %v, %v and %v", first, second, third)
	}
}

func TestAWarningIsNotRepeatedForEachSandbox(t *testing.T) {
	var said []string
	say := withoutRepeats(func(message string) { said = append(said, message) })
	for _, message := range []string{"a", "b", "a"} {
		say(message)
	}
	if !slices.Equal(said, []string{"a", "b"}) {
		t.Errorf("said %q", said)
	}
}

func TestPagingSkipsNothingWhenAnItemGoes(t *testing.T) {
	var seen []object
	var rows []row
	for i, id := range []string{"c", "b", "a"} {
		rows = append(rows, newRow(time.Unix(int64(9-i), 0), id, object{"id": id}))
	}
	for query := (url.Values{"limit": {"1"}}); len(rows) > 0; rows = rows[1:] {
		var page []object
		recorder := httptest.NewRecorder()
		if err := errors.Join(replyPage(recorder, query, slices.Clone(rows)), json.Unmarshal(recorder.Body.Bytes(), &page)); err != nil {
			t.Fatal(err)
		}
		seen = append(seen, page...)
		query.Set("nextToken", recorder.Header().Get("X-Next-Token"))
	}
	if want := []object{{"id": "c"}, {"id": "b"}, {"id": "a"}}; !reflect.DeepEqual(seen, want) {
		t.Errorf("got %v", seen)
	}
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x2b" + `{"process":{"cmd":"a","envs":{"HOME":"b"}}}`))
	f.Add([]byte("\x00\xff\xff\xff\xff{}"))
	f.Add([]byte("\x01\x00\x00\x00\x02{}"))
	f.Add([]byte("\x00\x00\x00\x00\x09{}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var request startRequest
		err := readFrame(bytes.NewReader(data), &request)
		if len(data) > 0 {
			wantRefusal(t, err)
		}
		variables, err := assignments(request.Process.Envs)
		wantRefusal(t, err)
		for _, variable := range variables {
			if name, value, has := strings.Cut(variable, "="); !has || name == "" || request.Process.Envs[name] != value {
				t.Errorf("%q is not one of %q", variable, request.Process.Envs)
			}
		}
	})
}

func FuzzTarget(f *testing.F) {
	for _, host := range []string{"80-abc.sbx.localhost:1", "localhost.example", "[::1]:80", "1-a.box.example.", "xbox.example", "[::1%25a.example]", ""} {
		f.Add(host, "abc", "49983")
	}
	f.Fuzz(func(t *testing.T, host, id, port string) {
		_, err := targetOf(&http.Request{Host: host, Header: http.Header{idHeader: {id}, portHeader: {port}}}, []string{"localhost", "box.example"})
		wantRefusal(t, err)
		if err == nil && !matches(`(?is)(^|[.\[])(localhost|box\.example)\.?\]?(:\d*)?$|^\[?[\d.]+\]?(:\d*)?$|:.*:`, host) {
			t.Errorf("a page at %q could call", host)
		}
	})
}

func FuzzUpload(f *testing.F) {
	const part = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a/b\"\r\n\r\ntext\r\n"
	f.Add(part+part+"--b--\r\n", "")
	f.Add(part+part+"--b--\r\n", "signed")
	f.Add(part, "")
	f.Fuzz(func(t *testing.T, body, queryPath string) {
		files := 0
		err := eachFile(strings.NewReader(body), "multipart/form-data; boundary=b", queryPath, func(path string, content io.Reader) error {
			if files++; path == "" || queryPath != "" && (path != queryPath || files > 1) {
				t.Errorf("file %d went to %q", files, path)
			}
			_, err := io.Copy(io.Discard, content)
			return err
		})
		if wantRefusal(t, err); err == nil && files == 0 {
			t.Error("an upload of nothing succeeded")
		}
	})
}

func FuzzCreate(f *testing.F) {
	f.Add(`{"timeout":1e300}`)
	f.Add("\ufeff" + `{"timeout":0,"allow_internet_access":false,"network":{"denyOut":["10.0.0.0/8"],"maskRequestHost":"a:${PORT}"}}`)
	f.Add(`{"network":{"maskRequestHost":"a\r\nb: c"}}`)
	f.Fuzz(func(t *testing.T, body string) {
		var request createRequest
		wantRefusal(t, decode([]byte(body), &request))
		chosen, rules, err := (&server{Config: Config{MaxLifetime: time.Hour}}).check(request)
		if wantRefusal(t, err); err != nil {
			return
		}
		spec := chosen.spec(rules)
		if spec.Lifetime <= 0 || spec.Lifetime > time.Hour || strings.ContainsAny(chosen.ingress.MaskRequestHost, " \r\n") ||
			isFalse(request.Internet) && !slices.Contains(spec.Network.Deny, "0.0.0.0/0") {
			t.Errorf("got %+v and %+v", chosen, spec)
		}
	})
}

func FuzzSnapshotID(f *testing.F) {
	for _, name := range []string{"a", "serve/a:b", "other/a", "../a", "serve/serve/a", "a:b:c", "a\n"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, given string) {
		id := snapshotID("serve", given)
		if name, ours := strings.CutPrefix(id, "serve/"); id != "" && (!ours || strings.Contains(name, "/") || snapshot.CheckName(id) != nil || snapshotID("serve", id) != id) {
			t.Errorf("%q gave %q", given, id)
		}
	})
}

func FuzzMetadataFilter(f *testing.F) {
	f.Add("a b&", "100% =+é")
	f.Fuzz(func(t *testing.T, name, value string) {
		got, err := parseFilter(url.Values{"metadata": {url.Values{url.PathEscape(name): {url.PathEscape(value)}}.Encode()}})
		if err != nil || !reflect.DeepEqual(got.metadata, map[string]string{name: value}) {
			t.Errorf("got %q and %v", got.metadata, err)
		}
		_, err = parseFilter(url.Values{"metadata": {name}, "state": {value}})
		wantRefusal(t, err)
	})
}

func FuzzEscape(f *testing.F) {
	f.Add("é😀\\\u2028\"")
	f.Fuzz(func(t *testing.T, text string) {
		encoded, _ := json.Marshal(text)
		escaped := escapeNonASCII(encoded)
		var decoded string
		if err := json.Unmarshal(escaped, &decoded); err != nil || utf8.RuneCount(escaped) != len(escaped) || decoded != string([]rune(text)) {
			t.Errorf("%q became %s: %v", text, escaped, err)
		}
	})
}
