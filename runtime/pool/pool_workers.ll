; The pool's threads: how they start, wait and wake. Part of pool.ll.
;
; They never end. One that is asleep costs nothing, and does not keep the process from exiting.

@started = internal global i64 1  ; slots in use, the caller's included; changed by the owner only

declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare ptr @pthread_self()
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)

; For the child of a fork, which has none of the threads. Its first loop starts new ones.
define void @te_forget_workers() nounwind {
  store i64 1, ptr @started
  store ptr null, ptr @owner
  ret void
}

; Starts threads until there are `wanted` workers. Returns fewer if the system has no more to give.
define internal i64 @start_workers(i64 %wanted) nounwind {
start:
  %attributes = alloca [16 x i64]  ; room for a pthread_attr_t
  %thread.at = alloca ptr
  br label %count

count:
  %started = load i64, ptr @started
  %is_enough = icmp sge i64 %started, %wanted
  br i1 %is_enough, label %enough, label %create

create:
  %slot = getelementptr %Slot, ptr @slots, i64 %started
  %sleeping.at = getelementptr %Slot, ptr %slot, i32 0, i32 3
  %mutex = getelementptr %Slot, ptr %slot, i32 0, i32 6
  %condition = getelementptr %Slot, ptr %slot, i32 0, i32 7
  store i64 0, ptr %slot
  store i64 0, ptr %sleeping.at
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ; 8 MiB, as for a main thread: a task may call Python. Pages that are not touched cost nothing.
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 8388608)
  %worker = inttoptr i64 %started to ptr
  %error = call i32 @pthread_create(ptr %thread.at, ptr %attributes, ptr @worker_main, ptr %worker)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %is_created = icmp eq i32 %error, 0
  br i1 %is_created, label %created, label %fewer

created:
  %more = add i64 %started, 1
  store i64 %more, ptr @started
  br label %count

enough:
  ret i64 %wanted

fewer:
  ret i64 %started
}

define internal ptr @worker_main(ptr %argument) nounwind {
start:
  %worker = ptrtoint ptr %argument to i64
  %slot = getelementptr %Slot, ptr @slots, i64 %worker
  br label %wait

wait:
  call void @await_offer(ptr %slot)
  %exchange = cmpxchg ptr %slot, i64 1, i64 2 acquire monotonic
  %is_accepted = extractvalue {i64, i1} %exchange, 1
  br i1 %is_accepted, label %take_part, label %wait

take_part:  ; rounding and denormals as in the caller, or results would depend on who ran a piece
  %mode = load i64, ptr getelementptr (%Loop, ptr @loop, i32 0, i32 4)
  call void @set_float_mode(i64 %mode)
  call void @work(i64 %worker)
  store atomic i64 0, ptr %slot release, align 8
  br label %wait
}

; The number of the worker that this thread is, during a loop. The caller is 0.
define internal i64 @current_worker() nounwind {
start:
  %self = call ptr @pthread_self()
  %workers = load i64, ptr getelementptr (%Loop, ptr @loop, i32 0, i32 2)
  br label %each

each:
  %above = phi i64 [%workers, %start], [%worker, %each]
  %worker = sub i64 %above, 1
  %thread.at = getelementptr %Slot, ptr @slots, i64 %worker, i32 4
  %thread = load atomic ptr, ptr %thread.at monotonic, align 8
  %is_self = icmp eq ptr %thread, %self
  %is_caller = icmp eq i64 %worker, 0
  %is_found = or i1 %is_self, %is_caller
  br i1 %is_found, label %found, label %each

found:
  ret i64 %worker
}

; Sets the state and wakes whoever sleeps on it.
;
; This writes the state and then reads the flag; a sleeper writes the flag and then reads the
; state. With sequential consistency one of them sees the other's write, so no wake-up is lost.
define internal void @set_state(ptr %slot, i64 %state) nounwind {
start:
  store atomic i64 %state, ptr %slot seq_cst, align 8
  %sleeping.at = getelementptr %Slot, ptr %slot, i32 0, i32 3
  %sleeping = load atomic i64, ptr %sleeping.at seq_cst, align 8
  %has_sleeper = icmp ne i64 %sleeping, 0
  br i1 %has_sleeper, label %wake, label %done

wake:
  %mutex = getelementptr %Slot, ptr %slot, i32 0, i32 6
  %condition = getelementptr %Slot, ptr %slot, i32 0, i32 7
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %sleeping.at seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  br label %done

done:
  ret void
}

; Waits for an offer: spins, and then sleeps.
;
; After a wake-up it spins again. A short loop is over by then and its offer withdrawn, and going
; straight back to sleep would make every such loop pay for a wake-up.
define internal void @await_offer(ptr %slot) nounwind {
start:
  br label %spin_first

spin_first:
  %has_come = call i1 @spin_long(ptr %slot, i64 1)
  br i1 %has_come, label %done, label %announce

announce:
  %sleeping.at = getelementptr %Slot, ptr %slot, i32 0, i32 3
  %mutex = getelementptr %Slot, ptr %slot, i32 0, i32 6
  %condition = getelementptr %Slot, ptr %slot, i32 0, i32 7
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %sleeping.at seq_cst, align 8
  %state = load atomic i64, ptr %slot seq_cst, align 8
  %came_late = icmp eq i64 %state, 1
  br i1 %came_late, label %awake, label %sleep

sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %awake

awake:
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %spin_first

done:
  ret void
}

; The caller waits until a word is 0. It only naps, since it has to see to signals.
define internal void @join(ptr %word) nounwind {
start:
  %is_quick = call i1 @spin_long(ptr %word, i64 0)
  br i1 %is_quick, label %done, label %nap

nap:
  %context = load ptr, ptr @owner
  call i1 @te.poll(ptr %context, i64 0)
  call i32 @usleep(i32 50)
  %state = load atomic i64, ptr %word acquire, align 8
  %has_come = icmp eq i64 %state, 0
  br i1 %has_come, label %done, label %nap

done:
  ret void
}

; Spins for half a millisecond, and returns whether the state came.
define internal i1 @spin_long(ptr %slot, i64 %wanted) nounwind {
start:
  %is_quick = call i1 @spin(ptr %slot, i64 %wanted)
  br i1 %is_quick, label %came, label %set_deadline

set_deadline:
  %began = call i64 @nanoseconds()
  %deadline = add i64 %began, 500000
  br label %spin_more

spin_more:
  call i32 @sched_yield()  ; the thread that this one waits for may need the core
  %has_come = call i1 @spin(ptr %slot, i64 %wanted)
  br i1 %has_come, label %came, label %check_time

check_time:
  %now = call i64 @nanoseconds()
  %has_time = icmp slt i64 %now, %deadline
  br i1 %has_time, label %spin_more, label %give_up

came:
  ret i1 true

give_up:
  ret i1 false
}

; Polls for some microseconds, and returns whether the state came.
define internal i1 @spin(ptr %slot, i64 %wanted) nounwind {
start:
  br label %poll

poll:
  %polls = phi i64 [0, %start], [%next, %pause]
  %state = load atomic i64, ptr %slot acquire, align 8
  %has_come = icmp eq i64 %state, %wanted
  br i1 %has_come, label %done, label %pause

pause:
  call void @spin_hint()
  %next = add i64 %polls, 1
  %goes_on = icmp ult i64 %next, 256
  br i1 %goes_on, label %poll, label %done

done:
  ret i1 %has_come
}

define internal i64 @nanoseconds() nounwind {
  %time = alloca {i64, i64}
  %clock = load i32, ptr @monotonic_clock
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %fraction.at = getelementptr {i64, i64}, ptr %time, i32 0, i32 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}
