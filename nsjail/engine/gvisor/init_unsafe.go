package gvisor

import (
	"debug/elf"
	"encoding/binary"
	"runtime"
	"unsafe"

	"github.com/jail/jail/nsjail/internal/fork"
)

// Init, PID 1 of gVisor's kernel, is a loop of forty instructions: it reads a
// script of system calls from Monitor, makes them, and replies. A Go program
// there would nearly double the start-up, since gVisor's page faults are slow.
//
// A script is its length, the address of its first call, data, and then calls
// up to a negative number. A call is one of package fork's, of which Init reads
// the number and five arguments. Unlike fork's child it must outlive a failure:
// it replies there, and at a clone that returns a pid. A reply is the last
// result, the address at which Init stopped, and space for the calls' output.
const (
	channelFD     = 9
	replyAddress  = 0x1000_0000
	outputAddress = replyAddress + 16
	replyBytes    = 320
	scriptAddress = replyAddress + 0x1_0000
	headerBytes   = 16
	callBytes     = int(fork.CallBytes)
	// memoryBytes holds the largest command that a supervisor can send.
	memoryBytes = 256 << 20
)

// initCode points at the loop, which is shorter than this.
var initCode *[256]byte

// initProgram returns Init as an executable file.
func initProgram() []byte {
	const base, pageBytes = 0x40_0000, 0x1_0000
	var f struct {
		header   elf.Header64
		segments [3]elf.Prog64
		_        [8]byte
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
		{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W), Vaddr: replyAddress, Memsz: memoryBytes, Align: pageBytes},
		{Type: uint32(elf.PT_GNU_STACK), Flags: uint32(elf.PF_R | elf.PF_W)},
	}
	f.code = *initCode
	program, _ := binary.Append(nil, binary.LittleEndian, &f)
	return program
}
