package serve

import (
	"strings"
	"sync"
	"time"
)

// withoutRepeats says a message at most once an hour, since every sandbox brings the same warnings.
func withoutRepeats(say func(string)) func(string) {
	const maxRemembered = 256
	var mutex sync.Mutex
	said := map[string]time.Time{}
	return func(message string) {
		mutex.Lock()
		fresh := time.Since(said[message]) > time.Hour
		if fresh {
			if len(said) == maxRemembered {
				clear(said)
			}
			said[message] = time.Now()
		}
		mutex.Unlock()
		if fresh {
			say(message)
		}
	}
}

// A sayWriter passes on net/http's messages, but not failed handshakes, with which anyone could flood the operator.
type sayWriter func(string)

func (say sayWriter) Write(line []byte) (int, error) {
	if text := strings.TrimSpace(string(line)); !strings.HasPrefix(text, "http: TLS handshake error") {
		say(text)
	}
	return len(line), nil
}
