#include <gradstep/gradstep.h>

#if __has_include(<matrix/BaseMatrix.h>) || __has_include(<utils/Error.h>)
#error "gradstep's own directories are on the include path"
#endif

int main() {
  gradstep::CpuMatrix value(2, 8);
  gradstep::CpuMatrix grad(2, 8);
  grad.applyUnary([](float& g) { g = std::sqrt(g + 4); });
  gradstep::Optimizer optimizer("sgd", 0.5);
  optimizer.add("w", value, grad);
  optimizer.step();
  optimizer.save("consumer.safetensors");
  return value.getSum() == -16 && value.getNorm2() == 4 ? 0 : 1;
}
