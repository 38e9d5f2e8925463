; The functions that every library exports. standalone.py supplies their names and the messages.

define i32 @NAME_run(ptr %arguments, ptr %options) #0 {
  %status = tail call i32 @run(ptr %arguments, ptr %options)
  ret i32 %status
}

; The last of the messages is for any status that is unknown.
define ptr @NAME_error(i32 %status) #0 {
  %wide = sext i32 %status to i64
  %first = load i64, ptr @first_status
  %index = sub i64 %wide, %first
  %last = load i64, ptr @last_message
  %is_known = icmp ult i64 %index, %last
  %chosen = select i1 %is_known, i64 %index, i64 %last
  %message.at = getelementptr ptr, ptr @messages, i64 %chosen
  %message = load ptr, ptr %message.at
  ret ptr %message
}
