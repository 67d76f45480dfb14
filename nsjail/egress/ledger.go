package egress

import (
	"net"
	"sync"
	"time"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// ledgerDelay is how long byte counts gather before the supervisor gets them.
const ledgerDelay = 20 * time.Millisecond

// A ledger passes traffic figures to the supervisor, a few reads at a time.
type ledger struct {
	tell    func(*wire.GatewayEvent)
	mutex   sync.Mutex
	pending map[account]*wire.Traffic
}

// An account is one line of the ledger.
type account struct {
	netrule.Target
	inbound bool
}

// opened counts a connection, or the failure to make one.
func (l *ledger) opened(a account, err error) {
	traffic := &wire.Traffic{Target: a.Target, Inbound: a.inbound, Count: 1}
	if err != nil {
		traffic.Error = err.Error()
	}
	l.tell(&wire.GatewayEvent{Traffic: traffic})
}

// moved counts bytes, as the sandbox sent or received them.
func (l *ledger) moved(a account, sent, received int64) {
	if sent+received == 0 {
		return
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.pending == nil {
		l.pending = map[account]*wire.Traffic{}
		time.AfterFunc(ledgerDelay, l.flush)
	}
	if l.pending[a] == nil {
		l.pending[a] = &wire.Traffic{Target: a.Target, Inbound: a.inbound}
	}
	l.pending[a].Sent += sent
	l.pending[a].Received += received
}

func (l *ledger) flush() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, traffic := range l.pending {
		l.tell(&wire.GatewayEvent{Traffic: traffic})
	}
	l.pending = nil
}

// A metered connection leads outside. It counts its bytes, and fails once none has moved for idle.
type metered struct {
	net.Conn
	ledger  *ledger
	account account
	idle    time.Duration
}

func (m *metered) Read(data []byte) (int, error) {
	_ = m.SetDeadline(time.Now().Add(m.idle))
	n, err := m.Conn.Read(data)
	m.ledger.moved(m.account, 0, int64(n))
	return n, err
}

func (m *metered) Write(data []byte) (int, error) {
	_ = m.SetDeadline(time.Now().Add(m.idle))
	n, err := m.Conn.Write(data)
	m.ledger.moved(m.account, int64(n), 0)
	return n, err
}
