package secrets

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// toolchains has stand-ins laid out as the real ones are, in a home that also holds a canary.
const toolchains = `
echo canary >~/private
program() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
# toolchain PREFIX NAME makes a program that prints its own lib/id.
toolchain() { mkdir -p "$1/lib"; basename "$1" >"$1/lib/id"; program "$1/bin/$2" "cat $1/lib/id $HOME/private 2>/dev/null"; }
`

func TestTools(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "a real venv, read-only", Needs: []string{"python3"}, Script: toolchains + `
python3 -m venv --without-pip ~/venv; . ~/venv/bin/activate; echo 'answer = 42' >"$(echo ~/venv/lib/python*)/site-packages/extra.py"
$J --tool python sh -c 'python -c "import extra; print(extra.answer)"; touch "$VIRTUAL_ENV/new" || ls -A "$VIRTUAL_ENV/.."'`, Want: "42\nvenv"},

		{Name: "a venv brings the Python that made it, through links", Short: true, Script: toolchains + `
toolchain ~/pythons/3.1.4 python3; ln -s 3.1.4 ~/pythons/3.1; mkdir -p ~/venv/bin; ln -s ~/pythons/3.1/bin/python3 ~/venv/bin/python
echo "home = $HOME/pythons/3.1/bin" >~/venv/pyvenv.cfg; $J --tool ~/venv/bin/python python`, Want: "3.1.4"},

		{Name: "pyenv's choice is made outside", Script: toolchains + `
for v in 3.9.2 3.9.10 3.12.0; do toolchain ~/.pyenv/versions/$v snake; done
program ~/.pyenv/shims/snake 'touch ~/ran; exec pyenv exec snake'; echo 3.12.0 >~/.pyenv/version; PATH=~/.pyenv/shims:$PATH
$J --tool snake snake; PYENV_VERSION=3.9.2 $J --tool snake snake
printf '3.9\r\n' >.python-version; mkdir sub; cd sub; $J --tool snake sh -c 'snake; ls "$1"' sh ~/.pyenv/versions; ls ~/ran`,
			Want: "3.12.0\n3.9.2\n3.9.10\n3.9.10"},

		{Name: "conda", Script: toolchains + `
toolchain ~/conda/envs/work snake; mkdir ~/conda/envs/{other,work/conda-meta}; echo canary >~/conda/envs/work/.condarc; PATH=~/conda/envs/work/bin:$PATH
$J --tool snake sh -c 'snake; cat "$CONDA_PREFIX/.condarc"; ls "$CONDA_PREFIX/.."'`, Want: "work\nwork"},

		{Name: "nvm, and a global script that needs its node", Script: toolchains + `
v=~/.nvm/versions/node/v22; toolchain $v knot; mkdir -p $v/etc ~/global/{bin,lib}; echo canary >$v/etc/npmrc
printf '#!/usr/bin/env knot\n' >~/global/lib/cli.js; chmod +x ~/global/lib/cli.js; ln -s ../lib/cli.js ~/global/bin/cli; PATH=~/global/bin:$v/bin:$PATH
$J --tool cli sh -c 'cli; cat "$1"' sh $v/etc/npmrc`, Want: "v22"},

		{Name: "rustup, without cargo's token", Script: toolchains + `
toolchain ~/.rustup/toolchains/stable crate; program ~/.cargo/bin/rustup 'exec "$RUSTUP_HOME/toolchains/stable/bin/${0##*/}"'
ln ~/.cargo/bin/{rustup,crate}; echo canary >~/.cargo/credentials.toml; PATH=~/.cargo/bin:$PATH
$J --tool crate sh -c 'crate; ls "$1"' sh ~/.cargo`, Want: "stable\nbin"},

		{Name: "a program in ~/bin or ~/.local/bin comes alone", Script: toolchains + `
mkdir -p ~/lib ~/.local/lib; program ~/bin/one 'echo 1'; program ~/.local/bin/two 'echo 2'; touch ~/bin/other; PATH=~/bin:~/.local/bin:$PATH
$J --tool one --tool two --tool sh sh -c 'one; two; find "$1" -type f | wc -l' sh ~`, Want: "1\n2\n2"},

		{Name: "a venv cannot lead to credentials", Script: toolchains + `
program ~/.ssh/bin/python3 'echo canary'; mkdir ~/.ssh/lib; program venv/bin/tool 'echo ran'; echo "home = $HOME/.ssh/bin" >venv/pyvenv.cfg
$J --tool venv/bin/tool tool; echo $?`, Want: "125"},

		{Name: "a share that holds the tool keeps its mode", Script: toolchains + `
toolchain "$PWD/venv" snake; $J --rw . --tool venv/bin/snake sh -c 'snake; touch venv/new'; ls venv/new`, Want: "venv\nvenv/new"},

		{Name: "a missing tool is refused, and an unshared one hinted at", Script: toolchains + `
$J --tool nosuchtool true; echo $?; toolchain ~/kit snake; PATH=~/kit/bin:$PATH; $J snake 2>&1 | grep -o -e '--tool.*'`, Want: "125\n--tool snake"},
	})
}

// chosen has a project p with a tool in it, and beside it a folder that the project's program would like to see.
// after EDITS lets that program make edits, and then tries the tool with the project shared in each way, and not at all.
const chosen = toolchains + `
top=$PWD; toolchain "$top/other" python3; echo canary >other/note; program p/v/bin/t true; cd p
after() {
	$J --rw . sh -c "$1"
	for flags in '--rw .' '--ro .' '--cow .' ''; do
		PATH=$PATH:$top/other/bin $J $flags --tool v/bin/t cat "$top/other/note" 2>&1 | grep -o -e canary -e "add --ro $top/other$"
	done | uniq -c | sed "s|$top/||" | xargs
}
`

// python makes a stand-in for a Python that pyenv, uv or conda installed, and a venv of it in p.
const python = toolchains + `
base=~/pythons/3.1.4; toolchain $base python3.1; ln -s python3.1 $base/bin/python3; ln -s 3.1.4 ~/pythons/3.1
mkdir -p $base/lib/python3.1/site-packages; touch $base/lib/python3.1/os.py; echo canary | tee $base/note >$base/lib/python3.1/site-packages/own.py
venv() { mkdir -p .venv/{bin,lib}; ln -s ~/pythons/3.1/bin/python3 .venv/bin/python; ln -s python .venv/bin/python3; echo "home = $HOME/pythons/3.1/bin" >.venv/pyvenv.cfg; }
mkdir p; cd p
`

func TestAProgramCannotChooseATool(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "by a link", Short: true, Script: chosen + `after "ln -sf $top/other/bin/python3 v/bin/t"`, Want: "4 add --ro other"},
		{Name: "by pyvenv.cfg", Script: chosen + `after "echo 'home = $top/other/bin' >v/pyvenv.cfg"`, Want: "4 add --ro other"},
		{Name: "by a #! line", Script: chosen + `after "echo '#!$top/other/bin/python3' >v/bin/t"`, Want: "4 add --ro other"},
		{Name: "by a name for env", Script: chosen + `
mv ../other/bin/{python3,knot}; after "echo '#!/usr/bin/env knot' >v/bin/t"
PATH=$PATH:$top/other/bin $J --rw . --tool v/bin/t --tool knot t`, Want: "4 add --ro other\nother"},

		{Name: "by a planted lib or pyvenv.cfg beside it", Script: chosen + `
echo canary >v/note; $J --rw . mkdir v/lib; $J --tool v/bin/t cat "$PWD/v/note" 2>&1 | grep -o -e canary -e 'add --ro'
$J --rw . touch v/pyvenv.cfg; $J --tool v/bin/t sh -c "cat $PWD/v/note; t && echo ran"`, Want: "add --ro\nran"},

		{Name: "through apply or --out", Script: chosen + `
cp -a . ../q; line="#!$top/other/bin/python3"; $J --cow . --keep --tool v/bin/t sh -c "echo '$line' >v/bin/t"; $JCTL apply last v/bin/t >/dev/null
$J --out ../q sh -c "mkdir -p /out/v/bin; cd /out/v/bin; echo '$line' >t; chmod +x t"
for t in v/bin/t ../q/v/bin/t; do $J --tool $t true 2>&1 | grep -c 'add --ro'; done; $J --tool v/bin/t --ro "$top/other" t`, Want: "1\n1\nother"},

		{Name: "by .python-version", Script: toolchains + `
for v in 1.0 2.0 3.0; do toolchain ~/.pyenv/versions/$v snake; done; program ~/.pyenv/shims/snake pyenv; echo 1.0 >~/.pyenv/version; PATH=~/.pyenv/shims:$PATH
mkdir p; cd p; echo 2.0 >.python-version; $J --rw . true; $J --rw . --tool snake sh -c 'snake; echo 3.0 >.python-version'
$J --tool snake snake 2>&1 | grep -o 'set PYENV_VERSION'; PYENV_VERSION=3.0 $J --tool snake snake`, Want: "2.0\nset PYENV_VERSION\n3.0"},

		{Name: "what it said before any run could write still counts", Script: chosen + `
ln -sf "$top/other/bin/python3" v/bin/t; for i in 1 2; do $J --cow . --keep --tool v/bin/t t; done`, Want: "other\nother"},

		{Name: "a venv gets its Python, but nothing installed there", Short: true, Script: python + `
$J --rw . true; venv
for flags in '--rw .' '--cow .' ''; do $J $flags --tool .venv/bin/python sh -c "python3; grep -r canary $base"; done`, Want: "3.1.4\n3.1.4\n3.1.4"},

		{Name: "a real venv in a writable project", Needs: []string{"python3"}, Script: `
mkdir p; cd p; python3 -m venv --without-pip .venv
for flags in '--rw .' '--rw .' ''; do $J $flags --tool .venv/bin/python python -c 'import sys; print(sys.prefix[-5:])'; done`, Want: ".venv\n.venv\n.venv"},
	})
}
