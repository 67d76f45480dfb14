package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/mcp"
	"github.com/jail/jail/nsjail"
)

func mcpCommand(set *flags.Set) action {
	const tokenVariable = "JAIL_MCP_TOKEN"
	var web mcp.HTTPOptions
	set.StringVar(&web.Address, "listen", "", "serve HTTP at `[HOST:]PORT`, by default on loopback, with the token in $"+tokenVariable+" or a new one")
	set.StringArrayVar(&web.Origins, "allow-origin", nil, "accept HTTP requests that bear this `ORIGIN`")
	idle := set.String("idle", "30m", "end the sandbox of an HTTP client that is silent for `DUR`")
	return func(policy nsjail.Policy) (err error) {
		var server *mcp.Server
		web.Idle, err = parseIdle(*idle)
		switch {
		case set.NArg() > 0:
			err = fmt.Errorf("mcp takes only flags, not %q; see jailctl mcp --help", set.Arg(0))
		case web.Address != "" && (policy.OutDir != "" || len(policy.Publish) > 0):
			err = errors.New("--out and --publish cannot serve a sandbox for each client; drop them, or drop --listen")
		case web.Address == "" && (set.Changed("listen") || set.Changed("allow-origin") || set.Changed("idle")):
			err = errors.New("serving HTTP needs a port; give --listen PORT")
		case err == nil:
			server, err = mcp.New(policy, say)
		}
		if err != nil {
			set.Refuse(err)
			return err
		}
		ctx, stop := untilSignalled()
		defer stop()
		if web.Address == "" {
			return server.ServeStdio(ctx)
		}
		web.Token = strings.TrimSpace(os.Getenv(tokenVariable))
		if web.Token == "" {
			web.Token = rand.Text()
			say("the bearer token is " + web.Token)
		}
		return server.ListenAndServe(ctx, web)
	}
}
