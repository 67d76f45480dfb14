package secrets

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// repository makes p, a git repository with one commit of whatever is in it, and enters it.
const repository = `
commit() { git add -A; git -c user.name=t -c user.email=t@example.com commit -qm c; }
git init -q p; cd p; echo data >f
`

var needsGit = []string{"git"}

func TestHiding(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "secrets at the top are hidden, and home is refused", Short: true, Script: `
mkdir p; echo canary >p/.env; echo ok >p/f; $J --ro p:/p sh -c 'cat /p/.env /p/f'; $J --ro "$HOME" true; echo $?`, Want: "ok\n125"},

		{Name: "every kind of name, and templates stay", Script: `
mkdir -p p/.ssh p/.aws p/.docker p/sub; cd p
for f in .env .env.local .envrc .netrc .npmrc .ssh/id .aws/credentials .docker/config.json sub/.env; do echo canary >$f; done
for f in .env.example .env.local.sample .docker/Dockerfile; do echo shown >$f; done
$J --rw . grep -r . . | sort; $J --ro . --allow-secrets grep -r canary . | wc -l
$J --ro . --plan | grep -c "^  $PWD/.* hidden$"`,
			Want: "./.docker/Dockerfile:shown\n./.env.example:shown\n./.env.local.sample:shown\n9\n9"},

		{Name: "a hidden file cannot be changed, moved or linked", Script: `
mkdir -p p/.ssh; cd p; echo canary >.env; echo canary >.ssh/id
$J --rw . sh -c 'echo x >.env; rm .env; mv .env a; ln .env b; mv .ssh c; touch .ssh/new; cat a b c/id; echo tried'
find . -type f | sort | xargs grep .`, Want: "tried\n./.env:canary\n./.ssh/id:canary"},

		{Name: "a link hides what it leads to", Script: `
mkdir -p p/conf; cd p; echo canary >conf/prod; ln -s conf/prod .env; echo shown >.env.example; ln -s .env.example .env.local
ln -s . .env.loop; ln -s /usr .netrc; ln -s nowhere .npmrc
$J --ro . cat .env conf/prod .env.local`, Want: "shown"},

		{Name: "a venv called .env is no secret, nor is a file shared by name", Script: `
mkdir -p p/.env; echo shown >p/.env/pyvenv.cfg; echo named >p/.npmrc
$J --ro p --ro p/.npmrc cat "$PWD/p/.env/pyvenv.cfg" "$PWD/p/.npmrc"`, Want: "shown\nnamed"},

		{Name: "a share seen twice is hidden twice", Script: `
mkdir -p p/sub; echo canary >p/sub/.env; $J --ro p:/a --ro p/sub:/b sh -c 'cat /a/sub/.env /b/.env; echo tried'`, Want: "tried"},

		{Name: "a folder too large to list still hides the usual names", Script: `
mkdir p; cd p; for n in {1..10}; do test $(stat -c %s .) -gt 262144 || seq -f $n-%0200g 1500 | xargs touch; done
echo canary >.env.production; echo canary >.netrc
$J --ro . sh -c 'cat .env.production .netrc; echo tried'; $J --ro . --plan | grep -c 'too large'`, Want: "tried\n1"},

		{Name: "--hide takes a host path, one inside, or one from the top", Script: `
mkdir -p p/a/d; for f in a/one a/two a/d/three four; do echo canary >p/$f; done; echo ok >p/f
$J --rw p:/p --allow-secrets --hide p/a/one --hide /p/a/two --hide a/d --hide "$PWD/p/four" sh -c 'mv /p/a /p/b; grep -rh . /p'; ls p
$J --ro p --hide p/fuor true; echo $?; $J --hide /usr/bin/id sh -c 'wc -c </usr/bin/id'`, Want: "ok\na\nf\nfour\n125\n0"},

		{Name: "jail's state in a share is hidden, even before it exists", Script: `
mkdir p; export JAIL_HOME=$PWD/p/a/state
$J --audit off --rw p:/p sh -c 'mkdir -p /p/a/state/log; mv /p/a /p/b; echo tried'; find p -mindepth 1
$J true; $J --ro p:/p ls -A /p/a/state`, Want: "tried\np/a\np/a/state"},

		{Name: "copies and overlays hide the same, and list no change", Short: true, Script: `
mkdir -p p/.ssh p/.docker p/sub; cd p; echo canary | tee .env .ssh/id .docker/config.json >sub/named; echo ok >f
cd ..; for flag in --cow --in; do $J --result r --audit p/log$flag $flag p:/sandbox --hide sub/named grep -rh . .; grep -o '"changes":[^]]*]' r; rm p/log*; done
for flag in --cow --in; do $J $flag "$HOME" true; echo $?; done; $J --in p/f --hide p/f true; echo $?`,
			Want: "ok\n\"changes\":[]\nok\n\"changes\":[]\n125\n125\n125"},

		{Name: "git sees no change", Short: true, Needs: needsGit, Script: repository + `
mkdir .aws; echo public >.npmrc; echo public >.aws/task; printf '.env\ncredentials\n' >.gitignore; commit
echo canary >.env; echo canary >.aws/credentials
for flag in --rw --cow --in; do $J $flag .:/sandbox sh -c 'git status --porcelain; cat .env .aws/credentials .npmrc .aws/task' | xargs; done`,
			Want: "public public\npublic public\npublic public"},

		{Name: "in every form of index", Needs: needsGit, Script: `
for form in 2 3 4 sha256; do (
	mkdir $form; cd $form; if test $form = sha256; then export GIT_DEFAULT_HASH=sha256; fi` + repository + `
	touch .a .env.a .np; echo public >.npmrc; commit
	case $form in 3) git update-index --skip-worktree .a;; 4) git update-index --index-version 4;; esac
	$J --ro . sh -c 'git status --porcelain; cat .npmrc'
) done`, Want: "public\npublic\npublic\npublic"},

		{Name: "what git does not hold stays hidden, tracked or not", Needs: needsGit, Script: repository + `
mkdir sub; echo public >.env; echo public >sub/.npmrc; commit; echo canary >.env
$J --ro . cat .env; $J --ro sub:/s cat /s/.npmrc; $J --ro . --ro sub cat sub/.npmrc; $J --ro . --hide .git cat sub/.npmrc f`, Want: "public\ndata"},
	})
}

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

func TestWholeHost(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Script(`echo data >f; $J --ro / true; echo $?
$J --ro / --allow-secrets sh -c 'cat f; touch new; touch ~/a "$TMPDIR/b" && echo scratch; tr "\0" "\n" </proc/1/cmdline | head -1'; ls`,
			"125\ndata\nscratch\njail-init\nf")
	})
}

func TestGitStaysSafeUnderRW(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "no placeholder appears", Short: true, Needs: needsGit, Script: `
git init -q p; cd p; before=$(find .); $J --rw . git status --porcelain; test "$before" = "$(find .)" && ls -A`, Want: ".git"},

		{Name: "commits land but hooks and config do not", Short: true, Needs: needsGit, Script: repository + `
cp .git/config ../config
$J --rw . sh -c 'git add f; git -c user.name=t -c user.email=t@example.com commit -qm inside
echo true >.git/hooks/pre-commit; git config core.pager planted; echo x >>.git/config; mv .git/hooks .git/h; mv .git old'
git log --format=%s; cmp .git/config ../config; ls -d .git/hooks/pre-commit .git/h old`, Want: "inside"},

		{Name: "what would redirect git is set aside", Needs: needsGit, Script: repository + `
rm -r .git/hooks
$J --rw . sh -c 'echo ../x >.git/commondir; mkdir .git/hooks; touch .git/config.worktree; chmod 500 .git' 2>../err
ls .git | grep -E '^(commondir|hooks|config.worktree)' | sed 's/-[0-9a-f]*$//'; grep -c 'appeared during the run' ../err`,
			Want: "commondir.held\nconfig.worktree.held\nhooks.held\n3"},

		{Name: "a link to the hooks is put back", Needs: needsGit, Script: repository + `
rm -r .git/hooks; mkdir real; ln -s ../real .git/hooks
$J --rw . sh -c 'touch real/pre-commit; rm .git/hooks; mkdir .git/hooks'; readlink .git/hooks; ls real`, Want: "../real"},

		{Name: ".git as a file, worktrees and submodules", Needs: needsGit, Script: repository + `
commit; git worktree add -q ../w; git init -q --bare .git/modules/lib/sub; cd ../w
state() { cat .git ../p/.git/{config,worktrees/w/commondir,modules/lib/sub/config}; ls ../p/.git/hooks; }; before=$(state)
$J --rw . --rw ../p/.git sh -c 'cd ../p/.git; for f in ../../w/.git config worktrees/w/commondir modules/lib/sub/config hooks/x; do echo x >>$f; rm -f $f; done
mv modules m; cd ../../w; git add f && echo works'
test "$before" = "$(state)" && echo same`, Want: "works\nsame"},

		{Name: "sharing the config by name opens it", Needs: needsGit, Script: repository + `
$J --rw . --rw .git/config sh -c 'echo "# note" >>.git/config'; tail -1 .git/config`, Want: "# note"},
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
