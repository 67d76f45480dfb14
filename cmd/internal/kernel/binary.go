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
		_, err = readHeader(kernel, elf.ET_EXEC)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot unpack the kernel, which must be compressed with xz, zstd, lz4 or gzip: %w", err)
	}
	return kernel, nil
}

// readHeader stands in for [elf.NewFile], which unpacks and copies the names of sections without any bound.
func readHeader(content []byte, kind elf.Type) (header elf.Header64, err error) {
	const magic = elf.ELFMAG + string(rune(elf.ELFCLASS64)) + string(rune(elf.ELFDATA2LSB))
	_, err = binary.Decode(content, binary.LittleEndian, &header)
	if err != nil || !bytes.HasPrefix(content, []byte(magic)) || elf.Machine(header.Machine) != elf.EM_X86_64 || elf.Type(header.Type) != kind {
		return header, errors.New("it is not the ELF for amd64 that it should be")
	}
	return header, nil
}

// readModinfo returns a module's .modinfo section as it is stored, which is how the kernel reads it.
func readModinfo(module []byte) ([]byte, error) {
	header, err := readHeader(module, elf.ET_REL)
	if err != nil {
		return nil, err
	}
	from := func(data []byte, offset uint64) []byte { return data[min(offset, uint64(len(data))):] }
	sections := make([]elf.Section64, header.Shnum)
	if _, err := binary.Decode(from(module, header.Shoff), binary.LittleEndian, sections); err == nil && header.Shstrndx < header.Shnum {
		names := from(module, sections[header.Shstrndx].Off)
		for _, section := range sections {
			if text := from(module, section.Off); bytes.HasPrefix(from(names, uint64(section.Name)), []byte(".modinfo\x00")) {
				return text[:min(section.Size, uint64(len(text)))], nil
			}
		}
	}
	return nil, errors.New("it has no .modinfo section")
}

// unpackModule also returns the modules that it depends on.
func unpackModule(packed []byte, release string) (module []byte, depends []string, err error) {
	if module, err = decompressAll(packed, maxModule); err != nil {
		return nil, nil, err
	}
	text, err := readModinfo(module)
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
