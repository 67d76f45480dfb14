package fileserver

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Mount mounts the host's files on target. Any use of them waits until [Relay] has the device.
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

// Relay carries messages between the device and [Serve], until the mount or the
// stream ends. Its process must not touch the mount, or it could wait for itself.
func Relay(device *os.File, stream io.ReadWriter) error {
	ended := make(chan error, 2)
	go func() { ended <- relayRequests(device, stream) }()
	go func() { ended <- relayReplies(device, stream) }()
	if err := unlessEnded(<-ended); err != nil {
		return fmt.Errorf("relay the host's files: %w", err)
	}
	return nil
}

// The device gives and takes one whole message in each call. ENOENT from it
// means that the request was abandoned, or that a notice names a forgotten node.

func relayRequests(device *os.File, stream io.Writer) error {
	buffer := make([]byte, maxMessage)
	for {
		size, err := device.Read(buffer)
		if err == nil {
			_, err = stream.Write(buffer[:size])
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
}

func relayReplies(device *os.File, stream io.Reader) error {
	replies, buffer := bufio.NewReader(stream), make([]byte, maxMessage)
	for {
		reply, err := readMessage(replies, buffer, replyHeader)
		if err == nil {
			_, err = device.Write(reply)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
}
