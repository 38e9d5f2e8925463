; How a long kernel learns that it is to stop. Each kernel that polls has a copy, as has the pool.
;
; Signal handlers run on the calling thread, which is worker 0. About four times a second it asks
; the context's callback, with the index -1. A failure reaches the other workers through the status.

define internal i1 @te.poll(ptr %context, i64 %worker) cold noinline optnone nounwind {
start:
  %time = alloca {i64, i64}
  ; The last detail is free until the status is set, so it holds the time of the last question.
  %asked.at = getelementptr i64, ptr %context, i64 10
  %asked = load atomic i64, ptr %asked.at acquire, align 8
  %status.at = getelementptr i64, ptr %context, i64 6
  %status = load atomic i64, ptr %status.at acquire, align 8
  %has_failed = icmp ne i64 %status, 0
  %callback.at = getelementptr i64, ptr %context, i64 5
  %callback = load ptr, ptr %callback.at
  %has_nobody = icmp eq ptr %callback, null
  %is_helper = icmp ne i64 %worker, 0
  %cannot_ask = or i1 %has_nobody, %is_helper
  %is_settled = or i1 %has_failed, %cannot_ask
  br i1 %is_settled, label %done, label %read_clock

read_clock:
  call i32 @clock_gettime(i32 0, ptr %time)
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %nanoseconds = load i64, ptr %fraction.at
  %whole = shl i64 %seconds, 2
  %part = lshr i64 %nanoseconds, 28
  %now = or i64 %whole, %part
  %is_due = icmp ne i64 %now, %asked
  br i1 %is_due, label %note, label %done

note:  ; the first poll of a call only starts the clock
  cmpxchg ptr %asked.at, i64 %asked, i64 %now monotonic monotonic
  %is_first = icmp eq i64 %asked, 0
  br i1 %is_first, label %done, label %ask

ask:
  %answer = call i32 %callback(ptr %context, i64 -1, ptr null)
  %stops = icmp ne i32 %answer, 0
  br i1 %stops, label %stop, label %done

stop:
  cmpxchg ptr %status.at, i64 0, i64 3 monotonic monotonic  ; CALLBACK_FAILED
  ret i1 true

done:
  ret i1 %has_failed
}
