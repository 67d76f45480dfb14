# G is a git that can commit.
G='git -c user.name=t -c user.email=t@example.com -c init.defaultBranch=main'

# changes lists the changes in the result that it reads.
changes() { jq -r --arg top "$PWD/" '.changes[] | "\(.kind) \(.path|ltrimstr($top))"'; }

# tree DIR lists every name with its type, mode and content.
tree() (
	cd "$1"
	find . -mindepth 1 -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort
)

# held PATH... applies the last run, and lists on one line what was held back.
held() {
	$JCTL apply --json last "$@" 2>/dev/null | jq -r --arg top "$PWD/" '[.held[].path | ltrimstr($top)] | join(" ")'
}

# fake_venv makes a venv's shape at $v, without the seconds that making one takes.
fake_venv='mkdir -p $v/bin $v/lib/site-packages
touch $v/pyvenv.cfg $v/bin/activate $v/lib/site-packages/m.py
ln -s /usr/bin/python3 $v/bin/python'

# start PROGRAM FLAG... enters the folder p, and returns once the program has done its work there.
# The run goes on until finish or kill_jail.
start() {
	local line=
	mkdir -p p
	echo 1 | tee p/a >p/gone
	cd p
	coproc { exec $J "${@:2}" sh -ec "$1; echo done; read -r _"; }
	pid=$COPROC_PID
	exec 3<&"${COPROC[0]}" 4>&"${COPROC[1]}"
	until [[ $line = "done" ]]; do
		read -r line <&3
	done
}

finish() {
	echo >&4
	wait "$pid"
}

kill_jail() {
	kill -9 "$pid"
	exits 137 wait "$pid"
}

# next_tick returns once a file gets a later time than any that was written before the call.
next_tick() {
	touch ~/before
	until [[ ~/after -nt ~/before ]]; do
		touch ~/after
	done
}

# half_written is Python that closes one file and leaves another half written.
half_written='import time
with open("finished", "w") as f: f.write("done\n")
f = open("src", "w"); f.write("half"); f.flush()
'

# flood CODE writes 600 MiB at most, slowly enough for a poll on a busy machine. CODE deals with each file.
flood() {
	exits 137 "$J" --json --disk 8M --cow . --keep python3 -c 'import mmap, os, socket, time
held, (ours, theirs) = [], socket.socketpair()
for i in range(600):
    f = os.open(str(i), os.O_CREAT | os.O_RDWR); os.write(f, bytes(1 << 20)); time.sleep(.005)
    '"$1" | jq -r '.status, .exit_code, .enforcement.disk, .limits_hit[]'
}

# repository FLAG... makes and enters p, whose branches main and side disagree about f.
repository() {
	mkdir p p/d
	cd p
	$G init -q "$@"
	git config user.name t
	git config user.email t@example.com
	echo 1 >f
	seq 500 >d/g
	git add .
	git commit -qm one
	git checkout -qb side
	echo side >f
	git commit -qam side
	git checkout -q main
	echo main >f
	git commit -qam main
	export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
}

# keep SCRIPT runs a script on the repository, and keeps its changes.
keep() {
	$J --cow . --keep --env GIT_AUTHOR_DATE --env GIT_COMMITTER_DATE bash -ec "$1" >&2
}

# notes prints what diff says beside the patch.
notes() { $JCTL diff --stat last 2>&1 >/dev/null | sed -E 's/^jailctl: //; s/[0-9a-f]{12}/ID/g'; }

# state prints all that git shows.
state() {
	git status -b --porcelain
	git status | sed -n 1p
	git ls-files -sv
	git show-ref --head -d
	git stash list
	git log --format='%T %s'
	git fsck --no-dangling
} 2>&1

# like_outside SCRIPT runs a script in a copy of the repository, and in the sandbox.
like_outside() {
	cp -a . ../want
	env -C ../want bash -ec "$1" >&2
	keep "$1"
}

# same_as_outside compares the two.
same_as_outside() {
	diff <(state) <(cd ../want; state)
	diff -r -x .git . ../want
}

ordinary_work='echo 2 >f; echo new >n; ln -s f l; git rm -q d/g; git add .; git commit -qm two; git tag -am v1 v1
git checkout -qb next; seq 600 >big; git add big; git commit -qm three; seq 601 >big; git commit -qam four
git branch -qD side; git gc -q --prune=now; echo 3 >f; git commit -qam five'

# lands SCRIPT checks that apply brings all of a script's work, with nothing to say and nothing left.
lands() {
	like_outside "$1"
	$JCTL apply last 2>&1 >/dev/null | is_empty
	same_as_outside
	$JCTL diff --list | is_empty
}

# holds_back PATHS SCRIPT has a program commit, run the script and edit a file. It checks that the
# paths are held back, that the edit lands, and that git shows all else as before.
# The script finds an object's ID in $blob, and an object's file with loose.
holds_back() {
	state >../before
	keep 'git commit --allow-empty -m two; blob=$(echo evil | git hash-object -w --stdin)
loose() { id=$(git rev-parse $1); echo .git/objects/${id:0:2}/${id:2}; }
'"$2; echo x >edit"
	notes >../notes
	held | sed -E 's/[0-9a-f]{2}\/[0-9a-f]{38}/ID/' | is "$1"
	grep -q '^.git.*apply holds it back' ../notes
	is x <edit
	rm edit
	state | diff ../before -
}

# lands_once_named PATHS SCRIPT checks that a script's work lands whole once the first path is
# named, and not at all before.
lands_once_named() {
	tree . >../before
	like_outside "$2"
	held | is "$1"
	$JCTL apply last >&2
	$JCTL apply last .git >&2
	tree . | diff ../before -
	held "${1%% *}" | is ''
	same_as_outside
	$JCTL diff --list | is_empty
}

# same_tree_every_way BEFORE EDITS FLAG builds a tree with one script and edits it with another:
# directly, through apply, and through a patch. Lines of the scripts are random, and may fail.
same_tree_every_way() {
	rm -rf got want patched
	mkdir got
	env -C got sh -c "$1"$'\ntrue' 2>/dev/null
	cp -a got want
	cp -a got patched
	env -C want sh -c "$2"$'\ntrue' 2>/dev/null
	exits 1 diff <(tree got) <(tree want) >/dev/null
	$J "$3" got:. --keep sh -c "$2"$'\ntrue' 2>/dev/null
	diff <(tree got) <(tree patched) >&2
	find patched -mindepth 1 -type d -empty -delete # git knows no empty folders
	$JCTL diff last | env -C patched git apply --whitespace=nowarn
	$JCTL apply last >/dev/null
	diff <(tree got) <(tree want) >&2
	diff <(content patched) <(content want) >&2
}

# same_tree_in_stages BEFORE FLAG EDITS... makes the first two sets of edits in sessions, each of which starts from a snapshot
# of the last, and the others in runs that each go on from the last. Applying them must give what making them outside does.
same_tree_in_stages() {
	local edits id from=()
	rm -rf got want
	mkdir got
	env -C got sh -c "$1"$'\ntrue' 2>/dev/null
	cp -a got want
	for edits in "${@:3}"; do
		env -C want sh -c "$edits"$'\ntrue' 2>/dev/null
	done
	exits 1 diff <(tree got) <(tree want) >/dev/null
	for edits in "$3" "$4"; do
		id=$($JCTL session start "$2" got:p "${from[@]}" 2>/dev/null)
		$J --session "$id" -C p sh -c "$edits"$'\ntrue' 2>/dev/null
		$JCTL snapshot save "$id" stage
		$JCTL session stop "$id" >/dev/null 2>&1
		from=(--from stage)
	done
	for edits in "${@:5}"; do
		$J "$2" got:p "${from[@]}" --keep -C p sh -c "$edits"$'\ntrue' 2>/dev/null
		from=(--from last)
	done
	$JCTL apply last >/dev/null
	diff <(tree got) <(tree want) >&2
}

# content DIR lists what a patch can say of a tree.
content() (
	cd "$1"
	find . -type l -printf '%p %l\n' -o -type f -exec cksum {} + -perm -100 -print | sort
)
