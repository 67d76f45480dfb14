package runlog

import (
	"bufio"
	"io"
)

const (
	// MaxLineBytes is the longest line that is read. Release 0.1.0 put no bound on a record, and read this much.
	MaxLineBytes = 64 << 20
	// bufferBytes holds any record that is written now.
	bufferBytes = 256 << 10
)

// A file can be read twice.
type file interface {
	io.ReadSeeker
	io.ReaderAt
}

// eachLine calls visit with every line up to the end of text, and counts those that are too long.
// A line that overflows the buffer is measured before it is read, so skipping one takes no memory.
func eachLine(text file, visit func(line []byte)) (tooLong int, err error) {
	buffer := bufio.NewReaderSize(text, bufferBytes)
	for err == nil {
		var line []byte
		var length int64
		for err = bufio.ErrBufferFull; err == bufio.ErrBufferFull; length += int64(len(line)) {
			line, err = buffer.ReadSlice('\n')
		}
		if length > int64(len(line)) {
			line = reread(text, int64(buffer.Buffered()), length)
			if line == nil {
				tooLong++
			}
		}
		visit(line)
	}
	if err == io.EOF {
		err = nil
	}
	return tooLong, err
}

// reread returns the line whose end is the given number of bytes before the file's offset,
// or nil if it is too long or the file is a pipe.
func reread(text file, before, length int64) []byte {
	offset, err := text.Seek(0, io.SeekCurrent)
	if err != nil || length > MaxLineBytes {
		return nil
	}
	line := make([]byte, length)
	if n, _ := text.ReadAt(line, offset-before-length); n < len(line) {
		return nil
	}
	return line
}
