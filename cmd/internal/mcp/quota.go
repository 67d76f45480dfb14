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

// A keptQuota limits the changes kept from all of a server's sandboxes to one
// --disk. Without it, a client could fill the host's disk by calling reset.
type keptQuota struct {
	mutex sync.Mutex
	// limit is 0 where it is lifted.
	limit, total int64
	bytes        map[string]int64 // by ID
}

func (q *keptQuota) add(result *nsjail.Result) {
	size := kept.Bytes(result.ID)
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.limit = result.Limits.DiskBytes
	if q.limit > 0 {
		q.bytes[result.ID], q.total = size, q.total+size
	}
}

// checkSpace refuses another sandbox while the kept changes are at the limit.
func (q *keptQuota) checkSpace() error {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.limit == 0 || q.total < q.limit {
		return nil
	}
	// A person may have applied or discarded some since.
	q.total = 0
	for id := range q.bytes {
		q.bytes[id] = kept.Bytes(id)
		q.total += q.bytes[id]
	}
	maps.DeleteFunc(q.bytes, func(_ string, size int64) bool { return size == 0 })
	if q.total < q.limit {
		return nil
	}
	const maxNamedRuns = 5 // keeps the refusal to a readable line
	ids := slices.SortedFunc(maps.Keys(q.bytes), func(a, b string) int { return cmp.Compare(q.bytes[b], q.bytes[a]) })
	return fmt.Errorf("no new sandbox can start, because the changes kept from earlier ones have reached the --disk limit of %s. None is lost. "+
		"Ask the user to run jailctl apply ID or jailctl discard ID, and then call again. The IDs, largest first: %s",
		flags.FormatSize(q.limit), strings.Join(ids[:min(len(ids), maxNamedRuns)], ", "))
}
