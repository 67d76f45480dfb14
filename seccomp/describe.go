package seccomp

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
)

// describe names a refused call for a report.
func describe(name string, args [6]uint64) string {
	if name == "" {
		return "unknown"
	}
	if argument := decisiveArgument(name, args); argument != "" {
		return name + "(" + argument + ")"
	}
	return name
}

func decisiveArgument(name string, args [6]uint64) string {
	switch name {
	case "socket", "socketpair":
		if family := uint32(args[0]); name == "socket" && (family == unix.AF_INET || family == unix.AF_INET6) && !isUsual(args) {
			return "AF_" + families[family] + ", another protocol"
		} else if family < uint32(len(families)) {
			return "AF_" + families[family]
		}
	case "ioctl":
		return map[uint32]string{unix.TIOCSTI: "TIOCSTI", unix.TIOCLINUX: "TIOCLINUX", unix.TIOCSETD: "TIOCSETD"}[uint32(args[1])]
	case "clone":
		return firstFlag(namespaceFlags, args[0]&abi.CloneNamespaces)
	case "unshare":
		return firstFlag(namespaceFlags, args[0])
	case "chmod", "fchmod", "creat", "mknod":
		return firstFlag(modeFlags, args[1])
	case "fchmodat", "fchmodat2", "mknodat":
		return firstFlag(modeFlags, args[2])
	case "open":
		if args[1]&abi.OpenCreates != 0 {
			return firstFlag(modeFlags, args[2])
		}
	case "openat":
		if args[2]&abi.OpenCreates != 0 {
			return firstFlag(modeFlags, args[3])
		}
	}
	return ""
}

// isUsual reports whether an internet socket is for TCP or UDP.
func isUsual(args [6]uint64) bool {
	kind, protocol := args[1]&0xf, uint32(args[2])
	return kind <= unix.SOCK_DGRAM && (protocol == 0 || protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_UDP)
}

type namedFlag struct {
	bit  uint64
	name string
}

func firstFlag(flags []namedFlag, value uint64) string {
	for _, flag := range flags {
		if value&flag.bit != 0 {
			return flag.name
		}
	}
	return ""
}

var modeFlags = []namedFlag{{unix.S_ISUID, "S_ISUID"}, {unix.S_ISGID, "S_ISGID"}}

var namespaceFlags = []namedFlag{
	{unix.CLONE_NEWUSER, "CLONE_NEWUSER"}, {unix.CLONE_NEWNS, "CLONE_NEWNS"},
	{unix.CLONE_NEWPID, "CLONE_NEWPID"}, {unix.CLONE_NEWNET, "CLONE_NEWNET"},
	{unix.CLONE_NEWIPC, "CLONE_NEWIPC"}, {unix.CLONE_NEWUTS, "CLONE_NEWUTS"},
	{unix.CLONE_NEWCGROUP, "CLONE_NEWCGROUP"}, {unix.CLONE_NEWTIME, "CLONE_NEWTIME"},
}

var families = [...]string{
	0: "UNSPEC", "UNIX", "INET", "AX25", "IPX", "APPLETALK", "NETROM", "BRIDGE", "ATMPVC", "X25",
	10: "INET6", "ROSE", "DECnet", "NETBEUI", "SECURITY", "KEY", "NETLINK", "PACKET", "ASH", "ECONET",
	20: "ATMSVC", "RDS", "SNA", "IRDA", "PPPOX", "WANPIPE", "LLC", "IB", "MPLS", "CAN",
	30: "TIPC", "BLUETOOTH", "IUCV", "RXRPC", "ISDN", "PHONET", "IEEE802154", "CAIF", "ALG", "NFC",
	40: "VSOCK", "KCM", "QIPCRTR", "SMC", "XDP", "MCTP",
}
