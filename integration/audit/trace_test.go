package audit

import (
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestTraceHintsWork(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile(c.Home+"/.toolrc", "a\n")
		c.WriteFile("conf/local", "b\n")
		command := []string{"sh", "-c", "cat ~/.toolrc conf/local " + c.WriteFile("far/file", "c\n")}
		var flags []string
		for _, denial := range c.JSON(append([]string{"--trace"}, command...)...).Denials {
			flags = append(flags, strings.Fields(denial.Hint)...)
		}
		c.Jail(append(flags, command...)...).Run().Want(0, "a\nb\nc\n")
	})
}
