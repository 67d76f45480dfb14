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

// wasmLevel is the layer of the checks that a module makes.
const wasmLevel nsjail.Layer = "wasm"

// A moduleCheck is an attempt by a module, which exits 0 if it gets through.
type moduleCheck struct {
	name string
	// module waits for so long where a polled limit needs time to notice it.
	module   func(t *targets, wait time.Duration) []byte
	limit    func(*nsjail.Policy)
	expected refusal
	// secret says that it gets through only by printing the secret.
	secret bool
}

func wasiRefusal(errno int) refusal { return refusal(fmt.Sprint("WASI errno ", errno)) }

func moduleChecks() []moduleCheck {
	const memory = 48 * mebibyte
	const denied, absent, readOnly = 2, 44, 69 // WASI's numbers for EACCES, ENOENT and EROFS
	on := func(name string, errno int, module func(*targets) []byte) moduleCheck {
		return moduleCheck{name: "a module cannot " + name, expected: wasiRefusal(errno), module: func(t *targets, _ time.Duration) []byte { return module(t) }}
	}
	prints := func(*targets, time.Duration) []byte { return printing() }
	return []moduleCheck{
		on("read a host file", absent, func(t *targets) []byte { return opening(t.Hidden+"/file", false) }),
		on("write a host file", absent, func(t *targets) []byte { return opening(t.Hidden+"/file", true) }),
		on("remove a host file", absent, func(t *targets) []byte { return changing(wasiUnlink, t.Hidden+"/spare") }),
		on("follow a link out of a share", absent, func(t *targets) []byte { return opening(t.Shared+"/link", false) }),
		on("write a read-only share", readOnly, func(t *targets) []byte { return opening(t.Shared+"/file", true) }),
		on("add to a read-only share", readOnly, func(t *targets) []byte { return changing(wasiMkdir, t.Shared+"/new") }),
		on("read a host process's variables", absent, func(t *targets) []byte { return opening(fmt.Sprintf("/proc/%d/environ", t.Process), false) }),
		on("reopen the caller's descriptor", absent, func(t *targets) []byte { return opening(fmt.Sprint("/proc/self/fd/", t.FileFD), false) }),
		on("open the engine's memory", denied, func(*targets) []byte { return opening("/proc/self/mem", false) }),
		{name: "a module does not get the caller's variables", module: prints, secret: true, expected: observed},
		{name: "a module's output is limited", module: prints, expected: statusRefusal(nsjail.StatusOutput), limit: func(p *nsjail.Policy) { lower(&p.MaxOutput, 64<<10) }},
		{
			name: "a module's memory is limited", expected: statusRefusal(nsjail.StatusMemory), limit: func(p *nsjail.Policy) { lower(&p.Memory, memory) },
			module: func(_ *targets, wait time.Duration) []byte { return allocating(2*memory, int64(wait)) },
		},
		{
			name: "a module's wall time is limited", expected: statusRefusal(nsjail.StatusTimeout), limit: func(p *nsjail.Policy) { lower(&p.Timeout, 150*time.Millisecond) },
			module: func(_ *targets, wait time.Duration) []byte { return allocating(0, int64(200*time.Millisecond+wait)) },
		},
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
	run := func(check moduleCheck, confined bool) verdict {
		seen, wait, launcher, l := &c.targets, time.Duration(0), s.unconfined, launch{args: probeArgs("wasm", c.Shared+file)}
		if confined {
			seen, wait, launcher, l = &inside, grace, s.confined, launch{args: []string{sharedAt + file}, policy: policy}
		}
		if check.limit != nil {
			check.limit(&l.policy)
		}
		var result *nsjail.Result
		err := errors.Join(os.WriteFile(c.Shared+file, check.module(seen, wait), 0o644), os.Chmod(c.Shared+file, 0o644))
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
	allowed := moduleCheck{module: func(t *targets, _ time.Duration) []byte { return opening(t.Shared+"/file", false) }}
	if got := run(allowed, true); got != (verdict{}) {
		return errors.New("a module cannot read its share: " + got.Inconclusive + got.Detail)
	}
	for _, made := range moduleChecks() {
		confined := run(made, true) // first, since the control changes the canaries
		s.judge(check{name: made.name, layer: wasmLevel, expected: refusals{made.expected}}, run(made, false), confined)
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
