package mcp

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/kept"
)

// maxNamedRuns keeps a refusal to a readable line.
const maxNamedRuns = 5

// A ledger holds what a server's ended sandboxes have kept to one --disk in
// all. Without it, a client could fill the host's disk by calling reset.
type ledger struct {
	mutex sync.Mutex
	// limit is 0 where it is lifted.
	limit, total int64
	bytes        map[string]int64 // by ID
}

func (l *ledger) add(result *nsjail.Result) {
	size := kept.Bytes(result.ID)
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.limit = result.Limits.DiskBytes; l.limit > 0 {
		l.bytes[result.ID], l.total = size, l.total+size
	}
}

// checkRoom refuses another sandbox while the kept changes are at the limit.
func (l *ledger) checkRoom() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.limit == 0 || l.total < l.limit {
		return nil
	}
	// A person may have applied or discarded some since.
	l.total = 0
	for id := range l.bytes {
		l.bytes[id] = kept.Bytes(id)
		l.total += l.bytes[id]
	}
	maps.DeleteFunc(l.bytes, func(_ string, size int64) bool { return size == 0 })
	if l.total < l.limit {
		return nil
	}
	ids := slices.SortedFunc(maps.Keys(l.bytes), func(a, b string) int { return cmp.Compare(l.bytes[b], l.bytes[a]) })
	return fmt.Errorf("no new sandbox can start, because the changes kept from earlier ones have reached the --disk limit of %s. None is lost. "+
		"Ask the user to run jailctl apply ID or jailctl discard ID, and then call again. The IDs, largest first: %s",
		flags.FormatSize(l.limit), strings.Join(ids[:min(len(ids), maxNamedRuns)], ", "))
}

func howToReview(id string) string {
	return "jailctl diff " + id + ", then jailctl apply " + id
}
