package images

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestBuild(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		importTar(c, "base", system(t, file("app/changed", "old\n"), file("app/gone", ""), file("app/remade/old", ""), file("app/mode", ""))).Want(0, "")
		const listing = `cd $JAIL_HOME/images/names/base/root; find . -printf '%p %m %s %T@\n' | sort; cat app/changed`
		before := c.Bash(listing).Run().Stdout
		c.WriteFile("d/f", "shared\n")
		c.Ctl("image", "build", "next", "--from", "base", "--ro", "d:/mnt/deep/d", "--env", "TOKEN=x", "--", "sh", "-ec", `
			id -u; cd /app
			echo new >>changed; rm gone; rm -r remade; mkdir remade; cat /mnt/deep/d/f >remade/new; ln remade/new twin; chmod 600 mode
			touch su .wh.changed; chmod 4755 su; chown 70:70 su; mkdir closed; touch closed/f; chmod 0 closed/f closed
			echo 'added:x:71:71::/:/bin/sh' >>/etc/passwd; echo '# touched' >>/etc/hosts; touch /tmp/f /dev/f`).Run().Want(0, "0\n")
		if after := c.Bash(listing).Run().Stdout; after != before {
			t.Errorf("the base changed from\n%s\nto\n%s", before, after)
		}
		c.Ctl("image", "rm", "base").Run().Want(0, "")
		c.Jail("--image", "next", "sh", "-c", `cd /app; find . -type f | sort; cat changed twin; stat -c '%a %h' mode su twin; id -u added; echo "[$TOKEN]"`).Run().
			WantLines("./.wh.changed\n./changed\n./closed/f\n./mode\n./remade/new\n./su\n./twin\nold\nnew\nshared\n600 1\n755 1\n644 2\n71\n[]")
		c.Shell(`cd $JAIL_HOME/images/names/next/root; echo * etc/*; count sandbox etc/passwd`).WantLines("app bin etc run usr var etc/passwd\n0")

		c.Ctl("image", "build", "next", "--from", "next", "--", "sh", "-c", "rm /app/twin; mkdir /d; touch /d/f; chmod 0 /d; exit 3").Run().WantCode(3).WantStderr("not stored")
		c.Ctl("image", "build", "next", "--from", "next", "--", "mv", "/app/twin", "/moved").Run().Want(0, "")
		c.Jail("--image", "next", "cat", "/moved").Run().Want(0, "shared\n")
		c.Ctl("image", "build", "x", "--from", "absent", "--", "true").Run().WantCode(125).WantStderr("no image absent")
		c.Ctl("image", "build", "x", "--", "true").Run().WantCode(125).WantStderr("--from BASE")
		wantTrees(t, c, 1)
	})
}

func TestBuildIsUnprivilegedOutside(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		importTar(c, "base", system(t)).Want(0, "")
		c.WriteFile("ro/f", "intact")
		c.WriteFile("rw/f", "")
		for _, waived := range []string{"cgroup", "landlock", "seccomp"} {
			c.Ctl("image", "build", "x", "--from", "base", "--without", waived, "--ro", "ro:/ro", "--rw", "rw:/rw", "--", "sh", "-c", `
				read _ outside _ </proc/self/uid_map; [ $outside != 0 ] && echo unprivileged
				grep CapBnd /proc/self/status
				busybox mount -o remount,rw /ro; echo x >/ro/f; chmod u+s /rw/f; chown 5 /rw/f`).Run().Want(0, "unprivileged\nCapBnd:\t000000000000001b\n")
			c.Shell(`cat ro/f; stat -c ' %a' rw/f`).WantLines("intact 644")
		}
	})
}

// debian returns a cached folder that holds root.tar, a minimal Debian from the
// machine's own mirror, and library.deb, which it lacks.
func debian(t *testing.T) string {
	harness.Need(t, "apt-get", "/usr/sbin/debootstrap")
	release := strings.TrimSpace(string(must(exec.Command("sh", "-c", `. /etc/os-release; echo $VERSION_CODENAME`).Output())))
	cache := filepath.Join(must(os.UserCacheDir()), "jail-test", "debian-"+release+"-"+runtime.GOARCH)
	if _, err := os.Stat(cache); err == nil {
		return cache
	} else if os.Geteuid() != 0 {
		harness.Skip(t, "debootstrap needs root")
	}
	mirrors, _ := exec.Command("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", "Codename: "+release).Output()
	mirror, _, _ := strings.Cut(string(mirrors), "\n")
	if mirror == "" {
		harness.Skip(t, "apt knows no Debian mirror; run apt-get update")
	}
	must(0, os.MkdirAll(filepath.Dir(cache), 0o755))
	work := must(os.MkdirTemp(filepath.Dir(cache), "making"))
	defer os.RemoveAll(work)
	// A mount namespace keeps debootstrap's /proc and /sys from outliving it.
	script := exec.Command("sh", "-ec", `unshare --mount /usr/sbin/debootstrap --variant=minbase "$0" tree "$1"
		tar -cf root.tar -C tree --exclude='./var/cache/apt/archives/*.deb' --exclude='./var/lib/apt/lists/*_*' --exclude='./usr/share/locale' .
		rm -r tree; apt-get download libtext-charwidth-perl; mv ./*.deb library.deb`, release, mirror)
	script.Dir = work
	if out, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if err := os.Rename(work, cache); err != nil && !os.IsExist(err) { // another run of the tests may have made it meanwhile
		t.Fatal(err)
	}
	return cache
}

func TestDebianGainsALibrary(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	cache, c := debian(t), harness.User(t)
	tree := must(os.Open(cache + "/root.tar"))
	defer tree.Close()
	importing := c.Ctl("image", "import", "debian", "-")
	importing.Stdin = tree
	importing.Run().Want(0, "")
	use := []string{"perl", "-MText::CharWidth=mbswidth", "-e", `print mbswidth("four")`}
	c.Jail(append([]string{"--image", "debian"}, use...)...).Run().WantCode(2).WantStderr("Can't locate Text/CharWidth.pm")

	c.WriteFile("library.deb", string(must(os.ReadFile(cache+"/library.deb"))))
	c.Ctl("image", "build", "approved", "--from", "debian", "--ro", "library.deb:/tmp/library.deb", "--", "sh", "-ec",
		"dpkg -i /tmp/library.deb; useradd --system service; install -d -o service /var/lib/service; apt-config dump APT::Sandbox::User").Run().
		WantCode(0).WantStdout("Setting up libtext-charwidth-perl", `APT::Sandbox::User "root"`)
	c.Jail(append([]string{"--image", "approved"}, use...)...).Run().Want(0, "4").WantQuiet()
	c.Jail("--image", "approved", "sh", "-c", "id -un; id -un service; ls /etc/apt/apt.conf.d | grep jail").Run().Want(1, "sandbox\nservice\n")
}
