package option_test

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/option"
)

func TestEveryPolicyFieldHasOneCompleteRow(t *testing.T) {
	types := map[option.Kind]any{
		option.Switch: false, option.Text: "", option.Texts: []string{}, option.Packages: []string{},
		option.Shares: []nsjail.Share{}, option.Layers: []nsjail.Layer{}, option.Size: int64(0), option.Bytes: int64(0),
		option.Duration: time.Second, option.CPUs: 0.5, option.Count: 0, option.Files: map[string]string{},
	}
	policy := reflect.TypeFor[nsjail.Policy]()
	for field := range policy.Fields() {
		i := slices.IndexFunc(option.Table, func(o option.Option) bool { return o.Field == field.Name })
		if i < 0 {
			t.Errorf("Policy.%s has no row in option.Table", field.Name)
		} else if o := option.Table[i]; o.Name == "" || o.Needs == 0 || o.Log == 0 || reflect.TypeOf(types[o.Kind]) != field.Type {
			t.Errorf("the row of Policy.%s needs a Name, Needs, Log, and the Kind of a %v: %+v", field.Name, field.Type, o)
		}
	}
	if len(option.Table) != policy.NumField() {
		t.Errorf("%d rows for %d fields", len(option.Table), policy.NumField())
	}
}

func TestUnsupported(t *testing.T) {
	for _, c := range []struct {
		policy  nsjail.Policy
		offered option.Features
		want    string
	}{
		{nsjail.Policy{}, 0, ""},
		{nsjail.Policy{Isolation: "native", AllowHosts: []string{}}, 0, ""},
		{nsjail.Policy{Keep: true}, 0, "keep"},
		{nsjail.Policy{Keep: true, Isolation: "wasm"}, option.Basics, "isolation"},
		{nsjail.Policy{Trace: true, Publish: []string{"80"}, OutDir: "x"}, option.Basics, "out"},
		{nsjail.Policy{Trace: true, Publish: []string{"80"}}, option.Trace | option.Network, ""},
	} {
		got := ""
		if o := option.Unsupported(&c.policy, c.offered); o != nil {
			got = o.Name
		}
		if got != c.want {
			t.Errorf("%+v with features %b: refused %q, want %q", c.policy, c.offered, got, c.want)
		}
	}
}

func TestEachPathSkipsKeywordsAndBareNames(t *testing.T) {
	policy := nsjail.Policy{
		ReadOnly: []nsjail.Share{{Source: "a", Target: "t"}}, Tools: []string{"go", "bin/go"},
		Audit: "off", Seccomp: "p.json", Dir: "d",
	}
	option.EachPath(&policy, func(_ *option.Option, name *string) { *name = "/" + *name })
	want := nsjail.Policy{
		ReadOnly: []nsjail.Share{{Source: "/a", Target: "t"}}, Tools: []string{"go", "/bin/go"},
		Audit: "off", Seccomp: "/p.json", Dir: "d",
	}
	if !reflect.DeepEqual(policy, want) {
		t.Errorf("got %+v", policy)
	}
}

func TestLower(t *testing.T) {
	for _, c := range []struct {
		asked, ceiling, limit int
		ok                    bool
	}{
		{0, 5, 5, true}, {0, 0, 0, true}, {3, 5, 3, true}, {5, 5, 5, true}, {3, 0, 3, true},
		{6, 5, 5, false}, {option.Unlimited, 5, 5, false}, {option.Unlimited, 0, 0, true},
	} {
		if limit, ok := option.Lower(c.asked, c.ceiling); limit != c.limit || ok != c.ok {
			t.Errorf("Lower(%d, %d) = %d, %v; want %d, %v", c.asked, c.ceiling, limit, ok, c.limit, c.ok)
		}
	}
}
