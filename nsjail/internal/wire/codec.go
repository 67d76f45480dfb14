package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"reflect"
)

// Tell is like Send, but ignores a peer that has gone: the next Receive will show that.
func (c *Conn) Tell(message any) error {
	if err := c.Send(message); !PeerGone(err) {
		return err
	}
	return nil
}

// Send writes the struct that message points at.
func (c *Conn) Send(message any) error {
	e := encode(message)
	if len(e.data) > maxMessageBytes || len(e.files) > maxFiles {
		return fmt.Errorf("the plan is too large (the limits are %d MiB and %d open files)", maxMessageBytes>>20, maxFiles)
	}
	return c.SendRaw(e.data, e.files)
}

// Receive fills the struct that message points at, and closes any descriptor
// that it has no field for. It returns io.EOF once the other end has closed.
func (c *Conn) Receive(message any) (err error) {
	var d decoder
	defer func() { CloseAll(d.files...) }()
	header := make([]byte, headerBytes)
	if d.files, err = c.ReceiveRaw(header); err != nil {
		return err
	}
	return d.read(c.File, header, maxMessageBytes, message)
}

func encode(message any) *encoder {
	e := &encoder{data: make([]byte, headerBytes, 512)}
	e.value(reflect.ValueOf(message).Elem())
	binary.LittleEndian.PutUint32(e.data, uint32(len(e.data)-headerBytes))
	return e
}

func (e *encoder) number(n uint64) { e.data = binary.AppendUvarint(e.data, n) }

func (e *encoder) value(v reflect.Value) {
	kind := v.Kind()
	if kind == reflect.String || kind == reflect.Slice {
		e.number(uint64(v.Len()))
	}
	switch {
	case (kind == reflect.Bool || kind == reflect.Pointer) && v.IsZero():
		e.number(0)
	case kind == reflect.Bool:
		e.number(1)
	case v.Type() == reflect.TypeFor[*os.File]():
		e.number(1)
		e.files = append(e.files, v.Interface().(*os.File))
	case kind == reflect.Pointer:
		e.number(1)
		e.value(v.Elem())
	case v.CanInt():
		e.number(uint64(v.Int()))
	case v.CanUint():
		e.number(v.Uint())
	case v.CanFloat():
		e.number(math.Float64bits(v.Float()))
	case kind == reflect.String:
		e.data = append(e.data, v.String()...)
	case v.Type() == reflect.TypeFor[[]byte]():
		e.data = append(e.data, v.Bytes()...)
	default:
		eachPart(v, e.value)
	}
}

// eachPart visits the fields of a struct, or the elements of an array or slice.
func eachPart(v reflect.Value, visit func(reflect.Value)) {
	count, part := v.Len, v.Index
	if v.Kind() == reflect.Struct {
		count, part = v.NumField, v.Field
	}
	for i := range count() {
		visit(part(i))
	}
}

// read fills message from r. start is what has been read of its header already.
func (d *decoder) read(r io.Reader, start []byte, limit uint32, message any) error {
	var header [headerBytes]byte
	if _, err := io.ReadFull(r, header[copy(header[:], start):]); err != nil {
		return err
	}
	size := binary.LittleEndian.Uint32(header[:])
	if size > limit {
		return errMalformed
	}
	d.data = make([]byte, size)
	if _, err := io.ReadFull(r, d.data); err != nil {
		return err
	}
	d.value(reflect.ValueOf(message).Elem())
	return d.err
}

func (d *decoder) value(v reflect.Value) {
	kind := v.Kind()
	if kind == reflect.Struct || kind == reflect.Array {
		eachPart(v, d.value)
		return
	}
	// Every other value begins with a number. If that is a length, each thing
	// that it counts takes a byte at least, which bounds what is allocated.
	n, size := binary.Uvarint(d.data)
	d.data = d.data[max(size, 0):]
	switch {
	case size <= 0, (kind == reflect.String || kind == reflect.Slice) && n > uint64(len(d.data)):
		d.data, d.err = nil, errMalformed
	case kind == reflect.Bool:
		v.SetBool(n != 0)
	case v.CanInt():
		v.SetInt(int64(n))
	case v.CanUint():
		v.SetUint(n)
	case v.CanFloat():
		v.SetFloat(math.Float64frombits(n))
	case kind == reflect.String:
		v.SetString(string(d.data[:n]))
		d.data = d.data[n:]
	case v.Type() == reflect.TypeFor[[]byte]():
		v.SetBytes(append([]byte(nil), d.data[:n]...))
		d.data = d.data[n:]
	case kind == reflect.Slice:
		v.Grow(int(n))
		v.SetLen(int(n))
		eachPart(v, d.value)
	case n == 0: // a nil pointer
	case v.Type() != reflect.TypeFor[*os.File]():
		v.Set(reflect.New(v.Type().Elem()))
		d.value(v.Elem())
	case len(d.files) == 0:
		d.data, d.err = nil, errMalformed
	default:
		v.Set(reflect.ValueOf(d.files[0]))
		d.files = d.files[1:]
	}
}
