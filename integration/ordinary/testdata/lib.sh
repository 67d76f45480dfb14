# call AMD64 ARM64 ARG... prints Python code that makes a system call, and prints "ok" or the errno's name.
call() {
	local IFS=,
	echo "import ctypes, errno, platform
libc = ctypes.CDLL(None, use_errno=True)
failed = libc.syscall($1 if platform.machine() == 'x86_64' else $2, ${*:3}) < 0
print(errno.errorcode[ctypes.get_errno()] if failed else 'ok')"
}

# hints ARG... prints the hints of a run that must fail.
hints() {
	if "$J" --json "$@" >"$HOME/result"; then
		fail "the run succeeded: $*"
	fi
	jq -r '.denials[].hint // empty' "$HOME/result"
}

# follow HINT ARG... checks that a run fails with that one hint, and then runs it with the hint's flags.
follow() {
	local want=$1
	shift
	hints "$@" | is "$want"
	eval "\"\$J\" $want \"\$@\""
}

# own_system gives this mount namespace an /etc and a /var that can be changed, and jail an empty cache.
own_system() {
	local dir
	mkdir layers
	mount -t tmpfs layers layers
	for dir in etc var; do
		mkdir layers/$dir layers/$dir.work
		mount -t overlay -o "lowerdir=/$dir,upperdir=layers/$dir,workdir=layers/$dir.work" own /$dir
	done
	unset JAIL_PACKAGED
}
