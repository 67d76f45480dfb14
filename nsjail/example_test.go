package nsjail_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/jail/jail/nsjail"
)

func ExampleCommand() {
	cmd := nsjail.Command("tr", "a-z", "A-Z")
	cmd.Stdin = strings.NewReader("hello\n")
	result, err := cmd.Run()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(result.Status, " ", result.Stdout)
	// Output: exited HELLO
}

func ExamplePolicy() {
	cmd := nsjail.Command("sh", "-c", `echo "$GREETING"; sleep 60`)
	cmd.Policy = nsjail.Policy{Memory: 64 << 20, Timeout: 2 * time.Second, Env: []string{"GREETING=hello"}}
	cmd.Stdout = os.Stdout
	result, err := cmd.Run()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Status, result.ExitCode)
	// Output:
	// hello
	// timeout 124
}

func ExampleCommandContext() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	cmd := nsjail.CommandContext(ctx, "sleep", "60")
	if err := cmd.Start(); err != nil {
		fmt.Println(err)
		return
	}
	cancel()
	result, err := cmd.Wait()
	fmt.Println(result.Status, err)
	// Output: cancelled context canceled
}

// A session is a sandbox that lasts, so one command sees the files of the one before.
func ExampleStartSession() {
	ctx := context.Background()
	session, err := nsjail.StartSession(ctx, &nsjail.Cmd{Policy: nsjail.Policy{Memory: 256 << 20}})
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	for _, script := range []string{"echo one >notes", "echo two >>notes", "cat notes"} {
		result, err := session.Command(ctx, "sh", "-c", script).Run()
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Print(result.Stdout)
	}
	// Output:
	// one
	// two
}

func ExampleSession_Changes() {
	project := folderWith("draft.txt", "first words\n")
	defer os.RemoveAll(project)

	ctx := context.Background()
	policy := nsjail.Policy{CopyOnWrite: []nsjail.Share{{Source: project, Target: "/project"}}, Dir: "/project"}
	session, err := nsjail.StartSession(ctx, &nsjail.Cmd{Policy: policy})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer session.Close()

	if _, err := session.Command(ctx, "mv", "draft.txt", "final.txt").Run(); err != nil {
		fmt.Println(err)
		return
	}
	changes, err := session.Changes()
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, change := range changes {
		fmt.Println(change.Kind, filepath.Base(change.Path))
	}
	// Output:
	// deleted draft.txt
	// added final.txt
}

// Files and Inputs put files under /sandbox, where the program starts. What it
// leaves in /out comes back to OutDir.
func ExamplePolicy_files() {
	host := folderWith("names.txt", "pear\napple\n")
	defer os.RemoveAll(host)

	cmd := nsjail.Command("./job.sh")
	cmd.Policy = nsjail.Policy{
		Files:  map[string]string{"job.sh": "#!/bin/sh\nsort names.txt >/out/sorted.txt\n"},
		Inputs: []nsjail.Share{{Source: filepath.Join(host, "names.txt")}},
		OutDir: filepath.Join(host, "results"),
	}
	result, err := cmd.Run()
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, output := range result.Outputs {
		fmt.Println(filepath.Base(output.Path), output.Size)
	}
	sorted, _ := os.ReadFile(filepath.Join(host, "results", "sorted.txt"))
	fmt.Print(string(sorted))
	// Output:
	// sorted.txt 11
	// apple
	// pear
}

// The program can change a copy-on-write share freely. The result lists its
// changes, and the host's files stay as they were.
func ExamplePolicy_copyOnWrite() {
	project := folderWith("version", "1\n")
	defer os.RemoveAll(project)

	cmd := nsjail.Command("sh", "-c", "echo 2 >/project/version; cat /project/version")
	cmd.Policy.CopyOnWrite = []nsjail.Share{{Source: project, Target: "/project"}}
	result, err := cmd.Run()
	if err != nil {
		fmt.Println(err)
		return
	}
	onHost, _ := os.ReadFile(filepath.Join(project, "version"))
	fmt.Print("inside: ", result.Stdout, "on the host: ", string(onHost))
	for _, change := range result.Changes {
		fmt.Println(change.Kind, filepath.Base(change.Path))
	}
	// Output:
	// inside: 2
	// on the host: 1
	// modified version
}

// AllowHosts opens one destination, here a port of the host's loopback. The
// connections pass through a gateway, which is the jailctl program.
func ExamplePolicy_network() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			fmt.Fprintln(conn, "hello from the host")
			conn.Close()
		}
	}()
	_, port, _ := net.SplitHostPort(listener.Addr().String())

	jailctl, remove := buildJailctl() // once it is installed, "/usr/local/bin/jailctl"
	defer remove()
	cmd := nsjail.Command("bash", "-c", "cat </dev/tcp/127.0.0.1/"+port)
	cmd.Policy.AllowHosts = []string{"localhost:" + port}
	cmd.Helper = jailctl
	result, err := cmd.Run()
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Print(result.Stdout)
	for _, connection := range result.Connections {
		fmt.Println(connection.Host, "sent", connection.ReceivedBytes, "bytes")
	}
	// Output:
	// hello from the host
	// localhost sent 20 bytes
}

// folderWith makes a temporary folder that holds one file.
func folderWith(name, content string) string {
	dir, err := os.MkdirTemp("", "example")
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
	return dir
}

// buildJailctl returns a jailctl of this version: the one that make test built, or a new one.
func buildJailctl() (path string, remove func()) {
	if dir := os.Getenv("JAIL_TEST_BIN"); dir != "" {
		return filepath.Join(dir, "jailctl"), func() {}
	}
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	if out, err := exec.Command("go", "build", "-o", dir, "../cmd/jailctl").CombinedOutput(); err != nil {
		log.Fatalf("build jailctl: %v\n%s", err, out)
	}
	return filepath.Join(dir, "jailctl"), func() { os.RemoveAll(dir) }
}
