package relay

import (
	"math"
	"sync"
)

// A counter only grows, and can be waited for. The zero value is ready.
type counter struct {
	mutex sync.Mutex
	count int64
	grown chan struct{}
}

func (c *counter) add(n int64) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.count += min(n, math.MaxInt64-c.count)
	if c.grown != nil {
		close(c.grown)
		c.grown = nil
	}
}

// finish ends every wait.
func (c *counter) finish() { c.add(math.MaxInt64) }

// await returns once the count has reached n, or cancel is closed.
func (c *counter) await(n int64, cancel <-chan struct{}) {
	for {
		c.mutex.Lock()
		if c.grown == nil {
			c.grown = make(chan struct{})
		}
		reached, grown := c.count >= n, c.grown
		c.mutex.Unlock()
		if reached {
			return
		}
		select {
		case <-grown:
		case <-cancel:
			return
		}
	}
}
