package abi

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func TestNumbersAgreeWithXSys(t *testing.T) {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", "golang.org/x/sys/unix").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, arch := range []Arch{AMD64, ARM64} {
		source, err := os.ReadFile(strings.TrimSpace(string(dir)) + "/zsysnum_linux_" + string(arch) + ".go")
		if err != nil {
			t.Fatal(err)
		}
		want := map[string]string{}
		for _, match := range regexp.MustCompile(`SYS_(\w+) += (\d+)`).FindAllStringSubmatch(string(source), -1) {
			if match[1] != "ARCH_SPECIFIC_SYSCALL" {
				want[match[2]] = strings.ToLower(match[1])
			}
		}
		for number := range Calls {
			if got, want := arch.Name(number), want[strconv.Itoa(int(number))]; got != want {
				t.Errorf("%s call %d is %q, want %q", arch, number, got, want)
			}
		}
	}
}
