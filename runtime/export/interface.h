/* The interface of a model that Weft compiled. Generated; do not edit.
 *
 * Arguments and results are values. A function here that gives a `${prefix}_value *` gives a new
 * reference, to be passed to ${prefix}_release, or NULL with the reason in ${prefix}_last_error.
 * Any number of threads may call at once. WEFT_NUM_THREADS sizes the kernels' thread pool.
 */
#ifndef ${PREFIX}_WEFT_H
#define ${PREFIX}_WEFT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ${prefix}_value ${prefix}_value;

typedef enum {
${kinds}
} ${prefix}_kind;

/* The low byte is DLPack's type code, and the next one its number of bits. */
typedef enum {
${dtypes}
} ${prefix}_dtype;

/* A tensor over `data`, which is in row-major order, is not copied, and must outlive it and
 * any result that views it. An input of a kernel that overlaps an output is copied first,
 * and a call in which two outputs of a kernel overlap fails. */
${prefix}_value *${prefix}_tensor(void *data, ${prefix}_dtype dtype, int rank, const int64_t *sizes);
${prefix}_value *${prefix}_shape(int rank, const int64_t *sizes);
${prefix}_value *${prefix}_integer(int64_t number);
${prefix}_value *${prefix}_float(double number);
${prefix}_value *${prefix}_tuple(int count, ${prefix}_value *const *fields);
${prefix}_value *${prefix}_field(const ${prefix}_value *tuple, int index);
void ${prefix}_release(${prefix}_value *value);

${prefix}_kind ${prefix}_kind_of(const ${prefix}_value *value);
${prefix}_dtype ${prefix}_dtype_of(const ${prefix}_value *value);
/* The rank of a tensor or a shape, or the number of a tuple's fields. */
int ${prefix}_count(const ${prefix}_value *value);
/* These two last as long as the value, and are NULL for a value of another kind. */
const int64_t *${prefix}_sizes(const ${prefix}_value *tensor_or_shape);
void *${prefix}_data(const ${prefix}_value *tensor);
int64_t ${prefix}_as_integer(const ${prefix}_value *integer);
double ${prefix}_as_float(const ${prefix}_value *number);

/* Make the model's random operators repeatable. Their values still differ from call to call. */
void ${prefix}_set_seed(uint64_t seed);

/* Why this thread's last call gave NULL. */
const char *${prefix}_last_error(void);

/* The model's functions. They borrow their arguments. */

${declarations}

#ifdef __cplusplus
}
#endif

#endif
