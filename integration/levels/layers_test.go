package levels

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/serve/client"
)

// eachKernel runs body for both callers at each level that has a kernel of its own. $K is that level's flags.
func eachKernel(t *testing.T, body func(*testing.T, *harness.Caller)) {
	harness.Long(t)
	t.Parallel()
	t.Run("gvisor", func(t *testing.T) {
		harness.Need(t, "runsc")
		harness.Each(t, func(t *testing.T, c *harness.Caller) {
			c.Setenv("K", "--isolation gvisor")
			body(t, c)
		})
	})
	if os.Getenv("JAIL_TEST_GUEST") != "1" {
		return
	}
	t.Run("microvm", func(t *testing.T) {
		harness.Each(t, func(t *testing.T, c *harness.Caller) {
			c.UseGuestKernel()
			c.Setenv("K", "--isolation microvm --vmm qemu-tcg")
			body(t, c)
		})
	})
}

// plantedLibrary notes the name of each program that loads it.
const plantedLibrary = `
	#define _GNU_SOURCE
	#include <errno.h>
	#include <fcntl.h>
	#include <stdio.h>
	__attribute__((constructor)) static void note(void) {
		dprintf(open("/w/loaded", O_WRONLY | O_CREAT | O_APPEND, 0644), "%s\n", program_invocation_short_name);
	}`

func TestLayersInOneRun(t *testing.T) {
	eachKernel(t, func(t *testing.T, c *harness.Caller) {
		harness.Need(t, "gcc", "perl")
		harness.NeedStatic(t)
		c.WriteFile("planted.c", plantedLibrary)
		c.Shell(`
			mkdir -p w project/old
			echo host >project/old/f
			gcc -shared -fPIC -o w/planted.so planted.c
			id=$($JCTL session start --writable-root --ro w:/w --cow project:/project)
			$J --session $id sh -ec '
				mkdir -p /opt/old/d old /.jail/work /.jail/gvisor-bin
				echo root >/opt/old/d/f; echo scratch >old/f; echo share >/project/old/g; echo >/opt/gone
				ln -s /w/followed /.jail/work/launcher; ln -s /w /.jail/work/root; echo >/.jail/planted
				cp /w/planted.so /opt; echo /opt/planted.so >/etc/ld.so.preload'
			$JCTL snapshot save $id native
			$JCTL session stop $id >/dev/null
			$J --cache c:/cache sh -ec 'mkdir /cache/old; echo cache >/cache/old/f'

			$J $K --from native --writable-root --disk-backed --disk 400M --cache c:/cache --rw w:/w --cow project:/project sh -ec '
				perl -e "rename qq(\$_/old), qq(\$_/new) or die qq(\$_: \$!) for @ARGV" /opt /sandbox /project /cache
				cat /opt/new/d/f new/f /project/new/f /project/new/g /cache/new/f
				rm /opt/gone; echo more >/more; echo user >>/etc/passwd; cat /more; tail -n 1 /etc/passwd
				echo again >/cache/new/g
				for name in /.jail/planted /.jail/work /.jail/jailctl /opt/gone /opt/old; do test -e $name && echo $name; done
				{ touch /usr/x || touch /.jail/x || mv /.jail /moved || echo refused; } 2>/dev/null
			' | is root scratch host share cache more user refused

			matches -e jailctl -e runsc -e qemu -e ^ld- -e ^exe w/loaded 2>/dev/null | is_empty
			ls w | matches followed | is_empty
			ls project | is old
			$J --cache c:/cache sh -c 'ls -A /cache; cat /cache/new/*' | is new cache again
			$J --from native --rw w:/w ls /opt 2>/dev/null | is gone old planted.so
			count ^ls w/loaded | is 1
			ls -A $JAIL_HOME/layers | is_empty`)
	})
}

func TestLayersAreBoundedUnderGVisor(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "runsc")
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.Shell(`
			G="$J --isolation gvisor"
			exits 1 $G --writable-root --disk 1M dd if=/dev/zero of=/big bs=1M count=2 status=none 2>/dev/null
			$G --disk-backed --disk 200M --memory 100M sh -c 'dd if=/dev/zero of=big bs=1M count=120 status=none; wc -c <big' | is 125829120`)
	})
}

func TestLayersUnderWasm(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	at(t, harness.Self(t), "wasm").Shell(`
		id=$($JCTL session start)
		$J --session $id sh -c 'echo saved >f'
		$JCTL snapshot save $id native
		$JCTL session stop $id >/dev/null
		$L --from native --disk-backed --cache c:/cache $P copy /sandbox/f /cache/f
		$J --cache c:/cache cat /cache/f | is saved
		$L --writable-root $P copy /etc/hostname /copy`)
}

// An engine runs on the host's kernel, and a root that is not the host's must not choose its code.
func TestAnEngineLoadsNothingFromAForeignRoot(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "runsc", "qemu-system-x86_64")
	harness.NeedStatic(t)
	t.Parallel()
	harness.Self(t).Shell(`
		mkdir -p plain/bin odd/.jail dynamic libs
		touch plain/bin/sh odd/.jail/runsc
		$JCTL image import plain plain >/dev/null 2>&1
		$JCTL image import odd odd >/dev/null 2>&1
		id=$($JCTL session start --writable-root)
		$JCTL snapshot save $id root
		$JCTL session stop $id >/dev/null
		cp $J dynamic/jail
		cp /bin/true dynamic/jailctl
		cp /bin/true dynamic/runsc

		for flags in '--image plain' '--from root' '--rw libs:/usr/lib'; do
			exits 125 env PATH="$PWD/dynamic:$PATH" $J --isolation gvisor $flags true 2>&1 | count 'runsc is not static' | is 1
			exits 125 $J --isolation microvm --vmm qemu-tcg --without landlock $flags true 2>&1 | count 'qemu.* is not static' | is 1
			for level in gvisor wasm; do
				exits 125 dynamic/jail --isolation $level $flags true 2>&1 | count 'jailctl is not static' | is 1
			done
		done
		dynamic/jail --isolation gvisor --writable-root --plan true >/dev/null
		exits 125 $J --isolation gvisor --image odd true 2>&1 | count 'the image has /.jail' | is 1`)
}

// writer changes a mapped file once, and then counts in two files for ever, the first one first.
const writer = `
import mmap, os
with open("/mapped", "w+b") as file:
    file.truncate(7)
    mapping = mmap.mmap(file.fileno(), 0)
first, second = (os.open(name, os.O_WRONLY | os.O_CREAT, 0o644) for name in ("/first", "/tmp/second"))
mapping[:] = b"mapped\n"
for n in range(10**9):
    os.pwrite(first, b"%9d" % n, 0)
    os.pwrite(second, b"%9d" % n, 0)
`

// startWriter needs it in $1.
const startWriter = `python3 -ISc "$1" >/dev/null 2>&1 & until test -s /tmp/second; do sleep 0.1; done`

func TestLayersOfASession(t *testing.T) {
	eachKernel(t, func(t *testing.T, c *harness.Caller) {
		harness.Need(t, "python3")
		harness.NeedStatic(t)
		c.Shell(`
			mkdir project; echo old >project/f
			session $K --writable-root --cow project:/project --keep
			$J --session $S sh -ec "echo new >/project/f; mkdir /opt; echo root >/opt/g; mv /opt/g /opt/f; $2" - "$1"
			$JCTL diff $S 2>/dev/null | matches '^[-+][a-z]' | is -old +new
			for name in 1 2; do
				$JCTL snapshot save $S $name
				$J --from $name --cow project:/project sh -c 'cat /project/f /opt/f /mapped; echo $((($(cat /first) - $(cat /tmp/second)) / 2))' | is new root mapped 0
				test ! -e $JAIL_HOME/snapshots/names/$name/root/.jail
			done
			$J --session $S sh -c 'n=$(cat /first); while test "$n" = "$(cat /first)"; do sleep 0.1; done'
			is old <project/f`, writer, startWriter)
	})
}

func TestLayersOfAPausedSandbox(t *testing.T) {
	eachKernel(t, func(t *testing.T, c *harness.Caller) {
		harness.Need(t, "python3")
		harness.NeedStatic(t)
		server := client.Start(t, c, strings.Fields(c.Bash(`echo $K`).Run().Stdout)...)
		box := server.Create(nil)
		if t.Failed() {
			return
		}
		box.Prints("set -- '"+writer+"'; "+startWriter, "")
		saved := func() string {
			reply := server.Control("POST /sandboxes/"+box.ID+"/snapshots", client.Object{}).Want(http.StatusCreated)
			name := harness.Decode[struct{ SnapshotID string }](t, reply.Body).SnapshotID
			return c.Jail("--from", name, "cat", "/mapped", "/first").Run().WantCode(0).WantStdout("mapped").Stdout
		}
		server.Control("POST /sandboxes/"+box.ID+"/pause", client.Object{}).Want(http.StatusNoContent)
		paused := saved()
		if later := saved(); later != paused {
			t.Errorf("while it was paused, the files went from %q to %q", paused, later)
		}
		server.Control("POST /sandboxes/"+box.ID+"/connect", client.Object{"timeout": 300}).Want(http.StatusCreated)
		box.Prints(`while test "$(cat /mapped /first)" = '`+paused+`'; do sleep 0.1; done`, "")
		box.Kill()
	})
}
