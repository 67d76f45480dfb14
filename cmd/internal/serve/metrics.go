package serve

import (
	"cmp"
	"math"
	"net/http"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
)

const (
	sampleEvery = 5 * time.Second
	maxSamples  = int(time.Hour / sampleEvery)
)

// A history is a sandbox's latest samples, oldest first.
type history struct {
	mutex   sync.Mutex
	samples []sample
}

type sample struct {
	pool.Metrics
	cpuPercent float64
}

func (b *box) cpuCount() int { return cmp.Or(int(math.Ceil(b.Limits.CPUs)), runtime.NumCPU()) }

func (b *box) sampleUntilEnd() {
	for tick := time.Tick(sampleEvery); ; {
		select {
		case <-b.Done():
			return
		case <-tick:
			_, _ = b.sample() // a client that asks gets the error of its own sample
		}
	}
}

// sample adds to the history, at most once a second, and returns it.
func (b *box) sample() ([]sample, error) {
	h := &b.history
	h.mutex.Lock()
	defer h.mutex.Unlock()
	last := pool.Metrics{At: b.Started}
	if len(h.samples) > 0 {
		if last = h.samples[len(h.samples)-1].Metrics; time.Since(last.At) < time.Second || b.Paused() {
			return h.samples, nil
		}
	}
	now, err := b.Metrics()
	if err != nil {
		return nil, err
	}
	share := float64(now.CPUTime-last.CPUTime) / float64(max(now.At.Sub(last.At), 1)) / float64(b.cpuCount())
	h.samples = append(h.samples[max(len(h.samples)+1-maxSamples, 0):], sample{now, math.Round(min(max(share, 0), 1)*1e4) / 100})
	return h.samples, nil
}

func listMetrics(w http.ResponseWriter, r *http.Request, b *box) error {
	query := r.URL.Query()
	start, startErr := strconv.ParseInt(cmp.Or(query.Get("start"), "0"), 10, 64)
	end, endErr := strconv.ParseInt(cmp.Or(query.Get("end"), strconv.Itoa(math.MaxInt)), 10, 64)
	if startErr != nil || endErr != nil {
		return invalid("start and end must be whole Unix seconds")
	}
	samples, err := b.sample()
	if err != nil {
		return err
	}
	metrics := []object{}
	for _, m := range samples {
		if at := m.At.Unix(); start <= at && at <= end {
			metrics = append(metrics, object{"timestamp": m.At.UTC(), "timestampUnix": at, "cpuCount": b.cpuCount(), "cpuUsedPct": m.cpuPercent,
				"memUsed": m.MemoryBytes, "memCache": m.CacheBytes, "memTotal": b.Limits.MemoryBytes, "diskUsed": m.DiskBytes, "diskTotal": b.Limits.DiskBytes})
		}
	}
	return reply(w, http.StatusOK, metrics)
}
