#include "go_asm.h"
#include "textflag.h"

#define SYS_read 0
#define SYS_write 1
#define SYS_clone 56
#define SYS_exit_group 231
#define SYS_dup3 292
#define O_CLOEXEC 0x80000

GLOBL ·initCode(SB), RODATA, $8
DATA ·initCode(SB)/8, $loop<>(SB)

// See init_unsafe.go. This is copied elsewhere, so it names no symbol, and it
// shares its memory with a child, so it uses no stack.
TEXT loop<>(SB), NOSPLIT|NOFRAME, $0
	MOVL $0, DI
	MOVL $const_channelFD, SI
	MOVL $O_CLOEXEC, DX
	MOVL $SYS_dup3, AX
	SYSCALL
	MOVQ $const_scriptAddress, R15

receive:
	MOVL $0, R12                  // bytes read
	MOVL $const_headerBytes, R13  // bytes wanted

more:
	MOVL $const_channelFD, DI
	LEAQ (R15)(R12*1), SI
	MOVQ R13, DX
	SUBQ R12, DX
	MOVL $SYS_read, AX
	SYSCALL
	CMPQ AX, $0
	JLE  exit
	ADDQ AX, R12
	CMPQ R12, R13
	JLT  more
	MOVQ 0(R15), R13
	CMPQ R12, R13
	JLT  more
	MOVQ 8(R15), R12 // the next call

call:
	MOVQ 0(R12), R13
	CMPQ R13, $0
	JLT  reply
	MOVQ R13, AX
	MOVQ 8(R12), DI
	MOVQ 16(R12), SI
	MOVQ 24(R12), DX
	MOVQ 32(R12), R10
	MOVQ 40(R12), R8
	SYSCALL
	CMPQ AX, $0
	JLT  reply
	JEQ  next
	CMPQ R13, $SYS_clone
	JEQ  reply

next:
	ADDQ $const_callBytes, R12
	JMP  call

reply:
	MOVQ $const_replyAddress, SI
	MOVQ AX, 0(SI)
	MOVQ R12, 8(SI)
	MOVL $const_channelFD, DI
	MOVL $const_replyBytes, DX
	MOVL $SYS_write, AX
	SYSCALL
	JMP  receive

exit:
	MOVL $125, DI
	MOVL $SYS_exit_group, AX
	SYSCALL
	JMP  exit
