; Checks where the elements of each argument lie. Part of entry.ll.
;
; It accepts only what is quick to tell. calls/layouts.py decides the rest.

declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.abs.i64(i64, i1)
declare i32 @memcmp(ptr, ptr, i64)

; Fills in the argument, and the span of its buffer, if the parameter allows for this view.
define internal i1 @take_layout(
    ptr %parameter, ptr %view, ptr %buffer, ptr %argument, ptr %layouts) nounwind {
start:
  %wanted = load %Parameter, ptr %parameter
  %kind = extractvalue %Parameter %wanted, 0
  %rank = extractvalue %Parameter %wanted, 1
  %itemsize = extractvalue %Parameter %wanted, 2
  %alignment = extractvalue %Parameter %wanted, 7
  %place = extractvalue %Parameter %wanted, 8
  %fields = load %View, ptr %view
  %data = extractvalue %View %fields, 0
  %shape = extractvalue %View %fields, 1
  %strides = extractvalue %View %fields, 2
  %unit = extractvalue %View %fields, 3
  %may_be_strided = icmp sge i64 %place, 0
  %layout = getelementptr i64, ptr %layouts, i64 %place
  %has_strides = icmp ne ptr %strides, null
  %is_input = icmp ne i64 %kind, 1
  br label %each_axis

each_axis:  ; from the last one, where the bytes so far are the stride of a dense array
  %axes_left = phi i64 [%rank, %start], [%axis, %advance]
  %dense = phi i64 [%itemsize, %start], [%more_dense, %advance]
  %low = phi i64 [0, %start], [%lower, %advance]
  %high = phi i64 [%itemsize, %start], [%higher, %advance]
  %fits = phi i1 [true, %start], [%still_fits, %advance]
  %has_axis = icmp sgt i64 %axes_left, 0
  br i1 %has_axis, label %measure, label %finish

measure:
  %axis = sub i64 %axes_left, 1
  %size.at = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size.at
  %has_steps = icmp sgt i64 %size, 1
  %stride_matters = and i1 %has_strides, %has_steps
  br i1 %stride_matters, label %read_stride, label %judge

read_stride:
  %units.at = getelementptr i64, ptr %strides, i64 %axis
  %units = load i64, ptr %units.at
  %given = mul i64 %units, %unit
  br label %judge

judge:
  %stride = phi i64 [%dense, %measure], [%given, %read_stride]
  %is_dense = icmp eq i64 %stride, %dense
  br i1 %may_be_strided, label %strided, label %advance

strided:
  %elements = sdiv i64 %stride, %itemsize
  %rest = srem i64 %stride, %itemsize
  %own_size.at = getelementptr i64, ptr %layout, i64 %axis
  %own_stride.at = getelementptr i64, ptr %own_size.at, i64 %rank
  store i64 %size, ptr %own_size.at
  store i64 %elements, ptr %own_stride.at
  %is_whole = icmp eq i64 %rest, 0
  ; No two elements of an output may be one, which holds if it steps over all the later axes.
  %distance = call i64 @llvm.abs.i64(i64 %stride, i1 false)
  %span = sub i64 %high, %low
  %steps_over = icmp sge i64 %distance, %span
  %is_apart = select i1 %has_steps, i1 %steps_over, i1 true
  %is_distinct = or i1 %is_input, %is_apart
  %is_regular = and i1 %is_whole, %is_distinct
  %is_last = icmp eq i64 %axes_left, %rank
  %is_allowed = select i1 %is_last, i1 %is_dense, i1 %is_regular
  br label %advance

advance:
  %axis_fits = phi i1 [%is_dense, %judge], [%is_allowed, %strided]
  %still_fits = and i1 %fits, %axis_fits
  %last = sub i64 %size, 1
  %reach = mul i64 %last, %stride
  %down = call i64 @llvm.smin.i64(i64 %reach, i64 0)
  %up = call i64 @llvm.smax.i64(i64 %reach, i64 0)
  %lower = add i64 %low, %down
  %higher = add i64 %high, %up
  %more_dense = mul i64 %dense, %size
  br label %each_axis

finish:
  %passed_shape = select i1 %may_be_strided, ptr %layout, ptr %shape
  %shape.at = getelementptr %Argument, ptr %argument, i32 0, i32 1
  store ptr %data, ptr %argument
  store ptr %passed_shape, ptr %shape.at
  %address = ptrtoint ptr %data to i64
  %is_empty = icmp eq i64 %dense, 0
  %begin = add i64 %address, %low
  %beyond = add i64 %address, %high
  %end = select i1 %is_empty, i64 %begin, i64 %beyond
  %begin.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 11
  %end.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 12
  store i64 %begin, ptr %begin.at
  store i64 %end, ptr %end.at
  %mask = sub i64 %alignment, 1
  %misalignment = and i64 %address, %mask
  %is_aligned = icmp eq i64 %misalignment, 0
  %exists = icmp ne i64 %address, 0
  %is_placed = and i1 %is_aligned, %exists
  %is_usable = and i1 %is_placed, %fits
  %is_fine = or i1 %is_usable, %is_empty
  ret i1 %is_fine
}

; Whether an output's span meets that of another argument, or is not that of its alias.
define internal i1 @any_overlap(ptr %descriptor, ptr %frame, i64 %count) nounwind {
start:
  %parameters.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 2
  %parameters = load ptr, ptr %parameters.at
  br label %each

each:
  %index = phi i64 [0, %start], [%next, %classify], [%next, %each_other]
  %next = add i64 %index, 1
  %has_more = icmp ult i64 %index, %count
  br i1 %has_more, label %classify, label %disjoint

classify:
  %parameter = getelementptr %Parameter, ptr %parameters, i64 %index
  %kind = load i64, ptr %parameter
  %is_output = icmp eq i64 %kind, 1
  br i1 %is_output, label %output, label %each

output:
  %begin.at = getelementptr %Frame, ptr %frame, i32 0, i32 3, i64 %index, i32 11
  %end.at = getelementptr %Frame, ptr %frame, i32 0, i32 3, i64 %index, i32 12
  %begin = load i64, ptr %begin.at
  %end = load i64, ptr %end.at
  br label %each_other

each_other:
  %other = phi i64 [0, %output], [%next_other, %compare], [%next_other, %alias]
  %next_other = add i64 %other, 1
  %has_other = icmp ult i64 %other, %count
  br i1 %has_other, label %classify_other, label %each

classify_other:
  %alias.at = getelementptr %Parameter, ptr %parameters, i64 %other, i32 9
  %aliased = load i64, ptr %alias.at
  %is_alias = icmp eq i64 %aliased, %index
  br i1 %is_alias, label %alias, label %compare

alias:
  %is_same = call i1 @is_same_array(ptr %frame, ptr %parameter, i64 %index, i64 %other)
  br i1 %is_same, label %each_other, label %overlap

compare:
  %other_begin.at = getelementptr %Frame, ptr %frame, i32 0, i32 3, i64 %other, i32 11
  %other_end.at = getelementptr %Frame, ptr %frame, i32 0, i32 3, i64 %other, i32 12
  %other_begin = load i64, ptr %other_begin.at
  %other_end = load i64, ptr %other_end.at
  %common_begin = call i64 @llvm.umax.i64(i64 %begin, i64 %other_begin)
  %common_end = call i64 @llvm.umin.i64(i64 %end, i64 %other_end)
  %has_common = icmp ult i64 %common_begin, %common_end
  %is_another = icmp ne i64 %other, %index
  %overlaps = and i1 %has_common, %is_another
  br i1 %overlaps, label %overlap, label %each_other

overlap:
  ret i1 true

disjoint:
  ret i1 false
}

; Both have the rank of `parameter`, and both or neither may be strided.
define internal i1 @is_same_array(ptr %frame, ptr %parameter, i64 %one, i64 %other) nounwind {
  %arguments.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %arguments = load ptr, ptr %arguments.at
  %first.at = getelementptr %Argument, ptr %arguments, i64 %one
  %second.at = getelementptr %Argument, ptr %arguments, i64 %other
  %first = load %Argument, ptr %first.at
  %second = load %Argument, ptr %second.at
  %first_data = extractvalue %Argument %first, 0
  %second_data = extractvalue %Argument %second, 0
  %first_layout = extractvalue %Argument %first, 1
  %second_layout = extractvalue %Argument %second, 1
  %wanted = load %Parameter, ptr %parameter
  %rank = extractvalue %Parameter %wanted, 1
  %place = extractvalue %Parameter %wanted, 8
  %has_strides = icmp sge i64 %place, 0
  %bytes_per_axis = select i1 %has_strides, i64 16, i64 8
  %bytes = mul i64 %rank, %bytes_per_axis
  %difference = call i32 @memcmp(ptr %first_layout, ptr %second_layout, i64 %bytes)
  %has_same_layout = icmp eq i32 %difference, 0
  %has_same_data = icmp eq ptr %first_data, %second_data
  %is_same = and i1 %has_same_layout, %has_same_data
  ret i1 %is_same
}
