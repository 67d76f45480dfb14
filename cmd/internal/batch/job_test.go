package batch

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func TestLimitsInEverySpelling(t *testing.T) {
	for _, fields := range []string{
		`"timeout": 1.5, "memory": "64M"`, `"timeout": "1.5", "memory": 67108864`,
		`"timeout": "1500ms", "memory": "64 MiB", "stdin": null`, `"timeout": 15e-1, "memory": 6.7108864e7`,
	} {
		job := Parse(1, []byte(`{"argv": ["true"], `+fields+`}`))
		if job.Err != nil || job.timeout != 1500*time.Millisecond || job.memory != 64<<20 {
			t.Errorf("%s: got %v, %d, %v", fields, job.timeout, job.memory, job.Err)
		}
	}
}

func TestBadJobsNameTheirFault(t *testing.T) {
	for line, want := range map[string]string{
		`[]`:                                              "not a JSON object",
		`null`:                                            "not a JSON object",
		`{"argv": ["a"]} {}`:                              "not JSON",
		`{"argv": "ls -l"}`:                               "list of strings",
		`{"argv": ["a", null]}`:                           "list of strings",
		`{"argv": []}`:                                    "missing or empty",
		`{"argv": ["a"], "id": {}}`:                       "string or a number",
		`{"argv": ["a"], "timeot": 1}`:                    `did you mean "timeout"`,
		`{"argv": ["a"], "timeout": -1}`:                  "not a duration",
		`{"argv": ["a"], "memory": 256}`:                  "needs a unit",
		`{"argv": ["a"], "files": []}`:                    "names and texts",
		`{"argv": ["a"], "env": ["HOME"]}`:                "names and strings",
		`{"argv": ["a"], "env": {"N": 1}}`:                "names and strings",
		`{"argv": ["a"], "env": {"HOME": null}}`:          "no value",
		`{"argv": ["a"], "env": {"A=B": ""}}`:             "has no =",
		`{"argv": ["a"], "outputs": "yes"}`:               "true or false",
		`{"argv": ["a"], "cpu_time": "x"}`:                "not a duration",
		`{"argv": ["a"], "--truncate": true}`:             "no field",
		`{"argv": ["a"], "files_base64": {"f": "-_"}}`:    "standard alphabet",
		`{"files": {"f": ""}, "files_base64": {"f": ""}}`: "in both",
		"{\"argv\": [\"caf\xe9\"]}":                       "not UTF-8",
		strings.Repeat("[", 100_000):                      "not JSON",
	} {
		if err := Parse(1, []byte(line)).Err; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", line, err, want)
		}
	}
}

func FuzzReadJobs(f *testing.F) {
	f.Add("\ufeff{\"id\": 1, \"argv\": [\"a\"], \"timeout\": 1, \"memory\": \"1G\"}\r\n\n{\"id\": \"b\", \"files\": {}}")
	f.Fuzz(func(t *testing.T, input string) {
		last := 0
		err := readJobs(strings.NewReader(input), func(job *Job) bool {
			if job.Line <= last || job.ID != nil && !json.Valid(job.ID) {
				t.Errorf("line %d after %d has the id %q", job.Line, last, job.ID)
			}
			if job.Err == nil && (len(job.argv) == 0 || job.timeout < 0 || job.memory < 0) {
				t.Errorf("accepted %+v", job)
			}
			last = job.Line
			return true
		})
		if err != nil {
			t.Error(err)
		}
	})
}
