package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/hosted"
	"github.com/jail/jail/rootfs/workspace"
)

const sessionCopyMisuse = "write session cp PATH ID:PATH to copy in, or session cp ID:PATH PATH to copy out; jailctl session ls lists the IDs"

func sessionCopyCommand(set *flags.Set) action {
	hide := set.StringArray("hide", nil, "leave this `PATH` out of what is copied in")
	allowSecrets := set.Bool("allow-secrets", false, "copy credential files too, and allow a home folder")
	asJSON := set.Bool("json", false, "print the result, whose outputs are the files that came out")
	return func(nsjail.Policy) error {
		fromID, from := splitSessionPath(set.Arg(0))
		toID, to := splitSessionPath(set.Arg(1))
		if (fromID == "") == (toID == "") || from == "" || to == "" {
			return errors.New(sessionCopyMisuse)
		} else if fromID != "" && len(*hide) > 0 {
			return errors.New("--hide is for what is copied in; drop it")
		}
		ctx, stop := untilSignalled()
		defer stop()
		cmd := sandbox.Command(ctx, nsjail.Policy{Session: fromID + toID, Hide: *hide, AllowSecrets: *allowSecrets}, "")
		copyFiles := hosted.CopyIn
		if fromID != "" {
			copyFiles = hosted.CopyOut
		}
		result, err := copyFiles(ctx, *cmd, from, to)
		if *asJSON {
			err = cmp.Or(err, report.JSON(os.Stdout, result))
		} else {
			sayEach(result.Warnings)
		}
		if err == nil && result.ExitCode != 0 {
			sayEach(report.Lines(result))
			err = errors.New("the copy did not finish")
		}
		return err
	}
}

// splitSessionPath reads ID:PATH. For a host path, id is empty.
func splitSessionPath(arg string) (id, path string) {
	if id, path, found := strings.Cut(arg, ":"); found && regexp.MustCompile(`^[0-9a-f]{16}$`).MatchString(id) {
		return id, cmp.Or(path, ".")
	}
	return "", arg
}

// copyInSession is the half of a copy that runs in the session: "send PATH MAXBYTES" or "receive PATH NAME".
func copyInSession(args []string) error {
	if len(args) != 3 {
		return errors.New("session-cp is only for the library")
	}
	// Descriptor 2 is this program, which a session with no cgroup would be charged for.
	if null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0); err == nil {
		_ = unix.Dup3(int(null.Fd()), 2, 0)
	}
	path := args[1]
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = os.Getenv("HOME") + path[1:]
	}
	if args[0] == "send" {
		maxBytes, _ := strconv.ParseInt(args[2], 10, 64)
		return workspace.SendFromInside(os.Stdout, path, maxBytes)
	}
	err := workspace.Receive(os.Stdin, workspace.Destination(path, args[2]))
	if err != nil {
		fmt.Print(err)
	}
	return err
}
