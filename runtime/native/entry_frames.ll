; Frames: the memory that a call needs, its workspace included. Part of entry.ll.
;
; A call takes a frame from its kernel's descriptor and puts it back afterwards, so the workspace
; is reused and yet private. There is no lock for fork to catch in the middle.

declare ptr @calloc(i64, i64)
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare void @free(ptr)
declare ptr @memcpy(ptr, ptr, i64)
declare void @PyBuffer_Release(ptr)

; An idle frame, or a new one, or null if there is no memory.
define internal ptr @take_frame(ptr %descriptor) nounwind {
start:
  br label %try

try:
  %index = phi i64 [0, %start], [%next, %advance]
  %place = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 11, i64 %index
  %idle = atomicrmw xchg ptr %place, ptr null acquire
  %is_found = icmp ne ptr %idle, null
  br i1 %is_found, label %found, label %advance

advance:
  %next = add i64 %index, 1
  %has_more = icmp ult i64 %next, 16
  br i1 %has_more, label %try, label %make

found:
  ret ptr %idle

make:
  %new = call ptr @new_frame(ptr %descriptor)
  ret ptr %new
}

define internal ptr @new_frame(ptr %descriptor) nounwind {
start:
  %count.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 1
  %count = load i64, ptr %count.at
  %constant_count.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 3
  %constant_count = load i64, ptr %constant_count.at
  %constants.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 4
  %constants = load ptr, ptr %constants.at
  %parallel_for.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 5
  %parallel_for = load ptr, ptr %parallel_for.at
  ; Offsets from null are sizes.
  %buffers_end = getelementptr %Frame, ptr null, i32 0, i32 3, i64 %count
  %total = add i64 %count, %constant_count
  %arguments_end = getelementptr %Argument, ptr %buffers_end, i64 %total
  %words.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 16
  %words = load i64, ptr %words.at
  %end = getelementptr i64, ptr %arguments_end, i64 %words
  %bytes = ptrtoint ptr %end to i64
  %frame = call ptr @calloc(i64 1, i64 %bytes)
  %is_allocated = icmp ne ptr %frame, null
  br i1 %is_allocated, label %fill, label %done

fill:
  store ptr %parallel_for, ptr %frame
  %pool.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 12
  %pool = load ptr, ptr %pool.at
  %context_pool.at = getelementptr %Context, ptr %frame, i32 0, i32 1
  store ptr %pool, ptr %context_pool.at
  %context_callback.at = getelementptr %Context, ptr %frame, i32 0, i32 5
  store ptr @call_python, ptr %context_callback.at
  %arguments = getelementptr %Frame, ptr %frame, i32 0, i32 3, i64 %count
  %arguments.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  store ptr %arguments, ptr %arguments.at
  %first_constant = getelementptr %Argument, ptr %arguments, i64 %count
  %constant_bytes = mul i64 %constant_count, 16
  call ptr @memcpy(ptr %first_constant, ptr %constants, i64 %constant_bytes)
  br label %done

done:
  ret ptr %frame
}

; Lets go of the arguments, and keeps the frame for a later call if there is room. Needs the GIL.
define internal void @return_frame(ptr %descriptor, ptr %frame) nounwind {
start:
  %count.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 1
  %count = load i64, ptr %count.at
  br label %each_buffer

each_buffer:
  %position = phi i64 [0, %start], [%next_position, %release]
  %has_buffer = icmp ult i64 %position, %count
  br i1 %has_buffer, label %release, label %try

release:
  %buffer = getelementptr %Frame, ptr %frame, i32 0, i32 3, i64 %position
  call void @PyBuffer_Release(ptr %buffer)  ; does nothing if none is held
  %next_position = add i64 %position, 1
  br label %each_buffer

try:
  %index = phi i64 [0, %each_buffer], [%next, %advance]
  %place = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 11, i64 %index
  %exchange = cmpxchg ptr %place, ptr null, ptr %frame release monotonic
  %is_kept = extractvalue {ptr, i1} %exchange, 1
  br i1 %is_kept, label %done, label %advance

advance:
  %next = add i64 %index, 1
  %has_more = icmp ult i64 %next, 16
  br i1 %has_more, label %try, label %discard

discard:
  call void @free_frame(ptr %frame)
  br label %done

done:
  ret void
}

define internal void @free_frame(ptr %frame) nounwind {
start:
  %exists = icmp ne ptr %frame, null
  br i1 %exists, label %release, label %done

release:
  %workspace.at = getelementptr %Context, ptr %frame, i32 0, i32 3
  %workspace = load ptr, ptr %workspace.at
  call void @free(ptr %workspace)
  call void @free(ptr %frame)
  br label %done

done:
  ret void
}

; Frees the idle frames of a kernel that is going away.
define void @te_free_frames(ptr %descriptor) nounwind {
start:
  br label %each

each:
  %index = phi i64 [0, %start], [%next, %each]
  %place = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 11, i64 %index
  %frame = atomicrmw xchg ptr %place, ptr null acquire
  call void @free_frame(ptr %frame)
  %next = add i64 %index, 1
  %has_more = icmp ult i64 %next, 16
  br i1 %has_more, label %each, label %done

done:
  ret void
}

; Replaces the workspace by one of details[0] bytes. Returns whether there was enough memory.
define internal i1 @grow_workspace(ptr %frame) nounwind {
start:
  %workspace.at = getelementptr %Context, ptr %frame, i32 0, i32 3
  %size.at = getelementptr %Context, ptr %frame, i32 0, i32 4
  %wanted.at = getelementptr %Context, ptr %frame, i32 0, i32 7, i32 0
  %wanted = load i64, ptr %wanted.at
  %size = load i64, ptr %size.at
  %is_more = icmp sgt i64 %wanted, %size  ; if not, the byte count overflowed
  br i1 %is_more, label %allocate, label %fail

allocate:
  %old = load ptr, ptr %workspace.at
  call void @free(ptr %old)
  store ptr null, ptr %workspace.at
  store i64 0, ptr %size.at
  ; From 2 MiB up, ask for huge pages: packed operands are walked with few TLB misses then.
  %is_large = icmp sge i64 %wanted, 2097152
  %alignment = select i1 %is_large, i64 2097152, i64 64
  %error = call i32 @posix_memalign(ptr %workspace.at, i64 %alignment, i64 %wanted)
  %is_allocated = icmp eq i32 %error, 0
  br i1 %is_allocated, label %keep, label %fail

keep:
  store i64 %wanted, ptr %size.at
  br i1 %is_large, label %advise, label %succeed

advise:
  %new = load ptr, ptr %workspace.at
  %advice = load i32, ptr @huge_page_advice
  call i32 @madvise(ptr %new, i64 %wanted, i32 %advice)
  br label %succeed

succeed:
  ret i1 true

fail:
  ret i1 false
}
