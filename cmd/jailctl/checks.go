package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/jail/jail/cmd/internal/doctor"
	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/cmd/internal/selftest"
	"github.com/jail/jail/nsjail"
)

func doctorCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "print the findings as JSON")
	vmm := set.String("vmm", "", "boot the microVM with `NAME`: firecracker, qemu or qemu-tcg")
	appArmor := set.Bool("apparmor", false, "print the AppArmor profile for this copy of jail")
	return func(nsjail.Policy) error {
		if *appArmor {
			self, _ := sandbox.Programs()
			profile, err := doctor.AppArmorProfile(filepath.Dir(self))
			fmt.Print(profile)
			return err
		}
		found := doctor.Examine(*vmm)
		return printVerdict(found, found.OK, *asJSON)
	}
}

func selftestCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "print the checks as JSON")
	return func(policy nsjail.Policy) error {
		ctx, stop := interruptible()
		defer stop()
		checked, err := selftest.Run(ctx, policy)
		if err != nil {
			return err
		}
		return printVerdict(checked, checked.OK, *asJSON)
	}
}

// printVerdict prints a report, and makes the exit status 1 unless all is well.
func printVerdict(verdict interface{ Print(io.Writer) }, ok, asJSON bool) error {
	if !asJSON {
		verdict.Print(os.Stdout)
	} else if err := report.JSON(os.Stdout, verdict); err != nil {
		return err
	}
	if !ok {
		return exitStatus(1)
	}
	return nil
}
