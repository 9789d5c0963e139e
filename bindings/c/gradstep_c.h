/* gradstep for C, and for any language that can call C. Include it as <gradstep/gradstep_c.h>.
 *
 * Each function is the C++ call of its name, which the manual describes. Tensors are borrowed: a
 * DLTensor itself is read at once, and the memory under it must live for as long as it is in use.
 * Use an optimizer from one thread at a time. */
#ifndef GRADSTEP_C_H
#define GRADSTEP_C_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using): this is C */

/* A call that fails has changed nothing, and gradstep_last_error() says why. */
typedef enum {
  GRADSTEP_OK = 0,
  GRADSTEP_REFUSED = 1, /* a bad argument, file or device */
  GRADSTEP_OUT_OF_MEMORY = 2,
  GRADSTEP_INTERNAL_ERROR = 3
} gradstep_status;

/* Settings and options go by their C++ names, in a list that ends with a null name. A null list is
 * empty, and a flag is 0 or 1. */
typedef struct {
  const char* name;
  double value;
} gradstep_setting;

typedef struct {
  double grad_norm; /* NaN if none was taken */
  int32_t skipped;
} gradstep_report;

typedef struct gradstep_optimizer gradstep_optimizer;

/* What, beside an element's own numbers, decides its step: at most the tensor as a whole, the rows
 * and columns of its matrix, or those of its last two sizes. */
typedef enum { GRADSTEP_ANY_ORDER, GRADSTEP_BY_MATRIX, GRADSTEP_BY_SHAPE } gradstep_neighbours;

typedef struct {
  gradstep_neighbours neighbours;
  int32_t lazy_rows; /* whether it steps a sparse table and leaves the other rows alone */
  int32_t takes_matrices;
  int32_t steps_tensors_alone;
} gradstep_traits;

typedef enum {
  GRADSTEP_PER_ELEMENT,
  GRADSTEP_PER_ROW,
  GRADSTEP_PER_COLUMN,
  GRADSTEP_PER_TENSOR,
  GRADSTEP_PER_MODEL
} gradstep_per;

/* One state that a tensor will have. The fields are those of the C++ StatePlan and State. */
typedef struct {
  const char* name;
  const char* torch_name;
  gradstep_per per;
  DLDataType type;
  size_t count;
  size_t scales_per_row;
  double start;
  double eval_weight;
  int32_t non_negative;
  int32_t optional; /* whether a setting calls for it */
  int32_t replicated;
  int32_t of_algorithm;
  size_t row_length;
} gradstep_state_plan;

/* Numbers in any storage. `side` is null, the scales of uint8 codes, or the remainders of 16-bit
 * values. */
typedef struct {
  const DLTensor* array;
  const DLTensor* side;
  int32_t non_negative;
} gradstep_stored;

/* Processes that each hold one part of every tensor. The functions are given vectors, whose
 * deleters they must call, and return 0 if they succeed. `exchange` may be null. */
typedef struct {
  size_t rank;
  size_t size;
  int32_t by_rows;
  void* context;
  int (*add_up)(void* context, DLManagedTensor* row);
  int (*exchange)(void* context, DLManagedTensor* sent, const size_t* sent_counts,
                  DLManagedTensor* received, const size_t* received_counts);
} gradstep_team;

/* NOLINTEND(modernize-use-using) */

/* "MAJOR.MINOR.PATCH", of the library that is loaded. */
const char* gradstep_version(void);
/* Of this thread's latest failure. */
const char* gradstep_last_error(void);
/* This thread's GPU work goes on this cudaStream_t from now on. */
void gradstep_set_stream(void* stream);
gradstep_status gradstep_set_num_threads(int threads);

/* Lists are read by index, and give a null name past their end. Text that a call gives lasts until
 * this thread's next such call. */
gradstep_status gradstep_algorithm_name(size_t index, const char** name);
gradstep_status gradstep_default_setting(const char* algorithm, size_t index,
                                         gradstep_setting* setting);
gradstep_status gradstep_algorithm_traits(const char* algorithm, const gradstep_setting* settings,
                                          gradstep_traits* traits);

/* Options: stochastic, seed, and stateBits (32, 16 or 8). */
gradstep_status gradstep_create(const char* algorithm, const gradstep_setting* settings,
                                const gradstep_setting* options, gradstep_optimizer** optimizer);
/* A null team is none. In one, each tensor is added with the option wholeCount. */
gradstep_status gradstep_create_in_team(const char* algorithm, const gradstep_setting* settings,
                                        const gradstep_setting* options, const gradstep_team* team,
                                        gradstep_optimizer** optimizer);
void gradstep_destroy(gradstep_optimizer* optimizer);

/* Groups. A null group is "default". */

gradstep_status gradstep_add_group(gradstep_optimizer* optimizer, const char* group,
                                   const char* algorithm, const gradstep_setting* settings);
/* Changes those that are named. */
gradstep_status gradstep_set_settings(gradstep_optimizer* optimizer, const char* group,
                                      const gradstep_setting* settings);
gradstep_status gradstep_get_setting(const gradstep_optimizer* optimizer, const char* group,
                                     const char* name, double* value);
/* Kinds: constant, cosine, linear, polynomial, step and exponential. Settings: warmup, and those of
 * steps, finalFactor, power, every and gamma that the kind has. Here a null group means all that
 * have no schedule of their own. */
gradstep_status gradstep_set_schedule(gradstep_optimizer* optimizer, const char* group,
                                      const char* kind, const gradstep_setting* settings);

/* Parameters. A tensor is row-major, channels-last, a transposed matrix, or a matrix with gaps
 * between its rows. Its first size is its matrix's height, but a vector is one row. */

/* `grad` may be null. Options: rateScale, weightDecay, trustRatio, stateBits, matrices, and sparse
 * for a table whose gradient comes by rows. Under Muon, a tensor of rank 1 or 3 needs matrices. */
gradstep_status gradstep_add(gradstep_optimizer* optimizer, const char* name, const DLTensor* value,
                             const DLTensor* grad, const char* group,
                             const gradstep_setting* options);
/* The state that a dense value of this shape and type would have. Its data may be null. */
gradstep_status gradstep_plan_state(const gradstep_optimizer* optimizer, const DLTensor* value,
                                    const char* group, const gradstep_setting* options,
                                    size_t index, gradstep_state_plan* plan);
/* Adds it without a gradient. The states that are named live in your row-major arrays, and its step
 * count in `step_count`, which is one float or null. */
gradstep_status gradstep_add_with_state(gradstep_optimizer* optimizer, const char* name,
                                        const DLTensor* value, const char* group,
                                        const gradstep_setting* options, const DLTensor* step_count,
                                        size_t count, const char* const* states,
                                        const DLTensor* const* arrays);
gradstep_status gradstep_add_buffer(gradstep_optimizer* optimizer, const char* name,
                                    const DLTensor* buffer);
gradstep_status gradstep_remove(gradstep_optimizer* optimizer, const char* name);
gradstep_status gradstep_resize(gradstep_optimizer* optimizer, const char* name,
                                const DLTensor* value, const DLTensor* grad, const DLTensor* rows);
gradstep_status gradstep_set_value(gradstep_optimizer* optimizer, const char* name,
                                   const DLTensor* value);
/* Changes those of rateScale, weightDecay and trustRatio that are named. The flag groupDecay goes
 * back to the group's weightDecay. */
gradstep_status gradstep_set_options(gradstep_optimizer* optimizer, const char* name,
                                     const gradstep_setting* options);

/* Gradients. Each lies as its value does. */

/* A null gradient drops the parameter's. If one is refused, those before it have been set. */
gradstep_status gradstep_set_grads(gradstep_optimizer* optimizer, size_t count,
                                   const char* const* names, const DLTensor* const* grads);
gradstep_status gradstep_set_sparse_grad(gradstep_optimizer* optimizer, const char* name,
                                         const DLTensor* rows, const DLTensor* grad_rows);
gradstep_status gradstep_add_sparse_grad(gradstep_optimizer* optimizer, const char* name,
                                         const DLTensor* rows, const DLTensor* grad_rows);
/* A null name means every row of every table. */
gradstep_status gradstep_catch_up(gradstep_optimizer* optimizer, const char* name,
                                  const DLTensor* rows);

/* Steps. */

/* Options: maxGradNorm, lossScale, zeroGrad, gradNorm and normOnly. `report` may be null; asking
 * for one waits for a GPU. */
gradstep_status gradstep_step(gradstep_optimizer* optimizer, const gradstep_setting* options,
                              gradstep_report* report);
/* The same step, tensor by tensor. A null `grad` means the gradient or rows that it has been given.
 */
gradstep_status gradstep_begin_step(gradstep_optimizer* optimizer, const gradstep_setting* options);
gradstep_status gradstep_update(gradstep_optimizer* optimizer, const char* name,
                                const DLTensor* grad);
gradstep_status gradstep_end_step(gradstep_optimizer* optimizer, gradstep_report* report);
/* Settings: ratio, decay, warmupSteps and warmupNorm. */
gradstep_status gradstep_set_adaptive_clip(gradstep_optimizer* optimizer,
                                           const gradstep_setting* settings);
/* Whether the latest step was skipped, or left this tensor alone. */
gradstep_status gradstep_skipped(const gradstep_optimizer* optimizer, const char* name,
                                 int32_t* skipped);
/* Of one gradient, in the latest step. */
gradstep_status gradstep_grad_norm(const gradstep_optimizer* optimizer, const char* name,
                                   double* norm);
/* A null name means the optimizer's own count. */
gradstep_status gradstep_step_count(const gradstep_optimizer* optimizer, const char* name,
                                    int64_t* steps);
gradstep_status gradstep_set_step_count(gradstep_optimizer* optimizer, const char* name,
                                        int64_t steps);
/* Settings: initialScale, growthFactor, backoffFactor, growthInterval and minScale. */
gradstep_status gradstep_set_loss_scaler(gradstep_optimizer* optimizer,
                                         const gradstep_setting* settings);
gradstep_status gradstep_loss_scale(const gradstep_optimizer* optimizer, double* scale);
gradstep_status gradstep_keep_average(gradstep_optimizer* optimizer, double decay);
gradstep_status gradstep_eval(gradstep_optimizer* optimizer);
gradstep_status gradstep_train(gradstep_optimizer* optimizer);

/* State. That per element has its value's sizes, in the order in which they lie in memory. That per
 * row or column is a vector, and that of a tensor or the model has rank 0. A tensor that a call
 * gives lives until you call its deleter, even without the optimizer. */

gradstep_status gradstep_state_name(const gradstep_optimizer* optimizer, const char* name,
                                    size_t index, const char** state);
/* The state itself, which you may write; or null if its elements are not its numbers, as in 8-bit
 * state and "master". */
gradstep_status gradstep_state(const gradstep_optimizer* optimizer, const char* name,
                               const char* state, DLManagedTensor** tensor);
/* The same, but for those it gives the uint8 codes, their int16 scales (as "m.scales"), or the
 * values' int16 remainders. */
gradstep_status gradstep_state_array(const gradstep_optimizer* optimizer, const char* name,
                                     const char* state, DLManagedTensor** tensor);
/* From now on the state lives in your tensor, which is like that array, with what it holds. */
gradstep_status gradstep_set_state(gradstep_optimizer* optimizer, const char* name,
                                   const char* state, const DLTensor* array);
/* A copy in float, or in double for state that is. */
gradstep_status gradstep_read_state(const gradstep_optimizer* optimizer, const char* name,
                                    const char* state, DLManagedTensor** tensor);
gradstep_status gradstep_write_state(gradstep_optimizer* optimizer, const char* name,
                                     const char* state, const DLTensor* numbers);
gradstep_status gradstep_state_bytes(const gradstep_optimizer* optimizer, size_t* bytes);
gradstep_status gradstep_convert_numbers(const gradstep_stored* to, const gradstep_stored* from);
/* Tells quickly whether lent tensors have changed. `describe` fills in a DLTensor for an object and
 * returns 0, as the function of DLPack's exchange API does. Each tensor's first byte goes to
 * `addresses`, and `digest` becomes a hash of all their devices, types, shapes and strides.
 * `hints` is null, or has two addresses for each object, which are only prefetched. */
gradstep_status gradstep_survey(int (*describe)(void* object, DLTensor* tensor), size_t count,
                                void* const* objects, const char* const* hints, void** addresses,
                                uint64_t* digest);

/* Files. */

gradstep_status gradstep_set_note(gradstep_optimizer* optimizer, const char* key, const char* text);
/* Null if there is none. */
gradstep_status gradstep_note(const gradstep_optimizer* optimizer, const char* key,
                              const char** text);
gradstep_status gradstep_save(const gradstep_optimizer* optimizer, const char* path);
/* Options: keepSettings and strict. */
gradstep_status gradstep_load(gradstep_optimizer* optimizer, const char* path,
                              const gradstep_setting* options);
/* A null type keeps each tensor's own. */
gradstep_status gradstep_save_weights(const gradstep_optimizer* optimizer, const char* path,
                                      const DLDataType* type);
/* Option: strict. */
gradstep_status gradstep_load_weights(gradstep_optimizer* optimizer, const char* path,
                                      const gradstep_setting* options);
/* The latest load's report. Lists: missing, unused, converted and restarted. */
gradstep_status gradstep_loaded(const gradstep_optimizer* optimizer, const char* list, size_t index,
                                const char** name);

/* The p-norm of a row-major tensor. `out` has one element for each slice. Options: porder, axis and
 * epsilon. */

gradstep_status gradstep_p_norm(const DLTensor* out, const DLTensor* x,
                                const gradstep_setting* options);
gradstep_status gradstep_p_norm_grad(const DLTensor* dx, const DLTensor* x, const DLTensor* out,
                                     const DLTensor* dout, const gradstep_setting* options);

#ifdef __cplusplus
}
#endif

#endif
