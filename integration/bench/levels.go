package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/integration/internal/stage"
)

func init() {
	register("levels", "start-up at each isolation level", levelStartup)
	register("levelcalls", "the cost of a system call at each isolation level", levelCalls)
}

// calls is how many one-byte reads or writes the levelcalls benchmark makes,
// or a tenth of that under gVisor.
const calls = 50_000

// writerModule is a WASI command that writes one byte to stdout, 0 times or calls times.
func writerModule(writes bool) string {
	sized := func(text string) string { return string([]byte{byte(len(text))}) + text }
	code := ""
	if writes {
		code = "\x41\x04\x41\x01\x36\x02\x00" + // an iovec at 0, of length 1
			"\x03\x40\x41\x01\x41\x00\x41\x01\x41\x08\x10\x00\x1a" + // loop: fd_write(1, 0, 1, 8)
			"\x20\x00\x41\x01\x6a\x22\x00\x41" + string([]byte{calls&127 | 128, calls>>7&127 | 128, calls >> 14}) + "\x48\x0d\x00\x0b" // while ++i < calls
	}
	return "\x00asm\x01\x00\x00\x00" +
		"\x01" + sized("\x02\x60\x00\x00\x60\x04\x7f\x7f\x7f\x7f\x01\x7f") + // types
		"\x02" + sized("\x01"+sized("wasi_snapshot_preview1")+sized("fd_write")+"\x00\x01") +
		"\x03\x02\x01\x00" + "\x05\x03\x01\x00\x01" + // one function, one page
		"\x07" + sized("\x02"+sized("_start")+"\x00\x01"+sized("memory")+"\x02\x00") +
		"\x0a" + sized("\x01"+sized("\x01\x01\x7f"+code+"\x0b"))
}

// wasmCommand writes a module, and returns the command line that runs it.
func (b *bench) wasmCommand(writes bool) ([]string, error) {
	name := fmt.Sprintf("writes-%v.wasm", writes)
	return []string{b.jail, "--isolation", "wasm", "--ro", ".", name}, b.write(name, writerModule(writes))
}

// runsc returns the program, or "" where it is not installed.
func (b *bench) runsc() string {
	program := stage.LookPath("runsc")
	if program == "" {
		note("runsc is not installed")
		return ""
	}
	version, _ := b.command(program, "--version").Output()
	note("%s", strings.Join(strings.Fields(string(version)), " "))
	return program
}

func levelStartup(b *bench) error {
	wasm, err := b.wasmCommand(false)
	if err != nil {
		return err
	}
	contenders := []contender{b.contender("native", b.jail, "/bin/true"), b.contender("wasm, an empty module", wasm...)}
	runsc := b.runsc()
	if runsc != "" {
		// Left to itself, runsc would make cgroups outside ours.
		do := []string{runsc, "--network=none", "--ignore-cgroups", "--root", filepath.Join(b.dir, "state")}
		if os.Getuid() != 0 {
			do = append(do, "--rootless")
		}
		contenders = append(contenders,
			b.contender("gvisor", b.jail, "--isolation", "gvisor", "/bin/true"), b.contender("runsc do", append(do, "do", "/bin/true")...))
	}
	median, err := race(30, contenders...)
	if err == nil && runsc != "" {
		atMost("gvisor / runsc do", ratio(median["gvisor"], median["runsc do"]), 1.2, "x")
	}
	return err
}

func levelCalls(b *bench) (err error) {
	// dd reads once for each write.
	dd := func(count int, prefix ...string) []string {
		return slices.Concat(prefix, []string{"/bin/dd", "if=/dev/zero", "bs=1", "status=none", fmt.Sprint("count=", count/2)})
	}
	names := []string{"bare", "native", "wasm"}
	busy := map[string][]string{"bare": dd(calls), "native": dd(calls, b.jail)}
	idle := map[string][]string{"bare": dd(0), "native": dd(0, b.jail)}
	if busy["wasm"], err = b.wasmCommand(true); err != nil {
		return err
	}
	if idle["wasm"], err = b.wasmCommand(false); err != nil {
		return err
	}
	made := map[string]float64{"bare": calls, "native": calls, "wasm": calls, "gvisor": calls / 10}
	if b.runsc() != "" {
		names = append(names, "gvisor")
		busy["gvisor"], idle["gvisor"] = dd(calls/10, b.jail, "--isolation", "gvisor"), dd(0, b.jail, "--isolation", "gvisor")
	}
	var contenders []contender
	for _, name := range names {
		contenders = append(contenders, b.contender(name, busy[name]...), b.contender(name+", no calls", idle[name]...))
	}
	median, err := race(9, contenders...)
	if err != nil {
		return err
	}
	for _, name := range names {
		note("%s: %.2f µs a call", name, ms(median[name]-median[name+", no calls"])*1000/made[name])
	}
	return nil
}
