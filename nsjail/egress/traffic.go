package egress

import (
	"net"
	"sync"
	"time"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A trafficCounter sends byte counts to the supervisor in batches.
type trafficCounter struct {
	send    func(*wire.GatewayEvent)
	mutex   sync.Mutex
	pending map[flowKey]*wire.Connection
}

// A flowKey is what traffic is counted by.
type flowKey struct {
	netrule.Target
	inbound bool
}

// opened counts a connection, or the failure to make one.
func (c *trafficCounter) opened(flow flowKey, err error) {
	traffic := &wire.Connection{Host: flow.Host, Port: int(flow.Port), Inbound: flow.inbound, Count: 1}
	if err != nil {
		traffic.Error = err.Error()
	}
	c.send(&wire.GatewayEvent{Traffic: traffic})
}

// moved counts bytes, as the sandbox sent or received them. Call it before passing
// them on: a command may end, and its result be made, as soon as they arrive.
// A splice cannot be counted first, so awaitBursts waits for it.
func (c *trafficCounter) moved(flow flowKey, sent, received int64) {
	const flushDelay = 20 * time.Millisecond // how long counts gather before the supervisor gets them
	if sent+received == 0 {
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.pending == nil {
		c.pending = map[flowKey]*wire.Connection{}
		time.AfterFunc(flushDelay, c.flush)
	}
	if c.pending[flow] == nil {
		c.pending[flow] = &wire.Connection{Host: flow.Host, Port: int(flow.Port), Inbound: flow.inbound}
	}
	c.pending[flow].SentBytes += sent
	c.pending[flow].ReceivedBytes += received
}

func (c *trafficCounter) flush() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, traffic := range c.pending {
		c.send(&wire.GatewayEvent{Traffic: traffic})
	}
	c.pending = nil
}

// A metered connection leads outside. It counts its bytes, and fails once none has moved for idle.
type metered struct {
	net.Conn
	traffic *trafficCounter
	flow    flowKey
	idle    time.Duration
}

// meter records the outcome of dialling target for net/http, and counts the connection's bytes.
func (g *gateway) meter(target netrule.Target, conn net.Conn, err error) (net.Conn, error) {
	g.record(target, err)
	if err != nil {
		return nil, err
	}
	return &metered{conn, &g.traffic, flowKey{Target: target}, g.idle}, nil
}

func (m *metered) Read(data []byte) (int, error) {
	_ = m.SetDeadline(time.Now().Add(m.idle))
	n, err := m.Conn.Read(data)
	m.traffic.moved(m.flow, 0, int64(n))
	return n, err
}

func (m *metered) Write(data []byte) (int, error) {
	_ = m.SetDeadline(time.Now().Add(m.idle))
	m.traffic.moved(m.flow, int64(len(data)), 0)
	return m.Conn.Write(data)
}
