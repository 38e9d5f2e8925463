; What the pool needs from an AArch64 processor. Part of pool.ll.

declare void @llvm.aarch64.isb(i32)
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)

define internal void @spin_hint() nounwind {
  call void @llvm.aarch64.isb(i32 15)  ; `yield` does not pause on most cores
  ret void
}

define internal i64 @get_float_mode() nounwind {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}

define internal void @set_float_mode(i64 %mode) nounwind {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
