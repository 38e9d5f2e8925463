; Runs a loop on the threads of an OpenMP runtime, in place of the pool's first ones. Part of pool.ll.
;
; After a parallel region those threads spin for milliseconds and never yield, so a worker of ours
; would find its core taken. openmp.py says when there is such a runtime.

; What a context's `pool` points to, unless it is null.
%OpenMP = type {
  ptr,        ; 0 GOMP_parallel, or null while there is none to use
  ptr,        ; 1 omp_get_max_threads
  ptr,        ; 2 omp_get_thread_num
  ptr         ; 3 omp_get_level
}

%Region = type {
  ptr,        ; 0 omp_get_thread_num
  i64,        ; 1 the nanoseconds for which the caller worked
  i64         ; 2 how many of the others are at work
}

; The time by which past stalls count as made up for. Changed by the owner only.
@calm_at = internal global i64 0

; How many threads OpenMP has for this caller, itself included, or 1 if they are not to be used.
define internal i64 @team_size(ptr %openmp, i64 %threads) nounwind {
start:
  %is_given = icmp ne ptr %openmp, null
  br i1 %is_given, label %look, label %none

look:
  %parallel = load atomic ptr, ptr %openmp acquire, align 8
  %is_loaded = icmp ne ptr %parallel, null
  br i1 %is_loaded, label %ask, label %none

ask:  ; a region takes the whole team, since libgomp ends the threads that a smaller one leaves out
  %get_size.at = getelementptr %OpenMP, ptr %openmp, i32 0, i32 1
  %get_level.at = getelementptr %OpenMP, ptr %openmp, i32 0, i32 3
  %get_size = load ptr, ptr %get_size.at
  %get_level = load ptr, ptr %get_level.at
  %narrow_size = call i32 %get_size()
  %level = call i32 %get_level()
  %size = zext i32 %narrow_size to i64
  %is_allowed = icmp ule i64 %size, %threads
  %is_outermost = icmp eq i32 %level, 0
  %now = call i64 @nanoseconds()
  %calm_at = load i64, ptr @calm_at
  %owed = sub i64 %calm_at, %now
  %is_calm = icmp slt i64 %owed, 400000000
  %fits = and i1 %is_allowed, %is_outermost
  %is_usable = and i1 %fits, %is_calm
  %team = select i1 %is_usable, i64 %size, i64 1
  ret i64 %team

none:
  ret i64 1
}

; Does the work of the first `team` workers.
;
; Unlike the pool, a region waits for every thread, even one that has lost its core to another
; process. Each such stall is owed sixteen times over, and while much is owed the pool's own threads
; serve. So on a busy machine stalls take about a sixteenth of the time.
define internal void @work_as_team(ptr %openmp, i64 %team) nounwind {
start:
  %region = alloca %Region
  %get_number.at = getelementptr %OpenMP, ptr %openmp, i32 0, i32 2
  %get_number = load ptr, ptr %get_number.at
  store %Region zeroinitializer, ptr %region
  store ptr %get_number, ptr %region
  %parallel = load atomic ptr, ptr %openmp acquire, align 8
  %is_still_there = icmp ne ptr %parallel, null
  br i1 %is_still_there, label %run, label %alone

alone:
  call void @work(i64 0)
  ret void

run:
  %size = trunc i64 %team to i32
  %began = call i64 @nanoseconds()
  call void %parallel(ptr @team_member, ptr %region, i32 %size, i32 0)
  %now = call i64 @nanoseconds()
  %worked.at = getelementptr %Region, ptr %region, i32 0, i32 1
  %worked = load i64, ptr %worked.at
  %took = sub i64 %now, %began
  %waited = sub i64 %took, %worked
  %tolerated = call i64 @llvm.smax.i64(i64 %worked, i64 500000)
  %has_stalled = icmp sgt i64 %waited, %tolerated
  br i1 %has_stalled, label %owe, label %done

owe:  ; a long wait is for uneven work, or for a process that was stopped
  %counted = call i64 @llvm.smin.i64(i64 %waited, i64 10000000)
  %debt = mul i64 %counted, 16
  %calm_at = load i64, ptr @calm_at
  %from = call i64 @llvm.smax.i64(i64 %calm_at, i64 %now)
  %later = add i64 %from, %debt
  store i64 %later, ptr @calm_at
  br label %done

done:
  ret void
}

define internal void @team_member(ptr %region) nounwind {
start:
  %get_number = load ptr, ptr %region
  %number = call i32 %get_number()
  %worker = zext i32 %number to i64
  %is_caller = icmp eq i64 %worker, 0
  %busy.at = getelementptr %Region, ptr %region, i32 0, i32 2
  br i1 %is_caller, label %lead, label %look

lead:
  %began = call i64 @nanoseconds()
  call void @work(i64 0)
  %now = call i64 @nanoseconds()
  %worked = sub i64 %now, %began
  %worked.at = getelementptr %Region, ptr %region, i32 0, i32 1
  store i64 %worked, ptr %worked.at
  call void @join(ptr %busy.at)  ; in the region's own barrier, no signal would be seen
  br label %done

look:
  %workers = load i64, ptr getelementptr (%Loop, ptr @loop, i32 0, i32 2)
  %has_share = icmp ult i64 %worker, %workers
  br i1 %has_share, label %take_part, label %done

take_part:  ; the thread is borrowed, so it gets its floating-point mode back
  %own_mode = call i64 @get_float_mode()
  %mode = load i64, ptr getelementptr (%Loop, ptr @loop, i32 0, i32 4)
  call void @set_float_mode(i64 %mode)
  atomicrmw add ptr %busy.at, i64 1 acq_rel
  call void @work(i64 %worker)
  atomicrmw sub ptr %busy.at, i64 1 acq_rel
  call void @set_float_mode(i64 %own_mode)
  br label %done

done:
  ret void
}
