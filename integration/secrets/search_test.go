package secrets

import (
	"os"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// put TEXT FILE... writes files, with their folders. crowd DIR makes more folders there than the search's budget covers.
const helpers = `
put() { local text=$1 f; shift; mkdir -p $(dirname "$@"); for f; do echo "$text" >"$f"; done; }
crowd() { mkdir -p "$1"; (cd "$1"; seq 1000 | xargs mkdir); }
`

const everyKind = `api/.env api/.npmrc deploy/id_ed25519 prod.env server.pem tls.key credentials.json terraform.tfstate config/master.key
.streamlit/secrets.toml a/b/c/d/.env.local api/.aws/config api/.docker/config.json deploy/id_rsa_work infra/terraform.tfstate.backup
app/release.keystore gcp/service-account-prod.json config/secrets.yml api/.envs/prod`

const lookalikes = `api/.env.example example.env deploy/id_ed25519.pub src/credentials.py src/secrets.ts src/id_rsa.go src/.env.d.ts
chart/templates/secrets.yaml app/debug.keystore app/truststore.jks talk.key/slides node_modules/x/test.key`

func TestSearch(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "secrets at any depth, under every flag", Short: true, Script: helpers + `
mkdir p; cd p; put canary $(echo "` + everyKind + `"); put shown $(echo "` + lookalikes + `")
for flag in --ro --rw --cow --in; do $J $flag .:/sandbox grep -rh . . | uniq -c | xargs; done; $J --ro . --allow-secrets grep -r canary . | wc -l`,
			Want: "12 shown\n12 shown\n12 shown\n12 shown\n19"},

		{Name: "in a session, and with no namespaces", Script: helpers + `
put canary p/api/.env; put shown p/f; chmod -R a+rX ..
id=$($JCTL session start --rw p:/p); $J --session $id sh -c 'mv /p/api /p/venv; grep -rh . /p'; $JCTL session stop $id >/dev/null; ls p
$J --without namespaces --ro p true; echo $?; $J --without namespaces --in p grep -rh . .`, Want: "shown\napi\nf\n125\nshown"},

		{Name: "certificates stay, unless a key is among them", Script: helpers + `
block() { printf -- '-----BEGIN %s-----\n%s\n-----END %s-----\n' "$1" "$2" "$1"; }
mkdir p; cd p; block CERTIFICATE shown >ca.pem; block 'PUBLIC KEY' shown >pub.key; ln -s ca.pem link.pem
{ block CERTIFICATE canary; block 'EC PRIVATE KEY' canary; } >both.pem; $J --ro . cat ca.pem pub.key link.pem both.pem | grep -v ^-`, Want: "shown\nshown\nshown"},

		{Name: "--out replaces no secret or hook at any depth", Needs: needsGit, Script: helpers + `
put canary res/api/.env; git init -q --bare res/r.git
$J --out res sh -c 'cd /out; mkdir -p api r.git/hooks; echo x | tee api/.env r.git/hooks/update >api/f'; cat res/api/{.env,f} res/r.git/hooks/update`, Want: "canary\nx"},

		{Name: "a crowded branch uses up the budget last, and the result says so", Script: helpers + `
mkdir p; cd p; put canary z/y/x/w/.env; said() { $J --json --ro . cat z/y/x/w/.env | jq -j '.stdout, any(.layers.unconfined[]?; test("budget")), "\n"'; }
crowd node_modules; said; mv node_modules a; said`, Want: "false\ntrue"},

		{Name: "a tree too deep to search is not refused", Needs: []string{"python3"}, Script: `
mkdir p; cd p; python3 -c 'import os
for _ in range(30): os.mkdir("d" * 200); os.chdir("d" * 200); open(".env", "w")'
$J --json --rw . true | jq '.exit_code, any(.layers.unconfined[]; test("too deep"))'; $J --ro . --hide '**/.env' true; echo $?`, Want: "0\ntrue\n125"},

		{Name: "many fixtures are hidden, and more are reported", Script: `
mkdir -p p/t; cd p; echo canary | tee t/{1..300}.key >.env; $J --ro . sh -c 'cat .env t/*; echo ran'
touch t/{301..2100}.key; $J --plan --ro . | grep -c -e "/.env .*hidden$" -e 'are not hidden'`, Want: "ran\n2"},

		{Name: "files move in and out of a folder that holds a secret", Needs: needsGit, Script: repository + helpers + `
commit; put canary api/v1/.env; $J --rw . sh -c 'git mv f api/v1/f && git mv api/v1/f api/g && echo moved; mv api/v1 api/v2; mv api old'; ls api`, Want: "moved\ng\nv1"},

		{Name: "a split index", Needs: needsGit, Script: repository + helpers + `
touch a{1..200}; put public .env kept/.env edited/.env dropped/.env; commit; git config splitIndex.maxPercentChange 100; git update-index --split-index
put public2 edited/.env new/.env; echo x | tee a{1..150} >/dev/null; commit; git rm -q --cached dropped/.env
$J --ro . sh -c 'git diff --name-only; cat .env kept/.env edited/.env new/.env dropped/.env'`, Want: "public\npublic\npublic2\npublic2"},
	})
}

// A database's data folder, say. Neither its mode nor what it holds is the program's to change.
func TestAFolderOfAnotherOwnerRefusesNothing(t *testing.T) {
	harness.Long(t) // the guests run the short subset as an ordinary user
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		if os.Getuid() != 0 {
			harness.Skip(t, "needs root")
		}
		for dir, mode := range map[string]os.FileMode{"p/closed": 0o700, "p/unlisted": 0o711} {
			c.WriteFile(dir+"/.env", "canary")
			c.Check(os.Chown(c.Path(dir), 999, 999))
			c.Check(os.Chmod(c.Path(dir), mode))
		}
		c.Script(`cd p; ln -s closed/.env .env; for flag in --ro --rw; do $J $flag . sh -c 'cat .env closed/.env unlisted/.env; echo ran'; done`, "ran\nran")
	})
}

func TestGlobs(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "by every spelling, under every flag", Short: true, Script: helpers + `
put canary p/{a.x,.b.x,d/e/c.y,c.y,node_modules/m/c.y,d/one.z,d/two.w,k1/f}; put shown p/{d/a.x,a.xx,d/e/one.z}
for flag in --ro --rw --cow --in; do
	$J $flag p:/sandbox --hide '*.x' --hide '**/c.y' --hide 'p/*/*.z' --hide '/sand*/**/t*o.w' --hide "$PWD/p/k*" grep -rh . . | xargs
done; $J --ro p --hide '**/*.typo' true; echo $?`, Want: "shown shown shown\nshown shown shown\nshown shown shown\nshown shown shown\n125"},

		{Name: "other characters are plain", Script: helpers + `
put canary 'p/[id]?.x'; put shown p/ia.x; $J --ro p:/p --hide '[id]?.*' grep -rh . /p`, Want: "shown"},

		{Name: "the budget does not cut one short", Script: helpers + `
crowd p/a; put canary p/a/999/b/c.x; $J --ro p:/p --hide '**/*.x' sh -c 'cat /p/a/999/b/c.x; echo ran'`, Want: "ran"},

		{Name: "a program cannot dodge one", Script: helpers + `
mkdir p; cd p; put canary d/a.x real/b; ln -s real/b b.x; hide=(--hide '*/*.x' --hide '*.x')
$J --rw . "${hide[@]}" sh -c 'mkdir "*" deep; touch "*/*.x" "*.x"; mv d deep; rm b.x; mv real other; ln -s /usr/bin/cat c.x; ln -s . e.x'
$J --cow . --keep "${hide[@]}" rm b.x; $JCTL apply last >/dev/null; ls b.x
$J --ro . "${hide[@]}" sh -c 'grep -r canary .; echo ran | cat'`, Want: "ran"},

		{Name: "with no namespaces", Script: `
$J --without namespaces --hide '/etc/passw*' cat /etc/passwd; echo $?; $J --without namespaces --hide '/usr/bin/tru*' true 2>&1 | grep -o 'cannot be hidden'`, Want: "1\ncannot be hidden"},
	})
}
