/** @file
 * The optimizer and the p-norm for C, and for any language that can call C. Include it as
 * `<gradstep/gradstep_c.h>`.
 *
 * Most functions wrap the method of gradstep::Optimizer that has the same name. Tensors are
 * borrowed: a DLTensor struct is read during the call, but the memory that it points to must
 * stay valid for as long as the optimizer uses it. Use an optimizer from one thread at a time.
 *
 * Lists are read one index at a time, and give a null name past their end. A string that a call
 * returns through a pointer is valid until this thread's next call that returns one. */
#ifndef GRADSTEP_C_H
#define GRADSTEP_C_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using): this is C */

/** The result of a call. After a failure, gradstep_last_error() says why. A failed call has
 * changed nothing, unless a disk, a GPU or a team's callback failed part of the way through it. */
typedef enum {
  /** The call succeeded. */
  GRADSTEP_OK = 0,
  /** An argument, file or device was not usable. */
  GRADSTEP_REFUSED = 1,
  /** An allocation failed. */
  GRADSTEP_OUT_OF_MEMORY = 2,
  /** The library threw an unexpected exception. */
  GRADSTEP_INTERNAL_ERROR = 3
} gradstep_status;

/** One entry in a list of settings or options. A list ends with a null name, and a null list is
 * empty. */
typedef struct {
  /** The name of the C++ field, such as "learningRate". */
  const char* name;
  /** The value. A flag is 0 or 1. */
  double value;
} gradstep_setting;

/** What one step did. */
typedef struct {
  /** The global gradient norm before clipping, or NaN if the step did not need it. */
  double grad_norm;
  /** 1 if the step was skipped, and otherwise 0. */
  int32_t skipped;
} gradstep_report;

/** An opaque optimizer, made by gradstep_create(). */
typedef struct gradstep_optimizer gradstep_optimizer;

/** Which other elements of its tensor an element's update depends on. */
typedef enum {
  /** None, or only sums over whole tensors, so the elements may be in any order. */
  GRADSTEP_ANY_ORDER,
  /** Those in the rows or columns of the tensor as a matrix, as in Muon. */
  GRADSTEP_BY_MATRIX,
  /** Those along the tensor's last two axes, as in Adafactor. */
  GRADSTEP_BY_SHAPE
} gradstep_neighbours;

/** The properties of an algorithm with given settings. */
typedef struct {
  /** Which other elements an element's update depends on. */
  gradstep_neighbours neighbours;
  /** 1 if the algorithm accepts sparse tables and simply skips rows without a gradient. */
  int32_t lazy_rows;
  /** 1 if the algorithm works on whole matrices, and so accepts the option `matrices`. */
  int32_t takes_matrices;
  /** 1 if each tensor's update is independent of the other tensors. */
  int32_t steps_tensors_alone;
} gradstep_traits;

/** How many numbers a state holds. */
typedef enum {
  /** One per element. */
  GRADSTEP_PER_ELEMENT,
  /** One per row. */
  GRADSTEP_PER_ROW,
  /** One per column. */
  GRADSTEP_PER_COLUMN,
  /** One per tensor. */
  GRADSTEP_PER_TENSOR,
  /** One that all of the algorithm's tensors share. */
  GRADSTEP_PER_MODEL
} gradstep_per;

/** One state array that a tensor will need, as listed by gradstep_plan_state(). */
typedef struct {
  /** The state's name, or null past the end of the list. */
  const char* name;
  /** The state's key in a PyTorch optimizer's state. */
  const char* torch_name;
  /** Whether the state has a number per element, row, column, tensor or model. */
  gradstep_per per;
  /** The array's element type, which is uint8 for 8-bit state. */
  DLDataType type;
  /** The number of elements that this process holds. */
  size_t count;
  /** For 8-bit state, the number of int16 scales for each row of the tensor. Otherwise 0. */
  size_t scales_per_row;
  /** The state's initial value. In every storage format, all-zero arrays decode to 0. */
  double start;
  /** gradstep_eval() adds this multiple of the state to the weights. */
  double eval_weight;
  /** 1 if the state is never negative. */
  int32_t non_negative;
  /** 1 if the state exists only because a setting, such as momentum, is on. */
  int32_t optional;
  /** 1 if each process of a team holds the whole state, and not just the part for its own rows. */
  int32_t replicated;
  /** 1 if the algorithm declares the state, and 0 if the library adds it, as it does "master". */
  int32_t of_algorithm;
  /** For per-row state, the number of the tensor's elements in each row. */
  size_t row_length;
} gradstep_state_plan;

/** An array in any storage format, for gradstep_convert_numbers(). */
typedef struct {
  /** Floating-point numbers, or uint8 codes. */
  const DLTensor* array;
  /** The int16 scales of 8-bit codes, the int16 remainders of 16-bit master weights, or null. */
  const DLTensor* side;
  /** 1 if 8-bit codes are unsigned, as they are for state that is never negative. */
  int32_t non_negative;
} gradstep_stored;

/** A set of processes that each hold one shard of every tensor, as in gradstep::Team. The
 * callbacks receive one-dimensional tensors, whose deleters they must call, and return 0 on
 * success. */
typedef struct {
  /** This process's index, from 0 to size - 1. */
  size_t rank;
  /** The number of processes. */
  size_t size;
  /** 1 if tensors are split along their first axis, as gradstep::Team::byRows describes. */
  int32_t by_rows;
  /** The first argument of both callbacks. */
  void* context;
  /** An in-place all-reduce, which replaces a vector of doubles by its sum over the processes. */
  int (*add_up)(void* context, DLManagedTensor* row);
  /** An all-to-all, with one count of elements for each rank. It may be null unless the
   * algorithm works on whole matrices, as Muon does. */
  int (*exchange)(void* context, DLManagedTensor* sent, const size_t* sent_counts,
                  DLManagedTensor* received, const size_t* received_counts);
} gradstep_team;

/* NOLINTEND(modernize-use-using) */

/** Returns the loaded library's version, as "MAJOR.MINOR.PATCH". */
const char* gradstep_version(void);
/** Returns the message of this thread's latest failed call. */
const char* gradstep_last_error(void);
/** Sets the cudaStream_t for this thread's later calls. Null is the default stream. */
void gradstep_set_stream(void* stream);
/** Sets the most CPU threads that the library may use, from 1 to 1024. */
gradstep_status gradstep_set_num_threads(int threads);

/** Gets the name of the built-in algorithm at `index`, or null past the end. */
gradstep_status gradstep_algorithm_name(size_t index, const char** name);
/** Gets the name and default value of an algorithm's setting at `index`. */
gradstep_status gradstep_default_setting(const char* algorithm, size_t index,
                                         gradstep_setting* setting);
/** Gets the properties of an algorithm with these settings. */
gradstep_status gradstep_algorithm_traits(const char* algorithm, const gradstep_setting* settings,
                                          gradstep_traits* traits);

/** Makes an optimizer with one group, "default". Settings that are not listed take their
 * defaults. The options are `stochastic` (a flag for stochastic rounding), `seed`, and
 * `stateBits` (32, 16 or 8). */
gradstep_status gradstep_create(const char* algorithm, const gradstep_setting* settings,
                                const gradstep_setting* options, gradstep_optimizer** optimizer);
/** Like gradstep_create(), for this process's shards of the tensors. Each shard must be added
 * with the option `wholeCount`. A null team makes an ordinary optimizer. */
gradstep_status gradstep_create_in_team(const char* algorithm, const gradstep_setting* settings,
                                        const gradstep_setting* options, const gradstep_team* team,
                                        gradstep_optimizer** optimizer);
/** Frees an optimizer. A null pointer is ignored. */
void gradstep_destroy(gradstep_optimizer* optimizer);

/* Groups. A null group means "default". */

/** Adds a group of parameters with its own algorithm and settings. */
gradstep_status gradstep_add_group(gradstep_optimizer* optimizer, const char* group,
                                   const char* algorithm, const gradstep_setting* settings);
/** Changes the listed settings of a group, and keeps the others. A null group means "default". */
gradstep_status gradstep_set_settings(gradstep_optimizer* optimizer, const char* group,
                                      const gradstep_setting* settings);
/** Gets one setting of a group. A null group means "default". */
gradstep_status gradstep_get_setting(const gradstep_optimizer* optimizer, const char* group,
                                     const char* name, double* value);
/** Sets a group's learning-rate schedule. A null group means every group that has no schedule of
 * its own. `kind` is "constant", "cosine", "linear", "polynomial", "step" or "exponential". The
 * settings are `warmup`, in steps, and the arguments that the kind has in gradstep::Schedule:
 * `steps`, `finalFactor`, `power`, `every` or `gamma`. */
gradstep_status gradstep_set_schedule(gradstep_optimizer* optimizer, const char* group,
                                      const char* kind, const gradstep_setting* settings);

/* Parameters. */

/** Adds a parameter. `grad` may be null, and a null group means "default". The options are
 * `rateScale`, `weightDecay`, `trustRatio`, `stateBits`, `matrices`, `wholeCount`, and the flag
 * `sparse` for a table whose gradient is given by rows. Muon needs `matrices` for a tensor of
 * rank 1 or 3.
 *
 * A tensor may be row-major, channels-last, a transposed matrix, or a matrix with padded rows.
 * As a matrix, its height is the size of its first axis, but a vector is one row. */
gradstep_status gradstep_add(gradstep_optimizer* optimizer, const char* name, const DLTensor* value,
                             const DLTensor* grad, const char* group,
                             const gradstep_setting* options);
/** Describes the state at `index` that a dense value of this shape and type would need. The
 * value's data pointer may be null. */
gradstep_status gradstep_plan_state(const gradstep_optimizer* optimizer, const DLTensor* value,
                                    const char* group, const gradstep_setting* options,
                                    size_t index, gradstep_state_plan* plan);
/** Adds a parameter that has no gradient yet, with state that you own. For each i below `count`,
 * the row-major tensor arrays[i] holds the state named states[i]. `step_count` is null, or a
 * tensor of one float that holds the parameter's step count. */
gradstep_status gradstep_add_with_state(gradstep_optimizer* optimizer, const char* name,
                                        const DLTensor* value, const char* group,
                                        const gradstep_setting* options, const DLTensor* step_count,
                                        size_t count, const char* const* states,
                                        const DLTensor* const* arrays);
/** Adds a tensor that is saved and loaded, but never updated by a step. */
gradstep_status gradstep_add_buffer(gradstep_optimizer* optimizer, const char* name,
                                    const DLTensor* buffer);
/** Removes a parameter and frees its state, or removes a buffer. */
gradstep_status gradstep_remove(gradstep_optimizer* optimizer, const char* name);
/** Replaces a parameter of rank 2 or more by a row-major tensor whose first axis has another
 * size. New row i takes the state of old row rows[i], or fresh state if that index is -1. `grad`
 * may be null. */
gradstep_status gradstep_resize(gradstep_optimizer* optimizer, const char* name,
                                const DLTensor* value, const DLTensor* grad, const DLTensor* rows);
/** Points a parameter at another tensor of the same shape, order, type and device. */
gradstep_status gradstep_set_value(gradstep_optimizer* optimizer, const char* name,
                                   const DLTensor* value);
/** Changes whichever of a parameter's `rateScale`, `weightDecay` and `trustRatio` are listed.
 * The flag `groupDecay` goes back to the group's weight decay. */
gradstep_status gradstep_set_options(gradstep_optimizer* optimizer, const char* name,
                                     const gradstep_setting* options);

/* Gradients. */

/** Sets the gradients of `count` parameters. Each has its value's shape and axis order, or is
 * null to unbind that parameter's gradient. If one is rejected, those before it stay set. */
gradstep_status gradstep_set_grads(gradstep_optimizer* optimizer, size_t count,
                                   const char* const* names, const DLTensor* const* grads);
/** Sets a sparse table's gradient for the next step only. Row i of `grad_rows` belongs to row
 * rows[i] of the table. `rows` is read now, and `grad_rows` in the step. */
gradstep_status gradstep_set_sparse_grad(gradstep_optimizer* optimizer, const char* name,
                                         const DLTensor* rows, const DLTensor* grad_rows);
/** Adds more rows to a sparse table's gradient for the next step. It copies `grad_rows`. */
gradstep_status gradstep_add_sparse_grad(gradstep_optimizer* optimizer, const char* name,
                                         const DLTensor* rows, const DLTensor* grad_rows);
/** Applies the steps that these rows of a "sparse_momentum" table have missed. A null name means
 * every row of every table. */
gradstep_status gradstep_catch_up(gradstep_optimizer* optimizer, const char* name,
                                  const DLTensor* rows);

/* Steps. */

/** Updates every parameter that has a gradient. The options are `maxGradNorm`, `lossScale`,
 * `zeroGrad`, `gradNorm` and `normOnly`, as in gradstep::StepOptions. `report` may be null; on a
 * GPU, filling it in waits for the device. */
gradstep_status gradstep_step(gradstep_optimizer* optimizer, const gradstep_setting* options,
                              gradstep_report* report);
/** Begins a step that updates one tensor at a time. It takes the options of gradstep_step(). */
gradstep_status gradstep_begin_step(gradstep_optimizer* optimizer, const gradstep_setting* options);
/** Updates one tensor in the step that has begun. A null `grad` means the gradient or the sparse
 * rows that the parameter already has. */
gradstep_status gradstep_update(gradstep_optimizer* optimizer, const char* name,
                                const DLTensor* grad);
/** Ends the step that gradstep_begin_step() began. `report` may be null. */
gradstep_status gradstep_end_step(gradstep_optimizer* optimizer, gradstep_report* report);
/** Turns on per-tensor gradient clipping. The settings are `ratio`, `decay`, `warmupSteps` and
 * `warmupNorm`, as in gradstep::AdaptiveClip. */
gradstep_status gradstep_set_adaptive_clip(gradstep_optimizer* optimizer,
                                           const gradstep_setting* settings);
/** Gets whether the latest step skipped this tensor, alone or with all the others. */
gradstep_status gradstep_skipped(const gradstep_optimizer* optimizer, const char* name,
                                 int32_t* skipped);
/** Gets the norm of one tensor's gradient in the latest step, before clipping. */
gradstep_status gradstep_grad_norm(const gradstep_optimizer* optimizer, const char* name,
                                   double* norm);
/** Gets a tensor's step count. A null name means the optimizer's own count. */
gradstep_status gradstep_step_count(const gradstep_optimizer* optimizer, const char* name,
                                    int64_t* steps);
/** Sets a tensor's step count. A null name sets the optimizer's count and every tensor's. */
gradstep_status gradstep_set_step_count(gradstep_optimizer* optimizer, const char* name,
                                        int64_t steps);
/** Turns on dynamic loss scaling. The settings are `initialScale`, `growthFactor`,
 * `backoffFactor`, `growthInterval` and `minScale`, as in gradstep::LossScaler. */
gradstep_status gradstep_set_loss_scaler(gradstep_optimizer* optimizer,
                                         const gradstep_setting* settings);
/** Gets the number to multiply the next loss by, or 1 without a loss scaler. */
gradstep_status gradstep_loss_scale(const gradstep_optimizer* optimizer, double* scale);
/** Keeps a moving average of the weights: average = decay * average + (1 - decay) * w. */
gradstep_status gradstep_keep_average(gradstep_optimizer* optimizer, double decay);
/** Overwrites the values with the averaged weights. Steps fail until gradstep_train(). */
gradstep_status gradstep_eval(gradstep_optimizer* optimizer);
/** Restores the values from before gradstep_eval(), except for elements written since then. */
gradstep_status gradstep_train(gradstep_optimizer* optimizer);

/* State. */

/** Gets the name of a parameter's state at `index`, or null past the end. */
gradstep_status gradstep_state_name(const gradstep_optimizer* optimizer, const char* name,
                                    size_t index, const char** state);
/** Gets a writable view of a state, or null if the state is encoded, as 8-bit state and "master"
 * are. The view stays valid until you call its deleter, even if the optimizer is destroyed.
 *
 * Per-element state has its value's shape, with the axes in memory order. Per-row and per-column
 * state is a vector, and per-tensor and per-model state has rank 0. */
gradstep_status gradstep_state(const gradstep_optimizer* optimizer, const char* name,
                               const char* state, DLManagedTensor** tensor);
/** Like gradstep_state(), but also gets encoded state as it is stored: uint8 codes, their int16
 * scales (under a name such as "m.scales"), or the int16 remainders in "master". */
gradstep_status gradstep_state_array(const gradstep_optimizer* optimizer, const char* name,
                                     const char* state, DLManagedTensor** tensor);
/** Makes the optimizer use your row-major tensor, with its current contents, as this state. The
 * tensor has the shape, type and device that gradstep_state_array() gives. */
gradstep_status gradstep_set_state(gradstep_optimizer* optimizer, const char* name,
                                   const char* state, const DLTensor* array);
/** Gets a decoded copy of a state in float, or in double if the state is double. Call its
 * deleter to free it. */
gradstep_status gradstep_read_state(const gradstep_optimizer* optimizer, const char* name,
                                    const char* state, DLManagedTensor** tensor);
/** Stores `numbers` in a state, rounded to nearest. Writing "master" also sets the values. */
gradstep_status gradstep_write_state(gradstep_optimizer* optimizer, const char* name,
                                     const char* state, const DLTensor* numbers);
/** Gets the size of all state in bytes. */
gradstep_status gradstep_state_bytes(const gradstep_optimizer* optimizer, size_t* bytes);
/** Converts `from` to the storage format of `to`, rounding to nearest. */
gradstep_status gradstep_convert_numbers(const gradstep_stored* to, const gradstep_stored* from);
/** Fingerprints `count` tensors, so that a binding can tell cheaply whether any has moved or
 * changed its layout. `describe` fills in a DLTensor for an object and returns 0, as in DLPack's
 * exchange API. `addresses` receives the address of each tensor's first byte, and `digest` a
 * hash of all their devices, types, shapes and strides. `hints` is null, or has two addresses
 * for each object, which are only prefetched. */
gradstep_status gradstep_survey(int (*describe)(void* object, DLTensor* tensor), size_t count,
                                void* const* objects, const char* const* hints, void** addresses,
                                uint64_t* digest);

/* Files. */

/** Stores your own UTF-8 text under `key`, to be saved in checkpoints. */
gradstep_status gradstep_set_note(gradstep_optimizer* optimizer, const char* key, const char* text);
/** Gets the note under `key`, or null if there is none. */
gradstep_status gradstep_note(const gradstep_optimizer* optimizer, const char* key,
                              const char** text);
/** Writes a checkpoint of the whole run, atomically, as a safetensors file. */
gradstep_status gradstep_save(const gradstep_optimizer* optimizer, const char* path);
/** Restores a checkpoint. The options are `keepSettings` and `strict`, as in
 * gradstep::LoadOptions. */
gradstep_status gradstep_load(gradstep_optimizer* optimizer, const char* path,
                              const gradstep_setting* options);
/** Writes only the values and the buffers, with floating-point tensors converted to `type`. A
 * null type keeps each tensor's own. */
gradstep_status gradstep_save_weights(const gradstep_optimizer* optimizer, const char* path,
                                      const DLDataType* type);
/** Loads only the values and the buffers. With the option `strict` at 0, the file may lack some
 * of them. */
gradstep_status gradstep_load_weights(gradstep_optimizer* optimizer, const char* path,
                                      const gradstep_setting* options);
/** Gets the name at `index` in a list of the latest load's report, or null past the end. `list`
 * is "missing", "unused", "converted" or "restarted", as in gradstep::LoadReport. */
gradstep_status gradstep_loaded(const gradstep_optimizer* optimizer, const char* list, size_t index,
                                const char** name);

/* The p-norm. */

/** Computes the p-norm along one axis of the row-major tensor `x`. `out` has one element for
 * each slice. The options are `porder`, `axis` and `epsilon`, as in gradstep::PNormOptions. */
gradstep_status gradstep_p_norm(const DLTensor* out, const DLTensor* x,
                                const gradstep_setting* options);
/** The backward pass of gradstep_p_norm(): sets `dx` from the norms `out` and their gradient
 * `dout`. */
gradstep_status gradstep_p_norm_grad(const DLTensor* dx, const DLTensor* x, const DLTensor* out,
                                     const DLTensor* dout, const gradstep_setting* options);

#ifdef __cplusplus
}
#endif

#endif
