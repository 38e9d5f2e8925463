; Runs the host program of a CUDA kernel. In Python and in an exported library alike, this is all
; that stands between a call and the driver. records.py mirrors these types, and libraries have
; them inside, so a change needs a new format version.
;
; The program launches function n by the context's callback n, whose argument is these words:
;   0 to 5   the extents of the grid and of a block
;   6        the bytes of dynamic shared memory
;   then     one for each parameter, an address or the bits of a number, but none for the status
;   then     for the emulator and for messages: the bytes behind each address, and the offset and
;            size of each buffer in dynamic shared memory
; With the index -2 they are the address and the size of a buffer whose life begins. With -3 they
; are the address and the size of an element, and a word that gets its value.

%Gpu = type {
  ptr,        ; 0 its context, or null if it is emulated
  ptr,        ; 1 cuCtxPushCurrent
  ptr,        ; 2 cuCtxPopCurrent
  ptr,        ; 3 cuStreamIsCapturing
  ptr,        ; 4 cuLaunchKernel
  ptr,        ; 5 cuEventRecord
  ptr,        ; 6 cuMemcpyDtoHAsync
  ptr,        ; 7 cuStreamSynchronize
  ; The rest is set for each call.
  ptr,        ; 8 the stream
  ptr,        ; 9 an event to record after the work, or null
  ptr,        ; 10 the workspace
  i64,        ; 11 its bytes
  i64,        ; 12 the address of the statuses, which are zero
  i64,        ; 13 whether the memory will last as long as a graph that captures the work
  i64,        ; 14 the first function to launch
  i64         ; 15 the one after the last, or 0 for all
}

%Function = type {
  ptr,        ; 0 the driver's handle
  i64,        ; 1 the number of its parameters, without the status
  i64,        ; 2 the bytes of its static shared memory
  i64         ; 3 the offset of its status among the statuses
}

%Program = type {
  ptr,        ; 0 the host program
  ptr,        ; 1 the %Gpu
  ptr,        ; 2 the %Function records
  i64,        ; 3 the most shared memory of a block
  ; 4 Null, or void (i64 index, ptr words, i64 is_refused, ptr is_done). It gets each launch that
  ; is refused, and all the work of an emulated GPU. It sets the word `is_done` if it succeeds.
  ptr
}

%Run = type {
  %Context,   ; 0 whose pool is the %Program
  i64,        ; 1 whether launches are only checked
  i32,        ; 2 the status that a failed callback stands for
  i32         ; 3 the driver's result
}

@largest_extents = private constant [6 x i64]
    [i64 2147483647, i64 65535, i64 65535, i64 1024, i64 1024, i64 64]

; Has the ABI of a kernel, with a %Program for the context's pool. It can also return:
;   -4  the driver has failed, with the result in details[0]
;   -5  a launch exceeds the limits of the GPU
;   -6  the stream is being captured, and the %Gpu does not allow for that
; A first run only checks, so that nothing is queued unless all of it can be. It ends where the
; program needs an element, with a failure that has no cause.
define i32 @te_run_on_gpu(ptr %arguments, ptr %context) nounwind {
start:
  %run = alloca %Run
  %program.at = getelementptr %Context, ptr %context, i32 0, i32 1
  %program = load ptr, ptr %program.at
  %host = load ptr, ptr %program
  %gpu.at = getelementptr %Program, ptr %program, i32 0, i32 1
  %gpu = load ptr, ptr %gpu.at
  %memory.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 10
  %memory = load [2 x i64], ptr %memory.at
  store %Run zeroinitializer, ptr %run
  %pool.at = getelementptr %Context, ptr %run, i32 0, i32 1
  %threads.at = getelementptr %Context, ptr %run, i32 0, i32 2
  %workspace.at = getelementptr %Context, ptr %run, i32 0, i32 3
  %callback.at = getelementptr %Context, ptr %run, i32 0, i32 5
  %is_dry.at = getelementptr %Run, ptr %run, i32 0, i32 1
  store ptr %program, ptr %pool.at
  store i64 1, ptr %threads.at
  store [2 x i64] %memory, ptr %workspace.at
  store ptr @launch, ptr %callback.at
  store i64 1, ptr %is_dry.at
  %checked = call i32 %host(ptr %arguments, ptr %run)
  %cause.at = getelementptr %Run, ptr %run, i32 0, i32 2
  %early_cause = load i32, ptr %cause.at
  %has_no_cause = icmp eq i32 %early_cause, 0
  %harmless = select i1 %has_no_cause, i32 3, i32 0
  %has_passed = icmp eq i32 %checked, 0
  %has_paused = icmp eq i32 %checked, %harmless
  %is_valid = or i1 %has_passed, %has_paused
  br i1 %is_valid, label %choose, label %report

choose:
  store i64 0, ptr %is_dry.at
  %device_context = load ptr, ptr %gpu
  %is_emulated = icmp eq ptr %device_context, null
  br i1 %is_emulated, label %emulate, label %queue

emulate:
  %emulated = call i32 %host(ptr %arguments, ptr %run)
  br label %report

queue:
  %queued = call i32 @queue(ptr %host, ptr %arguments, ptr %run, ptr %gpu)
  br label %report

report:
  %status = phi i32 [%checked, %start], [%emulated, %emulate], [%queued, %queue]
  %from = getelementptr %Context, ptr %run, i32 0, i32 7
  %to = getelementptr %Context, ptr %context, i32 0, i32 7
  %details = load [4 x i64], ptr %from
  store [4 x i64] %details, ptr %to
  %has_cause = icmp eq i32 %status, 3
  br i1 %has_cause, label %explain, label %done

explain:
  %cause = load i32, ptr %cause.at
  %result.at = getelementptr %Run, ptr %run, i32 0, i32 3
  %result = load i32, ptr %result.at
  %detail = zext i32 %result to i64
  store i64 %detail, ptr %to
  ret i32 %cause

done:
  ret i32 %status
}

; Runs the host program in the GPU's context. Returns 0, or 3 with the cause in `run`.
define internal i32 @queue(ptr %host, ptr %arguments, ptr %run, ptr %gpu) nounwind {
start:
  %word = alloca i64
  %fields = load %Gpu, ptr %gpu
  %context = extractvalue %Gpu %fields, 0
  %push = extractvalue %Gpu %fields, 1
  %pop = extractvalue %Gpu %fields, 2
  %ask = extractvalue %Gpu %fields, 3
  %record = extractvalue %Gpu %fields, 5
  %stream = extractvalue %Gpu %fields, 8
  %event = extractvalue %Gpu %fields, 9
  %lasts = extractvalue %Gpu %fields, 13
  %pushed = call i32 %push(ptr %context)
  %push_status = call i32 @note(ptr %run, i32 -4, i32 %pushed)
  %is_pushed = icmp eq i32 %pushed, 0
  br i1 %is_pushed, label %look, label %not_pushed

not_pushed:
  ret i32 %push_status

look:
  store i32 0, ptr %word
  %answer = call i32 %ask(ptr %stream, ptr %word)
  %state = load i32, ptr %word
  %is_capturing = icmp ne i32 %state, 0
  %is_brief = icmp eq i64 %lasts, 0
  %is_unready = and i1 %is_capturing, %is_brief
  ; The default stream gives this result while a stream that it waits for is being captured.
  %is_implicit = icmp eq i32 %answer, 906
  %cannot_capture = or i1 %is_unready, %is_implicit
  %cause = select i1 %cannot_capture, i32 -6, i32 -4
  %problem = select i1 %cannot_capture, i32 906, i32 %answer
  %refusal = call i32 @note(ptr %run, i32 %cause, i32 %problem)
  %is_ready = icmp eq i32 %refusal, 0
  br i1 %is_ready, label %work, label %leave

work:
  %worked = call i32 %host(ptr %arguments, ptr %run)
  %has_event = icmp ne ptr %event, null
  br i1 %has_event, label %mark, label %leave

mark:  ; also after a failure, which may have come when some of the work was queued
  %recorded = call i32 %record(ptr %event, ptr %stream)
  %record_status = call i32 @note(ptr %run, i32 -4, i32 %recorded)
  %marked = or i32 %worked, %record_status
  br label %leave

leave:
  %status = phi i32 [%refusal, %look], [%worked, %work], [%marked, %mark]
  call i32 %pop(ptr %word)
  ret i32 %status
}

; Returns 0 if the result is, and otherwise 3 after it has kept the cause.
define internal i32 @note(ptr %run, i32 %cause, i32 %result) nounwind {
start:
  %is_ok = icmp eq i32 %result, 0
  br i1 %is_ok, label %fine, label %keep

fine:
  ret i32 0

keep:
  %cause.at = getelementptr %Run, ptr %run, i32 0, i32 2
  %result.at = getelementptr %Run, ptr %run, i32 0, i32 3
  store i32 %cause, ptr %cause.at
  store i32 %result, ptr %result.at
  ret i32 3
}

; The host program's callback.
define internal i32 @launch(ptr %run, i64 %index, ptr %words) nounwind {
start:
  %program.at = getelementptr %Context, ptr %run, i32 0, i32 1
  %program = load ptr, ptr %program.at
  %fields = load %Program, ptr %program
  %gpu = extractvalue %Program %fields, 1
  %functions = extractvalue %Program %fields, 2
  %shared_limit = extractvalue %Program %fields, 3
  %hook = extractvalue %Program %fields, 4
  %is_dry.at = getelementptr %Run, ptr %run, i32 0, i32 1
  %dry = load i64, ptr %is_dry.at
  %is_dry = icmp ne i64 %dry, 0
  %context = load ptr, ptr %gpu
  %is_emulated = icmp eq ptr %context, null
  %first.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 14
  %first = load i64, ptr %first.at
  %end.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 15
  %end = load i64, ptr %end.at
  %runs_all = icmp eq i64 %end, 0
  %function = getelementptr %Function, ptr %functions, i64 %index
  %is_launch = icmp sge i64 %index, 0
  br i1 %is_launch, label %each_extent, label %request

request:
  %is_read = icmp eq i64 %index, -3
  br i1 %is_read, label %read, label %fresh_memory

read:
  br i1 %is_dry, label %pause, label %read_now

pause:
  ret i32 3

read_now:
  br i1 %is_emulated, label %emulate, label %download

download:
  %downloaded = call i32 @download(ptr %run, ptr %gpu, ptr %words)
  ret i32 %downloaded

fresh_memory:
  %is_whole_emulation = and i1 %is_emulated, %runs_all
  %poisons = select i1 %is_dry, i1 false, i1 %is_whole_emulation
  br i1 %poisons, label %emulate, label %skip

each_extent:
  %axis = phi i64 [0, %start], [%next_axis, %next_extent]
  %fitted = phi i1 [true, %start], [%fits, %next_extent]
  %extent.at = getelementptr i64, ptr %words, i64 %axis
  %extent = load i64, ptr %extent.at
  %limit.at = getelementptr i64, ptr @largest_extents, i64 %axis
  %limit = load i64, ptr %limit.at
  %is_within = icmp sle i64 %extent, %limit
  %fits = and i1 %fitted, %is_within
  %is_empty = icmp sle i64 %extent, 0
  br i1 %is_empty, label %skip, label %next_extent

next_extent:
  %next_axis = add i64 %axis, 1
  %has_axis = icmp ult i64 %next_axis, 6
  br i1 %has_axis, label %each_extent, label %measured

measured:
  %header = load [7 x i64], ptr %words
  %x = extractvalue [7 x i64] %header, 3
  %y = extractvalue [7 x i64] %header, 4
  %z = extractvalue [7 x i64] %header, 5
  %dynamic = extractvalue [7 x i64] %header, 6
  %plane = mul i64 %x, %y
  %threads = mul i64 %plane, %z
  %has_few_threads = icmp sle i64 %threads, 1024
  %static.at = getelementptr %Function, ptr %function, i32 0, i32 2
  %static = load i64, ptr %static.at
  %shared = add i64 %static, %dynamic
  %has_room = icmp sle i64 %shared, %shared_limit
  %block_fits = and i1 %has_few_threads, %has_room
  %is_possible = and i1 %fits, %block_fits
  br i1 %is_possible, label %possible, label %refuse

possible:
  br i1 %is_dry, label %skip, label %select

refuse:
  call i32 @call_hook(ptr %hook, i64 %index, ptr %words, i64 1)
  %refused = call i32 @note(ptr %run, i32 -5, i32 1)
  ret i32 %refused

select:
  %is_late_enough = icmp sge i64 %index, %first
  %is_early_enough = icmp slt i64 %index, %end
  %is_in_range = and i1 %is_late_enough, %is_early_enough
  %is_wanted = or i1 %runs_all, %is_in_range
  br i1 %is_wanted, label %dispatch, label %skip

dispatch:
  br i1 %is_emulated, label %emulate, label %drive

emulate:
  %failed = call i32 @call_hook(ptr %hook, i64 %index, ptr %words, i64 0)
  %emulated = call i32 @note(ptr %run, i32 3, i32 %failed)
  ret i32 %emulated

drive:
  %result = call i32 @call_driver(ptr %gpu, ptr %function, ptr %words)
  %driven = call i32 @note(ptr %run, i32 -4, i32 %result)
  ret i32 %driven

skip:
  ret i32 0
}

; Waits for an element. That would break a capture, so it is refused there.
define internal i32 @download(ptr %run, ptr %gpu, ptr %words) nounwind {
start:
  %state.at = alloca i32
  %fields = load %Gpu, ptr %gpu
  %ask = extractvalue %Gpu %fields, 3
  %stream = extractvalue %Gpu %fields, 8
  %copy = extractvalue %Gpu %fields, 6
  %wait = extractvalue %Gpu %fields, 7
  store i32 0, ptr %state.at
  call i32 %ask(ptr %stream, ptr %state.at)
  %state = load i32, ptr %state.at
  %refusal = call i32 @note(ptr %run, i32 -6, i32 %state)
  %is_free = icmp eq i32 %refusal, 0
  br i1 %is_free, label %fetch, label %refuse

refuse:
  ret i32 %refusal

fetch:
  %given = load [2 x i64], ptr %words
  %source = extractvalue [2 x i64] %given, 0
  %bytes = extractvalue [2 x i64] %given, 1
  %value.at = getelementptr i64, ptr %words, i64 2
  %copied = call i32 %copy(ptr %value.at, i64 %source, i64 %bytes, ptr %stream)
  %waited = call i32 %wait(ptr %stream)
  %is_copied = icmp eq i32 %copied, 0
  %result = select i1 %is_copied, i32 %waited, i32 %copied
  %status = call i32 @note(ptr %run, i32 -4, i32 %result)
  ret i32 %status
}

; Returns 0 if the hook has succeeded. A result of its own would be garbage after a Ctrl-C.
define internal i32 @call_hook(ptr %hook, i64 %index, ptr %words, i64 %is_refused) nounwind {
start:
  %is_done.at = alloca i64
  store i64 0, ptr %is_done.at
  %exists = icmp ne ptr %hook, null
  br i1 %exists, label %call, label %done

call:
  call void %hook(i64 %index, ptr %words, i64 %is_refused, ptr %is_done.at)
  br label %done

done:
  %is_done = load i64, ptr %is_done.at
  %has_failed = icmp eq i64 %is_done, 0
  %result = zext i1 %has_failed to i32
  ret i32 %result
}

define internal i32 @call_driver(ptr %gpu, ptr %function, ptr %words) nounwind {
start:
  %status = alloca i64
  %described = load %Function, ptr %function
  %handle = extractvalue %Function %described, 0
  %count = extractvalue %Function %described, 1
  %status_offset = extractvalue %Function %described, 3
  %statuses.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 12
  %statuses = load i64, ptr %statuses.at
  %own_status = add i64 %statuses, %status_offset
  store i64 %own_status, ptr %status
  ; The driver takes as many of these pointers as the function has parameters.
  %room = add i64 %count, 1
  %pointers = alloca ptr, i64 %room
  %values = getelementptr i64, ptr %words, i64 7
  br label %each

each:
  %index = phi i64 [0, %start], [%next, %each]
  %value = getelementptr i64, ptr %values, i64 %index
  %has_more = icmp ult i64 %index, %count
  %pointer = select i1 %has_more, ptr %value, ptr %status
  %pointer.at = getelementptr ptr, ptr %pointers, i64 %index
  store ptr %pointer, ptr %pointer.at
  %next = add i64 %index, 1
  br i1 %has_more, label %each, label %call

call:
  %halves = load [14 x i32], ptr %words  ; little-endian, and the checks have passed
  %grid_x = extractvalue [14 x i32] %halves, 0
  %grid_y = extractvalue [14 x i32] %halves, 2
  %grid_z = extractvalue [14 x i32] %halves, 4
  %block_x = extractvalue [14 x i32] %halves, 6
  %block_y = extractvalue [14 x i32] %halves, 8
  %block_z = extractvalue [14 x i32] %halves, 10
  %shared = extractvalue [14 x i32] %halves, 12
  %launch.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 4
  %launch = load ptr, ptr %launch.at
  %stream.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 8
  %stream = load ptr, ptr %stream.at
  %result = call i32 %launch(ptr %handle, i32 %grid_x, i32 %grid_y, i32 %grid_z,
      i32 %block_x, i32 %block_y, i32 %block_z, i32 %shared, ptr %stream, ptr %pointers, ptr null)
  ret i32 %result
}
