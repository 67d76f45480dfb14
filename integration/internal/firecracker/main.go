// Command firecracker stands in for Firecracker in tests, since no distribution packages it.
//
// It refuses what Firecracker 1.16 would, and whatever else jail has no reason to ask for. It then
// makes the system calls of Firecracker's start, and has QEMU emulate the guest, whose vsock
// device is vhost-device-vsock's. Where the sandbox has none at /stand-in, it boots nothing: it
// asks the file server a question as a guest would, and prints the answer.
package main

import (
	"debug/elf"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
)

// A config has the fields of Firecracker's VmmConfig that jail may set. Those that are pointers are required.
type config struct {
	BootSource *struct {
		Kernel    string `json:"kernel_image_path"`
		Initrd    string `json:"initrd_path"`
		Arguments string `json:"boot_args"`
	} `json:"boot-source"`
	Drives  *[]struct{} `json:"drives"`
	Machine *struct {
		CPUs      uint8  `json:"vcpu_count"`
		MemoryMiB uint64 `json:"mem_size_mib"`
	} `json:"machine-config"`
	Vsock *struct {
		CID    uint32 `json:"guest_cid"`
		Socket string `json:"uds_path"`
	} `json:"vsock"`
}

func main() {
	c, err := configure(os.Args[1:])
	if err == nil {
		err = start(c)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

func configure(args []string) (*config, error) {
	flags := flag.NewFlagSet("firecracker", flag.ContinueOnError)
	noAPI, file, level := flags.Bool("no-api", false, ""), flags.String("config-file", "", ""), flags.String("level", "info", "")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	// Go takes -name and --name=value too.
	notFirecrackers := func(arg string) bool {
		return strings.HasPrefix(arg, "-") && (!strings.HasPrefix(arg, "--") || strings.Contains(arg, "="))
	}
	if !*noAPI || flags.NArg() > 0 || slices.ContainsFunc(args, notFirecrackers) ||
		!slices.Contains(strings.Fields("off trace debug info warn warning error"), strings.ToLower(*level)) {
		return nil, fmt.Errorf("bad arguments %q", args)
	}
	text, err := os.Open(*file)
	if err != nil {
		return nil, err
	}
	defer text.Close()
	c, decoder := new(config), json.NewDecoder(text)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(c); err != nil {
		return nil, err
	}
	return c, c.check()
}

func (c *config) check() error {
	if c.BootSource == nil || c.Drives == nil || c.Machine == nil || c.Vsock == nil {
		return errors.New("the configuration needs boot-source, drives, machine-config and vsock")
	}
	kernel, err := elf.Open(c.BootSource.Kernel)
	if err != nil {
		return fmt.Errorf("the kernel: %w", err)
	}
	defer kernel.Close()
	initrd, err := os.ReadFile(c.BootSource.Initrd)
	if err != nil {
		return fmt.Errorf("the initrd: %w", err)
	}
	arguments := c.BootSource.Arguments
	kernels, _, _ := strings.Cut(arguments, " -- ")
	switch {
	case kernel.Machine != elf.EM_X86_64 || kernel.Type != elf.ET_EXEC:
		return errors.New("the kernel is not an executable for x86-64")
	case !strings.HasPrefix(string(initrd), "070701") || uint64(len(initrd)) >= c.Machine.MemoryMiB<<20:
		return errors.New("the initrd is no cpio archive, or does not fit in memory")
	case c.Machine.CPUs < 1 || c.Machine.CPUs > 32 || c.Vsock.CID < 3 || len(*c.Drives) > 0:
		return errors.New("bad vcpu_count, guest_cid or drives")
	case len(arguments) >= 2048 || strings.ContainsFunc(arguments, func(r rune) bool { return r < ' ' || r > '~' }):
		return errors.New("boot_args is too long, or not printable ASCII")
	case !slices.Contains(strings.Fields(kernels), "reboot=k"):
		return errors.New("without reboot=k, the guest could not end Firecracker")
	}
	return nil
}
