package sandbox

import (
	"fmt"
	"slices"
	"testing"

	"github.com/jail/jail/nsjail/internal/wire"
)

func TestASessionAndItsCommandsShareDenials(t *testing.T) {
	session := new(Recorder)
	first, detach := session.ForCommand()
	second, _ := session.ForCommand()
	first.Deny(wire.Denial{What: "the first's"})
	session.Deny(wire.Denial{What: "the gateway's"})
	detach()
	session.Deny(wire.Denial{What: "too late for the first"})
	first.Deny(wire.Denial{What: "a background process's"})
	for _, c := range []struct {
		recorder *Recorder
		want     []string
	}{
		{session, []string{"the first's", "the gateway's", "too late for the first", "a background process's"}},
		{first, []string{"the first's", "the gateway's", "a background process's"}},
		{second, []string{"the gateway's", "too late for the first"}},
	} {
		var got []string
		for _, denial := range c.recorder.Record().Denials {
			got = append(got, denial.What)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestListsAreBoundedAndLoseNoCount(t *testing.T) {
	r := new(Recorder)
	for i := range 1000 {
		r.Deny(wire.Denial{Kind: "network", What: fmt.Sprint(i % 500), Hint: "--allow-host"})
		r.Connect(wire.Connection{Host: "host", Port: i%500 + 1, Count: 1, SentBytes: 10})
	}
	record := r.Record()
	const others = 2 * (500 - 256)
	if got := record.Denials; len(got) != 257 || got[0].Count != 2 || got[256] != (wire.Denial{Kind: "network", What: "(others)", Count: others}) {
		t.Errorf("%d denials, from %+v to %+v", len(got), got[0], got[len(got)-1])
	}
	if got := record.Connections; len(got) != 257 || got[0].SentBytes != 20 || got[256] != (wire.Connection{Host: "(others)", Count: others, SentBytes: 10 * others}) {
		t.Errorf("%d connections, from %+v to %+v", len(got), got[0], got[len(got)-1])
	}
}

func TestAGapIsListedOnce(t *testing.T) {
	var r Recorder
	r.Unconfine("a", "b")
	r.Unconfine("b", "c")
	if got := r.Record().Unconfined; !slices.Equal(got, []string{"a", "b", "c"}) {
		t.Errorf("got %q", got)
	}
}
