package relay

import (
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/wire"
)

// An input feeds stdin to the guest, and leaves in it what the program does not read:
// all of that in a file, and in a pipe if the program reads less than transport.ExactBytes.
// The descriptor may be the caller's own, so its flags are left alone.
type input struct {
	file   *os.File
	fd     int
	stream *transport.Stream
	buffer []byte
	// start is a file's first offset, or -1.
	start int64

	// mutex guards the descriptor's position. consumed have been taken from it, and peeked only looked at.
	mutex            sync.Mutex
	consumed, peeked int64
	// closed says that the guest reads no more, and settled that the program has ended.
	closed, settled bool
}

func startInput(file *os.File, stream *transport.Stream) *input {
	in := &input{file: file, fd: int(file.Fd()), stream: stream, buffer: make([]byte, 64<<10), start: -1}
	var stat unix.Stat_t
	if unix.Fstat(in.fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
		in.start, _ = unix.Seek(in.fd, 0, io.SeekCurrent)
	}
	go in.feed(stat.Mode&unix.S_IFMT == unix.S_IFIFO)
	return in
}

func (in *input) feed(isPipe bool) {
	// The guest resets the stream once no process can read it.
	taken, gone := new(counter), make(chan struct{})
	go func() {
		defer close(gone)
		for piece := new(transport.Taken); wire.Read(in.stream, wire.MaxEngineReport, piece) == nil && piece.Bytes > 0; {
			taken.add(int64(piece.Bytes))
		}
	}()
	for sent := int64(0); in.awaitData(gone); {
		exact := isPipe && sent < transport.ExactBytes
		data := in.next(exact)
		if len(data) == 0 {
			break
		} else if _, err := in.stream.Write(data); err != nil {
			break
		}
		if sent += int64(len(data)); exact {
			if taken.await(sent, gone); isClosed(gone) {
				break
			}
			in.consume(sent)
		}
	}
	_ = in.stream.CloseWrite()
	<-gone
	_ = in.stream.Reset()
	// A program that closed stdin may have read a part of the last piece, which only its totals tell.
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if in.closed = true; in.peeked == 0 && in.start < 0 {
		in.file.Close()
	}
}

// awaitData reports whether a read would return at once, and is still wanted.
func (in *input) awaitData(gone <-chan struct{}) bool {
	const pollMS = 500
	for polled := []unix.PollFd{{Fd: int32(in.fd), Events: unix.POLLIN}}; !isClosed(gone); {
		if descriptor.Poll(polled, pollMS); polled[0].Revents != 0 {
			return !isClosed(gone)
		}
	}
	return false
}

// next returns nothing at the end. With peek, the bytes also stay in the pipe.
func (in *input) next(peek bool) []byte {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if in.settled { // a process that it left running would be sent the last piece again
		return nil
	}
	from, buffer := in.fd, in.buffer
	if peek {
		var copied [2]int
		if unix.Pipe2(copied[:], unix.O_CLOEXEC) != nil {
			return nil
		}
		defer unix.Close(copied[0])
		n, _ := unix.Tee(in.fd, copied[1], int(min(int64(len(buffer)), transport.ExactBytes-in.consumed)), 0)
		unix.Close(copied[1])
		from, in.peeked = copied[0], max(n, 0)
	}
	n, _ := unix.Read(from, buffer)
	if n = max(n, 0); !peek {
		in.consumed += int64(n)
	}
	return buffer[:n]
}

// consume takes from the pipe what the program has read of the peeked bytes, to make total in all.
func (in *input) consume(total int64) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if n := min(total-in.consumed, in.peeked); n > 0 && descriptor.Ready(in.fd, unix.POLLIN)&unix.POLLIN != 0 {
		_, _ = unix.Read(in.fd, make([]byte, n))
		in.consumed, in.peeked = in.consumed+n, in.peeked-n
	}
}

// settle follows the program's end. It read total bytes.
func (in *input) settle(total int64) {
	in.consume(total)
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if in.start >= 0 {
		_, _ = unix.Seek(in.fd, in.start+min(max(total, 0), in.consumed), io.SeekStart)
	}
	if in.start, in.peeked, in.settled = -1, 0, true; in.closed {
		in.file.Close()
	}
}
