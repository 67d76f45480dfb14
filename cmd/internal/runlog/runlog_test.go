package runlog

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"
)

// The sample is a released format: add others beside it, and never change it.
const sample = "testdata/schema1.jsonl"

func TestSchema1(t *testing.T) {
	log, err := Read(sample)
	if err != nil || len(log.Runs) != 2 || log.Damaged+log.Newer != 0 {
		t.Fatalf("%+v, %v", log, err)
	}
	ended, lost := log.Runs[0], log.Runs[1]
	if ended.ExitCode != 2 || ended.Command[1] != "test" || ended.Inputs[0].Path != "/sandbox/data" ||
		ended.Ended.Sub(ended.Time) != 2*time.Second || ended.Denials[0].What != "mount" || ended.Omitted["changes"] != 5 {
		t.Errorf("%+v", ended)
	}
	if lost.Status != "lost" || lost.ExitCode != -1 || lost.Error != "" || lost.Limits.MemoryBytes != 2<<30 {
		t.Errorf("%+v", lost)
	}
	if _, err := Find(log.Runs, "0000"); err == nil {
		t.Error("an ambiguous ID was accepted")
	}
}

func TestEveryTearCostsOneRecord(t *testing.T) {
	text, _ := os.ReadFile(sample)
	lines := strings.SplitAfter(string(text), "\n")
	for cut := 1; cut < len(lines[2])-1; cut++ {
		var log Log
		err := log.add(strings.NewReader(lines[0]+lines[2][:cut]+lines[3]+`{"schema":2,"time":7}`), true)
		if err != nil || len(log.Runs) != 1 || log.Runs[0].ExitCode != 2 || log.Damaged != 1 || log.Newer != 1 {
			t.Fatalf("cut at %d: %+v, %v", cut, log, err)
		}
	}
}

func TestLongLinesAreReadWhole(t *testing.T) {
	for _, length := range []int{bufferBytes - 60, bufferBytes - 53, bufferBytes - 52, bufferBytes - 51, 3 * bufferBytes} {
		word := strings.Repeat("x", length)
		line := func(id string) string {
			return `{"schema":1,"event":"start","id":"` + id + `","command":["` + word + `"]}`
		}
		var log Log
		err := log.add(strings.NewReader(line("a")+"\n"+line("b")+"\n"+line("c")), true)
		if err != nil || len(log.Runs) != 3 || log.Damaged+log.TooLong != 0 || log.Runs[2].Command[0] != word {
			t.Errorf("%d bytes: %d runs, %d damaged, %d too long, %v", length, len(log.Runs), log.Damaged, log.TooLong, err)
		}
	}
}

func TestParseSince(t *testing.T) {
	now := time.Date(2030, 1, 31, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, age := range map[string]time.Duration{
		"90m": 90 * time.Minute, "1.5d": 36 * time.Hour, "30": 30 * time.Second, "2030-01-31": 12 * time.Hour,
		"2030-01-31 09:00": 3 * time.Hour, "2030-01-31T09:00:00Z": 2 * time.Hour,
	} {
		if since, err := ParseSince(text, now); err != nil || now.Sub(since) != age {
			t.Errorf("%s: %v, %v", text, since, err)
		}
	}
	for _, text := range []string{"", "-1h", "nand", "01/02/2030"} {
		if _, err := ParseSince(text, now); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzLog(f *testing.F) {
	text, _ := os.ReadFile(sample)
	f.Add(text)
	f.Fuzz(func(t *testing.T, text []byte) {
		var log Log
		if err := log.add(bytes.NewReader(text), true); err != nil {
			t.Fatal(err)
		}
		for _, run := range log.Runs {
			if _, err := json.Marshal(run.Result); err != nil || log.byID[run.ID] != run {
				t.Errorf("%+v, %v", run, err)
			}
		}
	})
}

func FuzzParseSince(f *testing.F) {
	f.Add("7d")
	f.Fuzz(func(t *testing.T, text string) {
		now := time.Now()
		if since, err := ParseSince(text, now); err == nil && !strings.Contains(text, "-") && since.After(now) {
			t.Errorf("the age %q lies ahead", text)
		}
	})
}
