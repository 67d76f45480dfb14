package kernel

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// Offsets in a bzImage, from the kernel's Documentation/arch/x86/boot.rst.
const (
	setupSectorsAt  = 0x1f1
	magicAt         = 0x202
	protocolAt      = 0x206
	versionAt       = 0x20e
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	headerEnd       = 0x250

	sectorSize      = 512
	payloadProtocol = 0x208 // the first to say where the payload is
)

// splitBzImage returns a kernel's release, and the payload that holds its ELF.
func splitBzImage(image []byte) (release string, payload []byte, err error) {
	le := binary.LittleEndian
	if len(image) < headerEnd || !bytes.HasPrefix(image[magicAt:], []byte("HdrS")) || le.Uint16(image[protocolAt:]) < payloadProtocol {
		return "", nil, errors.New("is not a kernel for amd64 (a bzImage)")
	}
	setupSectors := int64(image[setupSectorsAt])
	if setupSectors == 0 {
		setupSectors = 4
	}
	start := (1+setupSectors)*sectorSize + int64(le.Uint32(image[payloadOffsetAt:]))
	end := start + int64(le.Uint32(image[payloadLengthAt:]))
	version := int(le.Uint16(image[versionAt:])) + sectorSize
	if end > int64(len(image)) || version >= len(image) {
		return "", nil, errors.New("is cut short")
	}
	match := regexp.MustCompile(`^([0-9][A-Za-z0-9._+-]{0,63})[ \x00]`).FindSubmatch(image[version:])
	if match == nil {
		return "", nil, errors.New("names no release that jail can store")
	}
	return string(match[1]), image[start:end], nil
}

// unpackELF returns the kernel in a bzImage's payload, whose last four bytes give its unpacked size.
func unpackELF(payload []byte) ([]byte, error) {
	if len(payload) < 4 {
		return nil, errors.New("the kernel is empty")
	}
	stream := payload[:len(payload)-4]
	size := int64(binary.LittleEndian.Uint32(payload[len(stream):]))
	if size > maxKernel {
		return nil, tooLarge("the unpacked kernel", maxKernel)
	} else if bytes.HasPrefix(payload, []byte(gzipMagic)) {
		stream = payload // the size is gzip's own trailer
	}
	kernel, err := decompressAll(stream, maxKernel)
	if err == nil && int64(len(kernel)) != size {
		err = io.ErrUnexpectedEOF
	}
	if err == nil {
		_, err = openELF(kernel, elf.ET_EXEC)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot unpack the kernel, which must be compressed with xz, zstd, lz4 or gzip: %w", err)
	}
	return kernel, nil
}

func openELF(content []byte, kind elf.Type) (*elf.File, error) {
	file, err := elf.NewFile(bytes.NewReader(content))
	if err != nil || file.Machine != elf.EM_X86_64 || file.Type != kind {
		return nil, errors.New("it is not the ELF for amd64 that it should be")
	}
	return file, nil
}

// unpackModule also returns the modules that it depends on.
func unpackModule(packed []byte, release string) (module []byte, depends []string, err error) {
	if module, err = decompressAll(packed, maxModule); err != nil {
		return nil, nil, err
	}
	file, err := openELF(module, elf.ET_REL)
	if err != nil {
		return nil, nil, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return nil, nil, errors.New("it has no .modinfo section")
	}
	text, err := readAll(section.Open(), maxModule)
	if err != nil {
		return nil, nil, err
	}
	info := map[string]string{}
	for entry := range strings.SplitSeq(string(text), "\x00") {
		key, value, _ := strings.Cut(entry, "=")
		info[key] = value
	}
	if builtFor, _, _ := strings.Cut(info["vermagic"], " "); builtFor != release {
		return nil, nil, fmt.Errorf("it was built for %.80q, not %s", builtFor, release)
	}
	return module, strings.FieldsFunc(moduleName(info["depends"]), func(c rune) bool { return c == ',' }), nil
}
