package nsjail_test

import (
	"context"
	"fmt"
	"log"
	"os"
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
