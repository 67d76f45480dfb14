package policy

import "golang.org/x/sys/unix"

// hostGuard refuses what namespaces would otherwise have kept harmless. It
// includes the set-id guard, since every file then lands on the host.
func hostGuard() Profile {
	refuse := Fail(unix.EPERM)
	p := setIDGuard()
	p.Rules = append(p.Rules,
		rule(Fail(unix.EACCES), "socket"),
		// Unlike these two, a datagram pair can send to any socket on the host.
		rule(Allow, "socketpair", masked(1, socketType, unix.SOCK_STREAM)),
		rule(Allow, "socketpair", masked(1, socketType, unix.SOCK_SEQPACKET)),
		rule(Fail(unix.EACCES), "socketpair"),
		rule(refuse, "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink"),
		// Landlock knows these two only from ABI 3 and ABI 6.
		rule(refuse, "truncate"),
		rule(refuse, "kill", is(0, 0xffffffff)),
		// A process may tune itself, but no other.
		rule(refuse, "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler", anyBit(0, 0xffffffff)),
		rule(Allow, "setpriority", is(0, unix.PRIO_PROCESS), is(1, 0)),
		rule(Allow, "ioprio_set", is(0, ioprioWhoProcess), is(1, 0)),
		rule(refuse, "setpriority ioprio_set"),
	)
	return p
}

const ioprioWhoProcess = 1
