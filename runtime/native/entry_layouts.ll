; Checks where the elements of each argument lie. Part of entry.ll.
;
; It accepts only what is quick to tell. calls/layouts.py decides the rest.

declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.abs.i64(i64, i1)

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

; Whether an output's span meets that of another argument, or its alias is no corner of it.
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
  %is_corner = call i1 @is_corner(ptr %frame, ptr %parameter, i64 %index, i64 %other)
  br i1 %is_corner, label %each_other, label %overlap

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

; Whether each element of `part` is the one with the same indices in `whole`. Both have the rank
; of `parameter`, and both or neither may be strided.
define internal i1 @is_corner(ptr %frame, ptr %parameter, i64 %whole, i64 %part) nounwind {
start:
  %arguments.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %arguments = load ptr, ptr %arguments.at
  %outer.at = getelementptr %Argument, ptr %arguments, i64 %whole
  %inner.at = getelementptr %Argument, ptr %arguments, i64 %part
  %outer = load %Argument, ptr %outer.at
  %inner = load %Argument, ptr %inner.at
  %outer_data = extractvalue %Argument %outer, 0
  %inner_data = extractvalue %Argument %inner, 0
  %outer_layout = extractvalue %Argument %outer, 1
  %inner_layout = extractvalue %Argument %inner, 1
  %wanted = load %Parameter, ptr %parameter
  %rank = extractvalue %Parameter %wanted, 1
  %place = extractvalue %Parameter %wanted, 8
  %has_strides = icmp sge i64 %place, 0
  %has_same_data = icmp eq ptr %outer_data, %inner_data
  br label %each_axis

each_axis:  ; from the last one, with the strides of dense arrays
  %axes_left = phi i64 [%rank, %start], [%axis, %compare]
  %outer_dense = phi i64 [1, %start], [%outer_next, %compare]
  %inner_dense = phi i64 [1, %start], [%inner_next, %compare]
  %fits = phi i1 [%has_same_data, %start], [%axis_fits, %compare]
  %has_axis = icmp sgt i64 %axes_left, 0
  %goes_on = and i1 %fits, %has_axis
  br i1 %goes_on, label %measure, label %finish

measure:
  %axis = sub i64 %axes_left, 1
  %most.at = getelementptr i64, ptr %outer_layout, i64 %axis
  %size.at = getelementptr i64, ptr %inner_layout, i64 %axis
  %most = load i64, ptr %most.at
  %size = load i64, ptr %size.at
  br i1 %has_strides, label %read_strides, label %compare

read_strides:
  %outer_given.at = getelementptr i64, ptr %most.at, i64 %rank
  %inner_given.at = getelementptr i64, ptr %size.at, i64 %rank
  %outer_given = load i64, ptr %outer_given.at
  %inner_given = load i64, ptr %inner_given.at
  br label %compare

compare:
  %outer_stride = phi i64 [%outer_dense, %measure], [%outer_given, %read_strides]
  %inner_stride = phi i64 [%inner_dense, %measure], [%inner_given, %read_strides]
  %is_inside = icmp sle i64 %size, %most
  %has_no_steps = icmp sle i64 %size, 1
  %has_same_stride = icmp eq i64 %outer_stride, %inner_stride
  %steps_alike = or i1 %has_no_steps, %has_same_stride
  %axis_fits = and i1 %is_inside, %steps_alike
  %outer_next = mul i64 %outer_dense, %most
  %inner_next = mul i64 %inner_dense, %size
  br label %each_axis

finish:
  ret i1 %fits
}
