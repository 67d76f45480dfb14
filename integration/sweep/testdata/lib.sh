# shellcheck shell=bash
# Every job starts with this.
set -euo pipefail
shopt -s inherit_errexit

# await COMMAND... repeats COMMAND until it succeeds, and fails once the last background job has ended.
await() {
	until "$@" >/dev/null 2>&1; do
		kill -0 $!
		sleep 0.05
	done
}

# stop ends the last background job, whose status then depends on the signal.
stop() {
	kill $!
	wait $! || true
}

# free_port is for an ordinary user's sweep, which shares the host's loopback.
free_port() {
	python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

hello_c() {
	printf '%s\n' '#include <stdio.h>' 'int twice(int n) { return 2 * n; }' \
		'int main(void) { printf("%d\n", twice(21)); return 0; }' >hello.c
}

hello_ps() {
	echo '%!PS
/Helvetica findfont 36 scalefont setfont 72 700 moveto (Hello world) show showpage' >hello.ps
}

git() {
	command git -c user.name=A -c user.email=a@example.org -c init.defaultBranch=main "$@"
}
