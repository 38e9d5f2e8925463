; Asks Linux for the features of an AArch64 processor. Part of standalone.ll.

; What runs before the features are known must not use them.
attributes #0 = { nounwind "target-cpu"="generic" "target-features"="+neon" }

declare i64 @getauxval(i64)

define internal i1 @has_feature(i64 %entry, i64 %bit) #0 {
  %word = call i64 @getauxval(i64 %entry)
  %shifted = lshr i64 %word, %bit
  %has = trunc i64 %shifted to i1
  ret i1 %has
}
