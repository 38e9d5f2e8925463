; Asks an x86-64 processor for its features. Part of standalone.ll.

; What runs before the features are known must not use them.
attributes #0 = { nounwind "target-cpu"="x86-64" "target-features"="+sse2" }

declare i64 @llvm.x86.xgetbv(i32)

; Stores eax, ebx, ecx and edx. This is machine code, since inline assembly needs a parser that
; llvmlite has for the host alone:
;   push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid
;   mov [r8], eax; mov [r8+4], ebx; mov [r8+8], ecx; mov [r8+12], edx; pop rbx; ret
define internal void @cpuid(i64 %leaf, i64 %subleaf, ptr %registers) naked noinline #0
    prologue [27 x i8] c"\53\49\89\D0\89\F8\89\F1\0F\A2\41\89\00\41\89\58\04\41\89\48\08\41\89\50\0C\5B\C3" {
  unreachable
}

; A word of CPUID, or 0 if the processor has no such leaf.
define internal i64 @cpuid_word(i64 %leaf, i64 %subleaf, i64 %register) #0 {
  %registers = alloca [4 x i32]
  %first_leaf = and i64 %leaf, 2147483648
  call void @cpuid(i64 %first_leaf, i64 0, ptr %registers)
  %last = load i32, ptr %registers
  %last_leaf = zext i32 %last to i64
  call void @cpuid(i64 %leaf, i64 %subleaf, ptr %registers)
  %word.at = getelementptr i32, ptr %registers, i64 %register
  %word = load i32, ptr %word.at
  %wide = zext i32 %word to i64
  %exists = icmp ule i64 %leaf, %last_leaf
  %result = select i1 %exists, i64 %wide, i64 0
  ret i64 %result
}

; Whether a bit of CPUID is set, and the system saves the registers that go with it.
define internal i1 @has_feature(i64 %leaf, i64 %subleaf, i64 %register, i64 %state, i64 %bit) #0 {
start:
  %basics = call i64 @cpuid_word(i64 1, i64 0, i64 2)
  %osxsave = and i64 %basics, 134217728
  %can_ask = icmp ne i64 %osxsave, 0
  br i1 %can_ask, label %ask, label %decide

ask:
  %xcr0 = call i64 @llvm.x86.xgetbv(i32 0)
  br label %decide

decide:
  %saved = phi i64 [0, %start], [%xcr0, %ask]
  %common = and i64 %saved, %state
  %is_saved = icmp eq i64 %common, %state
  %word = call i64 @cpuid_word(i64 %leaf, i64 %subleaf, i64 %register)
  %shifted = lshr i64 %word, %bit
  %is_set = trunc i64 %shifted to i1
  %has = and i1 %is_set, %is_saved
  ret i1 %has
}
