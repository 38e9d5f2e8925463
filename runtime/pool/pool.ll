; The thread pool's parallel_for.
;
; The pool runs one loop at a time. The caller is worker 0. It cuts the range into one contiguous
; share for each worker and offers them the loop. Each worker takes pieces from its own share, then
; from the others'. When no piece is left, the caller withdraws the offers that were not taken up,
; so a loop never waits for a thread that is asleep or has no core.
;
; pool_workers.ll has the threads and how they wait. pool_openmp.ll lets OpenMP's stand in for them.

; One for each worker, on cache lines of its own.
%Slot = type {
  i64,        ; 0 state: 0 idle, 1 offered the loop, 2 working on it
  i64,        ; 1 the first iteration of the share that nobody has taken
  i64,        ; 2 the end of the share
  i64,        ; 3 whether a thread may be asleep, waiting for the state to change
  ptr,        ; 4 the thread that has taken this place in the loop, or null
  [11 x i64], ; 5 padding
  [8 x i64],  ; 6 room for a pthread_mutex_t
  [8 x i64]   ; 7 room for a pthread_cond_t
}

%Loop = type {
  ptr,        ; 0 task
  ptr,        ; 1 closure
  i64,        ; 2 the number of workers
  i64,        ; 3 the smallest piece
  i64         ; 4 the caller's floating-point mode
}

@slots = internal global [1024 x %Slot] zeroinitializer, align 128
@loop = internal global %Loop zeroinitializer, align 128
@owner = internal global ptr null, align 128  ; the context whose loop is running

declare i32 @clock_gettime(i32, ptr)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

define void @te_parallel_for(ptr %context, ptr %task, ptr %closure, i64 %count) nounwind {
start:
  %threads.at = getelementptr %Context, ptr %context, i32 0, i32 2
  %threads = load i64, ptr %threads.at
  br label %remaining

remaining:
  %begin = phi i64 [0, %start], [%piece_end, %meanwhile]
  %left = sub i64 %count, %begin
  %has_work = icmp sgt i64 %left, 0
  br i1 %has_work, label %look, label %done

look:
  %current = load atomic ptr, ptr @owner monotonic, align 8
  %is_nested = icmp eq ptr %current, %context
  br i1 %is_nested, label %nested, label %size

nested:  ; the workers are all busy with the outer loop, and its scratch memory is indexed by worker
  %worker = call i64 @current_worker()
  call void %task(ptr %closure, i64 %begin, i64 %count, i64 %worker)
  ret void

size:
  %wanted = call i64 @llvm.smin.i64(i64 %threads, i64 %left)
  %is_shared = icmp sgt i64 %wanted, 1
  br i1 %is_shared, label %acquire, label %alone

alone:
  call void %task(ptr %closure, i64 %begin, i64 %count, i64 0)
  ret void

acquire:
  %exchange = cmpxchg ptr @owner, ptr null, ptr %context acquire monotonic
  %is_acquired = extractvalue {ptr, i1} %exchange, 1
  br i1 %is_acquired, label %share, label %meanwhile

meanwhile:  ; another call has the pool, and may be waiting for this one: do a piece, then try again
  %eighth = lshr i64 %count, 3
  %rounded = add i64 %eighth, 1
  %piece = call i64 @llvm.smin.i64(i64 %rounded, i64 %left)
  %piece_end = add i64 %begin, %piece
  call void %task(ptr %closure, i64 %begin, i64 %piece_end, i64 0)
  br label %remaining

share:
  %openmp.at = getelementptr %Context, ptr %context, i32 0, i32 1
  %openmp = load ptr, ptr %openmp.at
  %team = call i64 @team_size(ptr %openmp, i64 %threads)
  %needs_own = icmp slt i64 %team, %wanted
  br i1 %needs_own, label %start_own, label %run

start_own:
  %started = call i64 @start_workers(i64 %wanted)
  br label %run

run:
  %workers = phi i64 [%wanted, %share], [%started, %start_own]
  call void @share_loop(
      ptr %task, ptr %closure, i64 %begin, i64 %left, i64 %workers, ptr %openmp, i64 %team)
  store atomic ptr null, ptr @owner release, align 8
  br label %done

done:
  ret void
}

; Runs `count` iterations from `first` on `workers` threads, and waits for them. The first `team` of
; them are the caller and OpenMP's.
define internal void @share_loop(
    ptr %task, ptr %closure, i64 %first, i64 %count, i64 %workers, ptr %openmp, i64 %team) nounwind {
start:
  %length = udiv i64 %count, %workers
  %longer_shares = urem i64 %count, %workers
  %fraction = lshr i64 %length, 5
  %smallest = add i64 %fraction, 1
  %mode = call i64 @get_float_mode()
  store ptr %task, ptr @loop
  store ptr %closure, ptr getelementptr (%Loop, ptr @loop, i32 0, i32 1)
  store i64 %workers, ptr getelementptr (%Loop, ptr @loop, i32 0, i32 2)
  store i64 %smallest, ptr getelementptr (%Loop, ptr @loop, i32 0, i32 3)
  store i64 %mode, ptr getelementptr (%Loop, ptr @loop, i32 0, i32 4)
  br label %cut

cut:  ; all shares before any offer, since a worker may take from every share
  %cut_index = phi i64 [0, %start], [%cut_next, %cut]
  %begin = phi i64 [%first, %start], [%end, %cut]
  %is_longer = icmp ult i64 %cut_index, %longer_shares
  %extra = zext i1 %is_longer to i64
  %short_end = add i64 %begin, %length
  %end = add i64 %short_end, %extra
  %next.at = getelementptr %Slot, ptr @slots, i64 %cut_index, i32 1
  %end.at = getelementptr %Slot, ptr @slots, i64 %cut_index, i32 2
  store atomic i64 %begin, ptr %next.at monotonic, align 8
  store i64 %end, ptr %end.at
  %thread.at = getelementptr %Slot, ptr @slots, i64 %cut_index, i32 4
  store atomic ptr null, ptr %thread.at monotonic, align 8
  %cut_next = add i64 %cut_index, 1
  %cuts_more = icmp ult i64 %cut_next, %workers
  br i1 %cuts_more, label %cut, label %each_offer

each_offer:
  %offer_index = phi i64 [%team, %cut], [%offer_next, %offer]
  %offers_more = icmp ult i64 %offer_index, %workers
  br i1 %offers_more, label %offer, label %take_part

offer:
  %offered = getelementptr %Slot, ptr @slots, i64 %offer_index
  call void @set_state(ptr %offered, i64 1)
  %offer_next = add i64 %offer_index, 1
  br label %each_offer

take_part:
  %has_team = icmp ugt i64 %team, 1
  br i1 %has_team, label %with_team, label %by_itself

with_team:
  call void @work_as_team(ptr %openmp, i64 %team)
  br label %each_join

by_itself:
  call void @work(i64 0)
  br label %each_join

each_join:
  %join_index = phi i64 [%team, %with_team], [%team, %by_itself],
      [%join_next, %withdraw], [%join_next, %wait]
  %join_next = add i64 %join_index, 1
  %joins_more = icmp ult i64 %join_index, %workers
  br i1 %joins_more, label %withdraw, label %done

withdraw:
  %slot = getelementptr %Slot, ptr @slots, i64 %join_index
  %exchange = cmpxchg ptr %slot, i64 1, i64 0 acquire acquire
  %state = extractvalue {i64, i1} %exchange, 0
  %is_working = icmp eq i64 %state, 2
  br i1 %is_working, label %wait, label %each_join

wait:
  call void @join(ptr %slot)
  br label %each_join

done:
  ret void
}

; Runs pieces of the loop until none is left, starting with the worker's own share.
; A piece is a quarter of what remains of a share: few pieces, and small ones at the end.
define internal void @work(i64 %worker) nounwind {
start:
  %task = load ptr, ptr @loop
  %closure = load ptr, ptr getelementptr (%Loop, ptr @loop, i32 0, i32 1)
  %workers = load i64, ptr getelementptr (%Loop, ptr @loop, i32 0, i32 2)
  %smallest = load i64, ptr getelementptr (%Loop, ptr @loop, i32 0, i32 3)
  %self = call ptr @pthread_self()
  %thread.at = getelementptr %Slot, ptr @slots, i64 %worker, i32 4
  store atomic ptr %self, ptr %thread.at monotonic, align 8
  br label %each_share

each_share:
  %share = phi i64 [%worker, %start], [%next_share, %advance]
  %next.at = getelementptr %Slot, ptr @slots, i64 %share, i32 1
  %end.at = getelementptr %Slot, ptr @slots, i64 %share, i32 2
  %end = load i64, ptr %end.at
  br label %look

look:
  %begin = load atomic i64, ptr %next.at monotonic, align 8
  %left = sub i64 %end, %begin
  %has_work = icmp sgt i64 %left, 0
  br i1 %has_work, label %claim, label %advance

claim:
  %quarter = lshr i64 %left, 2
  %wanted = call i64 @llvm.smax.i64(i64 %quarter, i64 %smallest)
  %piece = call i64 @llvm.smin.i64(i64 %wanted, i64 %left)
  %piece_end = add i64 %begin, %piece
  %exchange = cmpxchg ptr %next.at, i64 %begin, i64 %piece_end monotonic monotonic
  %is_claimed = extractvalue {i64, i1} %exchange, 1
  br i1 %is_claimed, label %run, label %look

run:
  call void %task(ptr %closure, i64 %begin, i64 %piece_end, i64 %worker)
  br label %look

advance:
  %following = add i64 %share, 1
  %wraps = icmp eq i64 %following, %workers
  %next_share = select i1 %wraps, i64 0, i64 %following
  %is_round = icmp eq i64 %next_share, %worker
  br i1 %is_round, label %done, label %each_share

done:
  ret void
}
