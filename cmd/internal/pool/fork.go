package pool

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/jail/jail/nsjail/snapshot"
)

// Fork makes a sandbox for each spec, from the files that source has now. Their Image and Snapshot are ignored.
// The two lists match specs, and at each index one of them is nil. source may be paused.
func (p *Pool) Fork(ctx context.Context, source *Sandbox, specs []Spec) ([]*Sandbox, []error) {
	forks, errs := make([]*Sandbox, len(specs)), make([]error, len(specs))
	name := "fork/" + source.Session.ID() + "-" + newID()[:8]
	if err := source.Snapshot(name); err != nil {
		return forks, slices.Repeat([]error{err}, len(specs))
	}
	for i, spec := range specs {
		spec.Image, spec.Snapshot = "", name
		forks[i], errs[i] = p.Create(ctx, spec)
	}
	p.removeSnapshot(name) // its files stay for as long as a fork uses them
	p.sweepForks()
	return forks, errs
}

// sweepForks removes the snapshots that Fork would have, had its process not been killed.
// Another pool may be in the midst of a Fork, so it spares those that are recent.
func (p *Pool) sweepForks() {
	store, err := snapshot.Store()
	if err != nil {
		return
	}
	names, _ := store.Names() // a store that cannot be read fails the first call that needs it
	ours := regexp.MustCompile(`^fork/[0-9a-f]{16}-[a-z2-7]{8}$`)
	for _, name := range names {
		if !ours.MatchString(name) {
			continue
		} else if found, err := snapshot.Find(name); err == nil && time.Since(found.Created) > time.Hour {
			p.removeSnapshot(name)
		}
	}
}

func (p *Pool) removeSnapshot(name string) {
	if err := snapshot.Remove(name); err != nil && !errors.Is(err, snapshot.ErrNone) {
		p.config.Say("remove the snapshot " + name + ": " + err.Error())
	}
}
