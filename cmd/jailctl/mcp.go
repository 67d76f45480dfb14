package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/mcp"
)

func init() {
	commands["mcp"] = command{"[--listen [HOST:]PORT] [jail flags]", "Serve a sandbox to agents, over the Model Context Protocol.", runMCP}
}

const mcpTokenVariable = "JAIL_MCP_TOKEN"

func runMCP(args []string) (err error) {
	set := flags.NewSet("jailctl mcp")
	var web mcp.HTTPOptions
	set.StringVar(&web.Address, "listen", "", "serve HTTP at `[HOST:]PORT`, by default on loopback, with the token in $"+mcpTokenVariable+" or a new one")
	set.StringArrayVar(&web.Origins, "allow-origin", nil, "accept HTTP requests that bear this `ORIGIN`")
	idle := set.String("idle", "30m", "end the sandbox of an HTTP client that is silent for `DUR`")
	var server *mcp.Server
	defer func() {
		if server == nil && err != nil {
			set.Refuse(err)
		}
	}()
	policy, err := parsePolicy("mcp", set, args)
	if err != nil {
		return err
	}
	if set.NArg() > 0 {
		return fmt.Errorf("mcp takes only flags, not %q; see jailctl mcp --help", set.Arg(0))
	}
	if web.Address != "" && (policy.OutDir != "" || len(policy.Publish) > 0) {
		return errors.New("--out and --publish cannot serve a sandbox for each client; drop them, or drop --listen")
	}
	if web.Address == "" && (set.Changed("listen") || set.Changed("allow-origin") || set.Changed("idle")) {
		return errors.New("serving HTTP needs a port; give --listen PORT")
	}
	if web.Idle, err = flags.ParseDuration(*idle); err != nil {
		return fmt.Errorf("--idle %q: %w", *idle, err)
	}
	if server, err = mcp.New(policy, say); err != nil {
		return err
	}
	ctx, stop := untilSignalled()
	defer stop()
	if web.Address == "" {
		return server.ServeStdio(ctx)
	}
	if web.Token = strings.TrimSpace(os.Getenv(mcpTokenVariable)); web.Token == "" {
		web.Token = rand.Text()
		say("the bearer token is " + web.Token)
	}
	return server.ListenAndServe(ctx, web)
}
