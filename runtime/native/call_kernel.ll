; How a host program calls another kernel. Each program that does has a copy.

; The context of a called kernel whose callbacks have other numbers in the caller.
%Inner = type {
  %Context,   ; 0
  ptr,        ; 1 the caller's context
  i64         ; 2 the caller's number for the kernel's first callback
}

; Returns true after it has put a failure in the context.
define internal i1 @te.call_kernel(ptr %kernel, ptr %arguments, ptr %context,
    i64 %workspace_offset, i64 %first_failure, i64 %first_callback) noinline nounwind {
start:
  %inner = alloca %Inner
  %workspace.at = getelementptr %Context, ptr %context, i32 0, i32 3
  %bytes.at = getelementptr %Context, ptr %context, i32 0, i32 4
  %workspace = load volatile ptr, ptr %workspace.at  ; a vector load would stall on the last stores
  %bytes = load volatile i64, ptr %bytes.at
  %rest = getelementptr i8, ptr %workspace, i64 %workspace_offset
  %rest_bytes = sub i64 %bytes, %workspace_offset
  store ptr %rest, ptr %workspace.at
  store i64 %rest_bytes, ptr %bytes.at
  %is_renumbered = icmp ne i64 %first_callback, 0
  br i1 %is_renumbered, label %renumbered, label %direct

direct:
  %direct_result = call i32 %kernel(ptr %arguments, ptr %context)
  br label %done

renumbered:
  %outer = load %Context, ptr %context
  %own = insertvalue %Context %outer, ptr @te.forward_callback, 5
  %with_own = insertvalue %Inner poison, %Context %own, 0
  %with_outer = insertvalue %Inner %with_own, ptr %context, 1
  %whole = insertvalue %Inner %with_outer, i64 %first_callback, 2
  store %Inner %whole, ptr %inner
  %inner_result = call i32 %kernel(ptr %arguments, ptr %inner)
  ; Also after a success, since the details then hold the time of the last poll.
  %from = getelementptr %Context, ptr %inner, i32 0, i32 7
  %to = getelementptr %Context, ptr %context, i32 0, i32 7
  %details = load [4 x i64], ptr %from
  store [4 x i64] %details, ptr %to
  br label %done

done:
  %result = phi i32 [%direct_result, %direct], [%inner_result, %renumbered]
  store ptr %workspace, ptr %workspace.at
  store i64 %bytes, ptr %bytes.at
  %status = sext i32 %result to i64
  %is_check = icmp sge i64 %status, 4
  %shift = select i1 %is_check, i64 %first_failure, i64 0
  %reported = add i64 %status, %shift
  %status.at = getelementptr %Context, ptr %context, i32 0, i32 6
  store i64 %reported, ptr %status.at
  %has_failed = icmp ne i64 %status, 0
  ret i1 %has_failed
}

define internal i32 @te.forward_callback(ptr %inner, i64 %index, ptr %arguments) nounwind {
  %outer.at = getelementptr %Inner, ptr %inner, i32 0, i32 1
  %outer = load ptr, ptr %outer.at
  %first.at = getelementptr %Inner, ptr %inner, i32 0, i32 2
  %first = load i64, ptr %first.at
  %shifted = add i64 %first, %index
  %is_request = icmp slt i64 %index, 0  ; such as a poll
  %number = select i1 %is_request, i64 %index, i64 %shifted
  %callback.at = getelementptr %Context, ptr %outer, i32 0, i32 5
  %callback = load ptr, ptr %callback.at
  %status = call i32 %callback(ptr %outer, i64 %number, ptr %arguments)
  ret i32 %status
}
