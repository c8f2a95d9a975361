"""The functions of the C library, of LLVM and of CPython that the routines call."""

from __future__ import annotations

from ..ir_builder import I1, I8, I32, I64, POINTER, VOID
from .language import external

malloc = external("malloc", POINTER, I64)
malloc_on_32_bits = external("malloc", POINTER, I32)
calloc = external("calloc", POINTER, I64, I64)
free = external("free", VOID, POINTER)
madvise = external("madvise", I32, I64, I64, I32)
clock_gettime = external("clock_gettime", I32, I32, POINTER)
getenv = external("getenv", POINTER, POINTER)
atoi = external("atoi", I32, POINTER)
get_nprocs = external("get_nprocs", I32)
getpid = external("getpid", I32)
sched_yield = external("sched_yield", I32)
pthread_create = external("pthread_create", I32, POINTER, POINTER, POINTER, POINTER)
pthread_detach = external("pthread_detach", I32, I64)
pthread_mutex_init = external("pthread_mutex_init", I32, POINTER, POINTER)
pthread_mutex_lock = external("pthread_mutex_lock", I32, POINTER)
pthread_mutex_unlock = external("pthread_mutex_unlock", I32, POINTER)
pthread_cond_init = external("pthread_cond_init", I32, POINTER, POINTER)
pthread_cond_wait = external("pthread_cond_wait", I32, POINTER, POINTER)
pthread_cond_broadcast = external("pthread_cond_broadcast", I32, POINTER)

_memcpy = external("llvm.memcpy.p0.p0.i64", VOID, POINTER, POINTER, I64, I1)
_memset = external("llvm.memset.p0.i64", VOID, POINTER, I8, I64, I1)
count_leading_zeros = external("llvm.ctlz.i64", I64, I64, I1)
x86_pause = external("llvm.x86.sse2.pause", VOID)
arm_instruction_barrier = external("llvm.aarch64.isb", VOID, I32)


def copy_bytes(to: object, source: object, size: object) -> None:
    _memcpy(to, source, size, False)


def clear_bytes(start: object, size: object) -> None:
    _memset(start, 0, size, False)


# All of these are in CPython's stable ABI. A null result means that an exception is set.
PyEval_SaveThread = external("PyEval_SaveThread", POINTER)
PyEval_RestoreThread = external("PyEval_RestoreThread", VOID, POINTER)
PyGILState_Ensure = external("PyGILState_Ensure", I32)
PyGILState_Release = external("PyGILState_Release", VOID, I32)
Py_IncRef = external("Py_IncRef", VOID, POINTER)
Py_DecRef = external("Py_DecRef", VOID, POINTER)
Py_EnterRecursiveCall = external("Py_EnterRecursiveCall", I32, POINTER)
Py_LeaveRecursiveCall = external("Py_LeaveRecursiveCall", VOID)
PyErr_NoMemory = external("PyErr_NoMemory", POINTER)
PyErr_SetNone = external("PyErr_SetNone", VOID, POINTER)
PyErr_CheckSignals = external("PyErr_CheckSignals", I32)
PyObject_GetAttr = external("PyObject_GetAttr", POINTER, POINTER, POINTER)
PyObject_CallObject = external("PyObject_CallObject", POINTER, POINTER, POINTER)
PyObject_CallFunction = external("PyObject_CallFunction", POINTER, POINTER, POINTER, variadic=True)
PyObject_CallFunctionObjArgs = external(
    "PyObject_CallFunctionObjArgs", POINTER, POINTER, variadic=True
)
PyLong_AsVoidPtr = external("PyLong_AsVoidPtr", POINTER, POINTER)
PyTuple_New = external("PyTuple_New", POINTER, I64)
PyTuple_Size = external("PyTuple_Size", I64, POINTER)
PyTuple_GetItem = external("PyTuple_GetItem", POINTER, POINTER, I64)
PyTuple_SetItem = external("PyTuple_SetItem", I32, POINTER, I64, POINTER)
PyCapsule_New = external("PyCapsule_New", POINTER, POINTER, POINTER, POINTER)
PyCapsule_GetPointer = external("PyCapsule_GetPointer", POINTER, POINTER, POINTER)
