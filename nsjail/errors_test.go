package nsjail_test

import (
	"errors"
	"io/fs"
	"syscall"
	"testing"

	"github.com/jail/jail/nsjail"
)

func runUnder(policy nsjail.Policy, name string) error {
	cmd := nsjail.Command(name)
	cmd.Policy = policy
	_, err := cmd.Run()
	return err
}

func TestARefusedPolicyIsAPolicyError(t *testing.T) {
	session, err := nsjail.StartSession(t.Context(), nsjail.Command(""))
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	wider := session.Command(t.Context(), "true")
	wider.Policy.Memory = nsjail.Unlimited
	_, planErr := (&nsjail.Cmd{}).Plan()
	_, sessionErr := nsjail.StartSession(t.Context(), &nsjail.Cmd{Policy: nsjail.Policy{Trace: true}})
	for name, err := range map[string]error{
		"limit":   runUnder(nsjail.Policy{Memory: 1}, "true"),
		"level":   runUnder(nsjail.Policy{Isolation: "wasm", Trace: true}, "true"),
		"plan":    planErr,
		"session": sessionErr,
		"command": wider.Start(),
	} {
		if !errors.As(err, new(*nsjail.PolicyError)) || errors.As(err, new(*nsjail.SetupError)) {
			t.Errorf("%s: got %T: %v", name, err, err)
		}
	}
}

func TestAFailedStepIsASetupError(t *testing.T) {
	err := runUnder(nsjail.Policy{Dir: "/absent"}, "true")
	if setup, ok := errors.AsType[*nsjail.SetupError](err); !ok || setup.Step != nsjail.StepChdir || !errors.Is(err, syscall.ENOENT) {
		t.Errorf("got %T: %v", err, err)
	}
}

func TestAProgramThatCannotRunIsAnExecError(t *testing.T) {
	for name, cause := range map[string]error{"absent-program": fs.ErrNotExist, "/etc/passwd": fs.ErrPermission} {
		err := runUnder(nsjail.Policy{}, name)
		if exec, ok := errors.AsType[*nsjail.ExecError](err); !ok || exec.Name != name || !errors.Is(err, cause) {
			t.Errorf("%s: got %T: %v", name, err, err)
		}
	}
}

func TestSentinelErrors(t *testing.T) {
	used := nsjail.Command("true")
	_, early := used.Wait()
	session, err := nsjail.StartSession(t.Context(), used)
	if err != nil {
		t.Fatal(err)
	}
	_, closeErr := session.Close()
	_, runErr := used.Run()
	if closeErr != nil || runErr != nil {
		t.Fatal(closeErr, runErr)
	}
	_, stopErr := nsjail.StopSession(t.Context(), "0123456789abcdef")
	for _, c := range []struct{ got, want error }{
		{early, nsjail.ErrNotStarted},
		{used.Start(), nsjail.ErrAlreadyStarted},
		{session.Command(t.Context(), "true").Start(), nsjail.ErrSessionEnded},
		{stopErr, nsjail.ErrNoSession},
		{runUnder(nsjail.Policy{Session: "0123456789abcdef"}, "true"), nsjail.ErrNoSession},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("got %v, want %v", c.got, c.want)
		}
	}
}
