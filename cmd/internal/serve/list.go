package serve

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A row is an item of a listing. Its position sorts by age, and is the token of the page that starts with it.
type row struct {
	position string
	item     object
}

func newRow(made time.Time, id string, item object) row {
	return row{fmt.Sprintf("%020d-%x", made.UnixNano(), id), item}
}

// replyPage pages by position and not by count, so that nothing is skipped when an earlier item goes.
func replyPage(w http.ResponseWriter, query url.Values, rows []row) error {
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	direction := map[string]int{"": -1, "desc": -1, "asc": 1}[query.Get("order")]
	token := query.Get("nextToken")
	switch {
	case err != nil || limit < 1:
		return invalid("the limit must be a number above 0")
	case direction == 0:
		return invalid("the order must be asc or desc")
	case token != "" && !matches(`^[0-9]{20}-[0-9a-f]+$`, token):
		return invalid("the nextToken is not one that a listing gave")
	}
	rows = slices.DeleteFunc(rows, func(r row) bool { return token != "" && direction*cmp.Compare(r.position, token) < 0 })
	slices.SortFunc(rows, func(a, b row) int { return direction * cmp.Compare(a.position, b.position) })
	if len(rows) > limit {
		w.Header().Set("X-Next-Token", rows[limit].position)
		rows = rows[:limit]
	}
	items := make([]object, len(rows))
	for i, r := range rows {
		items[i] = r.item
	}
	return reply(w, http.StatusOK, items)
}

// A filter picks sandboxes. Its zero value picks all.
type filter struct {
	metadata map[string]string
	states   []string
	template string
	since    time.Time
}

func parseFilter(query url.Values) (f filter, err error) {
	f = filter{metadata: map[string]string{}, template: query.Get("template")}
	// The SDKs escape each name and value, write them as a query, and send that as one value.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	if err != nil {
		return f, malformed("the metadata filter", err)
	}
	for escaped := range pairs {
		name, nameErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(pairs.Get(escaped))
		if err := cmp.Or(nameErr, valueErr); err != nil {
			return f, malformed("the metadata filter", err)
		}
		f.metadata[name] = value
	}
	f.states = strings.FieldsFunc(strings.Join(query["state"], ","), func(c rune) bool { return c == ',' })
	if slices.ContainsFunc(f.states, func(state string) bool { return state != "running" && state != "paused" }) {
		return f, invalid("a state must be running or paused")
	}
	if text := query.Get("startedAfter"); text != "" {
		if f.since, err = time.Parse(time.RFC3339, text); err != nil {
			return f, invalid("startedAfter must be a time such as 2006-01-02T15:04:05Z")
		}
	}
	return f, nil
}

func (f filter) picks(b *box) bool {
	for name, wanted := range f.metadata {
		if value, has := b.metadata[name]; !has || value != wanted {
			return false
		}
	}
	return (len(f.states) == 0 || slices.Contains(f.states, b.state())) && (f.template == "" || f.template == b.templateID) && !b.started().Before(f.since)
}

func (s *server) list(w http.ResponseWriter, r *http.Request) error {
	f, err := parseFilter(r.URL.Query())
	if err != nil {
		return err
	}
	var rows []row
	for _, b := range s.all() {
		if f.picks(b) {
			rows = append(rows, newRow(b.Started, b.ID, s.detail(b)))
		}
	}
	return replyPage(w, r.URL.Query(), rows)
}
