#include <gradstep/Rule.h>

#include <cstdio>

struct HeavyBall {
  double rate = 0.01;
  double friction = 0.1;
};

template <>
struct gradstep::Definition<HeavyBall> : DefinitionBase {
  static constexpr std::string_view kName = "heavy_ball";
  static constexpr Setting<HeavyBall> kSettings[]{
      {"rate", &HeavyBall::rate, kNonNegative, Role::kRate},
      {"friction", &HeavyBall::friction, kUnitInterval}};
  static constexpr State kStates[]{{"speed"}};

  template <class T>
  GRADSTEP_HD static auto rule(const HeavyBall& s, const StepContext& c) {
    return [keep = T(1 - s.friction), rate = T(c.rate)](T& w, T g, T& speed) {
      speed = keep * speed - rate * g;
      w += speed;
    };
  }
};

int main() {
  gradstep::CpuMatrix w(1, 1), g(1, 1);
  g.assign(1);
  gradstep::Optimizer optimizer(HeavyBall{.rate = 0.1});
  optimizer.add("w", w, g);
  optimizer.step();
  optimizer.step();
  std::printf("%.2f\n", w.getElement(0, 0));  // prints -0.29
}
