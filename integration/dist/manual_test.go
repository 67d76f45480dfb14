package dist

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMakeInstallAndItsManual(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "make", "mandoc", "zsh", "fish", "python3")
	t.Parallel()
	c := harness.User(t)
	c.WriteFile("root/etc/apparmor.d/abi/4.0", "")
	tool(t, harness.ModuleRoot(t), nil, "make", "--assume-old=build", "install", "PREFIX=/usr/local", "BIN="+filepath.Dir(harness.Binary(t, "jail")), "DESTDIR="+c.Path("root"))
	wantMainJob(c, c.Path("root/usr/local/bin/jail"))
	if !c.Exists("root/etc/apparmor.d/jail") {
		t.Error("no AppArmor profile was installed")
	}
	c.Setenv("SHARE", c.Path("root/usr/local/share"))

	// Each prints what the shell offers for the command line $1.
	shells := map[string]string{
		"bash": `read -ra COMP_WORDS <<<"$1"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
			. "$SHARE/bash-completion/completions/$COMP_WORDS"; "_$COMP_WORDS"; printf '%s\n' "${COMPREPLY[@]}"`,
		"fish": `fish --no-config -c 'source $SHARE/fish/vendor_completions.d/jail.fish; source $SHARE/fish/vendor_completions.d/jailctl.fish
			complete -C $argv[1]' "$1" | cut -f1`,
	}
	for line, want := range map[string]string{
		"jail --mem": "--memory", "jail -m 1G --without lan": "landlock", "jail --json --isolation g": "gvisor",
		"jailctl doc": "doctor", "jailctl doctor --js": "--json", "jailctl selftest --secc": "--seccomp", "jailctl session sta": "start",
	} {
		for _, script := range shells {
			c.Bash(script, line).Run().WantLines(want)
		}
	}
	// zsh completes only in its line editor, so it is given a terminal and a Tab.
	c.Command("zsh", "-fc", `zmodload zsh/zpty; zpty shell zsh -fi
		zpty -w shell 'fpath=($SHARE/zsh/site-functions $fpath); autoload compinit; compinit -uD; jail() echo "got:$*:"; jailctl() jail $*'
		for line; do zpty -w shell $line$'\t'; zpty -r shell answer '*got:[^$]*:*'; print -r -- ${${answer##*got:}%%:*}; done; zpty -d shell`,
		"zsh", "jail --without lan", "jail --pla", "jailctl doc", "jailctl session sta",
	).Run().WantLines("--without landlock\n--plan\ndoctor\nsession start")

	c.Bash(`mandoc -Tlint -Werror "$SHARE"/man/man1/*`).Run().Want(0, "")
	page := func(name string) string {
		return c.Bash(`mandoc -Tascii "$SHARE/man/man1/$1.1" | sed 's/.\x08//g'`, name).Run().WantCode(0).Stdout
	}
	described, offered := page("jail"), strings.Fields(c.Bash(shells["bash"], "jail --").Run().Stdout)
	named := regexp.MustCompile(`--[a-z-]+`).FindAllString(c.Jail("--help").Run().Stdout, -1)
	for _, flag := range named {
		if !strings.Contains(described, flag) || !slices.Contains(offered, flag) {
			t.Errorf("the page or the completion lacks %s", flag)
		}
	}
	commands := regexp.MustCompile(`(?m)^  ([a-z]+) `).FindAllStringSubmatch(c.Ctl("--help").Run().Stdout, -1)
	described = page("jailctl")
	for _, command := range commands {
		if !strings.Contains(described, "jailctl "+command[1]) {
			t.Errorf("the page lacks jailctl %s", command[1])
		}
	}
	if len(named) < 30 || len(commands) < 5 {
		t.Errorf("the help names only %v and %v", named, commands)
	}
}
