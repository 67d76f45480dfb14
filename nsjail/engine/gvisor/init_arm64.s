#include "go_asm.h"
#include "textflag.h"

#define SYS_dup3 24
#define SYS_read 63
#define SYS_write 64
#define SYS_exit_group 94
#define SYS_clone 220
#define O_CLOEXEC 0x80000

GLOBL ·initCode(SB), RODATA, $8
DATA ·initCode(SB)/8, $loop<>(SB)

// See init_unsafe.go. This is copied elsewhere, so it names no symbol, and it
// shares its memory with a child, so it uses no stack.
TEXT loop<>(SB), NOSPLIT|NOFRAME, $0
	MOVD $0, R0
	MOVD $const_channelFD, R1
	MOVD $O_CLOEXEC, R2
	MOVD $SYS_dup3, R8
	SVC
	MOVD $const_scriptAddress, R15

receive:
	MOVD $0, R12                 // bytes read
	MOVD $const_headerBytes, R13 // bytes wanted

more:
	MOVD $const_channelFD, R0
	ADD  R12, R15, R1
	SUB  R12, R13, R2
	MOVD $SYS_read, R8
	SVC
	CMP  $0, R0
	BLE  exit
	ADD  R0, R12
	CMP  R13, R12
	BLT  more
	MOVD 0(R15), R13
	CMP  R13, R12
	BLT  more
	MOVD 8(R15), R12 // the next call

call:
	MOVD 0(R12), R13
	CMP  $0, R13
	BLT  reply
	MOVD R13, R8
	MOVD 8(R12), R0
	MOVD 16(R12), R1
	MOVD 24(R12), R2
	MOVD 32(R12), R3
	MOVD 40(R12), R4
	SVC
	CMP  $0, R0
	BLT  reply
	BEQ  next
	CMP  $SYS_clone, R13
	BEQ  reply

next:
	ADD $const_callBytes, R12
	B   call

reply:
	MOVD $const_replyAddress, R1
	MOVD R0, 0(R1)
	MOVD R12, 8(R1)
	MOVD $const_channelFD, R0
	MOVD $const_replyBytes, R2
	MOVD $SYS_write, R8
	SVC
	B    receive

exit:
	MOVD $125, R0
	MOVD $SYS_exit_group, R8
	SVC
	B    exit
