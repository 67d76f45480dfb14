# G is a git that can commit.
G='git -c user.name=t -c user.email=t@example.com'

# put TEXT FILE... writes files, with their folders.
put() {
	local text=$1 f
	shift
	for f; do
		mkdir -p "$(dirname "$f")"
		echo "$text" >"$f"
	done
}

# crowd DIR makes more folders there than the search's budget covers.
crowd() {
	mkdir -p "$1"/{1..1000}
}

# repository makes and enters p, a git repository with a file and no commit.
repository() {
	git init -q p
	cd p
	echo data >f
}

commit() {
	git add -A
	$G commit -qm c
}

# repository_with_logins puts a login in each place where git keeps one, and lists them in $before.
repository_with_logins() {
	repository
	commit
	git remote add origin https://me:canary@git.test/p.git
	git config http.https://git.test/.extraheader 'AUTHORIZATION: basic canary'
	git config credential.helper 'store --file .git/store'
	echo canary >.git/store
	git config url.https://canary@git.test/.insteadOf short:
	git config include.path more
	git config -f .git/more github.token canary
	git init -q --bare .git/modules/lib/sub
	git -C .git/modules/lib/sub remote add origin https://canary@git.test/sub.git
	git worktree add -q ../w
	git config -f .git/worktrees/w/config.worktree http.extraheader canary
	git init -q nested
	git -C nested remote add origin https://canary@git.test/n.git
	echo nested >.git/info/exclude
	git update-ref -m 'pull https://me:canary@git.test/p.git: Fast-forward' refs/heads/old HEAD
	GIT_REFLOG_ACTION='pull https://canary@git.test' git reset -q HEAD
	cp .git/config .git/config.bak
	before=$(logins)
}

logins() { grep -r canary . | sort; }

# twice EDITS CHECK has a program try some edits on a copy of the working folder, at once and then
# through apply. Each time it prints what CHECK prints in the next run.
twice() (
	cp -a . ../rw
	cp -a . ../cow
	cd ../rw
	$J --rw . bash -c "$1; echo tried" | is tried
	$J --rw . bash -c "$2; echo ran"
	cd ../cow
	$J --cow . --keep bash -c "$1; echo tried" | is tried
	$JCTL apply last >/dev/null
	$J --rw . bash -c "$2; echo ran"
)

# program FILE CODE writes a shell script.
program() {
	mkdir -p "$(dirname "$1")"
	printf '#!/bin/sh\n%s\n' "$2" >"$1"
	chmod +x "$1"
}

# toolchain PREFIX NAME makes a fake one, laid out as the real ones are. Its program prints its own
# lib/id, and a canary in the home folder if it can.
toolchain() {
	echo canary >~/private
	mkdir -p "$1/lib"
	basename "$1" >"$1/lib/id"
	program "$1/bin/$2" "cat $1/lib/id; cat $HOME/private 2>/dev/null; true"
}

# project_with_tool makes and enters p, beside a folder that its program would like to see.
project_with_tool() {
	top=$PWD
	toolchain "$top/other" python3
	echo canary >other/note
	program p/v/bin/t true
	cd p
}

# after EDITS lets that program make edits, and then tries the tool with the project shared in
# each way, and not at all.
after() {
	$J --rw . sh -ec "$1"
	for flags in '--rw .' '--ro .' '--cow .' ''; do
		# shellcheck disable=SC2086 # flags is several words, or none
		PATH=$PATH:$top/other/bin exits 125 "$J" $flags --tool v/bin/t cat "$top/other/note" 2>&1 |
			grep -o -e canary -e "add --ro $top/other$"
	done | uniq -c | sed "s|$top/||" | xargs
}

# project_with_secrets has secrets of each kind, and three repositories with a hook each.
project_with_secrets() {
	repository
	put shown .env.example api/.npmrc
	put CONTROL src/main.c
	commit
	put CANARY .aws/credentials api/.env api/v1/tls.key deploy/id_ed25519 conf/{prod,login} .envs/prod
	ln -s conf/prod .env
	ln -s conf/login .pgpass
	git remote add origin https://me:CANARY@git.test/p.git
	git init -q --template= lib/dep
	git init -q --template= --bare .git/modules/sub
	put 'gitdir: ../.git/modules/sub' sub/.git
	put true {.git,lib/dep/.git,.git/modules/sub}/hooks/pre-commit
}
