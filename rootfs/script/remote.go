package script

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Boot sends a process that has just started the steps by which it reads
// all others. It moves its end of the socket to the descriptor fd.
func Boot(socket Socket, fd int) (*Remote, error) {
	r := &Remote{socket: socket, fd: fd}
	r.base, r.remote = remoteBase, r
	r.begin(128 << 10) // more than a usual run needs, since a page costs nothing until it is written
	r.AtEnd, r.Next = r.Var(), r.Label()
	r.Set(r.AtEnd, Addr(r.Aside(func() { r.Exit(ExitFailed) })))
	r.end = r.Aside(func() { r.GotoAt(r.AtEnd) })
	r.Try(unix.SYS_DUP3, 0, fd, unix.O_CLOEXEC)
	r.Mark(r.Next)
	r.addReader()
	r.OnFailure(func() {
		r.ReportFailure()
		// Later pieces count on those before them, so they are only read, to keep the sender from blocking.
		discard := r.Here()
		r.Jump(r.Try(unix.SYS_READ, fd, Addr(bootBytes), bootBytes).Positive(), discard)
		r.Exit(ExitFailed)
	})
	r.Buffer(uintptr(bootBytes - len(r.memory)))
	defer r.beginPiece()
	return r, socket.SendRaw(r.memory, nil)
}

func (r *Remote) addReader() {
	header := r.Buffer(headerBytes)
	r.rights = r.Buffer(uintptr(unix.CmsgSpace(4*maxFiles) + wordBytes))
	r.message = r.Data(Struct{0, 0, Struct{header, headerBytes}, 1, r.rights, 0, 0})
	r.Set(r.message.Word(controlLengthAt), unix.CmsgSpace(4*maxFiles))
	r.Jump(r.Try(unix.SYS_RECVMSG, r.fd, r.message, unix.MSG_CMSG_CLOEXEC).IsNot(headerBytes), r.end)
	at, left := r.Var(), header.Word(wordBytes)
	r.Set(at, header.Word(0))
	more := r.Here()
	got := r.Try(unix.SYS_READ, r.fd, at, left)
	r.Jump(got.Positive().Not(), r.end)
	r.Add(at, got)
	r.Compute(left, got, -1, left)
	r.Jump(left.IsNot(0), more)
	r.GotoAt(header.Word(0))
}

func (r *Remote) beginPiece() {
	r.piece, r.last, r.files = extent{len(r.memory), len(r.reasons), len(r.replies)}, 0, nil
	r.Buffer(headerBytes)
	r.Here()
}

// lastFile is the descriptor that the last of files will arrive as. It is known only until the next piece comes.
func (r *Remote) lastFile() Word {
	r.FailIf(r.message.Word(flagsAt).Has(unix.MSG_CTRUNC), func(error) error { return errTooManyFiles })
	return r.file(len(r.files) - 1)
}

func (r *Remote) file(i int) Word { return r.rights.Word(uintptr(unix.CmsgLen(4 * i))).And(1<<32 - 1) }

// CloseFiles closes the process's copies of the files that this piece has named.
func (r *Remote) CloseFiles() {
	for i := range r.files {
		r.Close(r.file(i))
	}
}

// Send has the process walk the steps that were added since the last Send, and then go to Next.
func (r *Remote) Send() (err error) {
	r.Goto(r.Next)
	header := Addr(r.piece.memory)
	r.put(header, header+headerBytes)
	r.put(header+wordBytes, len(r.memory)-int(header)-headerBytes)
	if err = r.err; len(r.memory) > maxBytes-wordBytes || len(r.files) > maxFiles {
		err = fmt.Errorf("the plan is too large (the limits are %d MiB and %d open files)", maxBytes>>20, maxFiles)
	} else if err == nil {
		err = r.socket.SendRaw(r.memory[header:], r.files)
	}
	r.sent = r.piece
	r.beginPiece()
	return err
}

// Reuse gives the memory of the piece that was just sent to the next one.
func (r *Remote) Reuse() {
	r.memory, r.reasons, r.replies = r.memory[:r.sent.memory], r.reasons[:r.sent.reasons], r.replies[:r.sent.replies]
	r.beginPiece()
}

// Reply adds the steps that send descriptors and words. Once it is received, [Script.Value] knows those words.
func (r *Remote) Reply(files []Word, words ...Word) *Reply {
	reply := &Reply{words: slices.Concat(files, words), files: files}
	vector := Struct{Struct{len(r.replies), len(reply.words) * wordBytes}, headerBytes}
	r.replies = append(r.replies, reply)
	for _, word := range reply.words {
		vector = append(vector, word.at, wordBytes)
	}
	var control []byte
	if len(files) > 0 {
		control = unix.UnixRights(make([]int, len(files))...) // 0 stands in for one that is missing
	}
	rights := r.Data(append(control, make([]byte, wordBytes)...))
	for i, fd := range files {
		r.If(fd.Positive(), func() { r.Set(rights.Word(uintptr(unix.CmsgLen(4*i))), fd) })
	}
	message := Struct{0, 0, vector, len(vector) / 2, rights, len(control), 0}
	r.Jump(r.Try(unix.SYS_SENDMSG, r.fd, message, unix.MSG_NOSIGNAL).Failed(), r.end)
	return reply
}

// ReportFailure adds, to a handler, the steps that make Receive return the failure.
func (r *Remote) ReportFailure() {
	r.Reply(nil, r.failure.Word(0), r.failure.Word(wordBytes))
	r.Set(r.failure.Word(0), 0)
}

var (
	errMalformed    = errors.New("malformed reply")
	errTooManyFiles = os.NewSyscallError("receive a descriptor", unix.EMFILE)
)

// Receive returns the next reply, with the error of the step if it reports a failure. It trusts nothing that it reads.
func (r *Remote) Receive() (*Reply, error) {
	header := make([]byte, headerBytes)
	files, err := r.socket.ReceiveRaw(header)
	defer func() {
		for _, file := range files {
			_ = file.Close() // which one that was taken, and is nil, refuses
		}
	}()
	if err != nil {
		return nil, err
	}
	number, size := binary.NativeEndian.Uint64(header), binary.NativeEndian.Uint64(header[wordBytes:])
	r.Lock()
	defer r.Unlock()
	if number >= uint64(len(r.replies)) || size != uint64(len(r.replies[number].words)*wordBytes) {
		return nil, errMalformed
	}
	reply, values := r.replies[number], make([]byte, size)
	more, err := r.socket.ReceiveRaw(values)
	if files = append(files, more...); err != nil {
		return nil, err
	} else if len(files) != len(reply.files) {
		return nil, errTooManyFiles
	}
	r.store(r.failure, 0)
	for i, word := range reply.words {
		copy(r.memory[word.at:], values[i*wordBytes:][:wordBytes])
	}
	reply.Files = make([]*os.File, len(files))
	for i, fd := range reply.files {
		if r.Value(fd) > 0 {
			reply.Files[i], files[i] = files[i], nil
		}
	}
	return reply, r.Err()
}
