package cgroup

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// This is as much D-Bus as two calls to systemd take. They go to the manager's
// private socket, which needs no bus daemon. A library would slow every start,
// and busctl would add a process to each of these.

const (
	busTimeout = 20 * time.Second
	maxMessage = 1 << 20

	methodCall   = 1
	methodReturn = 2
	methodError  = 3
	signal       = 4
)

// wire is a little-endian message header or body being written.
type wire []byte

func (w *wire) align(n int) { *w = append(*w, make([]byte, -len(*w)&(n-1))...) }

func (w *wire) uint32(n uint32) {
	w.align(4)
	*w = binary.LittleEndian.AppendUint32(*w, n)
}

func (w *wire) uint64(n uint64) {
	w.align(8)
	*w = binary.LittleEndian.AppendUint64(*w, n)
}

func (w *wire) string(s string) {
	w.uint32(uint32(len(s)))
	*w = append(append(*w, s...), 0)
}

func (w *wire) signature(s string) { *w = append(append(append(*w, byte(len(s))), s...), 0) }

// array writes the elements that fill adds, which have the given alignment.
func (w *wire) array(alignment int, fill func()) {
	w.uint32(0)
	length := len(*w) - 4
	w.align(alignment)
	start := len(*w)
	fill()
	binary.LittleEndian.PutUint32((*w)[length:], uint32(len(*w)-start))
}

type message struct {
	kind         byte
	order        binary.ByteOrder
	fields, body []byte
}

func readMessage(r io.Reader) (message, error) {
	var head [16]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return message{}, err
	}
	m := message{kind: head[1], order: binary.LittleEndian}
	if head[0] == 'B' {
		m.order = binary.BigEndian
	}
	body, fields := uint64(m.order.Uint32(head[4:])), (uint64(m.order.Uint32(head[12:]))+7)&^7
	if head[0] != 'l' && head[0] != 'B' || fields+body > maxMessage {
		return message{}, errors.New("malformed D-Bus message")
	}
	rest := make([]byte, fields+body)
	_, err := io.ReadFull(r, rest)
	m.fields, m.body = rest[:fields], rest[fields:]
	return m, err
}

// text is the string that the body starts with, on one line.
func (m message) text() string {
	text, _, _ := bytes.Cut(m.body[min(4, len(m.body)):], []byte{0})
	return strings.Join(strings.Fields(string(text)), " ")
}

type bus struct {
	file   *os.File
	in     *bufio.Reader
	serial uint32
}

func dialBus(socket string) (*bus, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), socket)
	b := &bus{file: file, in: bufio.NewReader(file)}
	err = anywhere.fail("connect to", socket, unix.Connect(fd, &unix.SockaddrUnix{Name: socket}))
	if err == nil {
		err = b.greet()
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return b, nil
}

// greet waits for the answer: systemd can overlook a call that arrives along
// with the greeting.
func (b *bus) greet() error {
	if err := b.file.SetDeadline(time.Now().Add(busTimeout)); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(b.file, "\x00AUTH EXTERNAL %x\r\nBEGIN\r\n", strconv.Itoa(unix.Geteuid())); err != nil {
		return err
	}
	answer, err := b.in.ReadSlice('\n')
	if err == nil && !bytes.HasPrefix(answer, []byte("OK ")) {
		err = errors.New(b.file.Name() + " refused this user")
	}
	return err
}

func (b *bus) call(object, iface, member, signature string, body wire) (message, error) {
	b.serial++
	w := wire{'l', methodCall, 0, 1}
	w.uint32(uint32(len(body)))
	w.uint32(b.serial)
	field := func(code byte, kind string) {
		w.align(8)
		w = append(w, code)
		w.signature(kind)
	}
	w.array(8, func() {
		field(1, "o")
		w.string(object)
		field(2, "s")
		w.string(iface)
		field(3, "s")
		w.string(member)
		field(8, "g")
		w.signature(signature)
	})
	w.align(8)
	if _, err := b.file.Write(append(w, body...)); err != nil {
		return message{}, err
	}
	reply, err := b.await(func(m message) bool { return m.kind == methodReturn || m.kind == methodError })
	if err == nil && reply.kind == methodError {
		err = errors.New(reply.text())
	}
	return reply, err
}

// await skips messages until one matches: systemd sends every signal to every
// client of this socket.
func (b *bus) await(match func(message) bool) (message, error) {
	for {
		if m, err := readMessage(b.in); err != nil || match(m) {
			return m, err
		}
	}
}
