package nsjail

import (
	"errors"
	"slices"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/advice"
	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/internal/wire"
)

// Plan describes every namespace, mount, Landlock rule, filter and limit that
// would apply, and runs nothing. The text is for people and may change.
func (c *Cmd) Plan() (string, error) {
	d := &draft{cmd: c, dryRun: true}
	if err := d.resolve(newResult().ID); err != nil {
		return "", &PolicyError{err}
	} else if c.inSession() {
		return "", &PolicyError{errors.New("--plan cannot go with --session; give it the flags that the session was started with")}
	}
	if name, err := audit.Path(c.Policy.Audit); err == nil && c.Policy.Audit != audit.Off {
		d.Notes = slices.Insert(d.Notes, 0, "the run is logged to "+name)
	}
	p, _, err := d.freeze(cgroup.Probe)
	if err != nil {
		return "", &PolicyError{err}
	}
	abi, err := landlock.ABI()
	if err != nil && p.Setup.Landlock != nil {
		return "", exportError(advice.Diagnose(wire.StepLandlock.Wrap(err), "", ""), "")
	}
	return p.Describe(abi), nil
}
