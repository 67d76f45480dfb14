package manual

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/jail/jail/integration/internal/harness"
)

// closed makes a schema refuse the fields and values that it does not list,
// which the published one leaves open for later releases.
func closed(node any) any {
	object, ok := node.(map[string]any)
	if !ok {
		return node
	}
	for _, child := range object {
		closed(child)
	}
	if _, has := object["properties"]; has {
		object["additionalProperties"] = false
	}
	if values, has := object["examples"]; has {
		object["enum"] = values
	}
	return object
}

func TestRealResultsFitTheSchema(t *testing.T) {
	harness.Need(t, "curl", "perl")
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(read(t, "docs/result.schema.json")))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("result.json", closed(document)); err != nil {
		t.Fatal(err)
	}
	schema := compiler.MustCompile("result.json")
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(server.Close)

	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("PORT", server.URL[strings.LastIndex(server.URL, ":")+1:])
		results := c.Shell(`mkdir p; echo 1 >p/a
			$J --json true
			exits 143 $J --json sh -c 'printf "\377"; printf "\376" >&2; unshare -U true; kill $$'
			exits 124 $J --json -t 50ms sleep 30
			exits 137 $J --json --max-output 10 yes
			exits 137 $J --json -m 16M perl -e '$x = "x" x (128 << 20); sleep 30'
			$J --json --cow p --out o -C "$PWD/p" sh -c 'rm a; echo 2 >b; echo 3 >/out/c'
			$J --json --allow-host "localhost:$PORT" curl -s "http://localhost:$PORT/" http://other.test/
			$J --json --without namespaces true
			exits 125 $J --json -m lots true
			exits 127 $J --json no-such-program
			echo '{"id": "a", "argv": ["true"]}' | $JCTL batch`).Stdout
		if count := strings.Count(results, "\n"); count != 11 {
			t.Fatalf("%d results:\n%s", count, results)
		}
		for line := range strings.Lines(results) {
			result, err := jsonschema.UnmarshalJSON(strings.NewReader(line))
			if err == nil {
				err = schema.Validate(result)
			}
			if err != nil {
				t.Errorf("%v\n%s", err, line)
			}
		}
	})
}
