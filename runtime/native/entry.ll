; The CPython function through which every native kernel is called.
;
; It reads the arguments, checks them against a descriptor, releases the GIL and runs the kernel.
; It words no errors and converts nothing: a call that it does not accept goes, untouched, to a
; Python function. entry_arguments.ll, entry_dlpack.ll and entry_layouts.ll read the arguments, and
; entry_frames.ll keeps the memory. entry.py mirrors these types.

%Descriptor = type {
  ptr,        ; 0 the kernel
  i64,        ; 1 the number of parameters, without the constants
  ptr,        ; 2 their %Parameter records
  i64,        ; 3 the number of constants
  ptr,        ; 4 their %Argument records
  ptr,        ; 5 parallel_for
  ptr,        ; 6 where to read the number of threads
  ptr,        ; 7 what runs the kernel's callbacks
  ptr,        ; 8 the type of te.nd's arrays on the kernel's device
  ptr,        ; 9 the name of its attribute that holds a NumPy array, or on a GPU a %Record
  ptr,        ; 10 the function that gives a DLPack capsule for an object without a buffer
  [16 x ptr], ; 11 frames that no call is using, or null
  ptr,        ; 12 the context's pool
  ptr,        ; 13 where to read which thread runs Python's signal handlers
  i32,        ; 14 the type of the device, as DLPack numbers it
  i32,        ; 15 the number of a GPU
  i64         ; 16 the words that a frame needs for the layouts of strided arrays
}

%Parameter = type {
  i64,        ; 0 kind: 0 input, 1 output; a scalar: 2 integer, 3 float32, 4 float64, 5 other
  i64,        ; 1 rank
  i64,        ; 2 bytes in an element
  i64,        ; 3 least value of an integer scalar
  i64,        ; 4 greatest value
  [2 x i8],   ; 5 the format characters by which a buffer may name the dtype
  i32,        ; 6 the dtype as a DLDataType
  i64,        ; 7 the alignment of its address
  i64,        ; 8 if it may be strided, the first word of its layout in the frame, or else -1
  i64         ; 9 the position of the output that it must be, or -1
}

%Buffer = type {  ; Py_buffer
  ptr,        ; 0 buf
  ptr,        ; 1 obj, null whenever no buffer is held
  i64,        ; 2 len
  i64,        ; 3 itemsize
  i32,        ; 4 readonly
  i32,        ; 5 ndim
  ptr,        ; 6 format
  ptr,        ; 7 shape
  ptr,        ; 8 strides
  ptr, ptr,
  ; Ours, after what Python fills in: the addresses that the array lies between.
  i64,        ; 11
  i64         ; 12
}

; What a call has to do with Python while it runs.
%Python = type {
  i64,        ; 0 the ticket of the exception that a callback raised, or 0
  ptr,        ; 1 the descriptor
  [3 x ptr]   ; 2 the exception that a signal handler raised, as PyErr_Fetch gives it, or nulls
}

; The memory of one call.
%Frame = type {
  %Context,   ; 0
  %Python,    ; 1
  ptr,        ; 2 the %Argument records, which lie after the buffers and before the layouts
  [0 x %Buffer]  ; 3 one for each parameter
}

@_Py_NoneStruct = external global i8
@_Py_NotImplementedStruct = external global i8
@failure_format = private constant [7 x i8] c"iLLLLL\00"

declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyErr_NoMemory()
declare ptr @PyErr_Occurred()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare void @Py_IncRef(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare i64 @PyThread_get_thread_ident()

; A METH_FASTCALL | METH_KEYWORDS function. `self` is a tuple:
;   0  the address of the descriptor
;   1  the function that takes over refused calls, or None to return NotImplemented for them
;   2  the function that is told of a kernel's failure: (status, *details, ticket)
define ptr @te_call(ptr %self, ptr %objects, i64 %given, ptr %keywords) nounwind {
start:
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %descriptor = call ptr @PyLong_AsVoidPtr(ptr %address)
  %count.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 1
  %count = load i64, ptr %count.at
  %is_complete = icmp eq i64 %given, %count
  %is_positional = icmp eq ptr %keywords, null
  %is_plain = and i1 %is_complete, %is_positional
  br i1 %is_plain, label %take, label %refuse

take:
  %frame = call ptr @take_frame(ptr %descriptor)
  %has_frame = icmp ne ptr %frame, null
  br i1 %has_frame, label %read, label %no_memory

read:
  %is_read = call i1 @read_arguments(ptr %descriptor, ptr %frame, ptr %objects, i64 %count)
  br i1 %is_read, label %compare, label %give_up

compare:
  %overlaps = call i1 @any_overlap(ptr %descriptor, ptr %frame, i64 %count)
  br i1 %overlaps, label %give_up, label %run

run:
  %status = call i32 @run_kernel(ptr %descriptor, ptr %frame, i1 false)
  ; Nothing is written on WRONG_SHAPE, and Python, which sees whole shapes, explains it better.
  %is_wrong_shape = icmp eq i32 %status, 2
  br i1 %is_wrong_shape, label %give_up, label %finish

finish:
  %finished = call ptr @finish(ptr %self, ptr %descriptor, ptr %frame, i32 %status)
  ret ptr %finished

give_up:
  call void @return_frame(ptr %descriptor, ptr %frame)
  %exception = call ptr @PyErr_Occurred()
  %is_interrupted = icmp ne ptr %exception, null
  br i1 %is_interrupted, label %raise, label %refuse

refuse:
  %on_refusal = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %is_last_resort = icmp eq ptr %on_refusal, @_Py_NoneStruct
  br i1 %is_last_resort, label %decline, label %hand_over

decline:
  call void @Py_IncRef(ptr @_Py_NotImplementedStruct)
  ret ptr @_Py_NotImplementedStruct

hand_over:
  %result = call ptr @PyObject_Vectorcall(ptr %on_refusal, ptr %objects, i64 %given, ptr %keywords)
  ret ptr %result

no_memory:
  call ptr @PyErr_NoMemory()
  br label %raise

raise:
  ret ptr null
}

; Takes three integers, for a call that Python has checked: the address of its %Argument records,
; and that of a workspace, or 0, with its size. `self` is as above.
define ptr @te_call_packed(ptr %self, ptr %objects, i64 %given, ptr %keywords) nounwind {
start:
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %descriptor = call ptr @PyLong_AsVoidPtr(ptr %address)
  %frame = call ptr @take_frame(ptr %descriptor)
  %has_frame = icmp ne ptr %frame, null
  br i1 %has_frame, label %fill, label %no_memory

no_memory:
  %null = call ptr @PyErr_NoMemory()
  ret ptr %null

fill:
  %numbers = load [3 x ptr], ptr %objects
  %first = extractvalue [3 x ptr] %numbers, 0
  %second = extractvalue [3 x ptr] %numbers, 1
  %third = extractvalue [3 x ptr] %numbers, 2
  %packed = call ptr @PyLong_AsVoidPtr(ptr %first)
  %workspace = call ptr @PyLong_AsVoidPtr(ptr %second)
  %workspace_bytes = call ptr @PyLong_AsVoidPtr(ptr %third)
  %count.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 1
  %count = load i64, ptr %count.at
  %bytes = mul i64 %count, 16
  %arguments.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %arguments = load ptr, ptr %arguments.at
  call ptr @memcpy(ptr %arguments, ptr %packed, i64 %bytes)
  %is_lent = icmp ne ptr %workspace, null
  br i1 %is_lent, label %lend, label %own

lend:
  %memory.at = getelementptr %Context, ptr %frame, i32 0, i32 3
  %size.at = getelementptr %Context, ptr %frame, i32 0, i32 4
  %kept = load [2 x i64], ptr %memory.at
  store ptr %workspace, ptr %memory.at
  store ptr %workspace_bytes, ptr %size.at
  %lent_status = call i32 @run_kernel(ptr %descriptor, ptr %frame, i1 true)
  store [2 x i64] %kept, ptr %memory.at
  br label %finish

own:
  %own_status = call i32 @run_kernel(ptr %descriptor, ptr %frame, i1 false)
  br label %finish

finish:
  %status = phi i32 [%lent_status, %lend], [%own_status, %own]
  %finished = call ptr @finish(ptr %self, ptr %descriptor, ptr %frame, i32 %status)
  ret ptr %finished
}

; Gives the frame back, and returns the result of the call.
define internal ptr @finish(ptr %self, ptr %descriptor, ptr %frame, i32 %status) nounwind {
start:
  %raised.at = getelementptr %Frame, ptr %frame, i32 0, i32 1, i32 2
  %raised_type = load ptr, ptr %raised.at
  %has_raised = icmp ne ptr %raised_type, null
  br i1 %has_raised, label %interrupted, label %finished

interrupted:
  %raised = load [3 x ptr], ptr %raised.at
  %raised_value = extractvalue [3 x ptr] %raised, 1
  %traceback = extractvalue [3 x ptr] %raised, 2
  %python.at = getelementptr %Frame, ptr %frame, i32 0, i32 1
  store %Python zeroinitializer, ptr %python.at
  call void @return_frame(ptr %descriptor, ptr %frame)
  call void @PyErr_Restore(ptr %raised_type, ptr %raised_value, ptr %traceback)
  ret ptr null

finished:
  %is_ok = icmp eq i32 %status, 0
  br i1 %is_ok, label %succeed, label %report

succeed:
  call void @return_frame(ptr %descriptor, ptr %frame)
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct

report:
  %details.at = getelementptr %Context, ptr %frame, i32 0, i32 7
  %details = load [4 x i64], ptr %details.at
  %first = extractvalue [4 x i64] %details, 0
  %second = extractvalue [4 x i64] %details, 1
  %third = extractvalue [4 x i64] %details, 2
  %fourth = extractvalue [4 x i64] %details, 3
  %ticket.at = getelementptr %Frame, ptr %frame, i32 0, i32 1
  %ticket = load i64, ptr %ticket.at
  store i64 0, ptr %ticket.at
  call void @return_frame(ptr %descriptor, ptr %frame)
  %on_failure = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %reported = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
      ptr %on_failure, ptr @failure_format,
      i32 %status, i64 %first, i64 %second, i64 %third, i64 %fourth, i64 %ticket)
  ret ptr %reported
}

; Runs the kernel, with as much workspace as it asks for. The result is NEEDS_WORKSPACE only if
; that much cannot be had, or is not for the frame to allocate.
define internal i32 @run_kernel(ptr %descriptor, ptr %frame, i1 %is_lent) nounwind {
start:
  %thread = call ptr @PyEval_SaveThread()
  %device.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 14
  %device = load i32, ptr %device.at
  %is_on_cpu = icmp eq i32 %device, 1
  %may_grow = select i1 %is_lent, i1 false, i1 %is_on_cpu
  %kernel = load ptr, ptr %descriptor
  %arguments.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %arguments = load ptr, ptr %arguments.at
  %setting.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 6
  %setting = load ptr, ptr %setting.at
  %threads = load atomic i64, ptr %setting monotonic, align 8
  %threads.at = getelementptr %Context, ptr %frame, i32 0, i32 2
  store i64 %threads, ptr %threads.at
  %descriptor.at = getelementptr %Frame, ptr %frame, i32 0, i32 1, i32 1
  store ptr %descriptor, ptr %descriptor.at
  br label %attempt

attempt:
  %status.at = getelementptr %Context, ptr %frame, i32 0, i32 6
  store i64 0, ptr %status.at
  %asked.at = getelementptr %Context, ptr %frame, i32 0, i32 7, i32 3  ; see poll.ll
  store i64 0, ptr %asked.at
  %status = call i32 %kernel(ptr %arguments, ptr %frame)
  %needs_workspace = icmp eq i32 %status, 1
  %grows = and i1 %needs_workspace, %may_grow
  br i1 %grows, label %grow, label %done

grow:
  %has_grown = call i1 @grow_workspace(ptr %frame)
  br i1 %has_grown, label %attempt, label %done

done:
  call void @PyEval_RestoreThread(ptr %thread)
  ret i32 %status
}

; The context's callback. A poll runs the signal handlers that are due, if this thread may.
define internal i32 @call_python(ptr %frame, i64 %index, ptr %arguments) nounwind {
start:
  %descriptor.at = getelementptr %Frame, ptr %frame, i32 0, i32 1, i32 1
  %descriptor = load ptr, ptr %descriptor.at
  %is_poll = icmp slt i64 %index, 0
  br i1 %is_poll, label %poll, label %forward

forward:
  %callback.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 7
  %callback = load ptr, ptr %callback.at
  %status = call i32 %callback(ptr %frame, i64 %index, ptr %arguments)
  ret i32 %status

poll:
  %main.at.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 13
  %main.at = load ptr, ptr %main.at.at
  %main = load i64, ptr %main.at
  %self = call i64 @PyThread_get_thread_ident()
  %is_main = icmp eq i64 %self, %main
  br i1 %is_main, label %check, label %go_on

go_on:
  ret i32 0

check:  ; a kernel that does not poll may have missed the first answer
  %type.at = getelementptr %Frame, ptr %frame, i32 0, i32 1, i32 2, i32 0
  %earlier = load ptr, ptr %type.at
  %has_earlier = icmp ne ptr %earlier, null
  br i1 %has_earlier, label %stop, label %handle

stop:
  ret i32 1

handle:
  %state = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  %has_raised = icmp ne i32 %outcome, 0
  br i1 %has_raised, label %keep, label %release

keep:
  %value.at = getelementptr %Frame, ptr %frame, i32 0, i32 1, i32 2, i32 1
  %traceback.at = getelementptr %Frame, ptr %frame, i32 0, i32 1, i32 2, i32 2
  call void @PyErr_Fetch(ptr %type.at, ptr %value.at, ptr %traceback.at)
  br label %release

release:
  call void @PyGILState_Release(i32 %state)
  ret i32 %outcome
}
