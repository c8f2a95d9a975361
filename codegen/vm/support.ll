; The routines that a compiled program calls: counted values, checks, memory and calls.
;
; `ptr %value->kind` is the address of a field of a structure in runtime/vm/abi.py, and `$NAME`
; is a constant; see macros.py. A routine that gives i1 gives false after recording a failure.

declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @madvise(i64, i64, i32)
declare i32 @clock_gettime(i32, ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)
declare {i64, i1} @llvm.sadd.with.overflow.i64(i64, i64)
declare {i64, i1} @llvm.ssub.with.overflow.i64(i64, i64)
declare {i64, i1} @llvm.smul.with.overflow.i64(i64, i64)

; Failures

define i1 @weft_vm_fail(ptr %m, i64 %reason, i64 %site, i64 %a, i64 %b, ptr %culprit) noinline {
  store i64 %reason, ptr %m->reason
  store i64 %site, ptr %m->site
  store i64 %a, ptr %m->a
  store i64 %b, ptr %m->b
  call void @weft_vm_retain(ptr %culprit)
  store ptr %culprit, ptr %m->culprit
  ret i1 false
}

define i1 @weft_vm_check(ptr %m, i1 %holds, i64 %reason, i64 %site, i64 %a, i64 %b, ptr %culprit) {
  br i1 %holds, label %passed, label %failed
passed:
  ret i1 true
failed:
  %no = call i1 @weft_vm_fail(ptr %m, i64 %reason, i64 %site, i64 %a, i64 %b, ptr %culprit)
  ret i1 %no
}

; Counted references. The counts are atomic, since the host may hold a value on another thread.

; A value with one reference, `count` items that are not set, and `extra` bytes after them.
define ptr @weft_vm_new(i64 %kind, i64 %count, i64 %extra) {
  %item_bytes = shl i64 %count, 3
  %own_bytes = add i64 %item_bytes, $VALUE_BYTES
  %total = add i64 %own_bytes, %extra
  %value = call ptr @malloc(i64 %total)
  %missing = icmp eq ptr %value, null
  br i1 %missing, label %done, label %measure
measure:
  %is_large = icmp uge i64 %extra, 4194304
  br i1 %is_large, label %advise, label %fill
advise:
  ; Ask for huge pages, as NumPy does: a large result would otherwise fault at every 4 KiB.
  %address = ptrtoint ptr %value to i64
  %past_page = add i64 %address, 65535
  %start = and i64 %past_page, -65536
  %length = sub i64 %extra, 131072
  %ignored = call i32 @madvise(i64 %start, i64 %length, i32 14)
  br label %fill
fill:
  call void @llvm.memset.p0.i64(ptr %value, i8 0, i64 $VALUE_BYTES, i1 false)
  store i64 1, ptr %value->references
  store i64 %kind, ptr %value->kind
  store i64 %count, ptr %value->count
  br label %done
done:
  ret ptr %value
}

define void @weft_vm_retain(ptr %value) {
  %missing = icmp eq ptr %value, null
  br i1 %missing, label %done, label %add
add:
  %before = atomicrmw add ptr %value->references, i64 1 monotonic
  br label %done
done:
  ret void
}

; Drop a reference. `m` keeps the memory of storage for reuse; either may be null.
define void @weft_vm_release(ptr %m, ptr %value) {
  %missing = icmp eq ptr %value, null
  br i1 %missing, label %done, label %subtract
subtract:
  %before = atomicrmw sub ptr %value->references, i64 1 acq_rel
  %was_last = icmp eq i64 %before, 1
  br i1 %was_last, label %destroy, label %done
destroy:
  call void @destroy(ptr %m, ptr %value)
  br label %done
done:
  ret void
}

define internal void @release_all(ptr %m, ptr %values, i64 %count) {
entry:
  br label %test
test:
  %i = phi i64 [0, %entry], [%next, %body]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %body, label %done
body:
  %value = load ptr, ptr %values[%i]
  call void @weft_vm_release(ptr %m, ptr %value)
  %next = add i64 %i, 1
  br label %test
done:
  ret void
}

define internal void @destroy(ptr %m, ptr %value) noinline {
  %kind = load i64, ptr %value->kind
  %count = load i64, ptr %value->count
  %holds_values = icmp sge i64 %kind, $TUPLE
  %held = select i1 %holds_values, i64 %count, i64 0
  call void @release_all(ptr %m, ptr %value->items, i64 %held)
  %owner = load ptr, ptr %value->owner
  call void @weft_vm_release(ptr %m, ptr %owner)
  %finalizer = load ptr, ptr %value->finalizer
  %is_hosts = icmp ne ptr %finalizer, null
  br i1 %is_hosts, label %finalize, label %own
finalize:
  %handle = load ptr, ptr %value->handle
  call void %finalizer(ptr %handle)
  br label %free
own:
  %capacity = load i64, ptr %value->capacity
  %is_storage = icmp ne i64 %capacity, 0
  %has_machine = icmp ne ptr %m, null
  %reusable = and i1 %is_storage, %has_machine
  br i1 %reusable, label %offer, label %free
offer:
  %spares = load i64, ptr %m->spare_count
  %has_room = icmp slt i64 %spares, $SPARE_BLOCKS
  br i1 %has_room, label %keep, label %free
keep:
  store ptr %value, ptr %m->spare[%spares]
  %more_spares = add i64 %spares, 1
  store i64 %more_spares, ptr %m->spare_count
  ret void
free:
  call void @free(ptr %value)
  ret void
}

; Values

; Store in `out` a new value whose items are copied from `items`.
define i1 @weft_vm_make(ptr %m, ptr %out, i64 %kind, i64 %count, ptr %items, i64 %dtype, i64 %data, i64 %site) {
entry:
  %value = call ptr @weft_vm_new(i64 %kind, i64 %count, i64 0)
  %missing = icmp eq ptr %value, null
  br i1 %missing, label %failed, label %fill
failed:
  %no = call i1 @weft_vm_fail(ptr %m, i64 $MEMORY, i64 %site, i64 $VALUE_BYTES, i64 0, ptr null)
  ret i1 %no
fill:
  store ptr %value, ptr %out
  store i64 %dtype, ptr %value->dtype
  store i64 %data, ptr %value->data
  %holds_values = icmp sge i64 %kind, $TUPLE
  br label %test
test:
  %i = phi i64 [0, %fill], [%next, %copy]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %copy, label %done
copy:
  %item = load ptr, ptr %items[%i]
  store ptr %item, ptr %value->items[%i]
  %counted = select i1 %holds_values, ptr %item, ptr null
  call void @weft_vm_retain(ptr %counted)
  %next = add i64 %i, 1
  br label %test
done:
  ret i1 true
}

define i1 @weft_vm_view(ptr %m, ptr %out, ptr %source, i64 %offset, i64 %count, ptr %sizes, i64 %dtype, i64 %bytes, i64 %site) {
  %start = load i64, ptr %source->data
  %data = add i64 %start, %offset
  %made = call i1 @weft_vm_make(ptr %m, ptr %out, i64 $TENSOR, i64 %count, ptr %sizes, i64 %dtype, i64 %data, i64 %site)
  br i1 %made, label %fill, label %done
fill:
  %view = load ptr, ptr %out
  store i64 %bytes, ptr %view->bytes
  %read_only = load i64, ptr %source->read_only
  store i64 %read_only, ptr %view->read_only
  ; A view of a view refers to the first owner, so that no chain grows with the program.
  %further = load ptr, ptr %source->owner
  %is_owner = icmp eq ptr %further, null
  %owner = select i1 %is_owner, ptr %source, ptr %further
  call void @weft_vm_retain(ptr %owner)
  store ptr %owner, ptr %view->owner
  br label %done
done:
  ret i1 %made
}

; Memory

; A tensor whose elements follow it in the same block.
define i1 @weft_vm_alloc_tensor(ptr %m, ptr %out, i64 %count, ptr %sizes, i64 %dtype, i64 %bytes, i64 %site) {
  %extra = add i64 %bytes, $ALIGNMENT
  %value = call ptr @weft_vm_new(i64 $TENSOR, i64 %count, i64 %extra)
  %missing = icmp eq ptr %value, null
  br i1 %missing, label %failed, label %fill
failed:
  %no = call i1 @weft_vm_fail(ptr %m, i64 $MEMORY, i64 %site, i64 %bytes, i64 0, ptr null)
  ret i1 %no
fill:
  %size_bytes = shl i64 %count, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %value->items, ptr %sizes, i64 %size_bytes, i1 false)
  %end = ptrtoint ptr %value->items[%count] to i64
  %past = add i64 %end, $ALIGNMENT
  %data = and i64 %past, -$ALIGNMENT
  store i64 %data, ptr %value->data
  store i64 %dtype, ptr %value->dtype
  store i64 %bytes, ptr %value->bytes
  store ptr %value, ptr %out
  ret i1 true
}

; 1 if two tensors have a byte in common, and else 0.
define i64 @weft_vm_overlap(ptr %a, ptr %b) {
  %a_start = load i64, ptr %a->data
  %b_start = load i64, ptr %b->data
  %a_bytes = load i64, ptr %a->bytes
  %b_bytes = load i64, ptr %b->bytes
  %a_stop = add i64 %a_start, %a_bytes
  %b_stop = add i64 %b_start, %b_bytes
  %start = call i64 @llvm.umax.i64(i64 %a_start, i64 %b_start)
  %stop = call i64 @llvm.umin.i64(i64 %a_stop, i64 %b_stop)
  %overlaps = icmp ult i64 %start, %stop
  %answer = zext i1 %overlaps to i64
  ret i64 %answer
}

define i1 @weft_vm_copy_if(ptr %m, ptr %out, i1 %copies, ptr %source, i64 %site) {
  br i1 %copies, label %allocate, label %share
share:
  call void @weft_vm_retain(ptr %source)
  store ptr %source, ptr %out
  ret i1 true
allocate:
  %count = load i64, ptr %source->count
  %dtype = load i64, ptr %source->dtype
  %bytes = load i64, ptr %source->bytes
  %made = call i1 @weft_vm_alloc_tensor(ptr %m, ptr %out, i64 %count, ptr %source->items, i64 %dtype, i64 %bytes, i64 %site)
  br i1 %made, label %fill, label %done
fill:
  %copy = load ptr, ptr %out
  %to = load ptr, ptr %copy->data
  %from = load ptr, ptr %source->data
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %bytes, i1 false)
  br label %done
done:
  ret i1 %made
}

; Take the smallest spare block that is large enough. Failing that, a new block replaces
; the largest one, so that the spares settle at what the largest call needs at one time.
define i1 @weft_vm_alloc_storage(ptr %m, ptr %out, i64 %bytes, i64 %site) {
entry:
  %size = alloca i64
  %spares = load i64, ptr %m->spare_count
  br label %test
test:
  %i = phi i64 [0, %entry], [%next, %compare]
  %best = phi i64 [-1, %entry], [%new_best, %compare]
  %least_waste = phi i64 [0, %entry], [%new_waste, %compare]
  %more = icmp slt i64 %i, %spares
  br i1 %more, label %compare, label %searched
compare:
  %spare = load ptr, ptr %m->spare[%i]
  %spare_capacity = load i64, ptr %spare->capacity
  ; Unsigned order puts the blocks that fit first; among the others, the largest comes first.
  %slack = sub i64 %spare_capacity, %bytes
  %is_short = icmp slt i64 %slack, 0
  %shortfall = sub i64 -9223372036854775808, %slack
  %waste = select i1 %is_short, i64 %shortfall, i64 %slack
  %is_less = icmp ult i64 %waste, %least_waste
  %is_first = icmp eq i64 %i, 0
  %is_better = or i1 %is_less, %is_first
  %new_best = select i1 %is_better, i64 %i, i64 %best
  %new_waste = select i1 %is_better, i64 %waste, i64 %least_waste
  %next = add i64 %i, 1
  br label %test
searched:
  %found = icmp sge i64 %best, 0
  br i1 %found, label %take, label %allocate
take:
  %block = load ptr, ptr %m->spare[%best]
  %left = sub i64 %spares, 1
  %last = load ptr, ptr %m->spare[%left]
  store ptr %last, ptr %m->spare[%best]
  store i64 %left, ptr %m->spare_count
  %fits = icmp sge i64 %least_waste, 0
  br i1 %fits, label %reuse, label %discard
reuse:
  store i64 1, ptr %block->references
  store i64 %bytes, ptr %block->bytes
  store i64 %bytes, ptr %block->items
  store ptr %block, ptr %out
  ret i1 true
discard:
  call void @free(ptr %block)
  br label %allocate
allocate:
  store i64 %bytes, ptr %size
  %made = call i1 @weft_vm_alloc_tensor(ptr %m, ptr %out, i64 1, ptr %size, i64 $UINT8, i64 %bytes, i64 %site)
  br i1 %made, label %mark, label %done
mark:
  %storage = load ptr, ptr %out
  store i64 %bytes, ptr %storage->capacity
  br label %done
done:
  ret i1 %made
}

; Free a machine's spare memory.
define void @weft_vm_trim(ptr %m) {
entry:
  %spares = load i64, ptr %m->spare_count
  store i64 0, ptr %m->spare_count
  br label %test
test:
  %i = phi i64 [0, %entry], [%next, %body]
  %more = icmp slt i64 %i, %spares
  br i1 %more, label %body, label %done
body:
  %block = load ptr, ptr %m->spare[%i]
  call void @free(ptr %block)
  %next = add i64 %i, 1
  br label %test
done:
  ret void
}

; Checks. A `count` or a `dtype` of -1 stands for any.

define i1 @weft_vm_check_type(ptr %m, ptr %value, i64 %kind, i64 %count, i64 %dtype, i64 %site) {
  %its_kind = load i64, ptr %value->kind
  %its_count = load i64, ptr %value->count
  %its_dtype = load i64, ptr %value->dtype
  %same_kind = icmp eq i64 %its_kind, %kind
  %same_count = icmp eq i64 %its_count, %count
  %same_dtype = icmp eq i64 %its_dtype, %dtype
  %any_count = icmp slt i64 %count, 0
  %any_dtype = icmp slt i64 %dtype, 0
  %count_fits = or i1 %same_count, %any_count
  %dtype_fits = or i1 %same_dtype, %any_dtype
  %details_fit = and i1 %count_fits, %dtype_fits
  %fits = and i1 %same_kind, %details_fit
  %ok = call i1 @weft_vm_check(ptr %m, i1 %fits, i64 $TYPE, i64 %site, i64 0, i64 0, ptr %value)
  ret i1 %ok
}

; `least` is signed, and `greatest` unsigned.
define i1 @weft_vm_unbox_integer(ptr %m, ptr %out, ptr %value, i64 %least, i64 %greatest, i64 %site) {
  %kind = load i64, ptr %value->kind
  %dtype = load i64, ptr %value->dtype
  %bits = load i64, ptr %value->data
  store i64 %bits, ptr %out
  %is_signed = icmp ne i64 %dtype, $UINT64
  %has_sign = icmp slt i64 %bits, 0
  %is_negative = and i1 %is_signed, %has_sign
  %above = icmp sge i64 %bits, %least
  %below = icmp ule i64 %bits, %greatest
  %in_range = select i1 %is_negative, i1 %above, i1 %below
  %is_integer = icmp eq i64 %kind, $INTEGER
  %fits = and i1 %is_integer, %in_range
  %ok = call i1 @weft_vm_check(ptr %m, i1 %fits, i64 $TYPE, i64 %site, i64 0, i64 0, ptr %value)
  ret i1 %ok
}

define i1 @weft_vm_unbox_float(ptr %m, ptr %out, ptr %value, i64 %site) {
  %kind = load i64, ptr %value->kind
  %is_float = icmp eq i64 %kind, $FLOAT
  br i1 %is_float, label %float, label %integer
float:
  %bits = load i64, ptr %value->data
  store i64 %bits, ptr %out
  ret i1 true
integer:
  %ok = call i1 @weft_vm_unbox_integer(ptr %m, ptr %out, ptr %value, i64 -9223372036854775807, i64 9223372036854775807, i64 %site)
  %whole = load i64, ptr %out
  %converted = sitofp i64 %whole to double
  store double %converted, ptr %out
  ret i1 %ok
}

; A dtype's low byte is DLPack's code (0 signed, 1 unsigned, 6 bool), and its next one the bits.
define i1 @weft_vm_load_element(ptr %m, ptr %out, ptr %value, i64 %position, i64 %count, i64 %site) {
  %word = alloca i64
  %kind = load i64, ptr %value->kind
  %data = load i64, ptr %value->data
  switch i64 %kind, label %failed [i64 $INTEGER, label %integer  i64 $TENSOR, label %tensor]
integer:
  store i64 %data, ptr %out
  %wants_one = icmp eq i64 %count, 1
  br i1 %wants_one, label %done, label %failed
tensor:
  %dtype = load i64, ptr %value->dtype
  %code = and i64 %dtype, 255
  %bits = lshr i64 %dtype, 8
  %width = lshr i64 %bits, 3
  %is_number = icmp ule i64 %code, 1
  %is_bool = icmp eq i64 %code, 6
  %is_integral = or i1 %is_number, %is_bool
  %is_whole = icmp ne i64 %width, 0
  %is_readable = and i1 %is_integral, %is_whole
  %wanted_bytes = mul i64 %count, %width
  %bytes = load i64, ptr %value->bytes
  %has_count = icmp eq i64 %bytes, %wanted_bytes
  %fits = and i1 %is_readable, %has_count
  br i1 %fits, label %read, label %failed
read:
  %offset = mul i64 %position, %width
  %address = add i64 %data, %offset
  %element = inttoptr i64 %address to ptr
  store i64 0, ptr %word
  call void @llvm.memcpy.p0.p0.i64(ptr %word, ptr %element, i64 %width, i1 false)
  %unsigned = load i64, ptr %word
  %unused = sub i64 64, %bits
  %raised = shl i64 %unsigned, %unused
  %signed = ashr i64 %raised, %unused
  %is_signed = icmp eq i64 %code, 0
  %number = select i1 %is_signed, i64 %signed, i64 %unsigned
  store i64 %number, ptr %out
  br label %done
done:
  ret i1 true
failed:
  %no = call i1 @weft_vm_fail(ptr %m, i64 $TYPE, i64 %site, i64 0, i64 0, ptr %value)
  ret i1 %no
}

; Arithmetic

define internal i1 @store_exact(ptr %m, ptr %out, {i64, i1} %result, i64 %a, i64 %b, i64 %site) {
  %number = extractvalue {i64, i1} %result, 0
  %overflowed = extractvalue {i64, i1} %result, 1
  %exact = xor i1 %overflowed, true
  store i64 %number, ptr %out
  %ok = call i1 @weft_vm_check(ptr %m, i1 %exact, i64 $OVERFLOW, i64 %site, i64 %a, i64 %b, ptr null)
  ret i1 %ok
}

define i1 @weft_vm_add(ptr %m, ptr %out, i64 %a, i64 %b, i64 %site) {
  %result = call {i64, i1} @llvm.sadd.with.overflow.i64(i64 %a, i64 %b)
  %ok = call i1 @store_exact(ptr %m, ptr %out, {i64, i1} %result, i64 %a, i64 %b, i64 %site)
  ret i1 %ok
}

define i1 @weft_vm_sub(ptr %m, ptr %out, i64 %a, i64 %b, i64 %site) {
  %result = call {i64, i1} @llvm.ssub.with.overflow.i64(i64 %a, i64 %b)
  %ok = call i1 @store_exact(ptr %m, ptr %out, {i64, i1} %result, i64 %a, i64 %b, i64 %site)
  ret i1 %ok
}

define i1 @weft_vm_mul(ptr %m, ptr %out, i64 %a, i64 %b, i64 %site) {
  %result = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %a, i64 %b)
  %ok = call i1 @store_exact(ptr %m, ptr %out, {i64, i1} %result, i64 %a, i64 %b, i64 %site)
  ret i1 %ok
}

define i1 @weft_vm_extent(ptr %m, ptr %out, i64 %a, i64 %b, i64 %site) {
  %least = call i64 @llvm.smin.i64(i64 %a, i64 %b)
  %is_negative = icmp slt i64 %least, 0
  br i1 %is_negative, label %failed, label %multiply
failed:
  %no = call i1 @weft_vm_fail(ptr %m, i64 $NEGATIVE, i64 %site, i64 %least, i64 0, ptr null)
  ret i1 %no
multiply:
  %ok = call i1 @weft_vm_mul(ptr %m, ptr %out, i64 %a, i64 %b, i64 %site)
  ret i1 %ok
}

define i1 @weft_vm_divide(ptr %m, ptr %out, i64 %a, i64 %b, i64 %site, i1 %floors, i1 %wants_remainder) {
  switch i64 %b, label %divide [i64 0, label %by_zero  i64 -1, label %negate]
by_zero:
  %no = call i1 @weft_vm_fail(ptr %m, i64 $DIVISION, i64 %site, i64 0, i64 0, ptr null)
  ret i1 %no
negate:
  ; The processor would trap on the least integer.
  %dividend = select i1 %wants_remainder, i64 0, i64 %a
  %ok = call i1 @weft_vm_mul(ptr %m, ptr %out, i64 %dividend, i64 -1, i64 %site)
  ret i1 %ok
divide:
  %quotient = sdiv i64 %a, %b
  %remainder = srem i64 %a, %b
  %inexact = icmp ne i64 %remainder, 0
  %signs = xor i64 %remainder, %b
  %signs_differ = icmp slt i64 %signs, 0
  %rounded_up = and i1 %inexact, %signs_differ
  %adjusts = and i1 %floors, %rounded_up
  %lower_quotient = sub i64 %quotient, 1
  %higher_remainder = add i64 %remainder, %b
  %plain = select i1 %wants_remainder, i64 %remainder, i64 %quotient
  %adjusted = select i1 %wants_remainder, i64 %higher_remainder, i64 %lower_quotient
  %result = select i1 %adjusts, i64 %adjusted, i64 %plain
  store i64 %result, ptr %out
  ret i1 true
}

; Calls

; A function's registers are on the heap, so that the deepest recursion needs little stack.
define ptr @weft_vm_enter(ptr %m, i64 %words) {
  %frame = call ptr @calloc(i64 %words, i64 8)
  %present = icmp ne ptr %frame, null
  %bytes = shl i64 %words, 3
  %ok = call i1 @weft_vm_check(ptr %m, i1 %present, i64 $MEMORY, i64 -1, i64 %bytes, i64 0, ptr null)
  ret ptr %frame
}

define ptr @weft_vm_leave(ptr %m, ptr %frame, i64 %values, ptr %result) {
  call void @weft_vm_retain(ptr %result)
  call void @release_all(ptr %m, ptr %frame, i64 %values)
  call void @free(ptr %frame)
  ret ptr %result
}

; Let the host see its signals now and then. The coarse clock (6) costs a few nanoseconds.
define internal i1 @poll(ptr %m) {
  %time = alloca [2 x i64]
  %poll = load ptr, ptr %m->poll
  %is_watched = icmp ne ptr %poll, null
  br i1 %is_watched, label %look, label %go_on
look:
  %status = call i32 @clock_gettime(i32 6, ptr %time)
  %seconds = load i64, ptr %time
  %nanoseconds = load i64, ptr %time[1]
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %nanoseconds
  %deadline = load i64, ptr %m->deadline
  %is_due = icmp sge i64 %now, %deadline
  br i1 %is_due, label %ask, label %go_on
ask:
  %later = add i64 %now, $POLL_NANOSECONDS
  store i64 %later, ptr %m->deadline
  %answer = call i32 %poll()
  %quiet = icmp eq i32 %answer, 0
  %ok = call i1 @weft_vm_check(ptr %m, i1 %quiet, i64 $HOST, i64 -1, i64 0, i64 0, ptr null)
  ret i1 %ok
go_on:
  ret i1 true
}

define i1 @weft_vm_launch(ptr %m, ptr %kernel, ptr %slots, i64 %number, i64 %site) {
  %context = load ptr, ptr %m->context
  %status = call i32 %kernel(ptr %slots, ptr %context)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %done, label %failed
done:
  %ok = call i1 @poll(ptr %m)
  ret i1 %ok
failed:
  %check = sext i32 %status to i64
  %no = call i1 @weft_vm_fail(ptr %m, i64 $KERNEL, i64 %site, i64 %number, i64 %check, ptr null)
  ret i1 %no
}

define i1 @weft_vm_call(ptr %m, ptr %out, ptr %function, ptr %arguments, i64 %site) {
  %depth = load i64, ptr %m->depth
  %deeper = add i64 %depth, 1
  %allowed = icmp slt i64 %deeper, $MAX_CALL_DEPTH
  %ok = call i1 @weft_vm_check(ptr %m, i1 %allowed, i64 $DEPTH, i64 %site, i64 0, i64 0, ptr null)
  br i1 %ok, label %watch, label %failed
watch:
  %goes_on = call i1 @poll(ptr %m)
  br i1 %goes_on, label %run, label %failed
run:
  store i64 %deeper, ptr %m->depth
  %result = call ptr %function(ptr %m, ptr %arguments)
  store i64 %depth, ptr %m->depth
  store ptr %result, ptr %out
  %succeeded = icmp ne ptr %result, null
  ret i1 %succeeded
failed:
  ret i1 false
}

; `arguments` has room after its `count` for the most that any closure of the program captures.
define i1 @weft_vm_call_value(ptr %m, ptr %out, ptr %callee, i64 %count, ptr %arguments, ptr %table, i64 %site) {
  %index = load i64, ptr %callee->data
  %is_hosts = icmp eq i64 %index, $HOST_FUNCTION
  br i1 %is_hosts, label %pack, label %closure
closure:
  %row = getelementptr [2 x i64], ptr %table, i64 %index
  %function = load ptr, ptr %row
  %parameters = load i64, ptr %row[1]
  %captured = load i64, ptr %callee->count
  %arity = sub i64 %parameters, %captured
  %fits = icmp eq i64 %count, %arity
  %counted = call i1 @weft_vm_check(ptr %m, i1 %fits, i64 $ARITY, i64 %site, i64 %count, i64 %arity, ptr null)
  br i1 %counted, label %run, label %failed
run:
  %captured_bytes = shl i64 %captured, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %arguments[%count], ptr %callee->items, i64 %captured_bytes, i1 false)
  %ran = call i1 @weft_vm_call(ptr %m, ptr %out, ptr %function, ptr %arguments, i64 %site)
  ret i1 %ran
pack:
  %made = call i1 @weft_vm_make(ptr %m, ptr %out, i64 $TUPLE, i64 %count, ptr %arguments, i64 0, i64 0, i64 %site)
  br i1 %made, label %host, label %failed
host:
  %packed = load ptr, ptr %out
  %call_host = load ptr, ptr %m->call_host
  %result = call ptr %call_host(ptr %m, ptr %callee, ptr %packed)
  store ptr %result, ptr %out
  call void @weft_vm_release(ptr %m, ptr %packed)
  %returned = icmp ne ptr %result, null
  %ok = call i1 @weft_vm_check(ptr %m, i1 %returned, i64 $HOST, i64 %site, i64 0, i64 0, ptr null)
  ret i1 %ok
failed:
  ret i1 false
}
