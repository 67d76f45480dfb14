package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/session"
	"github.com/jail/jail/nsjail"
)

func init() {
	commands["session"] = command{
		"start [--idle DUR] [jail flags] | ls [--json] | stop [--json] ID...",
		"Keep a sandbox for many jail --session ID commands.", runSession,
	}
	jobs["session"] = holdSession
}

func runSession(args []string) error {
	if len(args) > 0 {
		switch args[0] {
		case "start":
			return startSession(args[1:])
		case "ls":
			return listSessions(args[1:])
		case "stop":
			return stopSessions(args[1:])
		case "--help", "-h":
			_, _, err := parseSession(args)
			return err
		}
	}
	return errors.New("write jailctl session start, ls or stop; see jailctl session --help")
}

func parseSession(args []string) (policy nsjail.Policy, idle time.Duration, err error) {
	set := flags.NewSet("jailctl session")
	idleText := set.String("idle", "30m", "end the session when no command has run for `DUR`; 0 for never")
	defer func() {
		if err != nil {
			set.Refuse(err)
		}
	}()
	if policy, err = parsePolicy("session", set, args); err != nil {
		return policy, 0, err
	}
	if set.NArg() > 0 {
		return policy, 0, fmt.Errorf("session start takes no command; start it, then run jail --session ID %s", set.Arg(0))
	}
	if idle, err = flags.ParseDuration(*idleText); err != nil {
		return policy, 0, fmt.Errorf("--idle %q: %w", *idleText, err)
	}
	return policy, idle, nil
}

func startSession(args []string) error {
	policy, idle, err := parseSession(args)
	if err != nil {
		return err
	}
	id, err := session.Start(policy, idle, say)
	if err != nil {
		return err
	}
	if _, err = fmt.Println(id); err != nil {
		_, _ = nsjail.StopSession(context.Background(), id) // nobody knows its name
	}
	return err
}

func holdSession([]string) error { return session.Hold() }

// sessionPatience bounds the wait for a list, which a stopped process would hold up.
const sessionPatience = 30 * time.Second

func listSessions(args []string) error {
	set := pflag.NewFlagSet("session ls", pflag.ContinueOnError)
	asJSON := set.Bool("json", false, "print one object a line")
	if err := parse("session", set, args); err != nil {
		return err
	} else if set.NArg() > 0 {
		return errors.New("session ls takes no arguments; see jailctl session --help")
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), sessionPatience, errors.New("it does not answer; its process may be stopped"))
	defer cancel()
	list, err := nsjail.Sessions(ctx)
	if err != nil || len(list) == 0 {
		return err
	}
	if *asJSON {
		for _, info := range list {
			err = errors.Join(err, report.JSON(os.Stdout, info))
		}
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tSTARTED\tCOMMANDS\tRUNNING\tIDLE")
	for _, info := range list {
		idle := time.Duration(info.IdleMS/1000) * time.Second
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%v\n", info.ID, info.Started.Local().Format(time.DateTime), info.Commands, info.Running, idle)
	}
	return table.Flush()
}

func stopSessions(args []string) error {
	set := pflag.NewFlagSet("session stop", pflag.ContinueOnError)
	asJSON := set.Bool("json", false, "print each session's result")
	if err := parse("session", set, args); err != nil {
		return err
	} else if set.NArg() == 0 {
		return errors.New("session stop needs an ID; jailctl session ls lists them")
	}
	var failed error
	for _, id := range set.Args() {
		result, err := nsjail.StopSession(context.Background(), id)
		if err == nil && *asJSON {
			err = report.JSON(os.Stdout, result)
		} else if err == nil && result.Status != nsjail.StatusError {
			for _, line := range append(result.Warnings, report.Lines(result)...) {
				say(line)
			}
		}
		if err == nil && result.Status == nsjail.StatusError {
			err = fmt.Errorf("session %s: %s", id, result.Error)
		}
		if err != nil {
			say(err.Error())
			failed = exitStatus(exitFailed)
		}
	}
	return failed
}
