; What an exported library adds to a kernel and the pool: the C ABI of docs/export.md.
;
; standalone.py supplies @record, @constants, the counts and @missing_features.

%Options = type {
  i64,        ; 0 threads, or 0 for the default
  ptr,        ; 1 workspace, or null for the library's own
  i64,        ; 2 workspace_bytes
  [4 x i64]   ; 3 details
}

@once = internal global i64 0  ; room for a pthread_once_t
@missing = internal global i64 0
@default_threads = internal global i64 1
@idle_block = internal global ptr null  ; a workspace after 64 bytes that hold its size
@threads_variable = private constant [15 x i8] c"TE_NUM_THREADS\00"

declare i32 @te.kernel(ptr, ptr)
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare ptr @getenv(ptr)
declare i64 @atol(ptr)
declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)
declare ptr @memcpy(ptr, ptr, i64)

; Readies the library. Returns a bit for each CPU feature that is missing.
define internal i64 @prepare() #0 {
  call i32 @pthread_once(ptr @once, ptr @set_up)
  %missing = load i64, ptr @missing
  ret i64 %missing
}

define internal void @set_up() #0 {
  %missing = call i64 @missing_features()
  store i64 %missing, ptr @missing
  %wanted = call i64 @wanted_threads()
  %some = call i64 @llvm.smax.i64(i64 %wanted, i64 1)
  %threads = call i64 @llvm.smin.i64(i64 %some, i64 1024)
  store i64 %threads, ptr @default_threads
  call i32 @pthread_atfork(ptr null, ptr null, ptr @te_forget_workers)
  ret void
}

; TE_NUM_THREADS, or else the cores that the affinity allows.
define internal i64 @wanted_threads() #0 {
start:
  %mask = alloca i1024
  %text = call ptr @getenv(ptr @threads_variable)
  %is_set = icmp ne ptr %text, null
  br i1 %is_set, label %parse, label %count

parse:
  %number = call i64 @atol(ptr %text)
  %is_usable = icmp sgt i64 %number, 0
  br i1 %is_usable, label %chosen, label %count

chosen:
  ret i64 %number

count:
  store i1024 0, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %mask)
  %bits = load i1024, ptr %mask
  %ones = call i1024 @llvm.ctpop.i1024(i1024 %bits)
  %cores = trunc i1024 %ones to i64
  ret i64 %cores
}

define internal i32 @run(ptr %given, ptr %given_options) #0 {
start:
  %count = load i64, ptr @parameter_count
  %constant_count = load i64, ptr @constant_count
  %total = add i64 %count, %constant_count
  %arguments = alloca %Argument, i64 %total
  %context = alloca %Context
  %defaults = alloca %Options
  store %Options zeroinitializer, ptr %defaults
  %has_options = icmp ne ptr %given_options, null
  %options = select i1 %has_options, ptr %given_options, ptr %defaults
  %missing = call i64 @prepare()
  %is_supported = icmp eq i64 %missing, 0
  br i1 %is_supported, label %check, label %unsupported

unsupported:
  ret i32 -1

check:
  %chosen = load %Options, ptr %options
  %asked = extractvalue %Options %chosen, 0
  %workspace = extractvalue %Options %chosen, 1
  %bytes = extractvalue %Options %chosen, 2
  %address = ptrtoint ptr %workspace to i64
  %misalignment = and i64 %address, 63
  %is_misaligned = icmp ne i64 %misalignment, 0
  %is_negative = icmp slt i64 %bytes, 0
  %has_bad_workspace = or i1 %is_misaligned, %is_negative
  %has_bad_threads = icmp ugt i64 %asked, 1024
  %has_bad_options = or i1 %has_bad_workspace, %has_bad_threads
  %has_no_arguments = icmp eq ptr %given, null
  %is_invalid = or i1 %has_bad_options, %has_no_arguments
  br i1 %is_invalid, label %invalid, label %fill

invalid:
  ret i32 -3

fill:
  %given_bytes = mul i64 %count, 16
  call ptr @memcpy(ptr %arguments, ptr %given, i64 %given_bytes)
  %first_constant = getelementptr %Argument, ptr %arguments, i64 %count
  %constant_bytes = mul i64 %constant_count, 16
  call ptr @memcpy(ptr %first_constant, ptr @constants, i64 %constant_bytes)
  %default = load i64, ptr @default_threads
  %is_default = icmp eq i64 %asked, 0
  %threads = select i1 %is_default, i64 %default, i64 %asked
  store %Context zeroinitializer, ptr %context
  store ptr @te_parallel_for, ptr %context
  %threads.at = getelementptr %Context, ptr %context, i32 0, i32 2
  store i64 %threads, ptr %threads.at
  %is_lent = icmp ne ptr %workspace, null
  br i1 %is_lent, label %lent, label %own

lent:
  %lent_status = call i32 @attempt(ptr %arguments, ptr %context, ptr %workspace, i64 %bytes)
  br label %report

own:
  %own_status = call i32 @run_in_own_workspace(ptr %arguments, ptr %context)
  br label %report

report:
  %status = phi i32 [%lent_status, %lent], [%own_status, %own]
  %details.at = getelementptr %Context, ptr %context, i32 0, i32 7
  %reported.at = getelementptr %Options, ptr %options, i32 0, i32 3
  %details = load [4 x i64], ptr %details.at
  store [4 x i64] %details, ptr %reported.at
  ret i32 %status
}

define internal i32 @attempt(ptr %arguments, ptr %context, ptr %workspace, i64 %bytes) nounwind {
  %workspace.at = getelementptr %Context, ptr %context, i32 0, i32 3
  %bytes.at = getelementptr %Context, ptr %context, i32 0, i32 4
  store ptr %workspace, ptr %workspace.at
  store i64 %bytes, ptr %bytes.at
  %status = call i32 @te.kernel(ptr %arguments, ptr %context)
  ret i32 %status
}

; One block is kept between calls. A call that finds it taken allocates another.
define internal i32 @run_in_own_workspace(ptr %arguments, ptr %context) nounwind {
start:
  %new.at = alloca ptr
  %none = alloca i64
  store i64 0, ptr %none
  %idle = atomicrmw xchg ptr @idle_block, ptr null acquire
  br label %try

try:
  %block = phi ptr [%idle, %start], [%new, %allocated]
  %has_block = icmp ne ptr %block, null
  %size.at = select i1 %has_block, ptr %block, ptr %none
  %size = load i64, ptr %size.at
  %workspace = getelementptr i8, ptr %block, i64 64
  %status = call i32 @attempt(ptr %arguments, ptr %context, ptr %workspace, i64 %size)
  %needs_more = icmp eq i32 %status, 1
  br i1 %needs_more, label %grow, label %keep

grow:
  call void @free(ptr %block)
  %wanted.at = getelementptr %Context, ptr %context, i32 0, i32 7
  %wanted = load i64, ptr %wanted.at
  %is_more = icmp sgt i64 %wanted, %size  ; if not, the byte count overflowed
  br i1 %is_more, label %allocate, label %out_of_memory

allocate:
  %with_size = add i64 %wanted, 64
  %error = call i32 @posix_memalign(ptr %new.at, i64 64, i64 %with_size)
  %is_allocated = icmp eq i32 %error, 0
  br i1 %is_allocated, label %allocated, label %out_of_memory

allocated:
  %new = load ptr, ptr %new.at
  store i64 %wanted, ptr %new
  br label %try

out_of_memory:
  ret i32 -2

keep:
  %displaced = atomicrmw xchg ptr @idle_block, ptr %block acq_rel
  call void @free(ptr %displaced)
  ret i32 %status
}
