package scan

import (
	"fmt"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"golang.org/x/sys/unix"
)

// Past these limits a file is reported as unscanned.
const (
	maxFileBytes = 4 << 20
	maxTokens    = 500_000  // of a file and the code embedded in it; each costs a parser some hundred bytes
	maxDepth     = 2000     // of a syntax tree
	maxEmbedding = 5        // code within a string within code
	maxTextBytes = 4096     // of a string whose value is followed
	maxExpansion = 64 << 20 // bytes that all uses of variables stand for

	// maxBrackets is far above maxDepth, since unpaired brackets in strings and comments count too.
	maxBrackets = 10 * maxDepth

	maxCPUTime     = 5 * time.Second
	maxMemoryBytes = 256 << 20
)

// A budget is what a file has spent, with the code embedded in it.
type budget struct{ tokens, expanded int }

// exceeded says which limit has been passed, if any.
func (b *budget) exceeded() error {
	switch {
	case b.expanded > maxExpansion:
		return fmt.Errorf("its variables expand to more than %d MiB; split it up", maxExpansion>>20)
	case b.tokens > maxTokens:
		return fmt.Errorf("it has more than %d words, symbols and lines; split it up", maxTokens)
	}
	return nil
}

// chargeExpansion counts one use of a variable that holds text, and reports whether the file is still within its budget.
func (b *budget) chargeExpansion(text string) bool {
	b.expanded += len(text)
	return b.expanded <= maxExpansion
}

// chargeCode counts the tokens of code before a parser sees it. It knows no language, and so cannot be misled about one.
func (b *budget) chargeCode(code string) error {
	line, open, inWord := 1, 0, false
	for i := 0; i < len(code) && b.tokens <= maxTokens; i++ {
		c := code[i]
		letter := c == '_' || c >= 0x80 || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
		if c != ' ' && c != '\t' && (!letter || !inWord) {
			b.tokens++
		}
		inWord = letter
		switch c {
		case '\n':
			line++
		case '(', '[', '{':
			open++
		case ')', ']', '}':
			open = max(open-1, 0)
		}
		if open > maxBrackets {
			return tooDeep(line)
		}
	}
	return b.exceeded()
}

// A nesting bounds the depth of a walk, since Go cannot recover from a stack overflow.
type nesting struct {
	depth int
	err   error
}

// descend reports whether another level is allowed. If so, the caller must ascend.
func (n *nesting) descend(line int) bool {
	if n.depth == maxDepth {
		n.err = tooDeep(line)
		return false
	}
	n.depth++
	return true
}

func (n *nesting) ascend() { n.depth-- }

// scanWatched is scan for a process that does nothing else. Some inputs within
// the budget cost a parser quadratic time or memory, and not every parser can be
// interrupted, so giveUp gets the reason and must end the process.
func (s *source) scanWatched(lang language, code string, giveUp func(reason string)) {
	debug.SetMemoryLimit(maxMemoryBytes / 2) // or garbage alone could reach the limit
	began := cpuTime()
	done := make(chan struct{})
	go func() {
		for tick := time.Tick(10 * time.Millisecond); ; {
			select {
			case <-done:
				return
			case <-tick:
			}
			if goMemory() > maxMemoryBytes {
				giveUp(fmt.Sprintf("it takes more than %d MiB of memory to scan; split it up", maxMemoryBytes>>20))
			} else if cpuTime()-began > maxCPUTime {
				giveUp(fmt.Sprintf("it takes more than %v to scan; split it up", maxCPUTime))
			}
		}
	}()
	s.scan(lang, code)
	done <- struct{}{}
}

// cpuTime is this process's, which unlike wall time does not grow with the host's load.
func cpuTime() time.Duration {
	var used unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &used)
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

// goMemory is what the Go runtime holds. The Python parser's C heap is left out: the budget
// bounds it, and malloc keeps it after a file is done, so it would count against the next.
func goMemory() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}
