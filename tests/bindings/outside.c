/* An outside program in plain C. It takes a directory for its files. */

#include <gradstep/gradstep_c.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check((condition), #condition, __LINE__)
#define OK(call) CHECK((call) == GRADSTEP_OK)
#define REFUSED(call, words) \
  CHECK((call) == GRADSTEP_REFUSED && strstr(gradstep_last_error(), words))
#define LIST(...) ((gradstep_setting[]){__VA_ARGS__, {NULL, 0}})
#define SIZES(...) ((int64_t[]){__VA_ARGS__})

static void check(int holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s (last error: %s)\n", line, condition, gradstep_last_error());
  exit(1);
}

static int near(double actual, double expected) { return fabs(actual - expected) <= 1e-6; }

static DLTensor floats(void* data, int rank, int64_t* shape) {
  DLTensor tensor = {data, {kDLCPU, 0}, rank, {kDLFloat, 32, 1}, NULL, NULL, 0};
  tensor.shape = shape;
  return tensor;
}

static DLTensor indices(void* data, int64_t* shape) {
  DLTensor tensor = floats(data, 1, shape);
  tensor.dtype.code = kDLInt;
  return tensor;
}

static gradstep_optimizer* made(const char* algorithm, const gradstep_setting* settings) {
  gradstep_optimizer* optimizer = NULL;
  OK(gradstep_create(algorithm, settings, NULL, &optimizer));
  return optimizer;
}

static void everyAlgorithmStepsDownhillByName(void) {
  const char* name = NULL;
  size_t count = 0;
  for (; gradstep_algorithm_name(count, &name) == GRADSTEP_OK && name != NULL; ++count) {
    float w[] = {1, 1}, g[] = {1, -1};
    const DLTensor value = floats(w, 2, SIZES(1, 2)), grad = floats(g, 2, SIZES(1, 2));
    gradstep_optimizer* optimizer = made(name, LIST({"learningRate", 0.1}));
    OK(gradstep_add(optimizer, "w", &value, &grad, NULL, NULL));
    OK(gradstep_step(optimizer, NULL, NULL));
    CHECK(w[0] < 1 && w[1] > 1);
    gradstep_destroy(optimizer);
  }
  CHECK(count >= 26);
  gradstep_setting setting;
  OK(gradstep_default_setting("lion", 2, &setting));
  CHECK(strcmp(setting.name, "beta2") == 0 && setting.value == 0.99);
}

static void groupsSchedulesAndClippingShareAStep(void) {
  float w[] = {0, 0}, g[] = {6, 8};
  const DLTensor a = floats(w, 0, NULL), b = floats(w + 1, 0, NULL);
  const DLTensor grads[] = {floats(g, 0, NULL), floats(g + 1, 0, NULL)};
  gradstep_optimizer* optimizer = made("sgd", LIST({"learningRate", 1}));
  OK(gradstep_add_group(optimizer, "slow", "sgd", NULL));
  OK(gradstep_set_settings(optimizer, "slow", LIST({"learningRate", 0.5})));
  OK(gradstep_set_schedule(optimizer, "slow", "linear", LIST({"steps", 4}, {"warmup", 2})));
  OK(gradstep_set_loss_scaler(optimizer, LIST({"initialScale", 2})));
  OK(gradstep_add(optimizer, "a", &a, NULL, NULL, NULL));
  OK(gradstep_add(optimizer, "b", &b, NULL, "slow", NULL));
  OK(gradstep_set_options(optimizer, "a", LIST({"rateScale", 2})));
  OK(gradstep_keep_average(optimizer, 0.5));
  OK(gradstep_set_grads(optimizer, 2, (const char*[]){"a", "b"},
                        (const DLTensor*[]){grads, grads + 1}));

  gradstep_report report;
  double number = 0;
  OK(gradstep_step(optimizer, LIST({"maxGradNorm", 1}), &report));
  CHECK(near(report.grad_norm, 5) && !report.skipped && near(w[0], -1.2) && near(w[1], -0.2));
  OK(gradstep_grad_norm(optimizer, "b", &number));
  CHECK(near(number, 4));
  g[1] = INFINITY;
  OK(gradstep_step(optimizer, NULL, &report));
  OK(gradstep_loss_scale(optimizer, &number));
  CHECK(report.skipped && number == 1);

  int64_t steps = 0;
  OK(gradstep_set_grads(optimizer, 1, (const char*[]){"b"}, (const DLTensor*[]){NULL}));
  OK(gradstep_step(optimizer, LIST({"zeroGrad", 1}), NULL));
  OK(gradstep_step_count(optimizer, "b", &steps));
  CHECK(steps == 1 && g[0] == 0 && near(w[0], -13.2));
  OK(gradstep_eval(optimizer));
  CHECK(near(w[0], -7.2));
  OK(gradstep_train(optimizer));
  OK(gradstep_get_setting(optimizer, "slow", "learningRate", &number));
  CHECK(near(w[0], -13.2) && number == 0.5);
  gradstep_destroy(optimizer);
}

static void changesReachWhatTheyNameAndNoMore(void) {
  float w[] = {1}, g[] = {1};
  const DLTensor value = floats(w, 0, NULL), grad = floats(g, 0, NULL);
  gradstep_optimizer* optimizer = made("sgd", NULL);
  OK(gradstep_add_group(optimizer, "body", "sgd", LIST({"learningRate", 0.5}, {"weightDecay", 2})));
  OK(gradstep_add(optimizer, "w", &value, &grad, "body", LIST({"weightDecay", 0})));
  REFUSED(gradstep_set_settings(optimizer, NULL, LIST({"learningRate", 0})), "no tensor");
  OK(gradstep_set_options(optimizer, "w", LIST({"rateScale", 0.5})));
  OK(gradstep_step(optimizer, NULL, NULL));
  CHECK(near(w[0], 0.75));
  OK(gradstep_set_options(optimizer, "w", LIST({"groupDecay", 1})));
  OK(gradstep_step(optimizer, NULL, NULL));
  CHECK(near(w[0], 0.75 - 0.25 * (1 + 2 * 0.75)));
  gradstep_destroy(optimizer);
}

static void tablesTakeRowsAndGrow(void) {
  float w[] = {0, 0, 0}, g[] = {1, 2}, more[] = {1, 2};
  int32_t rows[] = {1, 1}, sources[] = {0, 1, -1};
  const DLTensor table = floats(w, 2, SIZES(2, 1)), grown = floats(w, 2, SIZES(3, 1));
  const DLTensor gradRows = floats(g, 2, SIZES(2, 1)), at = indices(rows, SIZES(2));
  const DLTensor moreRows = floats(more, 2, SIZES(2, 1)), from = indices(sources, SIZES(3));
  gradstep_optimizer* optimizer =
      made("sparse_momentum", LIST({"learningRate", 1}, {"momentum", 0.5}));
  OK(gradstep_add(optimizer, "table", &table, NULL, NULL, LIST({"sparse", 1})));
  OK(gradstep_set_sparse_grad(optimizer, "table", &at, &gradRows));
  REFUSED(gradstep_add_sparse_grad(optimizer, "table", &at, &gradRows), "borrowed");
  OK(gradstep_add_sparse_grad(optimizer, "table", &at, &moreRows));
  OK(gradstep_step(optimizer, NULL, NULL));
  OK(gradstep_resize(optimizer, "table", &grown, NULL, &from));
  OK(gradstep_step(optimizer, NULL, NULL));
  OK(gradstep_catch_up(optimizer, NULL, NULL));
  CHECK(w[0] == 0 && w[1] == -9 && w[2] == 0);
  REFUSED(gradstep_set_sparse_grad(optimizer, "table", &gradRows, &gradRows), "int32 or int64");
  gradstep_destroy(optimizer);
}

static void stateOutlivesItsOptimizer(void) {
  static float w[4096], g[4096] = {2}, numbers[4096] = {4};
  const DLTensor value = floats(w, 3, SIZES(4, 32, 32)), grad = floats(g, 3, SIZES(4, 32, 32));
  const DLTensor given = floats(numbers, 3, SIZES(4, 32, 32));
  for (int bits = 8; bits <= 32; bits *= 4) {
    gradstep_optimizer* optimizer = made("sgd", LIST({"momentum", 0.5}));
    DLManagedTensor *own = NULL, *copy = NULL;
    const char* name = NULL;
    size_t bytes = 0;
    OK(gradstep_add(optimizer, "w", &value, &grad, NULL, LIST({"stateBits", bits})));
    OK(gradstep_write_state(optimizer, "w", "m", &given));
    OK(gradstep_set_step_count(optimizer, "w", 1));
    OK(gradstep_state(optimizer, "w", "m", &own));
    OK(gradstep_step(optimizer, NULL, NULL));
    OK(gradstep_read_state(optimizer, "w", "m", &copy));
    OK(gradstep_state_name(optimizer, "w", 0, &name));
    OK(gradstep_state_bytes(optimizer, &bytes));
    gradstep_destroy(optimizer);
    CHECK(strcmp(name, "m") == 0 && bytes == (bits == 8 ? 4096 + 2 * 32 : 4 * 4096));
    CHECK(copy->dl_tensor.ndim == 3 && fabsf(*(float*)copy->dl_tensor.data - 4) < 0.6F);
    CHECK(memcmp(copy->dl_tensor.strides, SIZES(1024, 32, 1), 3 * sizeof(int64_t)) == 0);
    CHECK(bits == 8 ? own == NULL : own != NULL && *(float*)own->dl_tensor.data == 4);
    copy->deleter(copy);
    if (own != NULL) own->deleter(own);
  }
}

static void stateLivesInTheCallersArray(void) {
  float w[] = {0, 0}, g[] = {1, 1}, m[] = {2, 4};
  const DLTensor value = floats(w, 1, SIZES(2)), grad = floats(g, 1, SIZES(2));
  const DLTensor own = floats(m, 1, SIZES(2)), tooShort = floats(m, 1, SIZES(1));
  gradstep_optimizer* optimizer = made("sgd", LIST({"learningRate", 1}, {"momentum", 0.5}));
  OK(gradstep_add(optimizer, "w", &value, &grad, NULL, NULL));
  OK(gradstep_set_step_count(optimizer, "w", 1));
  REFUSED(gradstep_set_state(optimizer, "w", "m", &tooShort), "m of \"w\" must have the shape [2]");
  REFUSED(gradstep_set_state(optimizer, "w", "m", &grad), "overlaps");
  OK(gradstep_set_state(optimizer, "w", "m", &own));
  OK(gradstep_step(optimizer, NULL, NULL));
  CHECK(m[0] == 2 && m[1] == 3 && w[0] == -2 && w[1] == -3);
  gradstep_destroy(optimizer);
}

static void remaindersAreAnArrayOfTheirOwn(void) {
  uint16_t w[] = {0x3f80}; /* 1 in bfloat16 */
  float g[] = {-0x1p-20F};
  DLTensor value = floats(w, 1, SIZES(1));
  value.dtype = (DLDataType){kDLBfloat, 16, 1};
  const DLTensor grad = floats(g, 1, SIZES(1));
  gradstep_optimizer* optimizer = made("sgd", LIST({"learningRate", 1}));
  DLManagedTensor *remainders = NULL, *weights = NULL;
  OK(gradstep_add(optimizer, "w", &value, &grad, NULL, NULL));
  OK(gradstep_step(optimizer, NULL, NULL));
  OK(gradstep_state_array(optimizer, "w", "master", &remainders));
  OK(gradstep_read_state(optimizer, "w", "master", &weights));
  gradstep_destroy(optimizer);
  CHECK(w[0] == 0x3f80 && *(int16_t*)remainders->dl_tensor.data == 8);
  CHECK(*(float*)weights->dl_tensor.data == 1 + 0x1p-20F);
  remainders->deleter(remainders);
  weights->deleter(weights);
}

static void filesFollowATensorsStrides(const char* directory) {
  char path[4096];
  snprintf(path, sizeof(path), "%s/file", directory);
  float plain[] = {0, 1, 2, 3, 4, 5}, other[8] = {0}, mean = 7;
  const char* text = NULL;
  for (int rank = 2; rank <= 3; ++rank) {
    int64_t shape[] = {1, 2, 3}, strides[] = {6, 1, 2};
    const DLTensor source = floats(plain, rank, shape + 3 - rank), buffer = floats(&mean, 0, NULL);
    gradstep_optimizer* saver = made("adam", NULL);
    OK(gradstep_add(saver, "w", &source, NULL, NULL, NULL));
    OK(gradstep_add_buffer(saver, "mean", &buffer));
    OK(gradstep_save_weights(saver, path, &(DLDataType){kDLBfloat, 16, 1}));

    DLTensor turned = floats(other, rank, shape + 3 - rank); /* transposed, then channels-last */
    turned.strides = strides + 3 - rank;
    turned.byte_offset = sizeof(float);
    gradstep_optimizer* loader = made("adam", NULL);
    OK(gradstep_add(loader, "w", &turned, NULL, NULL, NULL));
    OK(gradstep_load_weights(loader, path, NULL));
    CHECK(other[1] == 0 && other[2] == 3 && other[3] == 1 && other[6] == 5);
    OK(gradstep_loaded(loader, "unused", 0, &text));
    CHECK(strcmp(text, "mean") == 0);
    REFUSED(gradstep_set_grads(loader, 1, (const char*[]){"w"}, (const DLTensor*[]){&source}),
            "order");
    REFUSED(gradstep_set_value(loader, "w", &source), "order");

    OK(gradstep_set_note(saver, "position", "12"));
    OK(gradstep_save(saver, path));
    OK(gradstep_remove(loader, "w"));
    REFUSED(gradstep_load(loader, path, LIST({"strict", 0})), "add the tensors");
    OK(gradstep_add_buffer(loader, "mean", &buffer));
    OK(gradstep_load(loader, path, LIST({"strict", 0})));
    OK(gradstep_note(loader, "position", &text));
    CHECK(strcmp(text, "12") == 0);
    memset(other, 0, sizeof(other));
    gradstep_destroy(saver);
    gradstep_destroy(loader);
  }
}

static void normsGoAlongAnAxisOfAMatrixWithGaps(void) {
  float x[] = {3, 5, -1, 4, 12, -1}, y[2], dy[] = {1, 13}, dx[4];
  DLTensor input = floats(x, 2, SIZES(2, 2));
  input.strides = SIZES(3, 1);
  const DLTensor out = floats(y, 1, SIZES(2)), dout = floats(dy, 1, SIZES(2));
  const DLTensor din = floats(dx, 2, SIZES(2, 2));
  OK(gradstep_p_norm(&out, &input, LIST({"axis", 0})));
  OK(gradstep_p_norm_grad(&din, &input, &out, &dout, LIST({"axis", 0}, {"porder", 2})));
  CHECK(near(y[0], 5) && near(y[1], 13) && near(dx[0], 0.6) && near(dx[3] / 12, 1));
}

static void mistakesAreNamed(void) {
  float w[8] = {0};
  gradstep_optimizer* optimizer = NULL;
  REFUSED(gradstep_create("adam2", NULL, NULL, &optimizer), "adam2");
  REFUSED(gradstep_create("adam", LIST({"beta3", 0}), NULL, &optimizer), "it has learningRate");
  REFUSED(gradstep_create("adam", LIST({"beta1", NAN}), NULL, &optimizer), "beta1");
  REFUSED(gradstep_create("adam", NULL, LIST({"stateBits", 4}), &optimizer), "32, 16 or 8");
  REFUSED(gradstep_create("adam", NULL, LIST({"seed", 0.5}), &optimizer), "whole number");
  REFUSED(gradstep_step(optimizer, NULL, NULL), "gradstep_step: optimizer is null");
  REFUSED(gradstep_set_num_threads(-1), "-1");
  gradstep_destroy(optimizer);

  optimizer = made("muon", NULL);
  REFUSED(gradstep_step(optimizer, LIST({"clip", 1}), NULL), "there are maxGradNorm");
  REFUSED(gradstep_set_schedule(optimizer, NULL, "step", LIST({"every", 1})), "gamma");
  const DLTensor good = floats(w, 2, SIZES(2, 2));
  DLTensor bad[] = {good, good, good, good, good, good, good, good};
  const char* words[] = {"null",     "negative", "too large", "strides",
                         "floating", "lanes",    "neither",   "row-major"};
  bad[0].data = NULL;
  bad[1].shape = SIZES(2, -2);
  bad[2].shape = SIZES(INT64_MAX, 3);
  bad[3].strides = SIZES(0, 1);
  bad[4].dtype.code = kDLInt;
  bad[5].dtype.lanes = 4;
  bad[6].device.device_type = kDLVulkan;
  bad[7].strides = SIZES(1, 2);
  for (size_t i = 0; i < sizeof(bad) / sizeof(*bad); ++i)
    REFUSED(gradstep_add(optimizer, "w", &bad[i], NULL, NULL, NULL), words[i]);
  REFUSED(gradstep_add(optimizer, NULL, &good, NULL, NULL, NULL), "name is null");

  const DLTensor vast = floats(w, 1, SIZES((int64_t)1 << 55));
  OK(gradstep_add_group(optimizer, "rest", "adam", NULL));
  CHECK(gradstep_add(optimizer, "w", &vast, NULL, "rest", NULL) == GRADSTEP_OUT_OF_MEMORY);
  gradstep_destroy(optimizer);
}

/* It stands for another process, whose part has the same gradient. */
static int addTwin(void* context, DLManagedTensor* row) {
  for (int64_t i = 0; i < row->dl_tensor.shape[0]; ++i) ((double*)row->dl_tensor.data)[i] *= 2;
  row->deleter(row);
  return *(int*)context;
}

static void aPartOfATensorIsSteppedInPlannedState(void) {
  float w[] = {0, 0}, g[] = {1, 1}, m[] = {0, 0}, steps = 0;
  int status = 0;
  const DLTensor value = floats(w, 1, SIZES(2)), grad = floats(g, 1, SIZES(2));
  const DLTensor momentum = floats(m, 1, SIZES(2)), count = floats(&steps, 0, NULL);
  const DLTensor *arrays[] = {&momentum}, *grads[] = {&grad};
  const char* names[] = {"w"};
  const gradstep_team team = {0, 2, 1, &status, addTwin, NULL};
  gradstep_optimizer* optimizer = NULL;
  gradstep_state_plan plan;
  gradstep_report report;
  OK(gradstep_create_in_team("sgd", LIST({"learningRate", 1}, {"momentum", 0.5}), NULL, &team,
                             &optimizer));
  OK(gradstep_plan_state(optimizer, &value, NULL, LIST({"wholeCount", 4}), 0, &plan));
  CHECK(strcmp(plan.torch_name, "momentum_buffer") == 0 && plan.count == 2 && plan.optional);
  OK(gradstep_add_with_state(optimizer, "w", &value, NULL, LIST({"wholeCount", 4}), &count, 1,
                             &plan.name, arrays));
  OK(gradstep_set_grads(optimizer, 1, names, grads));
  OK(gradstep_step(optimizer, LIST({"maxGradNorm", 1}), &report));
  CHECK(report.grad_norm == 2 && m[0] == 0.5F && w[1] == -0.5F && steps == 1);
  status = 7;
  REFUSED(gradstep_step(optimizer, LIST({"maxGradNorm", 1}), NULL), "returned 7");
  gradstep_destroy(optimizer);
}

static void tensorsAreSteppedOneByOneThroughOneBuffer(void) {
  float a[] = {0}, b[] = {0}, g[] = {4};
  const DLTensor first = floats(a, 1, SIZES(1)), second = floats(b, 1, SIZES(1)),
                 grad = floats(g, 1, SIZES(1));
  gradstep_optimizer* optimizer = made("sgd", LIST({"learningRate", 1}));
  gradstep_report report;
  int32_t skipped = 0;
  OK(gradstep_add(optimizer, "a", &first, NULL, NULL, NULL));
  OK(gradstep_add(optimizer, "b", &second, NULL, NULL, NULL));
  OK(gradstep_set_adaptive_clip(optimizer, LIST({"warmupNorm", 0.5})));
  OK(gradstep_begin_step(optimizer, NULL));
  OK(gradstep_update(optimizer, "a", &grad));
  REFUSED(gradstep_update(optimizer, "a", &grad), "already");
  g[0] = NAN;
  OK(gradstep_update(optimizer, "b", &grad));
  OK(gradstep_end_step(optimizer, &report));
  OK(gradstep_skipped(optimizer, "b", &skipped));
  CHECK(a[0] == -0.5F && b[0] == 0 && skipped && !report.skipped && isnan(report.grad_norm));
  gradstep_destroy(optimizer);
}

static void aStackOfMatricesMustSaySo(void) {
  /* Polar Express takes a singular value of 1 to this. */
  const double ofOne = 1.02730;
  float w[4] = {0}, g[] = {3, 4, 0, -50};
  const DLTensor value = floats(w, 3, SIZES(2, 1, 2)), grad = floats(g, 3, SIZES(2, 1, 2));
  const DLTensor vector = floats(w, 1, SIZES(4));
  gradstep_optimizer* optimizer = made("muon", LIST({"learningRate", 1}, {"polarExpress", 1}));
  REFUSED(gradstep_add(optimizer, "w", &value, &grad, NULL, NULL), "[2, 1, 2]");
  REFUSED(gradstep_add(optimizer, "w", &vector, NULL, NULL, NULL), "option matrices");
  REFUSED(gradstep_add(optimizer, "w", &value, &grad, NULL, LIST({"matrices", 0})), "at least 1");
  OK(gradstep_add(optimizer, "w", &value, &grad, NULL, LIST({"matrices", 2})));
  OK(gradstep_step(optimizer, NULL, NULL));
  CHECK(fabs(w[1] + 0.8 * ofOne) < 1e-3 && fabs(w[3] - ofOne) < 1e-3);
  gradstep_destroy(optimizer);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  everyAlgorithmStepsDownhillByName();
  groupsSchedulesAndClippingShareAStep();
  changesReachWhatTheyNameAndNoMore();
  tablesTakeRowsAndGrow();
  stateOutlivesItsOptimizer();
  stateLivesInTheCallersArray();
  remaindersAreAnArrayOfTheirOwn();
  aPartOfATensorIsSteppedInPlannedState();
  tensorsAreSteppedOneByOneThroughOneBuffer();
  aStackOfMatricesMustSaySo();
  filesFollowATensorsStrides(argv[1]);
  normsGoAlongAnAxisOfAMatrixWithGaps();
  mistakesAreNamed();
  puts(gradstep_version());
  return 0;
}
