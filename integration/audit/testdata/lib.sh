# log is the default log, unless a script names another.
log=$JAIL_HOME/log/audit.jsonl

# fill makes that log large enough to rotate.
fill() {
	head -c 9000000 /dev/zero | tr '\0' ' ' >>"$log"
	echo >>"$log"
}

# compare FLAG... prints the plan's mounts under /d, and fails unless the run has exactly those.
compare() {
	$J "$@" --plan true | sed -n '/^mounts:/,/^landlock:/p' | awk '$1 ~ "^/d(/|$)" { print $1 }' | sort -u >planned
	$J "$@" cut -d' ' -f5 /proc/self/mountinfo | grep -E '^/d(/|$)' | sort -u | diff planned - >&2
	xargs <planned
}

# hints STATUS ARG... traces a run that ends with that status. It prints the flag of each file
# denial outside /etc, with the caller's folders abbreviated.
hints() {
	exits "$1" "$J" --json --trace "${@:2}" |
		jq -r '.denials[] | select(.kind == "file" and (.what | startswith("/etc/") | not)) | .hint' |
		sed "s|$PWD|PWD|g; s|$HOME|HOME|g"
}
