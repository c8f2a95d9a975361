/* The C interface of an exported model. What depends on the model is in "model.inc". */

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "cores.h"
#include "interface.h"

/* The fields are those of runtime/vm/abi.py. */
typedef struct ${prefix}_value {
${value_fields}
} Value;

typedef struct {
${machine_fields}
} Machine;

typedef struct {
  Value *(*entry)(Machine *, Value **);
  int64_t arity;
} Function;

typedef struct {
  const char *message, *place;
} Site;

typedef struct {
  int64_t kind, dtype, offset, bytes, rank;
  const int64_t *sizes;
} Constant;

typedef struct {
  int64_t code;
  const char *name;
} DtypeName;

extern const Function weft_vm_functions[];
extern char weft_artifact[];
void *weft_context(void);
void weft_set_num_threads(int32_t count);
Value *weft_vm_new(int64_t kind, int64_t count, int64_t extra);
void weft_vm_retain(Value *value);
void weft_vm_release(Machine *machine, Value *value);
void weft_vm_trim(Machine *machine);

static Value *call(int function, Value **arguments);

#include "model.inc"

/* Errors */

static _Thread_local char message[2048];

#define APPEND(...) snprintf(message + strlen(message), sizeof message - strlen(message), __VA_ARGS__)

static Value *refuse(const char *reason) {
  snprintf(message, sizeof message, "error: %s", reason);
  return NULL;
}

static const char *dtype_name(int64_t code) {
  for (const DtypeName *each = dtype_names; each->name; each++)
    if (each->code == code) return each->name;
  return NULL;
}

static void describe(const Value *value) {
  if (value->kind == ${PREFIX}_TENSOR || value->kind == ${PREFIX}_SHAPE) {
    if (value->kind == ${PREFIX}_SHAPE) APPEND("the shape (");
    else APPEND("a tensor of %s with shape (", dtype_name(value->dtype));
    for (int64_t axis = 0; axis < value->count; axis++)
      APPEND("%s%" PRId64, axis ? ", " : "", value->items[axis]);
    APPEND(value->count == 1 ? ",)" : ")");
  } else if (value->kind == ${PREFIX}_TUPLE) {
    APPEND("a tuple of %" PRId64, value->count);
  } else if (value->kind == ${PREFIX}_INTEGER) {
    APPEND("%" PRId64, value->data);
  } else if (value->kind == ${PREFIX}_FLOAT) {
    APPEND("%g", ${prefix}_as_float(value));
  } else {
    APPEND(value->kind == ${PREFIX}_FUNCTION ? "a function" : "an object");
  }
}

static int skip(const char **text, const char *field) {
  if (strncmp(*text, field, strlen(field))) return 0;
  *text += strlen(field);
  return 1;
}

static void report(Machine *machine) {
  Site site = sites[machine->site + 1];
  if (machine->reason == KERNEL_FAILED) {
    const Site *check = kernel_checks[machine->a];
    for (int64_t status = 1; check->message && status != machine->b; status++) check++;
    site.message = check->message ? check->message : "a kernel failed";
    if (check->message && *check->place) site.place = check->place;
  }
  refuse("");
  for (const char *text = templates[machine->reason]; *text;) {
    if (skip(&text, "{site}")) APPEND("%s", site.message);
    else if (skip(&text, "{a}")) APPEND("%" PRId64, machine->a);
    else if (skip(&text, "{b}")) APPEND("%" PRId64, machine->b);
    else if (skip(&text, "{value}")) describe(machine->culprit);
    else APPEND("%c", *text++);
  }
  if (*site.place) APPEND("\n%s", site.place);
  weft_vm_release(NULL, machine->culprit);
  machine->culprit = NULL;
}

const char *${prefix}_last_error(void) { return message; }

/* Values */

static Value *new_value(int64_t kind, int64_t count, const void *items) {
  if (count < 0 || (count && !items)) return refuse("a count is negative, or its items are NULL");
  Value *value = weft_vm_new(kind, count, 0);
  if (!value) return refuse("out of memory");
  if (count) memcpy(value->items, items, (size_t)count * sizeof *value->items);
  return value;
}

Value *${prefix}_tensor(void *data, ${prefix}_dtype dtype, int rank, const int64_t *sizes) {
  if (!dtype_name(dtype)) return refuse("there is no such dtype");
  Value *value = new_value(${PREFIX}_TENSOR, rank, sizes);
  if (!value) return NULL;
  int64_t width = (((int64_t)dtype >> 8) + 7) / 8;
  int is_valid = (uintptr_t)data % (uintptr_t)width == 0;
  value->dtype = dtype, value->data = (intptr_t)data, value->bytes = width;
  for (int axis = 0; axis < rank; axis++)
    is_valid &= sizes[axis] >= 0 && !__builtin_mul_overflow(value->bytes, sizes[axis], &value->bytes);
  if (is_valid && (data || !value->bytes)) return value;
  weft_vm_release(NULL, value);
  return refuse("a tensor's sizes are negative or too large, or its data is NULL or misaligned");
}

Value *${prefix}_shape(int rank, const int64_t *sizes) { return new_value(${PREFIX}_SHAPE, rank, sizes); }

Value *${prefix}_integer(int64_t number) {
  Value *value = new_value(${PREFIX}_INTEGER, 0, NULL);
  if (value) value->dtype = ${PREFIX}_INT64, value->data = number;
  return value;
}

Value *${prefix}_float(double number) {
  Value *value = new_value(${PREFIX}_FLOAT, 0, NULL);
  if (value) value->dtype = ${PREFIX}_FLOAT64, memcpy(&value->data, &number, sizeof number);
  return value;
}

Value *${prefix}_tuple(int count, Value *const *fields) {
  for (int index = 0; fields && index < count; index++)
    if (!fields[index]) return refuse("a tuple's field is NULL");
  Value *value = new_value(${PREFIX}_TUPLE, count, fields);
  for (int index = 0; value && index < count; index++) weft_vm_retain(fields[index]);
  return value;
}

Value *${prefix}_field(const Value *tuple, int index) {
  if (!tuple || tuple->kind != ${PREFIX}_TUPLE || index < 0 || index >= tuple->count)
    return refuse("the value is not a tuple with such a field");
  Value *field = (Value *)(intptr_t)tuple->items[index];
  weft_vm_retain(field);
  return field;
}

void ${prefix}_release(Value *value) { weft_vm_release(NULL, value); }

${prefix}_kind ${prefix}_kind_of(const Value *value) { return (${prefix}_kind)value->kind; }

${prefix}_dtype ${prefix}_dtype_of(const Value *value) { return (${prefix}_dtype)value->dtype; }

int ${prefix}_count(const Value *value) { return (int)value->count; }

const int64_t *${prefix}_sizes(const Value *value) {
  return value->kind == ${PREFIX}_TENSOR || value->kind == ${PREFIX}_SHAPE ? value->items : NULL;
}

void *${prefix}_data(const Value *value) {
  return value->kind == ${PREFIX}_TENSOR ? (void *)(intptr_t)value->data : NULL;
}

int64_t ${prefix}_as_integer(const Value *value) { return value->data; }

double ${prefix}_as_float(const Value *value) {
  double number = (double)value->data;
  if (value->kind == ${PREFIX}_FLOAT) memcpy(&number, &value->data, sizeof number);
  return number;
}

/* Random numbers, with the keys that runtime/random.py gives. */

static atomic_bool is_seeded;
static _Atomic uint64_t next_seeded_key, next_own_key;

void ${prefix}_set_seed(uint64_t seed) {
  next_seeded_key = seed * UINT64_C(0x9E3779B97F4A7C15);
  is_seeded = 1;
}

/* The only function of the host that a library can call. */
static Value *random_key(Machine *machine, Value *callee, Value *arguments) {
  const Value *has_own_seed = (Value *)(intptr_t)arguments->items[0];
  uint64_t key;
  if (has_own_seed->data) key = next_own_key++;
  else if (is_seeded) key = next_seeded_key++;
  else if (getentropy(&key, sizeof key)) return NULL;
  return ${prefix}_integer((int64_t)key);
}

/* Calls. Each thread has a machine of its own, which keeps its arenas until the thread ends. */

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t machine_key;
static Value *constant_values[CONSTANT_COUNT + 1];
static const char *start_error;

static void free_machine(void *machine) {
  weft_vm_trim(machine);
  free(machine);
}

static void start(void) {
  start_error = missing_feature();
  const char *threads = getenv("WEFT_NUM_THREADS");
  if (!start_error && !(threads && atoi(threads) > 0)) weft_set_num_threads(usable_cores(""));
  if (pthread_key_create(&machine_key, free_machine)) start_error = "out of thread keys";
  for (int index = 0; index < CONSTANT_COUNT && !start_error; index++) {
    const Constant *constant = &constants[index];
    Value *value = new_value(constant->kind, constant->rank, constant->sizes);
    if (!value) {
      start_error = "out of memory";
      return;
    }
    value->dtype = constant->dtype, value->bytes = constant->bytes, value->read_only = 1;
    value->data = (intptr_t)(weft_artifact + constant->offset);
    if (value->kind == ${PREFIX}_FUNCTION) value->data = HOST_FUNCTION;
    constant_values[index] = value;
  }
}

static Value *call(int function, Value **arguments) {
  pthread_once(&once, start);
  if (start_error) return refuse(start_error);
  for (int64_t index = 0; index < weft_vm_functions[function].arity; index++)
    if (!arguments[index]) return refuse("an argument is NULL");
  Machine *machine = pthread_getspecific(machine_key);
  if (!machine) {
    machine = calloc(1, sizeof *machine);
    if (!machine || pthread_setspecific(machine_key, machine)) {
      free(machine);
      return refuse("out of memory");
    }
    machine->context = weft_context(), machine->constants = constant_values;
    machine->call_host = (void *)random_key;
  }
  Value *result = weft_vm_functions[function].entry(machine, arguments);
  if (!result) report(machine);
  return result;
}
