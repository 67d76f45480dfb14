package backend

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/jail/jail/nsjail/internal/wire"
)

// Flush has a microVM's kernel send what programs have stored in mapped files, which it alone keeps in pages
// of its own. It must come before a freeze, and needs [Session.WhileOpen].
func (s *Session) Flush() error {
	if s.plan.Level != "microvm" || s.isCgroupFrozen() { // whoever froze it has flushed it
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), flushTimeout, errors.New("the guest did not write out its mapped files in time; try again"))
	defer cancel()
	return s.guest.ask(ctx, &wire.EngineOrder{Flush: true})
}

// flushTimeout is also the longest that a guest can put off a pause.
const flushTimeout = 10 * time.Second

func (s *Session) isCgroupFrozen() bool {
	folder, v2 := s.CgroupFolder("memory")
	if !v2 {
		return false
	}
	state, _ := os.ReadFile(folder + "/cgroup.freeze")
	return string(state) == "1\n"
}
