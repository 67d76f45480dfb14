package mcp

import (
	"context"
	"encoding/json"
	"maps"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

func (s *Server) addTools() {
	reads := &sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, OpenWorldHint: new(false)}
	replaces := &sdk.ToolAnnotations{DestructiveHint: new(true), IdempotentHint: true, OpenWorldHint: new(false)}
	alters := &sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)}
	runs := &sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(len(reachable(s.policy)) > 0)}
	addTool(s, runCommand, &sdk.Tool{Name: "run_command", Annotations: runs, Description: "Run a shell command in the sandbox. " +
		"Each call is a new shell with no input, so cd and variables do not carry over; files and processes do. " +
		"For a server or a long build, set background, and follow it with the job tool."})
	addTool(s, readJob, &sdk.Tool{Name: "job", Annotations: alters, Description: "Read the new output of a background command, " +
		"wait for it, or stop it. With no id, list them all."})
	addTool(s, runCode, &sdk.Tool{Name: "run_code", Annotations: runs, Description: "Run code in the sandbox, as a notebook does: " +
		"variables last between calls, and the last expression is shown. Python has display(), !command and %magics, " +
		"and its matplotlib figures and PIL images come back as images. JavaScript and TypeScript have import and top-level await. " +
		"bash is one lasting shell, and shell is a new one on each call."})
	addTool(s, readFile, &sdk.Tool{Name: "read_file", Annotations: reads, Description: "Read a file in the sandbox, or a range of its lines, 64 KiB at a time. " +
		"A picture comes back as an image, and other binary data as base64."})
	addTool(s, writeFile, &sdk.Tool{Name: "write_file", Annotations: replaces, Description: "Create or replace a file in the sandbox, with its folders."})
	addTool(s, editFile, &sdk.Tool{Name: "edit_file", Annotations: alters, Description: "Replace an exact piece of text in a file in the sandbox. " +
		"It must occur once, unless replace_all is set."})
	addTool(s, listChanges, &sdk.Tool{Name: "list_changes", Annotations: reads, Description: "List the files added, modified or deleted " +
		"in the copies of the user's folders. The originals are untouched until a person applies the changes."})
	addTool(s, showDiff, &sdk.Tool{Name: "diff", Annotations: reads, Description: "Show the changes to the copies of the user's folders as a patch. " +
		"What git ignores, and folders such as node_modules, are only counted unless path names them."})
	sdk.AddTool(s.sdk, &sdk.Tool{Name: "reset", Annotations: replaces, Description: "Replace the sandbox with a fresh one. Its files, processes and variables are lost."}, s.reset)
}

// addTool adds a tool that acts on its caller's sandbox.
func addTool[In, Out any](s *Server, act func(context.Context, *box, In) (*sdk.CallToolResult, *Out, error), tool *sdk.Tool) {
	sdk.AddTool(s.sdk, tool, func(ctx context.Context, request *sdk.CallToolRequest, in In) (*sdk.CallToolResult, *Out, error) {
		c, err := s.clientOf(request.Session)
		if err != nil {
			return nil, nil, err
		}
		b, err := c.current()
		if err != nil {
			return nil, nil, err
		}
		if token := request.Params.GetProgressToken(); token != nil {
			running, finished := context.WithCancel(ctx)
			defer finished()
			go reportProgress(running, request.Session, token)
		}
		return act(ctx, b, in)
	})
}

// reportProgress keeps a client from giving up on a long call, as many do after a silent minute.
func reportProgress(ctx context.Context, session *sdk.ServerSession, token any) {
	for began := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * time.Second):
			_ = session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: token, Progress: time.Since(began).Seconds()})
		}
	}
}

// dropNullArguments reads a null as no argument, since some clients send one for each that is optional.
func dropNullArguments(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		var arguments map[string]json.RawMessage
		if call, ok := request.(*sdk.CallToolRequest); ok && call.Params != nil && json.Unmarshal(call.Params.Arguments, &arguments) == nil && arguments != nil {
			maps.DeleteFunc(arguments, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
			call.Params.Arguments, _ = json.Marshal(arguments) // they were just decoded
		}
		return next(ctx, method, request)
	}
}

type resetOutput struct {
	Kept string `json:"kept,omitempty" jsonschema:"the ID under which the old sandbox's changes were kept"`
}

func (s *Server) reset(_ context.Context, request *sdk.CallToolRequest, _ struct{}) (*sdk.CallToolResult, *resetOutput, error) {
	c, err := s.clientOf(request.Session)
	if err != nil {
		return nil, nil, err
	}
	text, out := "The sandbox is fresh.", &resetOutput{}
	old := c.endBox(false)
	if err := s.kept.checkSpace(); err != nil {
		text = "The sandbox has ended, but " + err.Error() + "."
	}
	if old != nil && old.kept {
		out.Kept = old.result.ID
		text += " The old one's changes are kept; a person can review them with jailctl diff " + out.Kept + "."
	}
	return textResult(text), out, nil
}
