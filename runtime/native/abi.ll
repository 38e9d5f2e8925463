; The C ABI of signature.py. This text is put in front of entry.ll and of pool.ll.

%Argument = type {
  ptr,        ; 0 data
  ptr         ; 1 shape
}

%Context = type {
  ptr,        ; 0 parallel_for
  ptr,        ; 1 pool
  i64,        ; 2 threads
  ptr,        ; 3 workspace
  i64,        ; 4 workspace_bytes
  ptr,        ; 5 callback
  i64,        ; 6 status
  [4 x i64]   ; 7 details
}
