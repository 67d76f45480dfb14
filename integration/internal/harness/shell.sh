# Bash reads this before every block of a script. $failures names a file for the harness to read.

set -o errexit -o errtrace -o pipefail
shopt -s inherit_errexit
trap 'fail "exit status ${PIPESTATUS[*]}"' ERR

# fail MESSAGE fails the test, and names the line and its callers. It reports through a file,
# because bash drops the status of a <(...), of a background job and of a $(...) in an argument.
fail() {
	local i where=
	for ((i = 1; i < ${#BASH_SOURCE[@]}; i++)); do
		if [[ ${BASH_SOURCE[i]} != "${BASH_SOURCE[0]}" ]]; then
			where="${BASH_SOURCE[i]}:${BASH_LINENO[i - 1]}: $where"
		fi
	done
	echo "$where$1" >>"${failures:?}"
	exit 1
}

# is LINE... checks that its input is those lines, ignoring blank space around each.
# shellcheck disable=SC2120 # the scripts pass the lines
is() {
	local line lines=() wanted=("$@") IFS=$' \t'
	while read -r line || [[ $line ]]; do
		lines+=("$line")
	done
	if [[ ${lines[*]@Q} != "${wanted[*]@Q}" ]]; then
		fail "got [${lines[*]@Q}], want [${wanted[*]@Q}]"
	fi
}

# is_empty checks that its input is empty.
# shellcheck disable=SC2119 # no line is wanted
is_empty() { is; }

# exits STATUS COMMAND... checks that the command ends with that status. If the command is a
# function, bash lets its lines fail, so give it none that has more than one.
exits() {
	local want=$1 got=0
	shift
	"$@" || got=$?
	if [[ $got != "$want" ]]; then
		fail "status $got, want $want, from $*"
	fi
}

# status COMMAND... runs the command and prints its status, for a loop in which that varies.
status() {
	local got=0
	"$@" || got=$?
	echo "$got"
}

# count and matches are grep -c and grep, for which finding nothing is no failure.
count() { matches -c "$@"; }
matches() { grep "$@" || [[ $? = 1 ]]; }

# await COMMAND... repeats the command until it succeeds. The harness ends a wait that never does.
await() {
	until "$@"; do
		sleep .02
	done
}

# times_out ARG... checks that jail's time limit ends a program which has printed something. It
# doubles the limit until the program gets that far, so a slow machine only makes it take longer.
times_out() {
	local limit=250 printed=
	until [[ $printed ]]; do
		printed=$(exits 124 "$J" --timeout $((limit *= 2))ms "$@")
	done
}

# session FLAG... starts a session that lasts until the block ends, and puts its ID in $S.
session() {
	S=$("$JCTL" session start "$@")
	trap '"$JCTL" session stop "$S" >/dev/null' EXIT
}
