package gvisor

import (
	"debug/elf"
	"encoding/binary"
	"runtime"
	"unsafe"

	"github.com/jail/jail/rootfs/script"
)

// Init, PID 1 of gVisor's kernel, is the loop of package script and nothing else. A Go
// program there would nearly double the start-up, since gVisor's page faults are slow.
// It keeps its socket to Monitor at channelFD.
const channelFD = 9

// initProgram returns Init as an executable file.
func initProgram() []byte {
	const base, pageBytes = 0x40_0000, 0x1_0000
	var f struct {
		header   elf.Header64
		segments [2]elf.Prog64
		code     [256]byte
	}
	size := uint64(unsafe.Sizeof(f))
	machine := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]
	f.header = elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_EXEC), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT),
		Entry: base + uint64(unsafe.Offsetof(f.code)), Ehsize: uint16(unsafe.Sizeof(f.header)),
		Phoff: uint64(unsafe.Offsetof(f.segments)), Phentsize: uint16(unsafe.Sizeof(f.segments[0])), Phnum: uint16(len(f.segments)),
	}
	f.segments = [...]elf.Prog64{
		{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: size, Memsz: size, Align: pageBytes},
		{Type: uint32(elf.PT_GNU_STACK), Flags: uint32(elf.PF_R | elf.PF_W)},
	}
	f.code = *script.LoopCode
	program, _ := binary.Append(nil, binary.LittleEndian, &f)
	return program
}
