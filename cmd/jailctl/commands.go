package main

import (
	"os"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/scan"
	"github.com/jail/jail/cmd/internal/selftest"
	"github.com/jail/jail/cmd/internal/session"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/egress"
	"github.com/jail/jail/nsjail/engine/gvisor"
	"github.com/jail/jail/nsjail/engine/wasm"
)

// A command is one row of the table from which jailctl's dispatch, help, man
// page and completions all come.
type command struct {
	// usage is the command's arguments, and summary one line on what it does.
	name, usage, summary string
	// define adds the command's own flags to a set, and does nothing else.
	define func(*flags.Set) action
	// verbs are its subcommands. They share its usage and summary.
	verbs []command
	// takesPolicy gives it jail's flags too. Flags then end at the first word
	// that is not one, unless define says otherwise.
	takesPolicy bool
	// keeps is whether a bad command line counts as the last run; see [flags.Set.Refuse].
	keeps bool
}

// An action does a command's work, once its flags are parsed.
// The policy is zero unless the command takes one.
type action func(nsjail.Policy) error

var commands = []command{
	{name: "apply", usage: "ID [PATH...]", define: applyCommand,
		summary: "Land the changes that a run kept, all or some"},
	{name: "batch", usage: "[-j N] [--resume RESULTS] [--nats URL] [jail flags] [FILE]", define: batchCommand, takesPolicy: true, keeps: true,
		summary: "Run a job for each line of JSON, each in a fresh sandbox."},
	{name: "diff", usage: "ID [PATH...]", define: diffCommand,
		summary: "Show the changes that a run kept; last is an ID"},
	{name: "discard", usage: "ID...", define: discardCommand,
		summary: "Drop the changes that a run kept"},
	{name: "doctor", usage: "[--json | --apparmor]", define: doctorCommand,
		summary: "Show what this host offers, and the fix for what it lacks."},
	{name: "image", usage: imageUsage, define: imageCommand,
		summary: "Keep root filesystems for jail --image.",
		verbs: []command{
			{name: "import", define: imageImportCommand},
			{name: "pull", define: imagePullCommand},
			{name: "build", define: imageBuildCommand, takesPolicy: true},
			{name: "ls", define: imageListCommand},
			{name: "rm", define: imageRemoveCommand},
		}},
	{name: "log", usage: "[flags] [ID]", define: logCommand,
		summary: "List past runs, oldest first, or show one in full."},
	{name: "mcp", usage: "[--listen [HOST:]PORT] [jail flags]", define: mcpCommand, takesPolicy: true, keeps: true,
		summary: "Serve a sandbox to agents, over the Model Context Protocol."},
	{name: "scan", usage: "[flags] PATH...", define: scanCommand,
		summary: "Point out risky code in Python, shell and JavaScript."},
	{name: "selftest", usage: "[--json] [jail flags]", define: selftestCommand, takesPolicy: true,
		summary: "Prove each layer against canaries; exit 0 only if all hold."},
	{name: "session", usage: "start [--idle DUR] [jail flags] | ls [--json] | stop [--json] ID...", define: sessionCommand,
		summary: "Keep a sandbox for many jail --session ID commands.",
		verbs: []command{
			{name: "start", define: sessionStartCommand, takesPolicy: true, keeps: true},
			{name: "ls", define: sessionListCommand},
			{name: "stop", define: sessionStopCommand},
		}},
	{name: "worker", usage: "--nats URL [-j N] [jail flags]", define: workerCommand, takesPolicy: true,
		summary: "Run the jobs that batch --nats submits."},
}

const imageUsage = `import NAME FOLDER|TAR|-
       jailctl image pull [NAME] REFERENCE
       jailctl image build NAME --from BASE [jail flags] -- COMMAND [ARG...]
       jailctl image ls [--json]
       jailctl image rm NAME...`

// jobs are run as `jailctl internal VERSION JOB [ARG...]`, by the library and
// by the build. They are not for users, and may change in any release.
var jobs = map[string]func(args []string) error{
	"gateway":      egress.Job,
	"gvisor":       gvisor.Monitor,
	"wasm":         wasm.Run,
	"image-keep":   keepBuild,
	"libraries":    listLibraries,
	"manual":       installManual,
	"probe":        selftest.Probe,
	"seccomp":      compileProfile,
	"session":      func([]string) error { return session.Serve() },
	"scan":         func([]string) error { return scan.ServeRun(os.Stdin, os.Stdout) },
	scan.ParserJob: func([]string) error { return scan.ServeParser(os.Stdin, os.Stdout) },
}
