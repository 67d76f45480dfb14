package hosted

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/hook"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs/workspace"
)

// CopyIn copies a host file or folder to a place in the session that c's policy
// names. The paths are read as by cp -r, and a source that ends in /. stands for what
// the folder holds. What is copied is as for [nsjail.Policy.Inputs], with c's Hide and AllowSecrets.
//
// jailctl does the work inside, as a command of the session, so the copy reaches only what
// any command can: see Cmd.Helper. It is whole if the error is nil and the ExitCode is 0.
func CopyIn(ctx context.Context, c nsjail.Cmd, hostPath, place string) (*nsjail.Result, error) {
	var complaint strings.Builder
	reader, writer := io.Pipe()
	c.Args, c.Stdin, c.Stdout = []string{"(session cp)", hostPath, ":" + place}, reader, &complaint
	x := &sessionCopy{pipe: reader, complaint: &complaint}
	return x.run(ctx, c, func(d *hook.Draft) ([]string, error) {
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

// CopyOut is like [CopyIn], but brings files to the host, as for [nsjail.Policy.OutDir].
// The result's Outputs list them, and its Warnings what was left behind.
func CopyOut(ctx context.Context, c nsjail.Cmd, place, hostPath string) (*nsjail.Result, error) {
	reader, writer := io.Pipe()
	c.Args, c.Stdin, c.Stdout = []string{"(session cp)", ":" + place, hostPath}, nil, writer
	x := &sessionCopy{pipe: writer}
	return x.run(ctx, c, func(d *hook.Draft) ([]string, error) {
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
	policy   nsjail.Policy
	programs helper.Programs
	session  sandbox.Starter

	// work runs until the stream ends, or pipe is closed. done gets its error.
	work func() error
	pipe io.Closer
	done chan error
	// complaint, if set, gets what the inner half prints when it fails.
	complaint *strings.Builder
	recorder  *sandbox.Recorder
}

// run starts jailctl in the session. prepare sets x.work, and returns the arguments of jailctl's job.
func (x *sessionCopy) run(ctx context.Context, c nsjail.Cmd, prepare func(*hook.Draft) ([]string, error)) (*nsjail.Result, error) {
	if c.Policy.Session == "" {
		err := errors.New("a copy needs a session; set Policy.Session")
		return nsjail.Refusal(err), err
	}
	x.policy, x.programs = c.Policy, helper.Programs{Launcher: c.Launcher, Helper: c.Helper}
	cmd := nsjail.CommandContext(hook.With(ctx, &hook.Command{Edit: func(d *hook.Draft) error {
		logged := d.Policy.(*nsjail.Policy)
		logged.Hide, logged.AllowSecrets = x.policy.Hide, x.policy.AllowSecrets
		d.Warnings = nil // the session's own were given when it started
		args, err := prepare(d)
		helper.AsJob(&d.Spawn, "session-cp", args...)
		x.session, d.Starter, d.Attachments, d.Limits.Truncate = d.Starter, x, []sandbox.Attachment{x}, false
		return err
	}}), c.Args[0], c.Args[1:]...)
	cmd.Policy, cmd.Launcher, cmd.Helper, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Policy, c.Launcher, c.Helper, c.Stdin, c.Stdout, io.Discard
	cmd.Policy.Hide, cmd.Policy.AllowSecrets = nil, false // they are about the host's files, and the session would refuse them
	result, err := cmd.Run()
	if errors.As(err, new(*nsjail.ExecError)) {
		err = errors.New("jailctl cannot start in this session; it must be static for an image (build it with make), and vm.memfd_noexec must be under 2")
		result.ExitCode, result.Error = sandbox.ExitRefused, err.Error()
	}
	return result, err
}

func (x *sessionCopy) Start(program *plan.Process, streams sandbox.Streams, recorder *sandbox.Recorder) (_ sandbox.Process, err error) {
	if streams.Files[2], err = x.programs.Sealed("session cp"); err != nil {
		return nil, err
	}
	defer streams.Files[2].Close()
	_ = x.Open(nil, recorder)
	return x.session.Start(program, streams, recorder)
}

func (x *sessionCopy) Open(_ *sandbox.Handles, recorder *sandbox.Recorder) error {
	x.recorder, x.done = recorder, make(chan error, 1)
	go func() { x.done <- x.work() }()
	return nil
}

// Finish fails the command with the first cause. A stream that broke off is only the sign of another.
func (x *sessionCopy) Finish(exit *sandbox.Exit) {
	if x.pipe.Close(); x.done == nil {
		return
	}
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
