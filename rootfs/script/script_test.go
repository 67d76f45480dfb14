package script

import (
	"errors"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestATestAndItsOppositeSplitEveryValue(t *testing.T) {
	values := []int{math.MinInt, -maxErrno - 1, -maxErrno, -int(unix.ENOENT), -1, 0, 1, 4, 5, 9, 10, 0x100, math.MaxInt}
	for name, c := range map[string]struct {
		test  func(Word) Test
		holds func(int) bool
	}{
		"Is":         {func(w Word) Test { return w.Is(5) }, func(v int) bool { return v == 5 }},
		"Between":    {func(w Word) Test { return w.Between(-1, 9) }, func(v int) bool { return -1 <= v && v <= 9 }},
		"Positive":   {Word.Positive, func(v int) bool { return v > 0 }},
		"Failed":     {Word.Failed, func(v int) bool { return -4096 < v && v < 0 }},
		"FailedWith": {func(w Word) Test { return w.FailedWith(unix.ENOENT) }, func(v int) bool { return v == -2 }},
		"Has":        {func(w Word) Test { return w.Has(6) }, func(v int) bool { return v&6 != 0 }},
		"And":        {func(w Word) Test { return w.And(0xff).Is(0) }, func(v int) bool { return v&0xff == 0 }},
	} {
		for _, value := range values {
			s := New()
			word, held, failed := s.Var(), s.Var(), s.Var()
			s.Set(word, value)
			s.If(c.test(word), func() { s.Set(held, 1) })
			s.If(c.test(word).Not(), func() { s.Set(failed, 1) })
			must(t, s.Run())
			if want := c.holds(value); (s.Value(held) == 1) != want || (s.Value(failed) == 1) == want {
				t.Errorf("%s of %d: it held %d times, and its opposite %d", name, value, s.Value(held), s.Value(failed))
			}
		}
	}
}

func TestLoopsAndPointers(t *testing.T) {
	s := New()
	sum, digits, pointer, target := s.Var(), s.Var(), s.Var(), s.Var()
	s.Each([]Struct{{1, "4"}, {2, "0"}, {-10, "7"}}, func(row []Word) {
		s.Add(sum, row[0])
		s.Compute(digits, digits, 10, s.Load(row[1], 0).And(0xf))
	})
	s.Each(nil, func([]Word) { s.Set(sum, 99) })
	s.Set(pointer, target.Addr())
	s.Store(pointer, digits)
	must(t, s.Run())
	if s.Value(sum) != -7 || s.Value(target) != 407 {
		t.Errorf("got %d and %d", s.Value(sum), s.Value(target))
	}
}

func TestTheFirstFailureEndsTheWalkAndRestoresTheSignalMask(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Sigset_t
	must(t, unix.PthreadSigmask(unix.SIG_BLOCK, nil, &before))
	s := New()
	during, later := s.Var(), s.Var()
	s.Try(unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, 0, during.Addr(), SigsetBytes)
	s.Try(unix.SYS_CHDIR, "/no/such/folder")
	s.Call(doing("the bad step"), unix.SYS_CLOSE, -1)
	s.Set(later, 1)
	if err := s.Run(); !errors.Is(err, unix.EBADF) || !strings.HasPrefix(err.Error(), "the bad step") || s.Value(later) != 0 {
		t.Errorf("got %v, and %d later steps", err, s.Value(later))
	}
	must(t, unix.PthreadSigmask(unix.SIG_BLOCK, nil, &after))
	if unblockable := 1<<(unix.SIGKILL-1) | 1<<(unix.SIGSTOP-1); s.Value(during) != ^unblockable || after != before {
		t.Errorf("the mask was %x, then %x, then %x", before.Val[0], s.Value(during), after.Val[0])
	}
}

func TestATextWithANULIsRefusedBeforeAnyStep(t *testing.T) {
	name := t.TempDir() + "/made"
	s := New()
	s.Try(unix.SYS_MKDIRAT, unix.AT_FDCWD, name+"\x00more", 0o700)
	if err := s.Run(); !errors.Is(err, unix.EINVAL) || unix.Access(name, unix.F_OK) == nil {
		t.Errorf("got %v", err)
	}
}

func TestNotifyPassesOnAllButAnIgnoredSignal(t *testing.T) {
	defer SwapAction(unix.SIGUSR1, SwapAction(unix.SIGUSR1, nil))
	defer SwapAction(unix.SIGTERM, SwapAction(unix.SIGTERM, nil))
	defer SwapAction(unix.SIGHUP, SwapAction(unix.SIGHUP, &Ignore))
	signals, err := Notify(unix.SIGUSR1, unix.SIGHUP, unix.SIGTERM)
	must(t, err)
	defer signals.Close()
	must(t, signals.SetReadDeadline(time.Now().Add(time.Minute)))
	var got []unix.Signal
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGUSR1, unix.SIGTERM} {
		must(t, errors.Join(unix.Kill(os.Getpid(), unix.SIGHUP), unix.Kill(os.Getpid(), signal)))
		var next [1]byte
		_, err := signals.Read(next[:])
		must(t, err)
		got = append(got, unix.Signal(next[0]))
	}
	if !slices.Equal(got, []unix.Signal{unix.SIGTERM, unix.SIGUSR1, unix.SIGTERM}) {
		t.Errorf("got %v", got)
	}
}

// doing explains a failure as "action: errno".
func doing(action string) Explain {
	return func(errno error) error { return os.NewSyscallError(action, errno) }
}
