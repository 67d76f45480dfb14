# stalled STREAMS ARG... gives jail a socket that nobody reads as the streams named, and ends as it did.
stalled() {
	python3 -c 'import os, socket, subprocess, sys
ours, theirs = socket.socketpair()
streams = {name: theirs for name in sys.argv[1].split()}
sys.exit(subprocess.call([os.environ["J"], "-t", "500ms", *sys.argv[2:]], **streams))' "$@"
}

# hoard CODE runs Python code that holds 200 MiB and then rests, so it is harmless if it is not
# counted. It prints how the run ended, and whether its peak came near the limit.
hoard() {
	$J --json --without cgroup -m 64M python3 -c "import ctypes, mmap, os, time
libc = ctypes.CDLL(None)
$1
time.sleep(600)" >result || [[ $? = 137 ]]
	jq -r '.status, .peak_memory_bytes > 60e6' result
}

# privileges reads the status files of several threads, and prints each distinct line that matters.
privileges() {
	grep -E '^(Uid|CapPrm|CapEff|CapAmb|NoNewPrivs|Seccomp):' | tr '\t' ' ' | sort -u
}

# stopped PID and ended PID succeed if the process is in that state.
stopped() { grep -q '^State:.T' "/proc/$1/status"; }
ended() { [[ $(grep -sc '^State:.[^ZX]' "/proc/$1/status" || true) != 1 ]]; }

# signal_pid1 sends every signal to every thread. PID 1 must still be there to report the exit status.
signal_pid1='for t in /proc/1/task/*; do for s in $(seq 64); do kill -$s ${t##*/}; done; done 2>/dev/null; sleep .1; exit 7'

# alter_pid1 makes each call that names a process on every thread of PID 1, and then on a child.
alter_pid1='
import ctypes, fcntl, os, platform, resource, struct, subprocess
libc = ctypes.CDLL(None, use_errno=True)
def raw(amd64, arm64, *args):
    if libc.syscall(amd64 if platform.machine() == "x86_64" else arm64, *args) < 0:
        raise OSError(ctypes.get_errno(), "")
calls = {
    "prlimit": lambda p: resource.prlimit(p, resource.RLIMIT_NOFILE, (77, 77)),
    "prlimit, upper bits": lambda p: raw(302, 261, ctypes.c_long(p + (1 << 32)), 7, struct.pack("QQ", 76, 76), None),
    "setpriority": lambda p: os.setpriority(os.PRIO_PROCESS, p, 19),
    "sched_setaffinity": lambda p: os.sched_setaffinity(p, [min(os.sched_getaffinity(0))]),
    "sched_setscheduler": lambda p: os.sched_setscheduler(p, os.SCHED_BATCH, os.sched_param(0)),
    "sched_setparam": lambda p: os.sched_setparam(p, os.sched_param(0)),
    "sched_setattr": lambda p: raw(314, 274, p, struct.pack("IIQiIQQQ", 48, 3, 0, 19, 0, 0, 0, 0), 0),
    "ioprio_set": lambda p: raw(251, 30, 1, p, 3 << 13),
}
def works(call, pid):
    try:
        return call(pid) or True
    except PermissionError:
        return False
child = subprocess.Popen(["sleep", "600"])
for name, call in calls.items():
    if any([works(call, int(id)) for id in os.listdir("/proc/1/task")]):
        print(name, "reached PID 1")
    if not works(call, child.pid):
        print(name, "did not reach the child")
for which, who in (os.PRIO_USER, 0), (os.PRIO_USER, os.getuid()), (os.PRIO_PGRP, 1), (os.PRIO_PGRP, 0):
    works(lambda who: os.setpriority(which, who, 19), who)
child.kill()
for id in os.listdir("/proc/1/task"):  # a signal that the kernel sends on behalf of the program
    for number in range(65):
        r, w = os.pipe()
        fcntl.fcntl(r, 15, struct.pack("ii", 0, int(id)))  # F_SETOWN_EX
        fcntl.fcntl(r, fcntl.F_SETSIG, number)
        fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC)
        os.write(w, b"x"); os.close(r); os.close(w)
print("niced:", any(os.getpriority(os.PRIO_PROCESS, int(id)) == 19 for id in os.listdir("/proc/1/task")))
'
