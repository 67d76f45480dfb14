package wire

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"reflect"
)

// The encoding is positional, since both ends are the same version. JSON would
// mangle arguments that are not UTF-8, and gob takes too long to start.

var errMalformed = errors.New("malformed message")

type encoder struct {
	data  []byte
	files []*os.File
}

// encode returns a message's bytes, which begin with their length, and its files.
func encode(message any) *encoder {
	e := &encoder{data: make([]byte, headerBytes, 512)}
	e.value(reflect.ValueOf(message).Elem())
	binary.LittleEndian.PutUint32(e.data, uint32(len(e.data)-headerBytes))
	return e
}

func (e *encoder) number(n uint64) { e.data = binary.AppendUvarint(e.data, n) }

func (e *encoder) flag(set bool) bool {
	if set {
		e.number(1)
	} else {
		e.number(0)
	}
	return set
}

func (e *encoder) value(v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[*os.File]():
		if e.flag(!v.IsNil()) {
			e.files = append(e.files, v.Interface().(*os.File))
		}
	case v.Kind() == reflect.Bool:
		e.flag(v.Bool())
	case v.CanInt():
		e.number(uint64(v.Int()))
	case v.CanUint():
		e.number(v.Uint())
	case v.CanFloat():
		e.number(math.Float64bits(v.Float()))
	case v.Kind() == reflect.String:
		e.number(uint64(v.Len()))
		e.data = append(e.data, v.String()...)
	case v.Type() == reflect.TypeFor[[]byte]():
		e.number(uint64(v.Len()))
		e.data = append(e.data, v.Bytes()...)
	case v.Kind() == reflect.Pointer:
		if e.flag(!v.IsNil()) {
			e.value(v.Elem())
		}
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			e.value(v.Field(i))
		}
	default:
		if v.Kind() == reflect.Slice {
			e.number(uint64(v.Len()))
		}
		for i := range v.Len() {
			e.value(v.Index(i))
		}
	}
}

type decoder struct {
	data  []byte
	files []*os.File
	err   error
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

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.data)
	if size <= 0 {
		d.err = errMalformed
		return 0
	}
	d.data = d.data[size:]
	return n
}

// length reads a count of things that each take at least one byte.
func (d *decoder) length() int {
	n := d.number()
	if n > uint64(len(d.data)) {
		d.err = errMalformed
		return 0
	}
	return int(n)
}

func (d *decoder) bytes() []byte {
	n := d.length()
	taken := d.data[:n:n]
	d.data = d.data[n:]
	return taken
}

func (d *decoder) value(v reflect.Value) {
	switch {
	case d.err != nil:
	case v.Type() == reflect.TypeFor[*os.File]():
		if d.number() == 0 {
			return
		}
		if len(d.files) == 0 {
			d.err = errMalformed
			return
		}
		v.Set(reflect.ValueOf(d.files[0]))
		d.files = d.files[1:]
	case v.Kind() == reflect.Bool:
		v.SetBool(d.number() != 0)
	case v.CanInt():
		v.SetInt(int64(d.number()))
	case v.CanUint():
		v.SetUint(d.number())
	case v.CanFloat():
		v.SetFloat(math.Float64frombits(d.number()))
	case v.Kind() == reflect.String:
		v.SetString(string(d.bytes()))
	case v.Type() == reflect.TypeFor[[]byte]():
		v.SetBytes(append([]byte(nil), d.bytes()...))
	case v.Kind() == reflect.Pointer:
		if d.number() != 0 {
			v.Set(reflect.New(v.Type().Elem()))
			d.value(v.Elem())
		}
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			d.value(v.Field(i))
		}
	default:
		if v.Kind() == reflect.Slice {
			n := d.length()
			v.Grow(n)
			v.SetLen(n)
		}
		for i := range v.Len() {
			d.value(v.Index(i))
		}
	}
}
