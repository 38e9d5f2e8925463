; What the pool needs from an x86-64 processor. Part of pool.ll.

declare void @llvm.x86.sse2.pause()
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)

define internal void @spin_hint() nounwind {
  call void @llvm.x86.sse2.pause()
  ret void
}

define internal i64 @get_float_mode() nounwind {
  %register = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %register)
  %bits = load i32, ptr %register
  %mode = zext i32 %bits to i64
  ret i64 %mode
}

define internal void @set_float_mode(i64 %mode) nounwind {
  %register = alloca i32
  %bits = trunc i64 %mode to i32
  store i32 %bits, ptr %register
  call void @llvm.x86.sse.ldmxcsr(ptr %register)
  ret void
}
