# shellcheck shell=bash
# Runs cells, one for each request, in this shell. A cell may redefine any command and set any
# option, so this uses builtins by name, and gives its own variables a prefix.
unset JAIL_SOURCE_kernel
exec {__jail_requests}<&0 {__jail_stdout}>&1 {__jail_stderr}>&2 </dev/null
read -r -u "$__jail_requests" __jail_token
shopt -s expand_aliases

# Reads a cell's variables, and notes the commands that put them back.
__jail_receive() {
	local field name
	__jail_restore=
	while IFS= builtin read -r -d '' -u "$__jail_requests" field && [[ $field ]]; do
		name=${field%%=*}
		[[ $name =~ ^[A-Za-z_][A-Za-z_0-9]*$ ]] || continue # bash has no such variable
		__jail_restore+="unset -v $name; $(builtin declare -p "$name")"$'\n'
		builtin declare -gx -- "$field" || true
	done
	IFS= builtin read -r -d '' -u "$__jail_requests" __jail_code
}

# Ends a cell, in the frames that stream.go describes.
__jail_finish() {
	local stream frame
	for stream in "$__jail_stdout" "$__jail_stderr"; do
		for frame in '<' "+{\"exit\":$1}" '>'; do
			builtin printf '%s%s\n' "$__jail_token" "$frame" >&"$stream"
		done
	done
}

# A trap can return only from the innermost function, so it has each caller return in turn.
# shellcheck disable=SC2016 # it is expanded when it runs
__jail_unwind='[[ ${#BASH_SOURCE[@]} == 0 ]] || return 130'
__jail_running=
trap '[[ ! $__jail_running ]] || { __jail_running=stopping; set -T; trap "$__jail_unwind" DEBUG; }' INT

# A cell's set -x would trace these too, so their stderr is discarded.
while { __jail_receive; } 2>/dev/null; do
	{ __jail_running=yes; } 2>/dev/null
	# shellcheck disable=SC1091,SC2043 # the cell, and a loop that takes its stray break or continue
	for _ in once; do builtin source /dev/fd/9 9<<<"$__jail_code"; done
	{
		__jail_status=$?
		[[ $__jail_running == yes ]] || { trap - DEBUG; set +T; __jail_status=130; }
		__jail_running=
		builtin eval "$__jail_restore" || true
		__jail_finish "$__jail_status"
	} 2>/dev/null
done
