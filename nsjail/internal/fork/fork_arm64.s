#include "go_asm.h"
#include "textflag.h"

#define SYS_exit_group 94

// func cloneAndRun(trap, a1, a2 uintptr, calls *call) uintptr
TEXT ·cloneAndRun(SB), NOSPLIT|NOFRAME, $0-40
	MOVD trap+0(FP), R8
	MOVD a1+8(FP), R0
	MOVD a2+16(FP), R1
	MOVD calls+24(FP), R9
	MOVD ZR, R2
	MOVD ZR, R3
	MOVD ZR, R4
	SVC
	CBZ  R0, next
	MOVD R0, ret+32(FP)
	RET

next:
	MOVD call_trap(R9), R8
	MOVD (call_args+0)(R9), R0
	MOVD (call_args+8)(R9), R1
	MOVD (call_args+16)(R9), R2
	MOVD (call_args+24)(R9), R3
	MOVD (call_args+32)(R9), R4
	MOVD (call_args+40)(R9), R5
	SVC
	MOVD R0, call_result(R9)
	MOVD call_copyTo(R9), R10
	CBZ  R10, check
	MOVD R0, (R10)

check:
	MOVD call_excused(R9), R10
	MOVD call_skip(R9), R11
	ADD  $call__size, R9
	CMN  $const_maxErrno, R0
	BCS  failed
	ADD  R11, R9
	B    next

failed:
	CMP  R10, R0
	BEQ  next
	MOVD $SYS_exit_group, R8
	MOVD $125, R0
	SVC
	UNDEF
