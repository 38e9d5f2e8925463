; Reads the arguments of a call into its frame. Part of entry.ll.
;
; Each reader describes the object in a %View and returns whether it accepts it.
; Whatever it accepts, values.py must accept too.

@PyLong_Type = external global i8
@PyBool_Type = external global i8
@PyFloat_Type = external global i8

declare i32 @PyObject_GetBuffer(ptr, ptr, i32)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare i32 @PyObject_CheckBuffer(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare double @PyFloat_AsDouble(ptr)
declare void @PyErr_Clear()
declare void @Py_DecRef(ptr)
declare float @llvm.fabs.f32(float)

%View = type {
  ptr,        ; 0 data
  ptr,        ; 1 shape
  ptr,        ; 2 strides, or null if it is dense
  i64         ; 3 the bytes in one unit of a stride
}

define internal i1 @read_arguments(ptr %descriptor, ptr %frame, ptr %objects, i64 %count) nounwind {
start:
  %view = alloca %View
  %parameters.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 2
  %parameters = load ptr, ptr %parameters.at
  %constant_count.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 3
  %constant_count = load i64, ptr %constant_count.at
  %arguments.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %arguments = load ptr, ptr %arguments.at
  %total = add i64 %count, %constant_count
  %layouts = getelementptr %Argument, ptr %arguments, i64 %total
  br label %each

each:
  %index = phi i64 [0, %start], [%next, %check]
  %has_more = icmp ult i64 %index, %count
  br i1 %has_more, label %read, label %accept

read:
  %object.at = getelementptr ptr, ptr %objects, i64 %index
  %object = load ptr, ptr %object.at
  %parameter = getelementptr %Parameter, ptr %parameters, i64 %index
  %buffer = getelementptr %Frame, ptr %frame, i32 0, i32 3, i64 %index
  %is_read = call i1 @read_argument(
      ptr %descriptor, ptr %parameter, ptr %object, ptr %buffer, ptr %view)
  br i1 %is_read, label %check, label %refuse

check:
  %argument = getelementptr %Argument, ptr %arguments, i64 %index
  %fits = call i1 @take_layout(ptr %parameter, ptr %view, ptr %buffer, ptr %argument, ptr %layouts)
  %next = add i64 %index, 1
  br i1 %fits, label %each, label %refuse

accept:
  ret i1 true

refuse:
  ret i1 false
}

; Chooses the reader by the object's exact type.
define internal i1 @read_argument(
    ptr %descriptor, ptr %parameter, ptr %object, ptr %buffer, ptr %view) nounwind {
start:
  %device.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 14
  %device = load i32, ptr %device.at
  %is_on_cpu = icmp eq i32 %device, 1
  %type_offset = load i32, ptr @type_offset
  %type.at = getelementptr i8, ptr %object, i32 %type_offset
  %type = load ptr, ptr %type.at
  %kind = load i64, ptr %parameter
  %is_scalar = icmp uge i64 %kind, 2
  br i1 %is_scalar, label %maybe_integer, label %maybe_ndarray

maybe_integer:
  %is_int = icmp eq ptr %type, @PyLong_Type
  %is_bool = icmp eq ptr %type, @PyBool_Type
  %is_integer = or i1 %is_int, %is_bool
  %wants_integer = icmp eq i64 %kind, 2
  br i1 %wants_integer, label %integer_wanted, label %float_wanted

integer_wanted:
  br i1 %is_integer, label %integer, label %other

float_wanted:
  %is_float = icmp eq ptr %type, @PyFloat_Type
  %is_real = or i1 %is_float, %is_integer
  %wants_float = icmp ule i64 %kind, 4
  %is_convertible = and i1 %is_real, %wants_float
  br i1 %is_convertible, label %float, label %other

integer:
  %is_integer_read = call i1 @read_integer(ptr %parameter, ptr %object, ptr %buffer, ptr %view)
  ret i1 %is_integer_read

float:
  %is_float_read = call i1 @read_float(i64 %kind, ptr %object, ptr %buffer, ptr %view)
  ret i1 %is_float_read

maybe_ndarray:
  %ndarray_type.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 8
  %ndarray_type = load ptr, ptr %ndarray_type.at
  %is_ndarray = icmp eq ptr %type, %ndarray_type
  br i1 %is_ndarray, label %ndarray, label %other

ndarray:
  %name.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 9
  %name = load ptr, ptr %name.at
  %storage = call ptr @PyObject_GetAttr(ptr %object, ptr %name)
  %has_storage = icmp ne ptr %storage, null
  br i1 %has_storage, label %unwrapped, label %broken

unwrapped:
  br i1 %is_on_cpu, label %host_array, label %device_array

device_array:
  %owner.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 1
  store ptr %storage, ptr %owner.at
  %is_record_read = call i1 @read_record(ptr %descriptor, ptr %parameter, ptr %storage, ptr %view)
  ret i1 %is_record_read

host_array:
  %is_storage_read = call i1 @read_buffer(ptr %parameter, ptr %storage, ptr %buffer, ptr %view)
  call void @Py_DecRef(ptr %storage)
  ret i1 %is_storage_read

broken:
  call void @PyErr_Clear()
  ret i1 false

other:
  %buffer_flag = call i32 @PyObject_CheckBuffer(ptr %object)
  %has_buffer = icmp ne i32 %buffer_flag, 0
  %may_be_on_host = or i1 %is_on_cpu, %is_scalar
  %is_usable = and i1 %has_buffer, %may_be_on_host
  br i1 %is_usable, label %exported, label %capsule

capsule:
  %is_capsule_read = call i1 @read_capsule(
      ptr %descriptor, ptr %parameter, ptr %object, ptr %buffer, ptr %view)
  ret i1 %is_capsule_read

exported:  ; NumPy's scalars come this way too, as buffers of rank 0
  %is_read = call i1 @read_buffer(ptr %parameter, ptr %object, ptr %buffer, ptr %view)
  ret i1 %is_read
}

define internal i1 @read_buffer(ptr %parameter, ptr %object, ptr %buffer, ptr %view) nounwind {
start:
  %error = call i32 @PyObject_GetBuffer(ptr %object, ptr %buffer, i32 28)  ; strides and format
  %is_exported = icmp eq i32 %error, 0
  br i1 %is_exported, label %check_layout, label %not_exported

not_exported:
  %owner.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 1
  store ptr null, ptr %owner.at
  call void @PyErr_Clear()
  ret i1 false

check_layout:
  %data = load ptr, ptr %buffer
  %shape.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 7
  %shape = load ptr, ptr %shape.at
  %strides.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 8
  %strides = load ptr, ptr %strides.at
  call void @describe_view(ptr %view, ptr %data, ptr %shape, ptr %strides, i64 1)
  %ndim.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 5
  %ndim = load i32, ptr %ndim.at
  %actual_rank = sext i32 %ndim to i64
  %rank.at = getelementptr %Parameter, ptr %parameter, i32 0, i32 1
  %rank = load i64, ptr %rank.at
  %has_rank = icmp eq i64 %actual_rank, %rank
  %readonly.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 4
  %readonly = load i32, ptr %readonly.at
  %is_writable = icmp eq i32 %readonly, 0
  %kind = load i64, ptr %parameter
  %is_only_read = icmp ne i64 %kind, 1
  %has_access = or i1 %is_writable, %is_only_read
  %format.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 6
  %format = load ptr, ptr %format.at
  %has_format = icmp ne ptr %format, null
  %is_usable = and i1 %has_rank, %has_access
  %is_comparable = and i1 %is_usable, %has_format
  br i1 %is_comparable, label %check_dtype, label %refuse

check_dtype:  ; another byte order starts with a prefix, so it fails here
  %letter = load i8, ptr %format
  %usual.at = getelementptr %Parameter, ptr %parameter, i32 0, i32 5, i32 0
  %other.at = getelementptr %Parameter, ptr %parameter, i32 0, i32 5, i32 1
  %usual = load i8, ptr %usual.at
  %other = load i8, ptr %other.at
  %is_usual = icmp eq i8 %letter, %usual
  %is_other = icmp eq i8 %letter, %other
  %has_letter = or i1 %is_usual, %is_other
  br i1 %has_letter, label %check_end, label %refuse

check_end:
  %rest.at = getelementptr i8, ptr %format, i64 1
  %rest = load i8, ptr %rest.at
  %is_alone = icmp eq i8 %rest, 0
  ret i1 %is_alone

refuse:
  ret i1 false
}

define internal void @describe_view(
    ptr %view, ptr %data, ptr %shape, ptr %strides, i64 %unit) nounwind {
  %with_data = insertvalue %View poison, ptr %data, 0
  %with_shape = insertvalue %View %with_data, ptr %shape, 1
  %with_strides = insertvalue %View %with_shape, ptr %strides, 2
  %whole = insertvalue %View %with_strides, i64 %unit, 3
  store %View %whole, ptr %view
  ret void
}

; Points the view at a word of the buffer, in which a scalar can be stored, and returns that.
define internal ptr @scalar_place(ptr %buffer, ptr %view) nounwind {
  %place = getelementptr %Buffer, ptr %buffer, i32 0, i32 3
  call void @describe_view(ptr %view, ptr %place, ptr null, ptr null, i64 1)
  ret ptr %place
}

define internal i1 @read_integer(ptr %parameter, ptr %object, ptr %buffer, ptr %view) nounwind {
  %overflow.at = alloca i32
  %value = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow.at)
  %place = call ptr @scalar_place(ptr %buffer, ptr %view)
  store i64 %value, ptr %place  ; little-endian, so a narrower integer is at the same address
  %overflow = load i32, ptr %overflow.at
  %least.at = getelementptr %Parameter, ptr %parameter, i32 0, i32 3
  %greatest.at = getelementptr %Parameter, ptr %parameter, i32 0, i32 4
  %least = load i64, ptr %least.at
  %greatest = load i64, ptr %greatest.at
  %is_exact = icmp eq i32 %overflow, 0
  %is_high_enough = icmp sge i64 %value, %least
  %is_low_enough = icmp sle i64 %value, %greatest
  %is_in_range = and i1 %is_high_enough, %is_low_enough
  %is_fine = and i1 %is_exact, %is_in_range
  ret i1 %is_fine
}

define internal i1 @read_float(i64 %kind, ptr %object, ptr %buffer, ptr %view) nounwind {
start:
  %place = call ptr @scalar_place(ptr %buffer, ptr %view)
  %value = call double @PyFloat_AsDouble(ptr %object)
  %may_have_failed = fcmp oeq double %value, -1.0
  br i1 %may_have_failed, label %ask, label %convert

ask:  ; an int can be too large for a double
  %error = call ptr @PyErr_Occurred()
  %has_failed = icmp ne ptr %error, null
  br i1 %has_failed, label %refuse, label %convert

refuse:
  call void @PyErr_Clear()
  ret i1 false

convert:
  %is_single = icmp eq i64 %kind, 3
  br i1 %is_single, label %single, label %double

double:
  store double %value, ptr %place
  ret i1 true

single:
  %rounded = fptrunc double %value to float
  store float %rounded, ptr %place
  %magnitude = call float @llvm.fabs.f32(float %rounded)
  %is_finite = fcmp une float %magnitude, 0x7FF0000000000000
  %widened = fpext float %rounded to double
  %is_exact = fcmp oeq double %widened, %value
  %is_in_range = or i1 %is_finite, %is_exact
  ret i1 %is_in_range
}
