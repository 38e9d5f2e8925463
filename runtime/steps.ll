; The kernel that a composition is: it checks the sizes, and calls the steps that a table lists.
;
; codegen/llvm/composition.py supplies the tables, the counts and the entry point. The first two
; constants are empty, unless composition.py passes a workspace or a clock in their place.

%Size = type {
  i64,        ; 0 an argument
  i64,        ; 1 one of its axes
  i64         ; 2 the size that it must have
}

%Step = type {
  ptr,        ; 0 the kernel
  i64,        ; 1 the first of its @operands
  i64,        ; 2 how many it has
  i64,        ; 3 the number of its first failure among those of all steps
  i64         ; 4 and of its first callback
}

%Operand = type {
  i64,        ; 0 where the data is: an argument's position, -1 for the arena or -2 for @words
  i64,        ; 1 its offset there, in bytes
  i64         ; 2 the index of its shape in @words
}

; What a step takes for its context.
%Inner = type {
  %Context,   ; 0
  ptr,        ; 1 the context of the composition
  i64         ; 2 the number of the step's first callback
}

declare i32 @clock_gettime(i32, ptr)

define internal i32 @run_composition(ptr %arguments, ptr %context) nounwind {
start:
  %is_right = call i1 @check_sizes(ptr %arguments, ptr %context)
  br i1 %is_right, label %choose, label %wrong_shape

wrong_shape:
  ret i32 2

choose:
  %threads.at = getelementptr %Context, ptr %context, i32 0, i32 2
  %threads = load i64, ptr %threads.at
  %fixed = load i64, ptr @fixed_bytes
  %each = load i64, ptr @bytes_per_thread
  %private = mul i64 %each, %threads
  %needed = add i64 %fixed, %private
  %count = load i64, ptr @argument_count
  %lent = getelementptr %Argument, ptr %arguments, i64 %count
  %lent_data = load ptr, ptr %lent
  %lent_bytes = call i64 @length(ptr %lent)
  %own_data.at = getelementptr %Context, ptr %context, i32 0, i32 3
  %own_data = load ptr, ptr %own_data.at
  %own_bytes.at = getelementptr %Context, ptr %context, i32 0, i32 4
  %own_bytes = load i64, ptr %own_bytes.at
  %is_lent = icmp sge i64 %lent_bytes, %needed
  %arena = select i1 %is_lent, ptr %lent_data, ptr %own_data
  %bytes = select i1 %is_lent, i64 %lent_bytes, i64 %own_bytes
  %is_enough = icmp sge i64 %bytes, %needed
  br i1 %is_enough, label %run, label %needs_workspace

needs_workspace:
  %details.at = getelementptr %Context, ptr %context, i32 0, i32 7
  store i64 %needed, ptr %details.at
  ret i32 1

run:
  %clock = getelementptr %Argument, ptr %lent, i64 1
  %status = call i32 @run_steps(ptr %arguments, ptr %context, ptr %arena, i64 %bytes, ptr %clock)
  ret i32 %status
}

define internal i1 @check_sizes(ptr %arguments, ptr %context) nounwind {
start:
  %count = load i64, ptr @size_count
  br label %each

each:
  %index = phi i64 [0, %start], [%next, %compare]
  %has_more = icmp ult i64 %index, %count
  br i1 %has_more, label %compare, label %right

compare:
  %size.at = getelementptr %Size, ptr @sizes, i64 %index
  %size = load %Size, ptr %size.at
  %position = extractvalue %Size %size, 0
  %axis = extractvalue %Size %size, 1
  %expected = extractvalue %Size %size, 2
  %shape.at = getelementptr %Argument, ptr %arguments, i64 %position, i32 1
  %shape = load ptr, ptr %shape.at
  %actual.at = getelementptr i64, ptr %shape, i64 %axis
  %actual = load i64, ptr %actual.at
  %next = add i64 %index, 1
  %is_same = icmp eq i64 %actual, %expected
  br i1 %is_same, label %each, label %wrong

wrong:
  %details.at = getelementptr %Context, ptr %context, i32 0, i32 7
  store %Size %size, ptr %details.at
  ret i1 false

right:
  ret i1 true
}

; The steps take turns with what follows the arena, as the workspace of their own.
define internal i32 @run_steps(
    ptr %arguments, ptr %context, ptr %arena, i64 %bytes, ptr %clock) nounwind {
start:
  %room = load i64, ptr @most_operands
  %passed = alloca %Argument, i64 %room
  %inner = alloca %Inner
  %copy = load %Context, ptr %context
  %arena_bytes = load i64, ptr @arena_bytes
  %rest = getelementptr i8, ptr %arena, i64 %arena_bytes
  %rest_bytes = sub i64 %bytes, %arena_bytes
  %with_workspace = insertvalue %Context %copy, ptr %rest, 3
  %with_size = insertvalue %Context %with_workspace, i64 %rest_bytes, 4
  %callback = extractvalue %Context %copy, 5
  %has_callback = icmp ne ptr %callback, null
  %forward = select i1 %has_callback, ptr @forward_callback, ptr null
  %with_callback = insertvalue %Context %with_size, ptr %forward, 5
  store %Context %with_callback, ptr %inner
  %outer.at = getelementptr %Inner, ptr %inner, i32 0, i32 1
  store ptr %context, ptr %outer.at
  %first_callback.at = getelementptr %Inner, ptr %inner, i32 0, i32 2
  %count = load i64, ptr @step_count
  br label %each

each:
  %index = phi i64 [0, %start], [%next, %call]
  call void @stamp(ptr %clock, i64 %index)
  %has_more = icmp ult i64 %index, %count
  br i1 %has_more, label %call, label %done

call:
  %step.at = getelementptr %Step, ptr @steps, i64 %index
  %step = load %Step, ptr %step.at
  %kernel = extractvalue %Step %step, 0
  %first = extractvalue %Step %step, 1
  %operand_count = extractvalue %Step %step, 2
  %first_callback = extractvalue %Step %step, 4
  store i64 %first_callback, ptr %first_callback.at
  call void @gather(ptr %passed, i64 %first, i64 %operand_count, ptr %arguments, ptr %arena)
  %status = call i32 %kernel(ptr %passed, ptr %inner)
  %next = add i64 %index, 1
  %is_ok = icmp eq i32 %status, 0
  br i1 %is_ok, label %each, label %fail

fail:
  %from = getelementptr %Context, ptr %inner, i32 0, i32 7
  %to = getelementptr %Context, ptr %context, i32 0, i32 7
  %details = load [4 x i64], ptr %from
  store [4 x i64] %details, ptr %to
  %first_failure = extractvalue %Step %step, 3
  %shift = trunc i64 %first_failure to i32
  %shifted = add i32 %status, %shift
  %is_check = icmp sge i32 %status, 4
  %reported = select i1 %is_check, i32 %shifted, i32 %status
  ret i32 %reported

done:
  ret i32 0
}

; Writes the %Argument records of one step.
define internal void @gather(
    ptr %passed, i64 %first, i64 %count, ptr %arguments, ptr %arena) nounwind {
start:
  %operands = getelementptr %Operand, ptr @operands, i64 %first
  br label %each

each:
  %index = phi i64 [0, %start], [%next, %write]
  %has_more = icmp ult i64 %index, %count
  br i1 %has_more, label %write, label %done

write:
  %operand.at = getelementptr %Operand, ptr %operands, i64 %index
  %operand = load %Operand, ptr %operand.at
  %source = extractvalue %Operand %operand, 0
  %offset = extractvalue %Operand %operand, 1
  %shape_index = extractvalue %Operand %operand, 2
  %is_argument = icmp sge i64 %source, 0
  %position = select i1 %is_argument, i64 %source, i64 0  ; there is always one to load
  %given.at = getelementptr %Argument, ptr %arguments, i64 %position
  %given = load ptr, ptr %given.at
  %is_intermediate = icmp eq i64 %source, -1
  %other = select i1 %is_intermediate, ptr %arena, ptr @words
  %base = select i1 %is_argument, ptr %given, ptr %other
  %data = getelementptr i8, ptr %base, i64 %offset
  %shape = getelementptr i64, ptr @words, i64 %shape_index
  %data.at = getelementptr %Argument, ptr %passed, i64 %index, i32 0
  %shape.at = getelementptr %Argument, ptr %passed, i64 %index, i32 1
  store ptr %data, ptr %data.at
  store ptr %shape, ptr %shape.at
  %next = add i64 %index, 1
  br label %each

done:
  ret void
}

define internal i32 @forward_callback(ptr %inner, i64 %index, ptr %arguments) nounwind {
  %outer.at = getelementptr %Inner, ptr %inner, i32 0, i32 1
  %outer = load ptr, ptr %outer.at
  %first.at = getelementptr %Inner, ptr %inner, i32 0, i32 2
  %first = load i64, ptr %first.at
  %shifted = add i64 %first, %index
  %is_poll = icmp slt i64 %index, 0
  %number = select i1 %is_poll, i64 %index, i64 %shifted
  %callback.at = getelementptr %Context, ptr %outer, i32 0, i32 5
  %callback = load ptr, ptr %callback.at
  %status = call i32 %callback(ptr %outer, i64 %number, ptr %arguments)
  ret i32 %status
}

; Writes a timespec to a row of the clock, if it has that many.
define internal void @stamp(ptr %clock, i64 %row) nounwind {
start:
  %rows = call i64 @length(ptr %clock)
  %has_row = icmp ult i64 %row, %rows
  br i1 %has_row, label %write, label %done

write:
  %data = load ptr, ptr %clock
  %place = getelementptr [2 x i64], ptr %data, i64 %row
  %kind = load i32, ptr @monotonic_clock
  call i32 @clock_gettime(i32 %kind, ptr %place)
  br label %done

done:
  ret void
}

; The size of an argument's first axis.
define internal i64 @length(ptr %argument) nounwind {
  %shape.at = getelementptr %Argument, ptr %argument, i32 0, i32 1
  %shape = load ptr, ptr %shape.at
  %length = load i64, ptr %shape
  ret i64 %length
}
