package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/jail/jail/integration/internal/stage"
)

func init() {
	register("serve", "a sandbox of jailctl serve and its first command, through E2B's SDK", serveThroughSDK)
}

// sdkVariable passes the folder that root installed the SDK in to the ordinary user, who cannot read the checkout.
const sdkVariable = "JAIL_BENCH_SDK"

// installSDK returns a folder with the tests' pinned SDK and Node.js.
func installSDK(b *bench) (string, error) {
	if dir := os.Getenv(sdkVariable); dir != "" {
		return dir, nil
	}
	root, err := stage.ModuleRoot()
	if err != nil {
		return "", err
	}
	install := exec.Command("sh", "-ec", `cp "$1"/* .; npm ci --ignore-scripts --no-audit --no-fund
		micromamba create -qy -p ./node --override-channels -c conda-forge "nodejs=$(cat node-version)"; chmod -R a+rX .`, "sh", root+"/integration/serve/testdata/sdk")
	install.Dir = b.dir
	if out, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("install the SDK with npm and micromamba: %w: %s", err, out)
	}
	return b.dir, os.Setenv(sdkVariable, b.dir)
}

func serveThroughSDK(b *bench) error {
	bwrap := bubblewrap("/bin/true")
	if bwrap == nil {
		note("bwrap is not on PATH")
		return nil
	}
	sdk, err := installSDK(b)
	if err != nil {
		return err
	}
	driver := b.command(stage.Offline(os.Getuid(), sdk+"/node/bin/node", "--openssl-config=/dev/null", sdk+"/bench.mjs")...)
	driver.Env, driver.Stderr = append(driver.Env, "JCTL="+b.jailctl), os.Stderr
	orders, inErr := driver.StdinPipe()
	stdout, outErr := driver.StdoutPipe()
	if err := errors.Join(inErr, outErr, driver.Start()); err != nil {
		return err
	}
	replies := bufio.NewReader(stdout)
	ask := func(order string) error {
		fmt.Fprintln(orders, order)
		_, err := replies.ReadString('\n')
		return err
	}
	err = measureServe(b, bwrap, driver.Process.Pid, ask)
	return errors.Join(err, orders.Close(), driver.Wait())
}

func measureServe(b *bench, bwrap []string, driver int, ask func(order string) error) error {
	const held, rounds = 50, 200
	var sizes [2]float64
	for i, count := range []int{1, held} {
		for range count {
			if err := ask("create"); err != nil {
				return err
			}
		}
		sizes[i] = descendantsKiB(driver)
	}
	if err := ask("kill"); err != nil {
		return err
	}
	// The sandboxes stay until the race is over, so that their ends are not timed.
	median, err := race(rounds, contender{"create and a command", func() error { return ask("create") }}, b.contender("bubblewrap", bwrap...))
	if err != nil {
		return err
	}
	atMost("create and a command / bubblewrap", ratio(median["create and a command"], median["bubblewrap"]), 4, "x")
	note("memory is the growth, over %d sandboxes, of the PSS, page tables and kernel stacks of the server and all its processes", held)
	atMost("an idle sandbox", (sizes[1]-sizes[0])/held*1024/1e6, 10, "MB")
	return nil
}

// descendantsKiB sums the memory of every process beneath one.
func descendantsKiB(pid int) (total float64) {
	const kernelStackKiB = 16
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		for child := range strings.FieldsSeq(firstLine(list, "")) {
			var pid, pss, tables, threads int
			// A process that has just ended counts as nothing.
			_, _ = fmt.Sscan(child, &pid)
			_, _ = fmt.Sscan(firstLine("/proc/"+child+"/status", "VmPTE:"), &tables)
			_, _ = fmt.Sscan(firstLine("/proc/"+child+"/status", "Threads:"), &threads)
			if _, err := fmt.Sscan(firstLine("/proc/"+child+"/smaps_rollup", "Pss:"), &pss); err != nil {
				_, _ = fmt.Sscan(firstLine("/proc/"+child+"/status", "RssAnon:"), &pss) // only root may read the PSS of a process that is not dumpable
			}
			total += float64(pss+tables+threads*kernelStackKiB) + descendantsKiB(pid)
		}
	}
	return total
}
