package nsjail

import (
	"context"
	"errors"
	"fmt"

	"github.com/jail/jail/nsjail/internal/control"
	"github.com/jail/jail/nsjail/internal/imageroot"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/transfer"
)

// Snapshot stores the session's files under a name, for [Policy.From], in place of any snapshot that had
// it. The session's processes are frozen while the files are copied, and are not stored. It is logged like a command.
func (s *Session) Snapshot(name string) error {
	config := s.config.Load()
	r := newReport(&Cmd{Args: []string{"(snapshot save)", name}, Policy: Policy{Session: config.ID, Audit: config.Audit}, Warn: s.report.cmd.Warn})
	err := r.logStart(nil)
	if err == nil {
		err = s.backend.WhileOpen(func() error { return attached[*transfer.Saver](&s.own)[0].Save(name, s.backend) })
	}
	if err != nil {
		r.conclude(r.refuse(err, ""))
	} else {
		r.conclude(sandbox.Verdict{Status: sandbox.Exited})
	}
	return r.err
}

// SnapshotSession is [Session.Snapshot] for a session that listens.
func SnapshotSession(ctx context.Context, id, name string) error {
	return control.Snapshot(ctx, id, name)
}

// findOrigin comes before the other steps of resolve, since a snapshot brings its image.
func (d *draft) findOrigin() (err error) {
	p := *d.policy
	if p.Scan || d.cmd.build != nil {
		return errors.New("--from cannot go with --scan, which would not see its files, nor with building an image; drop one")
	}
	if d.origin, err = transfer.FindOrigin(p.From, p.Keep); err == nil {
		d.image, err = d.origin.Image(p.Image)
	}
	if err != nil {
		return fmt.Errorf("--from %s: %w", p.From, err)
	} else if d.image != nil {
		if now, err := imageroot.Find(p.Image); err == nil && now.Root != d.image.Root {
			d.Warn("the image " + p.Image + " has been replaced since the snapshot " + p.From + " was taken, so the root is the older one")
		}
		p.Image = d.image.Name
	}
	d.policy, d.mounts.Request.Image = &p, p.Image != ""
	d.mounts.Request.FromSnapshot, d.mounts.Request.FromKept = d.origin.Snapshot != nil, d.origin.Snapshot == nil
	return nil
}

// resolveLayering follows every step that adds a mount.
func (d *draft) resolveLayering() error {
	if d.mounts.LayerRoot(); d.origin == nil {
		return nil
	} else if err := d.origin.Plan(d.mounts); err != nil {
		return fmt.Errorf("--from %s: %w", d.policy.From, err)
	}
	return nil
}
