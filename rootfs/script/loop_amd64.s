#include "go_asm.h"
#include "textflag.h"

#define SYS_read 0
#define SYS_mmap 9
#define SYS_prctl 157
#define SYS_exit_group 231
#define PROT_READ_WRITE 3
#define MAP_PRIVATE_ANONYMOUS_NORESERVE_FIXED 0x4032

GLOBL ·LoopCode(SB), RODATA, $8
DATA ·LoopCode(SB)/8, $loop<>(SB)
GLOBL ·handlerCode(SB), RODATA, $8
DATA ·handlerCode(SB)/8, $handler<>(SB)

// The stack holds argc and then argv. See entry_unsafe.go.
TEXT jail_entry(SB), NOSPLIT|NOFRAME, $0
	MOVQ $const_versionWord, DX
	MOVQ $const_nameWord, CX
	CMPQ 0(SP), $2
	JNE  runtime
	MOVQ 8(SP), AX
	CMPQ (AX), CX
	JNE  runtime
	MOVQ 16(SP), AX
	CMPQ (AX), DX
	JNE  runtime
	XORL BX, BX
	JMP  loop<>(SB)

runtime:
	MOVL $const_getTimerSlack, DI
	MOVL $SYS_prctl, AX
	SYSCALL
	MOVQ AX, ·callerTimerSlack(SB)
	MOVL $const_setTimerSlack, DI
	MOVL $const_timerSlack, SI
	MOVL $SYS_prctl, AX
	SYSCALL
	JMP  _rt0_amd64_linux(SB)

// func walk(first unsafe.Pointer)
TEXT ·walk(SB), NOSPLIT|NOFRAME, $0-8
	MOVQ first+0(FP), BX
	JMP  loop<>(SB)

// DI is a signal's number. See entry_unsafe.go.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	LEAQ  ·handlerSteps(SB), BX
	IMULQ $step__size, DI
	ADDQ  DI, BX
	JMP   loop<>(SB)

// BX is the step. A new process has 0 there, and reads its first steps; see remote.go.
TEXT loop<>(SB), NOSPLIT|NOFRAME, $0
	TESTQ BX, BX
	JNZ   step
	MOVQ  $const_remoteBase, DI
	MOVL  $const_maxBytes, SI
	MOVL  $PROT_READ_WRITE, DX
	MOVL  $MAP_PRIVATE_ANONYMOUS_NORESERVE_FIXED, R10
	XORL  R9, R9
	MOVL  $SYS_mmap, AX
	SYSCALL
	MOVQ  DI, SI
	XORL  DI, DI
	MOVL  $const_bootBytes, DX
	MOVL  $SYS_read, AX
	SYSCALL
	MOVQ  $const_bootStep, BX
	CMPQ  AX, DX
	JEQ   step
	MOVL  $const_ExitFailed, DI
	MOVL  $SYS_exit_group, AX
	SYSCALL

step:
	MOVQ  step_trap(BX), AX
	MOVQ  (step_args+0)(BX), DI
	MOVQ  (step_args+8)(BX), SI
	MOVQ  (step_args+16)(BX), DX
	MOVQ  (step_args+24)(BX), R10
	MOVQ  (step_args+32)(BX), R8
	MOVQ  (step_args+40)(BX), R9
	TESTQ AX, AX
	JMI   compute
	SYSCALL
	JMP   test

compute:
	MOVQ  (DI), AX
	ANDQ  SI, AX
	IMULQ DX, AX
	ADDQ  R10, AX
	MOVQ  AX, (R8)

test:
	MOVQ  AX, step_result(BX)
	MOVQ  step_taken(BX), CX
	TESTQ CX, CX
	JZ    next
	SUBQ  step_low(BX), AX
	CMPQ  AX, step_span(BX)
	JHI   next
	MOVQ  BX, step_from(CX)
	MOVQ  CX, BX
	JMP   step

next:
	MOVQ  step_next(BX), BX
	TESTQ BX, BX
	JNZ   step
	RET
