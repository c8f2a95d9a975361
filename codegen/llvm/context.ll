; The services that a kernel reaches through its context. A host may copy the table and replace any.
;
;   i32  parallel_for(context, task, closure, i64 extent), where task is
;        i32 task(closure, i64 begin, i64 end, context) and the first failure is returned
;   ptr  allocate(i64 bytes): aligned to 64 bytes, or null
;   void release(ptr): null is ignored
;   i32  call_packed(name, kinds, slots): not zero on failure

@context = internal global [4 x ptr] [ptr @parallel_for, ptr @allocate, ptr @release, ptr @no_packed_calls]

define ptr @weft_context() nounwind {
  ret ptr @context
}

; Blocks of 64 KiB to 256 MiB are kept for the next kernel: malloc would hand their pages back to
; the system, and touching new pages can take longer than the kernel does. Their sizes are rounded
; up to one of 12 powers of two, and each of these classes has 32 places.
@spare_blocks = internal global [384 x ptr] zeroinitializer

; The block that malloc gave, and the first place of its class or null, are noted just below the
; aligned address. glibc's own aligned allocators are slower, and fragment the heap.
define internal ptr @allocate(i64 %bytes) nounwind {
entry:
  %last_byte = sub i64 %bytes, 1
  %zeros = call i64 @llvm.ctlz.i64(i64 %last_byte, i1 false)
  %class = sub i64 47, %zeros
  %is_kept = icmp ult i64 %class, 12
  br i1 %is_kept, label %search, label %fresh
search:
  %rounded = shl i64 131072, %class
  %places = getelementptr [32 x ptr], ptr @spare_blocks, i64 %class
  br label %try
try:
  %way = phi i32 [0, %search], [%next, %missed]
  %place = getelementptr ptr, ptr %places, i32 %way
  %spare = atomicrmw xchg ptr %place, ptr null acquire
  %was_taken = icmp eq ptr %spare, null
  br i1 %was_taken, label %missed, label %reuse
reuse:
  ret ptr %spare
missed:
  %next = add i32 %way, 1
  %more = icmp ult i32 %next, 32
  br i1 %more, label %try, label %fresh
fresh:
  %size = phi i64 [%bytes, %entry], [%rounded, %missed]
  %home = phi ptr [null, %entry], [%places, %missed]
  %padded = call i64 @llvm.uadd.sat.i64(i64 %size, i64 64)
  %block = call ptr @system_allocate(i64 %padded)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %none, label %align
none:
  ret ptr null
align:
  %address = ptrtoint ptr %block to i64
  %excess = and i64 %address, 63
  %gap = sub i64 64, %excess
  %aligned = getelementptr i8, ptr %block, i64 %gap
  %block_note = getelementptr ptr, ptr %aligned, i64 -1
  store ptr %block, ptr %block_note
  %home_note = getelementptr ptr, ptr %aligned, i64 -2
  store ptr %home, ptr %home_note
  ret ptr %aligned
}

define internal void @release(ptr %aligned) nounwind {
entry:
  %is_null = icmp eq ptr %aligned, null
  br i1 %is_null, label %done, label %examine
examine:
  %home_note = getelementptr ptr, ptr %aligned, i64 -2
  %places = load ptr, ptr %home_note
  %is_kept = icmp ne ptr %places, null
  br i1 %is_kept, label %try, label %free
try:
  %way = phi i32 [0, %examine], [%next, %missed]
  %place = getelementptr ptr, ptr %places, i32 %way
  %outcome = cmpxchg ptr %place, ptr null, ptr %aligned release monotonic
  %is_stored = extractvalue {ptr, i1} %outcome, 1
  br i1 %is_stored, label %done, label %missed
missed:
  %next = add i32 %way, 1
  %more = icmp ult i32 %next, 32
  br i1 %more, label %try, label %free
free:
  %block_note = getelementptr ptr, ptr %aligned, i64 -1
  %block = load ptr, ptr %block_note
  call void @free(ptr %block)
  br label %done
done:
  ret void
}

define internal i32 @no_packed_calls(ptr %name, ptr %kinds, ptr %slots) nounwind {
  ret i32 1
}

declare void @free(ptr)
declare i64 @llvm.ctlz.i64(i64, i1)
declare i64 @llvm.uadd.sat.i64(i64, i64)
