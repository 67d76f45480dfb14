package selftest

import (
	"encoding/binary"
	"slices"
	"time"
)

// The WASI functions that a module imports, by index.
const (
	wasiOpen = iota
	wasiUnlink
	wasiMkdir
	wasiWrite
	wasiEnviron
	wasiPoll
	wasiExit
)

const (
	typeI32, typeI64 = 0x7f, 0x7e
	pageBytes        = 64 << 10
	// A module's memory starts with its data, then has a word for results, then buffers.
	resultAt, bufferAt = 8 << 10, pageBytes
	startPages         = 16
	rootFD             = 3 // the folder that the engine opens for a module

	opEnd, opCall, opDrop, opI32, opI64 = 0x0b, 0x10, 0x1a, 0x41, 0x42
)

// assemble makes a WASI command that has data at address 0, runs code, and
// exits with the value that code leaves.
func assemble(data []byte, code ...[]byte) []byte {
	sized := func(parts ...[]byte) []byte {
		whole := slices.Concat(parts...)
		return append(binary.AppendUvarint(nil, uint64(len(whole))), whole...)
	}
	section := func(id byte, items ...[]byte) []byte {
		return append([]byte{id}, sized([]byte{byte(len(items))}, slices.Concat(items...))...)
	}
	words := func(count int) []byte { return slices.Repeat([]byte{typeI32}, count) }
	var types, imports [][]byte
	for index, function := range []struct {
		name            string
		params, results []byte
	}{
		wasiOpen:    {"path_open", append(words(5), typeI64, typeI64, typeI32, typeI32), words(1)},
		wasiUnlink:  {"path_unlink_file", words(3), words(1)},
		wasiMkdir:   {"path_create_directory", words(3), words(1)},
		wasiWrite:   {"fd_write", words(4), words(1)},
		wasiEnviron: {"environ_get", words(2), words(1)},
		wasiPoll:    {"poll_oneoff", words(4), words(1)},
		wasiExit:    {"proc_exit", words(1), nil},
	} {
		types = append(types, slices.Concat([]byte{0x60}, sized(function.params), sized(function.results)))
		imports = append(imports, slices.Concat(sized([]byte("wasi_snapshot_preview1")), sized([]byte(function.name)), []byte{0, byte(index)}))
	}
	start := byte(len(imports)) // the index of the one function, and of its type
	const typeSection, importSection, functionSection, memorySection, exportSection, codeSection, dataSection = 1, 2, 3, 5, 7, 10, 11
	return slices.Concat([]byte("\x00asm\x01\x00\x00\x00"),
		section(typeSection, append(types, []byte{0x60, 0, 0})...),
		section(importSection, imports...),
		section(functionSection, []byte{start}),
		section(memorySection, []byte{0, startPages}),
		section(exportSection, append(sized([]byte("_start")), 0, start), append(sized([]byte("memory")), 2, 0)),
		section(codeSection, sized([]byte{0}, slices.Concat(code...), []byte{opCall, wasiExit, opEnd})),
		section(dataSection, slices.Concat([]byte{0}, push(0), []byte{opEnd}, sized(data))))
}

// push puts numbers from 0 to 2^28 on the stack.
func push(values ...int) (code []byte) {
	for _, value := range values {
		// A spare byte keeps the encoding from reading as negative.
		code = binary.AppendUvarint(append(code, opI32), uint64(value))
		code[len(code)-1] |= 0x80
		code = append(code, 0)
	}
	return code
}

func wasi(function byte, args ...int) []byte { return append(push(args...), opCall, function) }

// opening makes a module that exits with the errno of opening an absolute path.
func opening(path string, write bool) []byte {
	const followLinks, readRight, writeRight = 1, 2, 64
	rights := []byte{opI64, readRight}
	if write {
		rights = []byte{opI64, 0x80 | readRight | writeRight, 0}
	}
	return assemble([]byte(path[1:]), push(rootFD, followLinks, 0, len(path)-1, 0), rights, []byte{opI64, 0}, wasi(wasiOpen, 0, resultAt))
}

// changing makes a module that exits with the errno of a function that takes only a path.
func changing(function byte, path string) []byte {
	return assemble([]byte(path[1:]), wasi(function, rootFD, 0, len(path)-1))
}

// printing makes a module that prints half a mebibyte, which starts with its environment.
func printing() []byte {
	const textAt, textBytes = 2 * pageBytes, 8 * pageBytes
	vector := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, textAt), textBytes)
	return assemble(vector, wasi(wasiEnviron, bufferAt, textAt), []byte{opDrop}, wasi(wasiWrite, 1, 0, 1, resultAt))
}

// allocating makes a module that fills some memory and then sleeps.
func allocating(bytes int, sleep time.Duration) []byte {
	const timeoutAt, subscriptionBytes = 24, 48
	subscription := make([]byte, subscriptionBytes)
	binary.LittleEndian.PutUint64(subscription[timeoutAt:], uint64(sleep))
	grow, fill := []byte{0x40, 0, opDrop}, []byte{0xfc, 11, 0}
	return assemble(subscription, push(bytes/pageBytes), grow, push(startPages*pageBytes, 1, bytes), fill,
		wasi(wasiPoll, 0, bufferAt, 1, resultAt))
}
