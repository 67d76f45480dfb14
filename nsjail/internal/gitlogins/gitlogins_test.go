package gitlogins

import (
	"slices"
	"strings"
	"testing"
)

func TestFromConfig(t *testing.T) {
	for text, want := range map[string]string{
		"[remote \"o\"]\n\turl = https://me:CANARY@a.test/p.git\n": "[remote \"o\"]\n\turl = \"https://a.test/p.git\"\n",
		"[a]pushurl=https://CANARY@a.test # note\r\n":              "[a]pushurl = \"https://a.test\"# note\r\n",
		"url = https://me:CAN\\\nARY@a.test/p":                     `url = "https://a.test/p"`,
		`url = https://me:"CA#N@ARY"@a.test/p`:                     `url = "https://a.test/p"`,
		"url = https://me:CAN/ARY@a.test/p":                        `url = "https://a.test/p"`,
		"url = https://a.test/p?private_token=CANARY":              `url = "https://a.test/p"`,
		"url = https://m.test/https://CANARY@a.test":               `url = "https://m.test/https://a.test"`,
		"url = ssh://me:CANARY@a.test/p":                           `url = "ssh://a.test/p"`,
		"[http]\nproxy = me:CANARY@a.test:8080":                    "[http]\nproxy = \"a.test:8080\"",
		"[url \"https://CANARY@a.test/\"]\ninsteadOf = a:":         "[url \"https://a.test/\"]\ninsteadOf = a:",
		"[http \"https://a.test/\"]\nExtraHeader = B: CANARY\nx=1": "[http \"https://a.test/\"]\n\nx=1",
		"[credential]\nhelper = !echo CANARY\nusername = CANARY\n": "[credential]\n\n\n",
		"[sendemail]\nsmtpPass = CANARY\n[github]\ntoken = CANARY": "[sendemail]\n\n[github]\n",
		"# url = https://CANARY@a.test\n; extraheader = CANARY\n":  "# url = https://a.test\n\n",
		"\ufeff[credential]\npassword = CANARY":                    "\ufeff[credential]\n",
	} {
		if got := FromConfig(text).Text; got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestWhatIsNoLoginStays(t *testing.T) {
	const text = "[core]\n\tbare\n[remote \"a]\\\"\"]\n\turl = git@a.test:p.git\n\turl = ssh://git@a.test:22/p\n\turl = https://a.test:8080/@s/p?x=1\n" +
		"\turl = https://[::1]:80/a@b ; note\n[user]\n\temail = me@a.test\n[credential]\n\thelper = store\n\tuseHttpPath = true\n"
	if got := FromConfig(text).Text; got != text {
		t.Errorf("got %q", got)
	}
}

func TestFilesNamed(t *testing.T) {
	config := FromConfig("[include]\npath = a\n[includeIf \"gitdir:x\"]\npath = \"b c\"\n[credential]\nhelper = store --file=d\n[http]\ncookieFile = e\npath = f")
	if !slices.Equal(config.Includes, []string{"a", "b c"}) || !slices.Equal(config.Stores, []string{"d", "e"}) {
		t.Errorf("got %q and %q", config.Includes, config.Stores)
	}
}

func FuzzFromConfig(f *testing.F) {
	f.Add("[a \"b\\\"\"]\nc = \"d\\\n\" ; e")
	f.Add("x://:@ y://[ \\")
	f.Fuzz(func(t *testing.T, text string) {
		// Two line ends, since a backslash at the end of text would take the first.
		got := FromConfig(strings.ReplaceAll(text, "CANARY", "") + "\n\n[remote \"o\"]\nurl = https://me:CANARY@a.test/p\n").Text
		if strings.Contains(got, "me:CANARY") {
			t.Errorf("got %q", got)
		}
	})
}
