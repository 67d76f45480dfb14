#include "go_asm.h"
#include "textflag.h"

#define SYS_read 63
#define SYS_exit_group 94
#define SYS_prctl 167
#define SYS_mmap 222
#define PROT_READ_WRITE 3
#define MAP_PRIVATE_ANONYMOUS_NORESERVE_FIXED 0x4032

GLOBL ·LoopCode(SB), RODATA, $8
DATA ·LoopCode(SB)/8, $loop<>(SB)
GLOBL ·handlerCode(SB), RODATA, $8
DATA ·handlerCode(SB)/8, $handler<>(SB)

// The stack holds argc and then argv. See entry_unsafe.go.
TEXT jail_entry(SB), NOSPLIT|NOFRAME, $0
	B     check
	DWORD $const_versionWord // for HasEntry, since no instruction holds it whole

check:
	MOVD 0(RSP), R0
	CMP  $2, R0
	BNE  runtime
	MOVD 8(RSP), R0
	MOVD (R0), R0
	MOVD $const_nameWord, R1
	CMP  R0, R1
	BNE  runtime
	MOVD 16(RSP), R0
	MOVD (R0), R0
	MOVD $const_versionWord, R1
	CMP  R0, R1
	BNE  runtime
	MOVD ZR, R9
	B    loop<>(SB)

runtime:
	MOVD $const_getTimerSlack, R0
	MOVD $SYS_prctl, R8
	SVC
	MOVD R0, ·callerTimerSlack(SB)
	MOVD $const_setTimerSlack, R0
	MOVD $const_timerSlack, R1
	SVC
	B    _rt0_arm64_linux(SB)

// func walk(first unsafe.Pointer)
TEXT ·walk(SB), NOSPLIT|NOFRAME, $0-8
	MOVD first+0(FP), R9
	B    loop<>(SB)

// R0 is a signal's number. See entry_unsafe.go.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVD $·handlerSteps(SB), R9
	MOVD $step__size, R1
	MADD R1, R9, R0, R9
	B    loop<>(SB)

// R9 is the step. A new process has 0 there, and reads its first steps; see remote.go.
TEXT loop<>(SB), NOSPLIT|NOFRAME, $0
	CBNZ R9, step
	MOVD $const_remoteBase, R0
	MOVD $const_maxBytes, R1
	MOVD $PROT_READ_WRITE, R2
	MOVD $MAP_PRIVATE_ANONYMOUS_NORESERVE_FIXED, R3
	MOVD ZR, R5
	MOVD $SYS_mmap, R8
	SVC
	MOVD R0, R1
	ADD  $(const_bootStep-const_remoteBase), R0, R9
	MOVD ZR, R0
	MOVD $const_bootBytes, R2
	MOVD $SYS_read, R8
	SVC
	CMP  R0, R2
	BEQ  step
	MOVD $const_ExitFailed, R0
	MOVD $SYS_exit_group, R8
	SVC

step:
	MOVD step_trap(R9), R8
	LDP  (step_args+0)(R9), (R0, R1)
	LDP  (step_args+16)(R9), (R2, R3)
	LDP  (step_args+32)(R9), (R4, R5)
	TBNZ $63, R8, compute
	SVC
	B    test

compute:
	MOVD (R0), R0
	AND  R1, R0
	MUL  R2, R0
	ADD  R3, R0
	MOVD R0, (R4)

test:
	MOVD R0, step_result(R9)
	MOVD step_taken(R9), R10
	CBZ  R10, next
	LDP  step_low(R9), (R1, R2)
	SUB  R1, R0
	CMP  R2, R0
	BHI  next
	MOVD R9, step_from(R10)
	MOVD R10, R9
	B    step

next:
	MOVD step_next(R9), R9
	CBNZ R9, step
	RET
