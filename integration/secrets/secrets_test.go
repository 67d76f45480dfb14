package secrets

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestRefusals(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("XDG_RUNTIME_DIR", c.Mkdir("session/run"))
		c.WriteFile(c.Home+"/.netrc", "canary")
		c.Check(os.Symlink(c.Home, c.Path("alias")))
		c.Check(os.Symlink(c.Mkdir("dotfiles/keys"), c.Home+"/.gnupg"))
		for _, source := range []string{
			"/", "/run", "/proc", "/sys/kernel", "/dev", "/home", "/root", c.Home, c.Home + "/..", "alias", "session", "session/run",
			c.Mkdir(c.Home + "/.ssh"), c.Mkdir(c.Home + "/.config"), c.Mkdir(c.Home + "/.config/gcloud"), c.Home + "/.netrc",
			c.Mkdir("p/.aws/sso"), "dotfiles/keys", c.Mkdir(c.JailHome), c.Mkdir(c.JailHome + "/kept"),
		} {
			// --plan runs nothing, whatever becomes of the refusal.
			c.Jail("--plan", "--ro", source+":/x").Run().WantRefusal(source, "--allow-secrets")
		}
		c.Jail("--rw", c.Home, "true").Run().WantRefusal("home folder")
		c.Jail("--ro", c.Home+":/h", "--allow-secrets", "cat", "/h/.netrc").Run().Want(0, "canary")
		c.Jail("--ro", c.Mkdir(c.Home+"/project"), "true").Run().Want(0, "").WantQuiet()
	})
}

// What layers says of sockets must be what a program finds.
func TestSocketStatementIsTrue(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		harness.Need(t, "perl")
		socket := c.Mkdir("p") + "/s"
		listener, err := net.Listen("unix", socket)
		c.Check(err)
		defer listener.Close()
		c.Check(os.Chown(socket, c.UID, c.GID))
		for _, flags := range [][]string{{"--ro", "p:/p"}, {"--ro", "p:/p", "--without", "landlock"}} {
			r := c.JSON(append(flags, "perl", "-MSocket", "-e", `socket(S, AF_UNIX, SOCK_STREAM, 0); print connect(S, sockaddr_un("/p/s")) ? "yes" : "no"`)...)
			stated := strings.Contains(r.Text, "sockets in a share are reachable")
			planned := strings.Contains(c.Jail(append(flags, "--plan")...).Run().Stdout, "sockets in a share are reachable")
			if stated != (r.Layers.LandlockABI < 9) || planned != stated || r.Stdout != map[bool]string{true: "yes", false: "no"}[stated] {
				t.Errorf("stated %v, planned %v: %v", stated, planned, r)
			}
		}
	})
}
