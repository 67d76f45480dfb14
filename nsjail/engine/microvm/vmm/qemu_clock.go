package vmm

import "time"

// counterKHz measures the host's time-stamp counter, which an emulated guest reads as its own.
func counterKHz() int {
	firstCount, first := readClocks()
	time.Sleep(5 * time.Millisecond)
	lastCount, last := readClocks()
	return int(float64(lastCount-firstCount) / last.Sub(first).Seconds() / 1000)
}

// readClocks keeps the closest of several readings, since one may be interrupted.
func readClocks() (count uint64, at time.Time) {
	closest := ^uint64(0)
	for range 16 {
		before, now, after := readCounter(), time.Now(), readCounter()
		if after-before < closest {
			closest, count, at = after-before, before, now
		}
	}
	return count, at
}
