package nsjail

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs/workspace"
)

// CopyIn copies a host file or folder to a place in the session that c belongs to, in place
// of running c. The paths are read as by cp -r, and a source that ends in /. stands for what
// the folder holds. What is copied is as for [Policy.Inputs], with c's Hide and AllowSecrets.
//
// jailctl does the work inside, as a command of the session, so the copy reaches only what
// any command can: see Cmd.Helper. It is whole if the error is nil and the ExitCode is 0.
func (c *Cmd) CopyIn(hostPath, place string) (*Result, error) {
	var complaint strings.Builder
	reader, writer := io.Pipe()
	c.Args, c.Stdin, c.Stdout = []string{"(session cp)", hostPath, ":" + place}, reader, &complaint
	x := &sessionCopy{pipe: reader, complaint: &complaint}
	return x.run(c, func(d *commandDraft) ([]string, error) {
		tree, filtered, err := x.planSource(d, hostPath)
		maxBytes := d.Limits.DiskBytes
		if err == nil && maxBytes > 0 && tree.SourceBytes(maxBytes) > maxBytes {
			err = fmt.Errorf("%s is larger than the session's %d bytes of scratch space; start one with more --disk, or with a share", hostPath, maxBytes)
		}
		x.work = func() error {
			defer writer.Close()
			skipped, err := tree.Send(writer, maxBytes, filtered)
			x.recorder.Warn(skipped...)
			return err
		}
		const maxComplaintBytes = 8 << 10
		d.Limits.OutputBytes, d.Limits.CapsAllOutput = maxComplaintBytes, true
		return []string{"receive", place, copyName(hostPath)}, err
	})
}

// CopyOut is like [Cmd.CopyIn], but brings files to the host, as for [Policy.OutDir].
// The result's Outputs list them, and its Warnings what was left behind.
func (c *Cmd) CopyOut(place, hostPath string) (*Result, error) {
	reader, writer := io.Pipe()
	c.Args, c.Stdin, c.Stdout = []string{"(session cp)", ":" + place, hostPath}, nil, writer
	x := &sessionCopy{pipe: writer}
	return x.run(c, func(d *commandDraft) ([]string, error) {
		x.work = func() error {
			defer reader.Close()
			in, err := workspace.ReceiveOnHost(reader, place)
			if err != nil {
				return err
			}
			return x.export(d, in, workspace.Destination(hostPath, copyName(place)))
		}
		d.Limits.OutputBytes, d.Limits.CapsAllOutput = 0, false // the stream has bounds of its own
		return []string{"send", place, strconv.FormatInt(d.Limits.DiskBytes, 10)}, nil
	})
}

// copyName is the name that a copy gets in a folder, or "" if only what the source holds is copied.
func copyName(source string) string {
	if name := path.Base(source); !slices.Contains([]string{".", "..", "/", "~"}, name) {
		return name
	}
	return ""
}

// A sessionCopy is the attachment that does the host's half of a copy.
type sessionCopy struct {
	// hide and allowSecrets are about the host's files, so they are kept from the session, which would refuse them.
	hide         []string
	allowSecrets bool

	// work runs until the stream ends, or pipe is closed. done gets its error.
	work func() error
	pipe io.Closer
	done chan error
	// complaint, if set, gets what the inner half prints when it fails.
	complaint *strings.Builder
	recorder  *sandbox.Recorder
}

// run starts jailctl in the session. plan sets x.work, and returns the arguments of jailctl's job.
func (x *sessionCopy) run(c *Cmd, plan func(*commandDraft) ([]string, error)) (*Result, error) {
	if c.run != nil {
		return nil, ErrAlreadyStarted
	} else if !c.inSession() {
		err := &PolicyError{errors.New("a copy needs a session; use Session.Command, or set Policy.Session")}
		return Refusal(err), err
	}
	policy := c.Policy
	defer func() { c.Policy = policy }()
	x.hide, x.allowSecrets = policy.Hide, policy.AllowSecrets
	c.Policy.Hide, c.Policy.AllowSecrets, c.Stderr = nil, false, io.Discard
	r := &run{report: newReport(c)}
	c.run = r
	join := func() error {
		return r.joinAs(func(d *commandDraft) error {
			d.policy.Hide, d.policy.AllowSecrets = x.hide, x.allowSecrets // for the log
			d.Warnings = nil                                              // the session's own were given when it started
			args, err := plan(d)
			helper.AsJob(&d.Spawn, "session-cp", args...)
			d.Limits.Truncate = false
			return err
		})
	}
	_ = r.take(join, func() (err error) { // Run gives the error as a result
		var program *os.File
		if program, err = c.programs().Sealed("session cp"); err != nil {
			return err
		}
		r.streams.Child.Files[2].Close()
		r.streams.Child.Files[2], r.own.attachments = program, []sandbox.Attachment{x}
		return x.Open(nil, r.recorder)
	})
	result, err := c.Run()
	if errors.As(err, new(*ExecError)) {
		err = errors.New("jailctl cannot start in this session; it must be static for an image (build it with make), and vm.memfd_noexec must be under 2")
		result.fail(err)
	}
	return result, err
}

func (x *sessionCopy) Open(_ *sandbox.Handles, recorder *sandbox.Recorder) error {
	x.recorder, x.done = recorder, make(chan error, 1)
	go func() { x.done <- x.work() }()
	return nil
}

// Finish fails the command with the first cause. A stream that broke off is only the sign of another.
func (x *sessionCopy) Finish(exit *sandbox.Exit) {
	x.pipe.Close()
	err := <-x.done
	switch brokeOff := errors.Is(err, io.ErrClosedPipe) || errors.Is(err, io.ErrUnexpectedEOF); {
	case exit == nil:
	case err != nil && !brokeOff:
		x.recorder.Fail(err)
	case exit.Killed(): // the verdict names the limit
	case x.complaint != nil && !exit.Stalled && x.complaint.Len() > 0:
		x.recorder.Fail(errors.New(x.complaint.String()))
	case brokeOff:
		x.recorder.Fail(errors.New("the copy broke off; see whether a file was changing, and whether the session's limits and seccomp profile let jailctl run in it"))
	}
}
