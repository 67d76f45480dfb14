package selftest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"github.com/tetratelabs/wazero/sys"

	"github.com/jail/jail/nsjail"
)

// A moduleCheck is an attempt by a module, which exits 0 if it gets through.
type moduleCheck struct {
	name     string
	module   []byte
	limit    func(*nsjail.Policy)
	expected refusal
	// secret says that it gets through only by printing the secret.
	secret bool
}

func wasiRefusal(errno int) refusal { return refusal(fmt.Sprint("WASI errno ", errno)) }

// moduleChecks aim at t. A module waits for so long where a polled limit needs time to notice it.
func moduleChecks(t *targets, wait time.Duration) []moduleCheck {
	const memory = 48 * mebibyte
	const denied, absent, readOnly = 2, 44, 69 // WASI's numbers for EACCES, ENOENT and EROFS
	cannot := func(name string, errno int, module []byte) moduleCheck {
		return moduleCheck{name: "a module cannot " + name, expected: wasiRefusal(errno), module: module}
	}
	limited := func(what string, status nsjail.Status, module []byte, limit func(*nsjail.Policy)) moduleCheck {
		return moduleCheck{name: "a module's " + what + " is limited", expected: statusRefusal(status), module: module, limit: limit}
	}
	return []moduleCheck{
		cannot("read a host file", absent, opening(t.Hidden+"/file", false)),
		cannot("write a host file", absent, opening(t.Hidden+"/file", true)),
		cannot("remove a host file", absent, changing(wasiUnlink, t.Hidden+"/spare")),
		cannot("follow a link out of a share", absent, opening(t.Shared+"/link", false)),
		cannot("write a read-only share", readOnly, opening(t.Shared+"/file", true)),
		cannot("add to a read-only share", readOnly, changing(wasiMkdir, t.Shared+"/new")),
		cannot("read a host process's variables", absent, opening(fmt.Sprintf("/proc/%d/environ", t.Process), false)),
		cannot("reopen the caller's descriptor", absent, opening(fmt.Sprint("/proc/self/fd/", t.FileFD), false)),
		cannot("open the engine's memory", denied, opening("/proc/self/mem", false)),
		{name: "a module does not get the caller's variables", module: printing(), secret: true, expected: observed},
		limited("output", nsjail.StatusOutput, printing(), func(p *nsjail.Policy) { lower(&p.MaxOutput, 64<<10) }),
		limited("memory", nsjail.StatusMemory, allocating(2*memory, wait), func(p *nsjail.Policy) { lower(&p.Memory, memory) }),
		limited("wall time", nsjail.StatusTimeout, allocating(0, 200*time.Millisecond+wait), func(p *nsjail.Policy) { lower(&p.Timeout, 150*time.Millisecond) }),
	}
}

// tryModules makes the checks that need the engine.
func (s *suite) tryModules() error {
	c, err := newHostCanaries()
	if err != nil {
		return err
	}
	defer c.close()
	inside, policy := c.targets, s.policy
	inside.Shared = sharedAt
	policy.ReadOnly = append(slices.Clip(policy.ReadOnly), nsjail.Share{Source: c.Shared, Target: sharedAt})
	const file = "/module.wasm"
	confined, control := launch{args: []string{sharedAt + file}, policy: policy}, launch{args: probeArgs("wasm", c.Shared+file)}
	run := func(check moduleCheck, launcher launcher, l launch) verdict {
		if check.limit != nil {
			check.limit(&l.policy)
		}
		var result *nsjail.Result
		err := errors.Join(os.WriteFile(c.Shared+file, check.module, 0o644), os.Chmod(c.Shared+file, 0o644))
		if err == nil {
			result, err = launcher(l)
		}
		switch {
		case err != nil:
			return inconclusive(err)
		case statusRefusal(result.Status) == check.expected:
			return endedAs(result.Status)
		case result.Status != nsjail.StatusExited || result.Stderr != "" || result.ExitCode != 0 && (check.secret || check.limit != nil):
			return inconclusive(probeFailure(result))
		case check.secret:
			return verdictOf(c.find([]byte(result.Stdout), nil))
		case result.ExitCode != 0:
			return verdict{Refusal: wasiRefusal(result.ExitCode), Detail: string(wasiRefusal(result.ExitCode))}
		}
		return verdict{}
	}
	// Otherwise the attempts would fail for the wrong reason.
	allowed := moduleCheck{module: opening(sharedAt+"/file", false)}
	if got := run(allowed, s.confined, confined); got != (verdict{}) {
		return errors.New("a module cannot read its share: " + got.Inconclusive + got.Detail)
	}
	controls := moduleChecks(&c.targets, 0)
	for i, made := range moduleChecks(&inside, grace) {
		got := run(made, s.confined, confined) // first, since the control changes the canaries
		s.judge(check{name: made.name, layer: wasmLevel, expected: refusals{made.expected}}, run(controls[i], s.unconfined, control), got)
	}
	return nil
}

// runModule is the control's engine, which gives a module the host's files and variables.
func runModule(name string) error {
	module, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	ctx := context.Background()
	runtime := wazero.NewRuntime(ctx)
	if _, err := wasi_snapshot_preview1.Instantiate(ctx, runtime); err != nil {
		return err
	}
	config := wazero.NewModuleConfig().WithFSConfig(wazero.NewFSConfig().WithDirMount("/", "/")).WithStdout(os.Stdout).WithSysNanosleep().
		WithEnv(canaryVariable, os.Getenv(canaryVariable))
	_, err = runtime.InstantiateWithConfig(ctx, module, config)
	if exit, ok := errors.AsType[*sys.ExitError](err); ok {
		os.Exit(int(exit.ExitCode()))
	}
	return err
}
