; What an exported CUDA library adds to a host program and launch.ll: the C ABI of docs/export.md.
;
; It finds the driver when it is first called, so the library links and opens without one.
; standalone.py supplies @images, @functions, @constants, @alignments and the other tables.
; It puts the place of a function in @driver where its name stands after a dollar sign.

attributes #0 = { nounwind }

%Options = type {
  ptr,        ; 0 the stream
  ptr,        ; 1 the workspace, or null for the library's own
  i64,        ; 2 its bytes
  [4 x i64]   ; 3 details
}

; What the library has loaded into one context. It stays until the process ends.
%Loaded = type {
  ptr,        ; 0 the next of these, or null
  ptr,        ; 1 the context
  ptr,        ; 2 the %Function records
  ptr,        ; 3 the %Argument records of the constants
  i64,        ; 4 the most shared memory of a block
  ptr,        ; 5 the statuses
  ptr,        ; 6 an event that follows the last work on the library's own workspace
  ptr,        ; 7 that workspace
  i64         ; 8 its bytes
}

@lock = internal global [8 x i64] zeroinitializer  ; room for a pthread_mutex_t, which guards these:
@loaded = internal global ptr null
@primary_context = internal global ptr null
@has_driver = internal global i1 false
@result = internal global i32 0  ; of the first call of the driver that has failed
@driver_file = private constant [13 x i8] c"libcuda.so.1\00"

declare i32 @te.kernel(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare ptr @dlopen(ptr, i32)
declare ptr @dlsym(ptr, ptr)
declare i64 @strlen(ptr)
declare ptr @calloc(i64, i64)
declare ptr @memcpy(ptr, ptr, i64)

; Calls a function of the driver, by its place in @driver, unless an earlier one has failed.
; They take only integers and pointers, so surplus words do no harm.
define internal void @cu(i64 %number, i64 %a, i64 %b, i64 %c, i64 %d) nounwind {
start:
  %has_failed = call i1 @has_failed()
  br i1 %has_failed, label %done, label %call

call:
  %function.at = getelementptr ptr, ptr @driver, i64 %number
  %function = load ptr, ptr %function.at
  %result = call i32 %function(i64 %a, i64 %b, i64 %c, i64 %d)
  store i32 %result, ptr @result
  br label %done

done:
  ret void
}

; As @cu, for a function that writes its result through its first argument.
define internal i64 @cu_get(i64 %number, i64 %a, i64 %b) nounwind {
  %word.at = alloca i64
  store i64 0, ptr %word.at
  %address = ptrtoint ptr %word.at to i64
  call void @cu(i64 %number, i64 %address, i64 %a, i64 %b, i64 0)
  %word = load i64, ptr %word.at
  ret i64 %word
}

define internal i1 @has_failed() nounwind {
  %result = load i32, ptr @result
  %has_failed = icmp ne i32 %result, 0
  ret i1 %has_failed
}

define internal i32 @run(ptr %given, ptr %given_options) #0 {
start:
  %defaults = alloca %Options
  store %Options zeroinitializer, ptr %defaults
  %has_options = icmp ne ptr %given_options, null
  %options = select i1 %has_options, ptr %given_options, ptr %defaults
  %is_valid = call i1 @is_valid(ptr %given, ptr %options)
  br i1 %is_valid, label %enter, label %invalid

invalid:
  ret i32 -3

enter:
  call i32 @pthread_mutex_lock(ptr @lock)
  store i32 0, ptr @result
  call void @find_driver()
  %context = call i64 @choose_context()
  call void @cu(i64 $cuCtxPushCurrent_v2, i64 %context, i64 0, i64 0, i64 0)
  %cannot_enter = call i1 @has_failed()
  br i1 %cannot_enter, label %leave, label %work

work:
  %worked = call i32 @run_in(i64 %context, ptr %given, ptr %options)
  %earlier = load i32, ptr @result
  store i32 0, ptr @result
  call i64 @cu_get(i64 $cuCtxPopCurrent_v2, i64 0, i64 0)
  store i32 %earlier, ptr @result
  br label %leave

leave:
  %status = phi i32 [0, %enter], [%worked, %work]
  %result = load i32, ptr @result
  call i32 @pthread_mutex_unlock(ptr @lock)
  %is_driver_fine = icmp eq i32 %result, 0
  br i1 %is_driver_fine, label %done, label %driver_error

driver_error:
  %detail = zext i32 %result to i64
  %details.at = getelementptr %Options, ptr %options, i32 0, i32 3
  store i64 %detail, ptr %details.at
  ret i32 -4

done:
  ret i32 %status
}

define internal i1 @is_valid(ptr %given, ptr %options) nounwind {
start:
  %chosen = load %Options, ptr %options
  %workspace = extractvalue %Options %chosen, 1
  %bytes = extractvalue %Options %chosen, 2
  %address = ptrtoint ptr %workspace to i64
  %misalignment = and i64 %address, 255
  %is_aligned = icmp eq i64 %misalignment, 0
  %has_size = icmp sge i64 %bytes, 0
  %has_workspace = and i1 %is_aligned, %has_size
  %has_arguments = icmp ne ptr %given, null
  %may_be = and i1 %has_workspace, %has_arguments
  %count = load i64, ptr @parameter_count
  br i1 %may_be, label %each, label %no

each:
  %index = phi i64 [0, %start], [%next, %check]
  %has_more = icmp ult i64 %index, %count
  br i1 %has_more, label %check, label %yes

check:
  %data.at = getelementptr %Argument, ptr %given, i64 %index
  %data = load i64, ptr %data.at
  %alignment.at = getelementptr i64, ptr @alignments, i64 %index
  %alignment = load i64, ptr %alignment.at
  %rest = urem i64 %data, %alignment
  %fits = icmp eq i64 %rest, 0
  %next = add i64 %index, 1
  br i1 %fits, label %each, label %no

yes:
  ret i1 true

no:
  ret i1 false
}

define internal void @find_driver() nounwind {
start:
  %is_found = load i1, ptr @has_driver
  br i1 %is_found, label %done, label %open

open:
  %library = call ptr @dlopen(ptr @driver_file, i32 2)
  %is_open = icmp ne ptr %library, null
  br i1 %is_open, label %each, label %missing

each:
  %index = phi i64 [0, %open], [%next, %keep]
  %name = phi ptr [@driver_names, %open], [%next_name, %keep]
  %function = call ptr @dlsym(ptr %library, ptr %name)
  %exists = icmp ne ptr %function, null
  br i1 %exists, label %keep, label %missing

keep:
  %function.at = getelementptr ptr, ptr @driver, i64 %index
  store ptr %function, ptr %function.at
  %length = call i64 @strlen(ptr %name)
  %skipped = add i64 %length, 1
  %next_name = getelementptr i8, ptr %name, i64 %skipped
  %next = add i64 %index, 1
  %count = load i64, ptr @driver_count
  %has_more = icmp ult i64 %next, %count
  br i1 %has_more, label %each, label %start_driver

start_driver:
  call void @cu(i64 $cuInit, i64 0, i64 0, i64 0, i64 0)
  %has_failed = call i1 @has_failed()
  %has_started = xor i1 %has_failed, true
  store i1 %has_started, ptr @has_driver
  br label %done

missing:
  store i32 3, ptr @result  ; CUDA_ERROR_NOT_INITIALIZED
  br label %done

done:
  ret void
}

; The thread's current context, or else the first GPU's primary one.
define internal i64 @choose_context() nounwind {
start:
  %current = call i64 @cu_get(i64 $cuCtxGetCurrent, i64 0, i64 0)
  %has_current = icmp ne i64 %current, 0
  %primary = load i64, ptr @primary_context
  %known = select i1 %has_current, i64 %current, i64 %primary
  %is_known = icmp ne i64 %known, 0
  br i1 %is_known, label %done, label %retain

retain:  ; a device's handle is its number
  %retained = call i64 @cu_get(i64 $cuDevicePrimaryCtxRetain, i64 0, i64 0)
  store i64 %retained, ptr @primary_context
  ret i64 %retained

done:
  ret i64 %known
}

define internal i32 @run_in(i64 %context, ptr %given, ptr %options) nounwind {
start:
  %gpu = alloca %Gpu
  %program = alloca %Program
  %outer = alloca %Context
  %count = load i64, ptr @parameter_count
  %constant_count = load i64, ptr @constant_count
  %total = add i64 %count, %constant_count
  %arguments = alloca %Argument, i64 %total
  %chosen = load %Options, ptr %options
  %stream_pointer = extractvalue %Options %chosen, 0
  %lent = extractvalue %Options %chosen, 1
  %lent_bytes = extractvalue %Options %chosen, 2
  %stream = ptrtoint ptr %stream_pointer to i64
  %state.at = alloca i64
  store i64 0, ptr %state.at
  %state_address = ptrtoint ptr %state.at to i64
  call void @cu(i64 $cuStreamIsCapturing, i64 %stream, i64 %state_address, i64 0, i64 0)
  %state = load i64, ptr %state.at
  %is_capturing = icmp ne i64 %state, 0
  %status_bytes = load i64, ptr @status_bytes
  %has_checks = icmp ne i64 %status_bytes, 0
  %found = call ptr @find_loaded(i64 %context)
  %is_new = icmp eq ptr %found, null
  %would_wait = or i1 %is_new, %has_checks
  %cannot_capture = and i1 %is_capturing, %would_wait
  br i1 %cannot_capture, label %refuse_capture, label %look

refuse_capture:
  ret i32 -6

look:
  br i1 %is_new, label %load, label %have

load:
  %new = call ptr @load(i64 %context)
  br label %have

have:
  %loaded = phi ptr [%found, %look], [%new, %load]
  %is_unusable = call i1 @has_failed()
  br i1 %is_unusable, label %driver_error, label %fill

driver_error:
  ret i32 -4

fill:
  %fields = load %Loaded, ptr %loaded
  %functions = extractvalue %Loaded %fields, 2
  %constants = extractvalue %Loaded %fields, 3
  %shared_limit = extractvalue %Loaded %fields, 4
  %statuses = extractvalue %Loaded %fields, 5
  %given_bytes = mul i64 %count, 16
  call ptr @memcpy(ptr %arguments, ptr %given, i64 %given_bytes)
  %first_constant = getelementptr %Argument, ptr %arguments, i64 %count
  %constant_bytes = mul i64 %constant_count, 16
  call ptr @memcpy(ptr %first_constant, ptr %constants, i64 %constant_bytes)
  store %Gpu zeroinitializer, ptr %gpu
  store i64 %context, ptr %gpu
  %calls.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 1
  %calls = load [7 x ptr], ptr @driver  ; they are the first in both
  store [7 x ptr] %calls, ptr %calls.at
  %stream.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 8
  store i64 %stream, ptr %stream.at
  %workspace.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 10
  store ptr %lent, ptr %workspace.at
  %is_lent = icmp ne ptr %lent, null
  %bytes = select i1 %is_lent, i64 %lent_bytes, i64 0
  %bytes.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 11
  store i64 %bytes, ptr %bytes.at
  %statuses.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 12
  store ptr %statuses, ptr %statuses.at
  %lasts.at = getelementptr %Gpu, ptr %gpu, i32 0, i32 13
  store i64 1, ptr %lasts.at
  %with_gpu = insertvalue %Program {ptr @te.kernel, ptr null, ptr null, i64 0, ptr null}, ptr %gpu, 1
  %with_functions = insertvalue %Program %with_gpu, ptr %functions, 2
  %whole = insertvalue %Program %with_functions, i64 %shared_limit, 3
  store %Program %whole, ptr %program
  store %Context zeroinitializer, ptr %outer
  %pool.at = getelementptr %Context, ptr %outer, i32 0, i32 1
  store ptr %program, ptr %pool.at
  %status_address = ptrtoint ptr %statuses to i64
  br i1 %has_checks, label %clear, label %attempt

clear:
  call void @cu(i64 $cuMemsetD8Async, i64 %status_address, i64 0, i64 %status_bytes, i64 %stream)
  br label %attempt

attempt:
  %first = call i32 @te_run_on_gpu(ptr %arguments, ptr %outer)
  %details.at = getelementptr %Context, ptr %outer, i32 0, i32 7
  %needs_workspace = icmp eq i32 %first, 1
  %uses_own = select i1 %is_lent, i1 false, i1 %needs_workspace
  br i1 %uses_own, label %consider_own, label %report

consider_own:  ; a graph would share it with later calls
  br i1 %is_capturing, label %refuse_capture, label %own

own:
  %needed = load i64, ptr %details.at
  %has_room = call i1 @lend_own(ptr %loaded, ptr %gpu, i64 %needed, i64 %stream)
  br i1 %has_room, label %again, label %report

again:
  %second = call i32 @te_run_on_gpu(ptr %arguments, ptr %outer)
  br label %report

report:
  %status = phi i32 [%first, %attempt], [-2, %own], [%second, %again]
  %reported.at = getelementptr %Options, ptr %options, i32 0, i32 3
  %details = load [4 x i64], ptr %details.at
  store [4 x i64] %details, ptr %reported.at
  %is_queued = icmp eq i32 %status, 0
  %waits = and i1 %is_queued, %has_checks
  br i1 %waits, label %wait, label %done

wait:
  %checked = call i32 @read_statuses(i64 %status_address, i64 %stream, ptr %reported.at)
  ret i32 %checked

done:
  ret i32 %status
}

; Gives the library's own workspace to the work that follows. Returns whether it is large enough.
define internal i1 @lend_own(ptr %loaded, ptr %gpu, i64 %needed, i64 %stream) nounwind {
start:
  %event.at = getelementptr %Loaded, ptr %loaded, i32 0, i32 6
  %workspace.at = getelementptr %Loaded, ptr %loaded, i32 0, i32 7
  %bytes.at = getelementptr %Loaded, ptr %loaded, i32 0, i32 8
  %event = load i64, ptr %event.at
  %old = load i64, ptr %workspace.at
  %old_bytes = load i64, ptr %bytes.at
  %is_enough = icmp uge i64 %old_bytes, %needed
  br i1 %is_enough, label %lend, label %grow

grow:
  %has_old = icmp ne i64 %old, 0
  br i1 %has_old, label %free, label %allocate

free:
  call void @cu(i64 $cuEventSynchronize, i64 %event, i64 0, i64 0, i64 0)
  call void @cu(i64 $cuMemFree_v2, i64 %old, i64 0, i64 0, i64 0)
  br label %allocate

allocate:
  %new = call i64 @cu_get(i64 $cuMemAlloc_v2, i64 %needed, i64 0)
  %result = load i32, ptr @result
  %is_allocated = icmp eq i32 %result, 0
  %new_bytes = select i1 %is_allocated, i64 %needed, i64 0
  store i64 %new, ptr %workspace.at
  store i64 %new_bytes, ptr %bytes.at
  %is_out_of_memory = icmp eq i32 %result, 2
  %remaining = select i1 %is_out_of_memory, i32 0, i32 %result
  store i32 %remaining, ptr @result
  br i1 %is_allocated, label %lend, label %fail

lend:
  call void @cu(i64 $cuStreamWaitEvent, i64 %stream, i64 %event, i64 0, i64 0)
  %own = load [3 x i64], ptr %event.at  ; the event, the workspace and its bytes, as in a %Gpu
  %to = getelementptr %Gpu, ptr %gpu, i32 0, i32 9
  store [3 x i64] %own, ptr %to
  ret i1 true

fail:
  ret i1 false
}

; Waits for the stream, and returns the first failure that a kernel has reported.
define internal i32 @read_statuses(i64 %address, i64 %stream, ptr %details) nounwind {
start:
  %bytes = load i64, ptr @status_bytes
  %count = udiv i64 %bytes, 40
  %statuses = alloca [5 x i64], i64 %count
  %copy = ptrtoint ptr %statuses to i64
  call void @cu(i64 $cuMemcpyDtoHAsync_v2, i64 %copy, i64 %address, i64 %bytes, i64 %stream)
  call void @cu(i64 $cuStreamSynchronize, i64 %stream, i64 0, i64 0, i64 0)
  %has_failed = call i1 @has_failed()
  br i1 %has_failed, label %done, label %each

each:
  %index = phi i64 [0, %start], [%next, %advance]
  %status = getelementptr [5 x i64], ptr %statuses, i64 %index
  %code = load i64, ptr %status
  %is_set = icmp ne i64 %code, 0
  br i1 %is_set, label %report, label %advance

advance:
  %next = add i64 %index, 1
  %has_more = icmp ult i64 %next, %count
  br i1 %has_more, label %each, label %done

report:
  %values.at = getelementptr i64, ptr %status, i64 1
  %values = load [4 x i64], ptr %values.at
  store [4 x i64] %values, ptr %details
  %first.at = getelementptr i64, ptr @first_failures, i64 %index
  %first = load i64, ptr %first.at
  %from_one = add i64 %first, %code
  %wide = add i64 %from_one, 3
  %failure = trunc i64 %wide to i32
  ret i32 %failure

done:
  ret i32 0
}

define internal ptr @find_loaded(i64 %context) nounwind {
start:
  br label %each

each:
  %link = phi ptr [@loaded, %start], [%loaded, %compare]
  %loaded = load ptr, ptr %link
  %exists = icmp ne ptr %loaded, null
  br i1 %exists, label %compare, label %done

compare:
  %own.at = getelementptr %Loaded, ptr %loaded, i32 0, i32 1
  %own = load i64, ptr %own.at
  %is_same = icmp eq i64 %own, %context
  br i1 %is_same, label %done, label %each

done:
  ret ptr %loaded
}

; Loads the code and the constants into the current context. The result is of no use after a failure.
define internal ptr @load(i64 %context) nounwind {
start:
  %function_count = load i64, ptr @function_count
  %constant_count = load i64, ptr @constant_count
  ; Offsets from null are sizes.
  %functions_offset = getelementptr %Loaded, ptr null, i64 1
  %constants_offset = getelementptr %Function, ptr %functions_offset, i64 %function_count
  %end = getelementptr %Argument, ptr %constants_offset, i64 %constant_count
  %bytes = ptrtoint ptr %end to i64
  %loaded = call ptr @calloc(i64 1, i64 %bytes)
  %has_memory = icmp ne ptr %loaded, null
  br i1 %has_memory, label %fill, label %no_memory

no_memory:
  store i32 2, ptr @result  ; CUDA_ERROR_OUT_OF_MEMORY
  ret ptr null

fill:
  %functions = getelementptr %Loaded, ptr %loaded, i64 1
  %constants = getelementptr %Function, ptr %functions, i64 %function_count
  %device = call i64 @cu_get(i64 $cuCtxGetDevice, i64 0, i64 0)
  ; CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
  %shared_limit = call i64 @cu_get(i64 $cuDeviceGetAttribute, i64 97, i64 %device)
  call void @load_functions(ptr %functions, i64 %shared_limit)
  call void @upload_constants(ptr %constants)
  %status_bytes = load i64, ptr @status_bytes
  %some_bytes = add i64 %status_bytes, 1
  %statuses = call i64 @cu_get(i64 $cuMemAlloc_v2, i64 %some_bytes, i64 0)
  %event = call i64 @cu_get(i64 $cuEventCreate, i64 2, i64 0)  ; without timing
  %next = load ptr, ptr @loaded
  %context.at = getelementptr %Loaded, ptr %loaded, i32 0, i32 1
  %functions.at = getelementptr %Loaded, ptr %loaded, i32 0, i32 2
  %constants.at = getelementptr %Loaded, ptr %loaded, i32 0, i32 3
  %shared_limit.at = getelementptr %Loaded, ptr %loaded, i32 0, i32 4
  %statuses.at = getelementptr %Loaded, ptr %loaded, i32 0, i32 5
  %event.at = getelementptr %Loaded, ptr %loaded, i32 0, i32 6
  store ptr %next, ptr %loaded
  store i64 %context, ptr %context.at
  store ptr %functions, ptr %functions.at
  store ptr %constants, ptr %constants.at
  store i64 %shared_limit, ptr %shared_limit.at
  store i64 %statuses, ptr %statuses.at
  store i64 %event, ptr %event.at
  %has_failed = call i1 @has_failed()
  %first = select i1 %has_failed, ptr %next, ptr %loaded
  store ptr %first, ptr @loaded
  ret ptr %loaded
}

; The first of the images that the driver takes: machine code, or else PTX.
define internal i64 @load_module() nounwind {
start:
  %count = load i64, ptr @image_count
  %has_failed = call i1 @has_failed()
  br i1 %has_failed, label %none, label %first

first:
  store i32 209, ptr @result  ; CUDA_ERROR_NO_BINARY_FOR_GPU
  br label %each

each:
  %index = phi i64 [0, %first], [%next, %try]
  %has_more = icmp ult i64 %index, %count
  br i1 %has_more, label %try, label %none

try:
  store i32 0, ptr @result
  %image.at = getelementptr ptr, ptr @images, i64 %index
  %image = load i64, ptr %image.at
  %module = call i64 @cu_get(i64 $cuModuleLoadData, i64 %image, i64 0)
  %is_refused = call i1 @has_failed()
  %next = add i64 %index, 1
  br i1 %is_refused, label %each, label %found

found:
  ret i64 %module

none:
  ret i64 0
}

; In @functions, each has its name in place of a handle.
define internal void @load_functions(ptr %functions, i64 %shared_limit) nounwind {
start:
  %module = call i64 @load_module()
  %count = load i64, ptr @function_count
  br label %each

each:
  %index = phi i64 [0, %start], [%next, %find]
  %has_more = icmp ult i64 %index, %count
  br i1 %has_more, label %find, label %done

find:
  %from = getelementptr %Function, ptr @functions, i64 %index
  %to = getelementptr %Function, ptr %functions, i64 %index
  %described = load %Function, ptr %from
  %name = load i64, ptr %from
  %handle = call i64 @cu_get(i64 $cuModuleGetFunction, i64 %module, i64 %name)
  store %Function %described, ptr %to
  store i64 %handle, ptr %to
  ; It may have as much dynamic shared memory (attribute 8) as its static arrays (1) leave.
  %static = call i64 @cu_get(i64 $cuFuncGetAttribute, i64 1, i64 %handle)
  %dynamic = sub i64 %shared_limit, %static
  call void @cu(i64 $cuFuncSetAttribute, i64 %handle, i64 8, i64 %dynamic, i64 0)
  %next = add i64 %index, 1
  br label %each

done:
  ret void
}

define internal void @upload_constants(ptr %constants) nounwind {
start:
  %count = load i64, ptr @constant_count
  br label %each

each:
  %index = phi i64 [0, %start], [%next, %upload]
  %has_more = icmp ult i64 %index, %count
  br i1 %has_more, label %upload, label %done

upload:
  %from = getelementptr %Argument, ptr @constants, i64 %index
  %to = getelementptr %Argument, ptr %constants, i64 %index
  %argument = load %Argument, ptr %from
  %data = load i64, ptr %from
  %bytes.at = getelementptr i64, ptr @constant_bytes, i64 %index
  %bytes = load i64, ptr %bytes.at
  %some_bytes = add i64 %bytes, 1
  %address = call i64 @cu_get(i64 $cuMemAlloc_v2, i64 %some_bytes, i64 0)
  call void @cu(i64 $cuMemcpyHtoDAsync_v2, i64 %address, i64 %data, i64 %bytes, i64 0)
  store %Argument %argument, ptr %to
  store i64 %address, ptr %to
  %next = add i64 %index, 1
  br label %each

done:
  call void @cu(i64 $cuStreamSynchronize, i64 0, i64 0, i64 0, i64 0)
  ret void
}
