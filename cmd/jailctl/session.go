package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/session"
	"github.com/jail/jail/nsjail"
)

// sessionCommand handles a command line that has no verb. Its help shows the flags of start.
func sessionCommand(set *flags.Set) action {
	idleFlag(set)
	set.ParseErrorsAllowlist.UnknownFlags = true
	return func(nsjail.Policy) error {
		return errors.New("write jailctl session start, allow, cp, denials, ls or stop; see jailctl session --help")
	}
}

func idleFlag(set *flags.Set) *string {
	return set.String("idle", "30m", "end the session when no command has run for `DUR`; 0 for never")
}

func sessionStartCommand(set *flags.Set) action {
	idleText := idleFlag(set)
	return func(policy nsjail.Policy) error {
		idle, err := parseIdle(*idleText)
		if set.NArg() > 0 {
			err = fmt.Errorf("session start takes no command; start it, then run jail --session ID %s", set.Arg(0))
		}
		if err != nil {
			set.Refuse(err)
			return err
		}
		id, err := session.Start(policy, idle, say)
		if err != nil {
			return err
		}
		if _, err = fmt.Println(id); err != nil {
			_, _ = nsjail.StopSession(context.Background(), id) // nobody has learnt its ID, so nobody could stop it
		}
		return err
	}
}

func parseIdle(text string) (time.Duration, error) {
	idle, err := flags.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("--idle %q: %w", text, err)
	}
	return idle, nil
}

func sessionAllowCommand(set *flags.Set) action {
	set.SetInterspersed(true)
	return func(more nsjail.Policy) error { return nsjail.WidenSession(context.Background(), set.Arg(0), more) }
}

func sessionDenialsCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "print one object a line")
	return func(nsjail.Policy) error {
		denials, err := nsjail.SessionDenials(context.Background(), set.Arg(0))
		for _, denial := range denials {
			if *asJSON {
				err = errors.Join(err, report.JSON(os.Stdout, denial))
			} else {
				fmt.Println(report.Printable(report.Denial(denial)))
			}
		}
		return err
	}
}

func sessionListCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "print one object a line")
	return func(nsjail.Policy) error {
		ctx, cancel := context.WithTimeoutCause(context.Background(), 30*time.Second, errors.New("it does not answer; its process may be stopped"))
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
}

func sessionStopCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "print each session's result")
	return func(nsjail.Policy) error {
		return tryEach(set.Args(), func(id string) error {
			result, err := nsjail.StopSession(context.Background(), id)
			if err == nil && *asJSON {
				err = report.JSON(os.Stdout, result)
			}
			switch {
			case err != nil:
				return err
			case result.Status == nsjail.StatusError:
				return fmt.Errorf("session %s: %s", id, result.Error)
			case !*asJSON:
				sayEach(append(result.Warnings, report.Lines(result)...))
			}
			return nil
		})
	}
}
