package images

import (
	"archive/tar"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestRun(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		importTar(c, "small", system(t, file("usr/share/note", "kept\n"), entry{tar.TypeReg, "etc/private", "mine\n", 0o600})).Want(0, "")
		c.Jail("--image", "small", "sh", "-c", "cat /usr/share/note /etc/private; pwd; id -un; id -u postgres; ls /usr").Run().
			Want(0, "kept\nmine\n/sandbox\nsandbox\n70\nbin\nshare\n").WantQuiet()
		for _, waived := range []string{"cgroup", "landlock"} {
			c.Jail("--image", "small", "--without", waived, "sh", "-c",
				"echo x >/usr/share/note; rm /usr/share/note; chmod 0 /usr/share/note; touch /new; cat /usr/share/note; ls /new; touch /tmp/f").Run().Want(0, "kept\n")
		}
		c.Jail("--image", "small", "--plan").Run().WantCode(0).WantStdout("the image small")
		c.Jail("--image", "absent", "true").Run().WantRefusal("no image absent", "jailctl image")
		c.Jail("--image", "../small", "true").Run().WantRefusal("cannot name an image")
		if r := c.JSON("--image", "small", "sh", "-c", "/usr/bin/cat /dev/null; exit 1"); len(r.Denials) > 0 {
			t.Errorf("a file of the image is called unshared: %v", r)
		}

		// Shares go where the image's links lead, and hide nothing beside them.
		c.WriteFile("d/f", "shared\n")
		c.Jail("--image", "small", "--ro", "d:/bin/extra", "--rw", "d:/var/run/app", "/bin/sh", "-c", "cat /bin/extra/f /run/app/f; echo new >/var/run/app/g").Run().
			Want(0, "shared\nshared\n")
		if got := c.ReadFile("d/g"); got != "new\n" {
			t.Errorf("the share holds %q", got)
		}
	})
}

func TestLinksCannotMoveTheSandboxsOwnMounts(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		canary := c.WriteFile("host/canary", "secret\n")
		importTar(c, "odd", system(t, symlink("tmp", c.Path("host")), symlink("dev", "/usr"), symlink("home", "/usr"), symlink("proc", "/"),
			symlink("etc/group", canary), symlink("p", "/proc"), symlink("loop", "loop"))).Want(0, "")
		c.Jail("--image", "odd", "sh", "-c", "ls /tmp; ls /dev/null /proc/self/comm; touch ~/f; grep -c secret /etc/group").Run().Want(1, "/dev/null\n/proc/self/comm\n0\n")
		c.Jail("--image", "odd", "--ro", "host:/p/1", "true").Run().WantRefusal("/proc/1")
		c.Jail("--image", "odd", "--ro", "host:/loop/x", "true").Run().WantRefusal("too many levels")
	})
}

func TestImageInUseOutlivesItsName(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		importTar(c, "team/app:1", system(t, file("version", "old\n"))).Want(0, "")
		r, w := c.Pipe()
		cmd := c.Jail("--image", "team/app:1", "sh", "-c", "echo started; read _; cat /version")
		cmd.Stdin = r
		running := cmd.Start()
		running.Await("started")

		importTar(c, "team/app:1", system(t, file("version", "new\n"))).Want(0, "")
		c.Jail("--image", "team/app:1", "cat", "/version").Run().Want(0, "new\n")
		c.Ctl("image", "ls").Run().WantStdout("team/app:1", "standard input")
		c.Ctl("image", "rm", "team/app:1").Run().Want(0, "")
		c.Ctl("image", "ls", "--json").Run().Want(0, "")
		c.Ctl("image", "rm", "team/app:1").Run().WantCode(125).WantStderr("no image")
		wantTrees(t, c, 1)
		w.Close()
		running.Wait().Want(0, "started\nold\n")

		importTar(c, "other", archive(file("f", ""))).Want(0, "")
		wantTrees(t, c, 1)
	})
}

// This store is written as the first release wrote it, and must always open.
func TestStoreFormat(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("root.tar", system(t))
		c.Shell(`mkdir -p $JAIL_HOME/images/{names,trees/7/root}; cd $JAIL_HOME/images
			tar -x --no-same-owner -f $OLDPWD/root.tar -C trees/7/root; ln -s ../trees/7 names/a%b`)
		const info = `{"format":1,"name":"a/b","created":"2026-01-02T03:04:05Z","source":"/x","size_bytes":5,"env":["A=1"],"working_dir":"/run"}` + "\n"
		c.WriteFile(c.JailHome+"/images/trees/7/image.json", info)
		c.Jail("--image", "a/b", "sh", "-c", "echo $A $PWD").Run().Want(0, "1 /run\n")
		c.Ctl("image", "ls", "--json").Run().Want(0, info)

		c.WriteFile(c.JailHome+"/images/trees/7/image.json", strings.Replace(info, `"format":1`, `"format":99`, 1))
		c.Jail("--image", "a/b", "true").Run().WantRefusal("format 99", "upgrade")
	})
}
