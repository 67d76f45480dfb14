package audit

import (
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// hints prints the flag of each file denial outside /etc, with the caller's folders abbreviated.
const hints = `hints() { $J --json --trace "$@" | jq -r '.denials[] | select(.kind == "file" and (.what | startswith("/etc/") | not)) | .hint' | sed "s|$PWD|PWD|g; s|$HOME|HOME|g"; }
`

func TestTrace(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "a run that succeeds says what it missed, and stays confined", Short: true, Script: `
echo canary >f; $J --trace --env F="$PWD/f" sh -c 'cat "$F" "$F.not"; echo done' 2>err; grep -e --ro err | grep -c "$PWD"`, Want: "done\n1"},

		{Name: "each kind of want has its flag", Script: hints + `
mkdir -p p kit/bin; echo x | tee data made outside p/.env p/f ~/.toolrc >~/.netrc; ln -s ../outside p/link; cp /bin/true kit/bin/tool
hints --ro p -C /sandbox sh -c 'cat data ~/.toolrc ~/.netrc "$1"/p/{.env,f} "$1/p/.env" "$1/p/f" "$1/p/link"; echo >made; env "$1/kit/bin/tool"' sh "$PWD" | LC_ALL=C sort`,
			Want: "--allow-secrets\n--in data\n--ro HOME/.netrc:/home/sandbox/.netrc --allow-secrets\n--ro HOME/.toolrc:/home/sandbox/.toolrc\n--ro PWD/outside\n--tool PWD/kit/bin/tool"},

		{Name: "many paths fold to a few, never to a home folder", Script: hints + `
for d in data/{a..z}; do mkdir -p $d; touch $d/{1,2,3}; done; touch ~/{a,b,c}; ls -d "$PWD"/data/*/* ~/{a,b,c} | hints xargs cat | LC_ALL=C sort`,
			Want: "--ro HOME/a\n--ro HOME/b\n--ro HOME/c\n--ro PWD/data"},

		{Name: "what the filter refuses stays refused", Needs: []string{"perl"}, Script: `
mkdir w; $J --json --trace --rw w:/w sh -c 'unshare -U true; perl -e "sysopen F, q(/w/setid), 65, 04755; sysopen F, q(/w/plain), 65, 0755"' |
	jq -r '.denials[] | select(.kind == "syscall") | .what'; ls w`, Want: "unshare(CLONE_NEWUSER)\nplain"},

		{Name: "it needs the filter", Script: `$J --trace --without seccomp echo ran; echo $?`, Want: "125"},
	})
}

func TestTraceHintsWork(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile(c.Home+"/.toolrc", "a\n")
		c.WriteFile("conf/local", "b\n")
		command := []string{"sh", "-c", "cat ~/.toolrc conf/local " + c.WriteFile("far/file", "c\n")}
		var flags []string
		for _, denial := range c.JSON(append([]string{"--trace"}, command...)...).Denials {
			flags = append(flags, strings.Fields(denial.Hint)...)
		}
		c.Jail(append(flags, command...)...).Run().Want(0, "a\nb\nc\n")
	})
}
