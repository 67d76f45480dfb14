// Package steps turns a plan into the steps that PID 1 walks: those that build the
// sandbox, and those that fork its program. Both kinds of PID 1 walk the same ones.
package steps

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
	"github.com/jail/jail/seccomp"
)

// Capabilities are what PID 1 starts with, in its own user namespace.
const Capabilities = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_SYS_RESOURCE | // build the sandbox
	1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_KILL | // give the program its identity, and end it
	1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_CHOWN | 1<<unix.CAP_FSETID // an overlay acts as its mounter

// A Sandbox is what the steps of [Build] leave in PID 1.
type Sandbox struct {
	*wire.Setup
	// Null is /dev/null, Stage holds the scratch space, and Ruleset is Landlock's, if there is one.
	Null, Stage, Ruleset script.Word
	// Handed are the descriptors that the supervisor cannot open from outside. One may be an error.
	Handed []script.Word
	// InotifyLimited is 1 if the sandbox has only a share of that quota.
	InotifyLimited script.Word

	ready wire.Ready
	// places are where each of Handed goes in ready.
	places []**os.File
}

// Build adds all that comes before the Ready report. PID 1 must have /dev/null as its standard input.
func Build(s *script.Script, setup *wire.Setup) (*Sandbox, error) {
	box := &Sandbox{Setup: setup, Ruleset: s.Var(), InotifyLimited: s.Var()}
	// No sooner: the supervisor wrote the id maps through PID 1's files in /proc, which now become root's.
	ForbidTracing(s)
	box.Null = s.Call(fork.Doing("open /dev/null"), unix.SYS_FCNTL, 0, unix.F_DUPFD_CLOEXEC, 3)
	if setup.Bare {
		// With no namespaces this process is PID 1 in name only. As a subreaper it still inherits every orphan.
		s.Call(fork.Doing("find a way to list the program's processes"), unix.SYS_FACCESSAT, unix.AT_FDCWD, "/proc/thread-self/children", unix.F_OK)
		s.Call(fork.Doing("become a subreaper"), unix.SYS_PRCTL, unix.PR_SET_CHILD_SUBREAPER, 1)
		box.Stage = s.Call(fork.Doing("open "+setup.BareStage), unix.SYS_OPENAT, unix.AT_FDCWD, setup.BareStage, unix.O_CLOEXEC)
	} else {
		s.Call(wire.StepHostname.Doing("set the host name"), unix.SYS_SETHOSTNAME, setup.Hostname, len(setup.Hostname))
		box.Stage = setup.Root.Enter(s, setup.ID)
		box.limitInotify(s)
		setSysctl(s, "net/ipv4/ping_group_range", fmt.Sprint(setup.ID, setup.ID)) // so that ping needs no raw socket
	}
	limitInherited(s)
	// After the root is built, since a rule holds the inode that its path leads to now.
	if setup.Landlock != nil {
		ruleset, err := setup.Landlock.Ruleset()
		if err != nil {
			return nil, wire.StepLandlock.Wrap(err)
		}
		box.Ruleset, box.ready.LandlockABI = addRuleset(s, ruleset), ruleset.ABI
	}

	// PID 1 reads /proc from here on by relative paths, since the program may own the root folder and take away its mode.
	s.Call(fork.Doing("enter /proc"), unix.SYS_CHDIR, "/proc")
	box.hand(&box.ready.Proc, s.Call(fork.Doing("open /proc"), unix.SYS_OPENAT, unix.AT_FDCWD, "/proc", unix.O_PATH|unix.O_CLOEXEC))
	if setup.SendStage {
		box.hand(&box.ready.Stage, s.Call(fork.Doing("hand over the scratch space"), unix.SYS_FCNTL, box.Stage, unix.F_DUPFD_CLOEXEC))
	}
	if setup.SendIPC && !setup.Bare {
		// These show the namespace of whoever opened them. A kernel without them has no such objects.
		box.hand(&box.ready.Segments, s.Try(unix.SYS_OPENAT, unix.AT_FDCWD, "/proc/sysvipc/shm", unix.O_CLOEXEC))
		box.hand(&box.ready.Queues, s.Try(unix.SYS_OPENAT, unix.AT_FDCWD, "/proc/sysvipc/msg", unix.O_CLOEXEC))
	}
	if setup.SendNames {
		box.hand(&box.ready.Names, openNameServer(s))
	}
	if setup.Network != nil {
		box.openNetwork(s)
	}
	return box, nil
}

func (box *Sandbox) hand(place **os.File, fd script.Word) {
	box.Handed, box.places = append(box.Handed, fd), append(box.places, place)
}

// Ready makes the report, once the steps have been walked, from the files of Handed.
func (box *Sandbox) Ready(s *script.Script, pid int, handed []*os.File) *wire.Ready {
	for i, place := range box.places {
		*place = handed[i]
	}
	if box.ready.Network != nil {
		box.ready.Network.DropMissing()
	}
	if box.ready.PID = pid; s.Value(box.InotifyLimited) == 0 {
		box.ready.Unconfined = []string{"the caller's inotify instances and watches can be used up"}
	}
	return &box.ready
}

// ForbidTracing must follow each change of identity, which resets the flag to the host's fs.suid_dumpable.
func ForbidTracing(s *script.Script) {
	s.Call(fork.Doing("forbid tracing PID 1"), unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
}

const loopbackIndex = 1

// RaiseLoopback is for a new network namespace, which has no other interface. It gives the loopback
// a second address of each family, since with AI_ADDRCONFIG getaddrinfo(3) does not count the first.
func RaiseLoopback(s *script.Script) {
	explain := wire.StepLoopback.Doing("raise the loopback")
	request, _ := unix.NewIfreq("lo")
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	socket := s.Call(explain, unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	s.Call(explain, unix.SYS_IOCTL, socket, unix.SIOCSIFFLAGS, request)
	messages := append(newAddress(unix.AF_INET, netip.MustParsePrefix("127.0.1.1/8")), newAddress(unix.AF_INET6, netip.MustParsePrefix("fe80::1/64"))...)
	s.Try(unix.SYS_WRITE, socket, messages, len(messages)) // the host may lack IPv6
	s.Close(socket)
}

// newAddress is "ip address add PREFIX dev lo"; see rtnetlink(7).
func newAddress(family byte, prefix netip.Prefix) []byte {
	order, address := binary.NativeEndian, prefix.Addr().AsSlice()
	message := append(make([]byte, unix.NLMSG_HDRLEN), family, byte(prefix.Bits()), unix.IFA_F_NODAD, unix.RT_SCOPE_HOST)
	message = order.AppendUint16(order.AppendUint32(message, loopbackIndex), uint16(unix.SizeofRtAttr+len(address)))
	return finishRequest(append(order.AppendUint16(message, unix.IFA_LOCAL), address...), unix.RTM_NEWADDR, 0)
}

// finishRequest fills in the header of a netlink message that creates something.
func finishRequest(message []byte, kind, flags uint16) []byte {
	binary.NativeEndian.PutUint32(message, uint32(len(message)))
	binary.NativeEndian.PutUint16(message[4:], kind)
	binary.NativeEndian.PutUint16(message[6:], unix.NLM_F_REQUEST|unix.NLM_F_CREATE|flags)
	return message
}

// openNameServer binds the socket at which a sandbox with no network is told so.
func openNameServer(s *script.Script) script.Word {
	explain := wire.StepLoopback.Doing("listen for name lookups")
	address := &unix.RawSockaddrInet4{Family: unix.AF_INET, Port: 53 << 8, Addr: [4]byte{127, 0, 0, 1}} // the port is big-endian
	socket := s.Call(explain, unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_DGRAM|SocketFlags)
	s.Call(explain, unix.SYS_BIND, socket, address, unix.SizeofSockaddrInet4)
	return socket
}

func addRuleset(s *script.Script, r *landlock.Ruleset) (ruleset script.Word) {
	const attrBytes = 24 // as far as Scoped
	explain := wire.StepLandlock.Doing("build the Landlock ruleset")
	ruleset = s.Call(explain, unix.SYS_LANDLOCK_CREATE_RULESET, &r.Attr, attrBytes)
	rows := make([]script.Struct, len(r.Grants))
	for i, grant := range r.Grants {
		rows[i] = script.Struct{grant.Path, uintptr(grant.Folder), uintptr(grant.File)}
	}
	s.Each(rows, func(grant []script.Word) {
		next, fd := s.Label(), s.Try(unix.SYS_OPENAT, unix.AT_FDCWD, grant[0], unix.O_PATH|unix.O_CLOEXEC)
		s.If(fd.Failed(), func() {
			for _, unreachable := range []unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP} {
				s.Jump(fd.FailedWith(unreachable), next)
			}
			s.FailIf(fd.Failed(), explain)
		})
		added := s.Try(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, script.Struct{grant[1], fd})
		s.If(added.Failed(), func() {
			s.FailIf(added.FailedWith(unix.EINVAL).Not(), explain) // which a file gives for the rights of a folder
			s.If(grant[2].IsNot(0), func() {
				s.Call(explain, unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, script.Struct{grant[2], fd})
			})
		})
		s.Close(fd)
		s.Mark(next)
	})
	return ruleset
}

// quotaShare divides each per-user quota. Linux charges what is used in a user
// namespace to its owner too, so a sandbox with all of one could starve its caller.
const quotaShare = 4

// limitInotify sets the user namespace's own limits.
func (box *Sandbox) limitInotify(s *script.Script) {
	failed := s.Label()
	defer s.Mark(failed)
	for _, kind := range []string{"instances", "watches"} {
		text, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_" + kind)
		whole, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			return
		}
		s.Jump(setSysctl(s, "user/max_inotify_"+kind, strconv.Itoa(max(whole/quotaShare, 1))).Failed(), failed)
	}
	s.Set(box.InotifyLimited, 1)
}

// limitInherited sets, on PID 1, the limits that are the same for every program.
func limitInherited(s *script.Script) {
	// Linux ignores RLIMIT_CORE=0 when core_pattern is a pipe, but treats 1 as
	// "do not dump". This keeps the program's memory from the host's handler.
	Lower(s, unix.RLIMIT_CORE, 1, 1)
	for _, resource := range []int{unix.RLIMIT_SIGPENDING, unix.RLIMIT_MSGQUEUE} {
		if whole := ownLimit(s, resource).Cur; whole != unix.RLIM_INFINITY {
			Lower(s, resource, whole/quotaShare, whole/quotaShare)
		}
	}
}

// ownLimit is that of the process which makes the steps. PID 1 is that process, or has inherited it.
func ownLimit(s *script.Script, resource int) (limit unix.Rlimit) {
	if err := unix.Getrlimit(resource, &limit); err != nil {
		s.FailIf(s.Var().Is(0), func(error) error { return wire.StepOther.Fail("read a resource limit", err) })
	}
	return limit
}

// Lower brings the limit on a resource down to soft and hard.
func Lower(s *script.Script, resource int, soft, hard uint64) {
	hard = min(hard, ownLimit(s, resource).Max)
	s.Call(fork.Doing("set a resource limit"), unix.SYS_PRLIMIT64, 0, resource, &unix.Rlimit{Cur: min(soft, hard), Max: hard})
}

// setSysctl is only for settings that belong to one of the sandbox's namespaces.
func setSysctl(s *script.Script, name, text string) (result script.Word) {
	fd := s.Try(unix.SYS_OPENAT, unix.AT_FDCWD, "/proc/sys/"+name, unix.O_WRONLY|unix.O_CLOEXEC)
	defer s.Close(fd)
	return s.Try(unix.SYS_WRITE, fd, text, len(text))
}

// ReserveIDs has the program's process ids start at seccomp.InitIDs, since its filter refuses calls that name any lower one.
func ReserveIDs(s *script.Script) {
	s.If(setSysctl(s, "kernel/ns_last_pid", strconv.Itoa(seccomp.InitIDs-1)).Failed(), func() { // it needs CONFIG_CHECKPOINT_RESTORE
		again := s.Here()
		child := fork.Add(s, unix.CLONE_VFORK, nil, func(fork.Child) {})
		s.Try(unix.SYS_WAIT4, child.PID)
		s.Jump(child.PID.Between(0, seccomp.InitIDs-2), again)
	})
}
