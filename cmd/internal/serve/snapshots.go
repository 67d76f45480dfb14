package serve

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/snapshot"
)

// snapshotID completes [TEAM/]NAME[:TAG], or returns "" if that is not its form. The ID is also the name in
// the store, so the team's prefix keeps clients from the snapshots that the operator saved for other uses.
func snapshotID(team, given string) string {
	name, tag, _ := strings.Cut(strings.TrimPrefix(given, team+"/"), ":")
	if tag = cmp.Or(tag, "default"); !isName(name) || !isName(tag) {
		return ""
	}
	return team + "/" + name + ":" + tag
}

// findSnapshot returns nil for one that clients may not use. Another server of the team may have taken it on another image.
func (s *server) findSnapshot(given string) *snapshot.Snapshot {
	found, err := snapshot.Find(snapshotID(s.Team, given))
	if err != nil || !s.offersImage(found.Image) {
		return nil
	}
	return found
}

func (s *server) snapshotIDs() ([]string, error) {
	store, err := snapshot.Store()
	if err != nil {
		return nil, err
	}
	names, err := store.Names()
	return slices.DeleteFunc(names, func(name string) bool { return snapshotID(s.Team, name) != name }), err
}

func describeSnapshot(id string) object { return object{"snapshotID": id, "names": []string{id}} }

func (s *server) saveSnapshot(w http.ResponseWriter, r *http.Request, b *box) error {
	var request struct{ Name string }
	if err := readJSON(r, maxControlBytes, &request); err != nil {
		return err
	}
	id := snapshotID(s.Team, cmp.Or(request.Name, newToken()[:20]))
	if _, taken := s.templates[request.Name]; taken {
		return refuse(http.StatusConflict, "%s is a template's name; choose another for the snapshot", request.Name)
	} else if id == "" {
		return invalid("%.200q cannot name a snapshot; write NAME or NAME:TAG, and for each %s", request.Name, nameRule)
	} else if other, err := snapshot.Find(id); err == nil && !s.offersImage(other.Image) {
		return refuse(http.StatusConflict, "%s names a snapshot of a root that this server does not offer; choose another name", id)
	} else if err := s.beginSaving(id); err != nil {
		return err
	}
	err := b.Snapshot(id)
	s.storing.Lock()
	delete(s.saving, id)
	if err == nil {
		s.sources[id] = b.ID
	}
	s.storing.Unlock()
	if err != nil {
		return err
	}
	return reply(w, http.StatusCreated, describeSnapshot(id))
}

// beginSaving counts a snapshot from now, so that many calls at once cannot pass the bound.
func (s *server) beginSaving(id string) error {
	s.storing.Lock()
	defer s.storing.Unlock()
	stored, err := s.snapshotIDs()
	if err != nil {
		return err
	} else if s.saving[id] {
		return refuse(http.StatusConflict, "the snapshot %s is being saved; try again when that is done", id)
	}
	maps.DeleteFunc(s.sources, func(id, _ string) bool { return !slices.Contains(stored, id) })
	after := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(append(stored, id), maps.Keys(s.saving)))))
	if len(after) > s.MaxSnapshots {
		return refuse(http.StatusTooManyRequests, "the server keeps at most %d snapshots; delete some, or have the operator raise --max-snapshots", s.MaxSnapshots)
	}
	s.saving[id] = true
	return nil
}

func (s *server) listSnapshots(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	ids, err := s.snapshotIDs()
	if err != nil {
		return err
	}
	s.storing.Lock()
	sources := maps.Clone(s.sources)
	s.storing.Unlock()
	var rows []row
	for _, id := range ids {
		if source := query.Get("sandboxID"); source != "" && source != sources[id] {
			continue
		}
		name := s.Team + "/" + strings.TrimPrefix(query.Get("name"), s.Team+"/")
		if query.Get("name") != "" && id != name && !strings.HasPrefix(id, name+":") {
			continue
		}
		if found := s.findSnapshot(id); found != nil {
			rows = append(rows, newRow(found.Created, id, describeSnapshot(id)))
		}
	}
	return replyPage(w, query, rows)
}

func (s *server) removeSnapshot(w http.ResponseWriter, r *http.Request) error {
	found := s.findSnapshot(r.PathValue("name"))
	if found == nil {
		return refuse(http.StatusNotFound, "the snapshot %.200q was not found", r.PathValue("name"))
	}
	return noContent(w, snapshot.Remove(found.Name))
}
