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
	IFS= builtin read -r -d '' -u "$__jail_requests" __jail_as_script &&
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
# shellcheck disable=SC2016 # so is this
__jail_interrupt='[[ ! $__jail_running ]] || { __jail_running=stopping; set -T; trap "$__jail_unwind" DEBUG; }'
# shellcheck disable=SC2064 # the variable holds the command
trap "$__jail_interrupt" INT

# Notes the jobs of earlier cells. A script's bare wait is not for them, since one may be a server.
__jail_begin_script() {
	__jail_earlier=${!:+$(builtin jobs -p)}
	# shellcheck disable=SC2317 # cells call it
	wait() {
		local IFS=$'\n' pid
		(($#)) || for pid in $__jail_earlier; do builtin disown "$pid" 2>/dev/null || true; done
		builtin wait "$@"
	}
}

# Undoes the options and traps that would have ended with a script, and leaves its EXIT trap in __jail_at_exit.
__jail_end_script() {
	local IFS=$'\n' pid
	builtin set +aefuvxCET +o pipefail
	builtin eval "builtin set -- $(builtin trap -p EXIT)"
	__jail_at_exit=$3
	builtin trap - EXIT
	builtin trap -- "$__jail_interrupt" INT
	[[ $__jail_ending == stopping ]] || return 0
	__jail_at_exit=
	for pid in $(builtin jobs -p); do
		[[ $IFS$__jail_earlier$IFS == *$IFS$pid$IFS* ]] || { builtin disown "$pid"; builtin kill -KILL "$pid"; }
	done
}

__jail_return() { return "$1"; }

# A cell's set -x would trace these too, so their stderr is discarded.
while { __jail_receive; } 2>/dev/null; do
	{
		[[ $__jail_as_script == false ]] || __jail_begin_script
		__jail_running=yes
	} 2>/dev/null
	# shellcheck disable=SC1091,SC2043 # the cell, and a loop that takes its stray break or continue
	for _ in once; do builtin source /dev/fd/9 9<<<"$__jail_code"; done
	{
		__jail_status=$?
		__jail_ending=$__jail_running __jail_running=
		[[ $__jail_ending == yes ]] || { trap - DEBUG; set +T; __jail_status=130; }
		[[ $__jail_as_script == false ]] || { trap - ERR DEBUG RETURN; __jail_end_script; }
	} 2>/dev/null
	if { [[ $__jail_as_script == true ]]; } 2>/dev/null; then
		__jail_return "$__jail_status" # for the trap's $?
		builtin eval "$__jail_at_exit"
		exec </dev/null 1>&"$__jail_stdout" 2>&"$__jail_stderr"
	fi
	{
		builtin eval "$__jail_restore" || true
		__jail_finish "$__jail_status"
	} 2>/dev/null
done
