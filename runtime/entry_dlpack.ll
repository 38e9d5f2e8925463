; Reads an argument that has no buffer, such as a PyTorch tensor, through DLPack. Part of entry.ll.
;
; The capsule is only looked into. It is held in place of a buffer's owner, and frees its tensor
; when the frame lets go of it.

%DLTensor = type {
  ptr,        ; 0 data
  i32,        ; 1 device type
  i32,        ; 2 device number
  i32,        ; 3 ndim
  i32,        ; 4 dtype
  ptr,        ; 5 shape
  ptr,        ; 6 strides in elements, or null if it is dense
  i64         ; 7 offset in bytes
}

@capsule_name = private constant [9 x i8] c"dltensor\00"

declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyCapsule_GetPointer(ptr, ptr)

; Unlike the other readers, this one runs Python code. If that is interrupted, it refuses and
; leaves the exception set.
define internal i1 @read_capsule(ptr %descriptor, ptr %parameter, ptr %object, ptr %buffer) nounwind {
start:
  %question = alloca [2 x ptr]
  %kind = load i64, ptr %parameter
  %kind_object = call ptr @PyLong_FromLongLong(i64 %kind)  ; a small int, so this cannot fail
  %kind_object.at = getelementptr ptr, ptr %question, i64 1
  store ptr %object, ptr %question
  store ptr %kind_object, ptr %kind_object.at
  %function.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 10
  %function = load ptr, ptr %function.at
  %capsule = call ptr @PyObject_Vectorcall(ptr %function, ptr %question, i64 2, ptr null)
  call void @Py_DecRef(ptr %kind_object)
  %owner.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 1
  store ptr %capsule, ptr %owner.at
  %has_answer = icmp ne ptr %capsule, null
  %is_something = icmp ne ptr %capsule, @_Py_NoneStruct
  %is_capsule = and i1 %has_answer, %is_something
  br i1 %is_capsule, label %open, label %refuse

open:
  %tensor = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr @capsule_name)
  %is_open = icmp ne ptr %tensor, null
  br i1 %is_open, label %read, label %other_version

other_version:
  call void @PyErr_Clear()
  br label %refuse

read:
  %is_read = call i1 @read_tensor(ptr %parameter, ptr %tensor, ptr %buffer)
  ret i1 %is_read

refuse:
  ret i1 false
}

define internal i1 @read_tensor(ptr %parameter, ptr %tensor, ptr %buffer) nounwind {
start:
  %fields = load %DLTensor, ptr %tensor
  %base = extractvalue %DLTensor %fields, 0
  %device = extractvalue %DLTensor %fields, 1
  %ndim = extractvalue %DLTensor %fields, 3
  %dtype = extractvalue %DLTensor %fields, 4
  %shape = extractvalue %DLTensor %fields, 5
  %strides = extractvalue %DLTensor %fields, 6
  %offset = extractvalue %DLTensor %fields, 7
  %rank.at = getelementptr %Parameter, ptr %parameter, i32 0, i32 1
  %rank = load i64, ptr %rank.at
  %wanted_dtype.at = getelementptr %Parameter, ptr %parameter, i32 0, i32 6
  %wanted_dtype = load i32, ptr %wanted_dtype.at
  %actual_rank = sext i32 %ndim to i64
  %is_on_cpu = icmp eq i32 %device, 1
  %has_rank = icmp eq i64 %actual_rank, %rank
  %has_dtype = icmp eq i32 %dtype, %wanted_dtype
  %has_type = and i1 %has_rank, %has_dtype
  %is_usable = and i1 %has_type, %is_on_cpu
  br i1 %is_usable, label %each_axis, label %refuse

each_axis:  ; from the last one, where the number of elements so far is the stride of a dense array
  %axes_left = phi i64 [%rank, %start], [%axis, %measure], [%axis, %check_stride]
  %elements = phi i64 [1, %start], [%more_elements, %measure], [%more_elements, %check_stride]
  %has_axis = icmp sgt i64 %axes_left, 0
  br i1 %has_axis, label %measure, label %accept

measure:
  %axis = sub i64 %axes_left, 1
  %size.at = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size.at
  %more_elements = mul i64 %elements, %size
  %has_strides = icmp ne ptr %strides, null
  %has_steps = icmp sgt i64 %size, 1
  %stride_matters = and i1 %has_strides, %has_steps
  br i1 %stride_matters, label %check_stride, label %each_axis

check_stride:
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %stride.at
  %is_dense = icmp eq i64 %stride, %elements
  br i1 %is_dense, label %each_axis, label %refuse

accept:
  %itemsize.at = getelementptr %Parameter, ptr %parameter, i32 0, i32 2
  %itemsize = load i64, ptr %itemsize.at
  %length = mul i64 %elements, %itemsize
  %data = getelementptr i8, ptr %base, i64 %offset
  %length.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 2
  %shape.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 7
  store ptr %data, ptr %buffer
  store i64 %length, ptr %length.at
  store ptr %shape, ptr %shape.at
  ret i1 true

refuse:
  ret i1 false
}
