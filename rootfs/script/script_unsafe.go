package script

import (
	"encoding/binary"
	"os"
	"reflect"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Word is the variable at an offset from a.
func (a Addr) Word(offset uintptr) Word { return Word{at: a + Addr(offset)} }

func (w Word) Addr() Addr { return w.at }

// And is w with only the bits of mask, such as a field of a struct that is narrower than a word.
func (w Word) And(mask uintptr) Word { return Word{w.at, w.ignore | ^mask} }

// New returns a script for this process, whose walk ends at its first failure.
func New() *Script {
	s := new(Script)
	s.begin(8 << 10)
	// A child that the script forks shares this process's memory, where a Go signal handler must never run.
	mask := s.Var().Addr()
	s.Try(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, Struct{-1}, mask, wordBytes)
	s.end = s.Aside(func() { s.Try(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, mask, 0, wordBytes) })
	s.OnFailure(func() { s.Goto(s.end) })
	return s
}

func (s *Script) begin(capacity int) {
	s.memory = make([]byte, wordBytes, capacity) // so that no Addr is 0
	s.Here()                                     // at firstStep
	s.failure = s.Buffer(2 * wordBytes)
}

// Buffer sets aside zeroed memory.
func (s *Script) Buffer(size uintptr) Addr {
	at := len(s.memory)
	s.memory = append(s.memory, make([]byte, (size+wordBytes-1)&^(wordBytes-1))...)
	return Addr(at)
}

// Var returns a variable that is 0 until it is set.
func (s *Script) Var() Word { return Word{at: s.Buffer(wordBytes)} }

// Data places a string, a []byte, a []string, a [Struct], or what a pointer
// points at. Strings and lists of them end in a zero, as in C.
func (s *Script) Data(value any) (at Addr) {
	switch value := value.(type) {
	case string:
		if strings.Contains(value, "\x00") {
			s.err = os.NewSyscallError("pass on a text with a NUL byte", unix.EINVAL)
		}
		at = s.Buffer(uintptr(len(value) + 1))
		copy(s.memory[at:], value)
	case []byte:
		at = s.Buffer(uintptr(len(value)))
		copy(s.memory[at:], value)
	case []string:
		at = s.Buffer(uintptr(len(value)+1) * wordBytes)
		for i, text := range value {
			s.put(at+Addr(i*wordBytes), text)
		}
	case Struct:
		at = s.Buffer(uintptr(len(value)) * wordBytes)
		for i, field := range value {
			s.put(at+Addr(i*wordBytes), field)
		}
	default:
		pointer := reflect.ValueOf(value)
		return s.Data(unsafe.Slice((*byte)(pointer.UnsafePointer()), pointer.Type().Elem().Size()))
	}
	return at
}

// File returns a file's descriptor in the process that walks the script. The script is not to close it.
func (s *Script) File(file *os.File) Word {
	s.files = append(s.files, file)
	if s.remote != nil {
		return s.remote.lastFile()
	}
	return s.Data(Struct{file.Fd()}).Word(0)
}

// put sees to it that a word holds an argument when the next step runs.
func (s *Script) put(at Addr, arg any) {
	switch arg := arg.(type) {
	case int:
		s.store(at, uintptr(arg))
	case uintptr:
		s.store(at, arg)
	case Addr:
		s.store(at, s.base+uintptr(arg))
		if s.remote == nil {
			s.pointers = append(s.pointers, at)
		}
	case Word:
		s.Set(Word{at: at}, arg)
	default:
		s.put(at, s.Data(arg))
	}
}

func (s *Script) store(at Addr, value uintptr) {
	binary.NativeEndian.PutUint64(s.memory[at:], uint64(value))
}

// Value is what a word held when the walk ended, or when a [Reply] carried it.
func (s *Script) Value(w Word) int {
	return int(uintptr(binary.NativeEndian.Uint64(s.memory[w.at:])) &^ w.ignore)
}

func (s *Script) newStep(trap uintptr) Addr {
	at := s.Buffer(unsafe.Sizeof(step{}))
	s.store(at, trap)
	return at
}

func (s *Script) putArgs(at Addr, args ...any) {
	for i, arg := range args {
		s.put(at+Addr(argsAt)+Addr(i*wordBytes), arg)
	}
}

// link makes a step the next one.
func (s *Script) link(at Addr) {
	if s.last != 0 {
		s.put(s.last+Addr(nextAt), at)
	}
	s.last = at
}

// branch has the step that was just added go to a label if its result is in a range.
func (s *Script) branch(low, span uintptr, to Label) {
	s.store(s.last+Addr(unsafe.Offsetof(step{}.low)), low)
	s.store(s.last+Addr(unsafe.Offsetof(step{}.span)), span)
	s.put(s.last+Addr(takenAt), Addr(to))
}

// Try adds a system call whose failure is not the script's. An argument is an int,
// a uintptr, an [Addr], a [Word], or anything that [Script.Data] takes.
func (s *Script) Try(trap uintptr, args ...any) (result Word) {
	at := s.newStep(trap)
	s.putArgs(at, args...)
	s.link(at)
	return at.Word(resultAt)
}

// Compute sets a variable to x*factor + addend, each of which but x may be any argument.
func (s *Script) Compute(variable, x Word, factor, addend any) {
	s.Try(compute, x.at, ^x.ignore, factor, addend, variable.at)
}

// Set gives a variable the value of any argument.
func (s *Script) Set(variable Word, value any) {
	if w, ok := value.(Word); ok {
		s.Compute(variable, w, 1, 0)
	} else {
		s.Compute(variable, variable, 0, value)
	}
}

// Add adds any argument to a variable.
func (s *Script) Add(variable Word, addend any) { s.Compute(variable, variable, 1, addend) }

// Load returns the word at an offset from where a pointer points.
func (s *Script) Load(pointer Word, offset int) Word {
	at := s.newStep(compute)
	s.Compute(at.Word(argsAt), pointer, 1, offset)
	s.putArgs(at, 0, -1, 1, 0, at+Addr(resultAt))
	s.link(at)
	return at.Word(resultAt)
}

// Store puts a value where a pointer points.
func (s *Script) Store(pointer, value Word) { s.Try(compute, value.at, ^value.ignore, 1, 0, pointer) }

// Run walks the script, once, on this thread and with every signal blocked.
func (s *Script) Run() error {
	if s.err != nil {
		return s.err
	}
	s.Goto(s.end)
	s.Buffer(wordBytes) // a Word may begin in the last bytes
	s.base = uintptr(unsafe.Pointer(&s.memory[0]))
	for _, at := range s.pointers {
		s.store(at, s.base+uintptr(s.Value(Word{at: at})))
	}
	walk(s.Pointer(firstStep))
	return s.Err()
}

// Pointer is where an Addr is while the script runs in this process.
func (s *Script) Pointer(at Addr) unsafe.Pointer { return unsafe.Pointer(&s.memory[at]) }

// walk uses no stack, which a forked child would share.
func walk(first unsafe.Pointer)
