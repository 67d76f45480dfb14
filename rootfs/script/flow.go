package script

import (
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A Label is a step that does nothing, for others to go to.
type Label Addr

// Label returns one that [Script.Mark] is yet to place.
func (s *Script) Label() Label {
	at := s.newStep(compute)
	s.putArgs(at, at, 0, 0, 0, at+Addr(resultAt))
	return Label(at)
}

func (s *Script) Mark(l Label) { s.link(Addr(l)) }

// Here returns a label that is placed at once.
func (s *Script) Here() Label {
	l := s.Label()
	s.Mark(l)
	return l
}

func (s *Script) Goto(l Label) {
	s.Mark(l)
	s.last = 0
}

// GotoAt goes to the label whose [Addr] a variable holds.
func (s *Script) GotoAt(variable Word) {
	l := s.Label()
	s.Set(Addr(l).Word(nextAt), variable)
	s.Goto(l)
}

// Aside adds steps that only a jump to the returned label reaches.
func (s *Script) Aside(steps func()) Label {
	defer func(last Addr, h handler) { s.last, s.handler = last, h }(s.last, s.handler)
	s.last = 0
	l := s.Here()
	steps()
	return l
}

// A Test holds if a word is in a range.
type Test struct {
	word      Word
	low, span uintptr
}

const maxErrno = 4095

func (w Word) Between(low, high int) Test { return Test{w, uintptr(low), uintptr(high - low)} }
func (w Word) Is(value int) Test          { return w.Between(value, value) }
func (w Word) IsNot(value int) Test       { return w.Is(value).Not() }
func (w Word) Positive() Test             { return w.Between(1, math.MaxInt) }
func (w Word) Has(bits uintptr) Test      { return w.And(bits).IsNot(0) }

// Failed and FailedWith test the result of a system call.
func (w Word) Failed() Test                     { return w.Between(-maxErrno, -1) }
func (w Word) FailedWith(errno unix.Errno) Test { return w.Is(-int(errno)) }

func (t Test) Not() Test { return Test{t.word, t.low + t.span + 1, -t.span - 2} }

// Jump goes to a label if a test holds.
func (s *Script) Jump(t Test, to Label) {
	at := s.newStep(compute)
	s.putArgs(at, t.word.at, ^t.word.ignore, 1, 0, at+Addr(resultAt))
	s.link(at)
	s.branch(t.low, t.span, to)
}

func (s *Script) If(t Test, then func()) {
	end := s.Label()
	s.Jump(t.Not(), end)
	then()
	s.Mark(end)
}

// Each runs body for each row of a table. The rows are of one length, and hold no Word or file.
func (s *Script) Each(rows []Struct, body func(row []Word)) {
	if len(rows) == 0 {
		return
	}
	pointer, left, row := s.Var(), s.Var(), make([]Word, len(rows[0]))
	s.Set(pointer, slices.Concat(rows...))
	s.Set(left, len(rows))
	again := s.Here()
	for i := range row {
		row[i] = s.Load(pointer, i*wordBytes)
	}
	body(row)
	s.Add(pointer, len(row)*wordBytes)
	s.Add(left, -1)
	s.Jump(left.IsNot(0), again)
}

// Clone adds a clone or clone3 call, whose child goes to a label. If the two share memory,
// both write the result, so it is to be trusted only where there turns out to be no child.
func (s *Script) Clone(child Label, trap uintptr, args ...any) (result Word) {
	result = s.Try(trap, args...)
	s.branch(0, 0, child)
	return result
}

func (s *Script) Close(fd Word) { s.Try(unix.SYS_CLOSE, fd) }

func (s *Script) Exit(status int) {
	s.Try(unix.SYS_EXIT_GROUP, status)
	s.Try(compute) // if a filter refuses that, crash by reading address 0
}

// An Explain makes the error of a step that failed, from its errno.
type Explain func(errno error) error

type reason struct {
	step    Addr
	explain Explain
}

// A handler is where a failure leads. It is noted at entry, and dealt with at noted.
type handler struct{ entry, noted Label }

// OnFailure has the steps that are added from now on go to handle if they fail.
func (s *Script) OnFailure(handle func()) {
	var noted Label
	entry := s.Aside(func() {
		from := s.last.Word(fromAt)
		s.Set(s.failure.Word(wordBytes), s.Load(from, int(resultAt)))
		s.Set(s.failure.Word(0), from)
		noted = s.Here()
		handle()
	})
	s.handler = handler{entry, noted}
}

// Call adds a system call that must succeed.
func (s *Script) Call(explain Explain, trap uintptr, args ...any) (result Word) {
	result = s.Try(trap, args...)
	failed := result.Failed()
	s.branch(failed.low, failed.span, s.handler.entry)
	s.reasons = append(s.reasons, reason{s.last, explain})
	return result
}

// FailIf fails the script if a test holds. explain gets the test's word as the errno.
func (s *Script) FailIf(t Test, explain Explain) {
	s.Jump(t, s.handler.entry)
	s.reasons = append(s.reasons, reason{s.last, explain})
}

// FailIfChildDid fails the script if a child that shared its memory has failed.
func (s *Script) FailIfChildDid() { s.Jump(s.failure.Word(0).IsNot(0), s.handler.noted) }

// Err is the error of the step that failed, if one has. Another process may
// have named the step, so it need not be in the script.
func (s *Script) Err() error {
	at, errno := s.Value(s.failure.Word(0)), unix.Errno(-s.Value(s.failure.Word(wordBytes)))
	if at == 0 {
		return nil
	}
	for _, r := range s.reasons {
		if int(s.base)+int(r.step) == at {
			return r.explain(errno)
		}
	}
	return os.NewSyscallError("make a call", errno)
}
