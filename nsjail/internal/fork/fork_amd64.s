#include "go_asm.h"
#include "textflag.h"

#define SYS_exit_group 231

// func cloneAndRun(trap, a1, a2 uintptr, calls *call) uintptr
TEXT ·cloneAndRun(SB), NOSPLIT|NOFRAME, $0-40
	MOVQ trap+0(FP), AX
	MOVQ a1+8(FP), DI
	MOVQ a2+16(FP), SI
	MOVQ calls+24(FP), BX
	XORL DX, DX
	XORL R10, R10
	XORL R8, R8
	SYSCALL
	TESTQ AX, AX
	JZ   next
	MOVQ AX, ret+32(FP)
	RET

next:
	MOVQ call_trap(BX), AX
	MOVQ (call_args+0)(BX), DI
	MOVQ (call_args+8)(BX), SI
	MOVQ (call_args+16)(BX), DX
	MOVQ (call_args+24)(BX), R10
	MOVQ (call_args+32)(BX), R8
	MOVQ (call_args+40)(BX), R9
	SYSCALL
	MOVQ AX, call_result(BX)
	MOVQ call_copyTo(BX), CX
	TESTQ CX, CX
	JZ   check
	MOVQ AX, (CX)

check:
	MOVQ call_excused(BX), CX
	MOVQ call_skip(BX), DX
	ADDQ $call__size, BX
	CMPQ AX, $-const_maxErrno
	JCC  failed
	ADDQ DX, BX
	JMP  next

failed:
	CMPQ AX, CX
	JEQ  next
	MOVQ $SYS_exit_group, AX
	MOVQ $125, DI
	SYSCALL
	UNDEF
