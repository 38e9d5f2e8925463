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

; A bytes object that describes a dense te.nd array on a GPU: the start of a %DLTensor, and its shape.
%Record = type {ptr, i32, i32, i32, i32, [0 x i64]}

@capsule_name = private constant [9 x i8] c"dltensor\00"

declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)

; Unlike the other readers, this one runs Python code. If that is interrupted, it refuses and
; leaves the exception set.
define internal i1 @read_capsule(
    ptr %descriptor, ptr %parameter, ptr %object, ptr %buffer, ptr %view) nounwind {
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
  %is_read = call i1 @read_tensor(ptr %descriptor, ptr %parameter, ptr %tensor, ptr %view)
  ret i1 %is_read

refuse:
  ret i1 false
}

define internal i1 @read_record(ptr %descriptor, ptr %parameter, ptr %bytes, ptr %view) nounwind {
  %tensor = alloca %DLTensor
  %record = call ptr @PyBytes_AsString(ptr %bytes)
  %start = load [3 x i64], ptr %record
  %shape = getelementptr %Record, ptr %record, i32 0, i32 5
  %shape.at = getelementptr %DLTensor, ptr %tensor, i32 0, i32 5
  store %DLTensor zeroinitializer, ptr %tensor
  store [3 x i64] %start, ptr %tensor
  store ptr %shape, ptr %shape.at
  %is_read = call i1 @read_tensor(ptr %descriptor, ptr %parameter, ptr %tensor, ptr %view)
  ret i1 %is_read
}

define internal i1 @read_tensor(ptr %descriptor, ptr %parameter, ptr %tensor, ptr %view) nounwind {
  %fields = load %DLTensor, ptr %tensor
  %base = extractvalue %DLTensor %fields, 0
  %device = extractvalue %DLTensor %fields, 1
  %number = extractvalue %DLTensor %fields, 2
  %ndim = extractvalue %DLTensor %fields, 3
  %dtype = extractvalue %DLTensor %fields, 4
  %shape = extractvalue %DLTensor %fields, 5
  %strides = extractvalue %DLTensor %fields, 6
  %offset = extractvalue %DLTensor %fields, 7
  %wanted = load %Parameter, ptr %parameter
  %rank = extractvalue %Parameter %wanted, 1
  %itemsize = extractvalue %Parameter %wanted, 2
  %wanted_dtype = extractvalue %Parameter %wanted, 6
  %data = getelementptr i8, ptr %base, i64 %offset
  call void @describe_view(ptr %view, ptr %data, ptr %shape, ptr %strides, i64 %itemsize)
  %wanted_device.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 14
  %wanted_device = load i32, ptr %wanted_device.at
  %wanted_number.at = getelementptr %Descriptor, ptr %descriptor, i32 0, i32 15
  %wanted_number = load i32, ptr %wanted_number.at
  %has_device = icmp eq i32 %device, %wanted_device
  %has_number = icmp eq i32 %number, %wanted_number
  %is_there = and i1 %has_device, %has_number
  %actual_rank = sext i32 %ndim to i64
  %has_rank = icmp eq i64 %actual_rank, %rank
  %has_dtype = icmp eq i32 %dtype, %wanted_dtype
  %has_type = and i1 %has_rank, %has_dtype
  %is_usable = and i1 %has_type, %is_there
  ret i1 %is_usable
}
