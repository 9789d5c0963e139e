#include <gradstep/gradstep_c.h>
#include <stdio.h>

int main(void) {
  float w[] = {1, 1}, g[] = {3, -4};
  int64_t shape[] = {2};
  const DLTensor value = {
      .data = w, .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLFloat, 32, 1}, .shape = shape};
  DLTensor grad = value;
  grad.data = g;

  gradstep_optimizer* optimizer = NULL;
  const gradstep_setting settings[] = {{"learningRate", 0.1}, {NULL, 0}};
  if (gradstep_create("adam", settings, NULL, &optimizer) ||
      gradstep_add(optimizer, "w", &value, &grad, NULL, NULL) ||
      gradstep_step(optimizer, NULL, NULL)) {
    fprintf(stderr, "%s\n", gradstep_last_error());
  }
  gradstep_destroy(optimizer);
  printf("%.1f %.1f\n", w[0], w[1]);  // prints 0.9 1.1
}
