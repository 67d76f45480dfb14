package fileserver

import (
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/rootfs/script"
)

// Mount mounts the host's files on target. Any use of them waits until [StartRelay] has the device.
//
// There is no default_permissions: owners that the sandbox does not map all show
// as nobody, and ACLs not at all, so only the host can tell who may do what.
func Mount(target string) (device *os.File, err error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/fuse: %w", err)
	}
	options := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,max_read=%d", fd, unix.S_IFDIR, maxData)
	if err := unix.Mount("jail", target, "fuse", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("mount the host's files on %s: %w", target, err)
	}
	return os.NewFile(uintptr(fd), "/dev/fuse"), nil
}

// relays keeps the steps of the relay's processes, which are in this process's memory.
var relays []*script.Script

// StartRelay forks a process for each direction between the device and [Serve]. A thread that waits for
// a file can hold up its whole process, as in vfork(2), so goroutines would not do. They walk scripts,
// since Go starts slowly under emulation. Each ends with the mount or the stream, which must not block.
func StartRelay(device, stream *os.File) (pids []int, err error) {
	for _, carry := range []func(*script.Script, script.Word){carryRequests, carryReplies} {
		s := script.New()
		child := fork.Add(s, 0, nil, func(fork.Child) {
			s.Call(relaying, unix.SYS_DUP3, s.File(device), deviceFD)
			s.Call(relaying, unix.SYS_DUP3, s.File(stream), streamFD)
			s.Call(relaying, unix.SYS_CLOSE_RANGE, streamFD+1, -1)
			carry(s, s.Call(relaying, unix.SYS_MMAP, 0, maxMessage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, -1))
		})
		if err := s.Run(); err != nil {
			return pids, err
		}
		pids, relays = append(pids, s.Value(child.PID)), append(relays, s)
	}
	return pids, nil
}

const deviceFD, streamFD = 0, 1

var relaying = fork.Doing("relay the host's files")

// The device gives and takes one whole message in each call. ENOENT from it
// means that the request was abandoned, or that a notice names a forgotten node.

func carryRequests(s *script.Script, buffer script.Word) {
	next := s.Here()
	size := s.Try(unix.SYS_READ, deviceFD, buffer, maxMessage)
	s.Jump(size.FailedWith(unix.ENOENT), next)
	s.FailIf(size.Failed(), relaying)
	transfer(s, unix.SYS_WRITE, unix.POLLOUT, buffer, 0, size)
	s.Goto(next)
}

func carryReplies(s *script.Script, buffer script.Word) {
	size, next := s.Var(), s.Here()
	transfer(s, unix.SYS_READ, unix.POLLIN, buffer, 0, replyHeader)
	s.Set(size, s.Load(buffer, 0).And(math.MaxUint32))
	s.If(size.IsNot(replyHeader), func() { transfer(s, unix.SYS_READ, unix.POLLIN, buffer, replyHeader, size) })
	written := s.Try(unix.SYS_WRITE, deviceFD, buffer, size)
	s.Jump(written.FailedWith(unix.ENOENT), next)
	s.FailIf(written.Failed(), relaying)
	s.Goto(next)
}

// transfer reads or writes on the stream all of the buffer from one offset to another.
// It waits in poll, since a blocking write to a virtio port spins.
func transfer(s *script.Script, trap uintptr, ready int16, buffer script.Word, from int, to any) {
	at, left := s.Var(), s.Var()
	s.Compute(at, buffer, 1, from)
	s.Set(left, to)
	s.Add(left, -from)
	again := s.Here()
	moved := s.Try(trap, streamFD, at, left)
	s.If(moved.FailedWith(unix.EAGAIN), func() {
		s.Try(unix.SYS_PPOLL, &unix.PollFd{Fd: streamFD, Events: ready}, 1)
		s.Goto(again)
	})
	s.FailIf(moved.Positive().Not(), relaying)
	s.Add(at, moved)
	s.Compute(left, moved, -1, left)
	s.Jump(left.Positive(), again)
}
