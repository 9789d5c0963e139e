#pragma once

#include <gradstep/gradstep.h>
#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

// What all tests share. Matrices are checked as lists of doubles, so little of it is a template.
namespace gradstep::test {

using detail::AnyMatrix;

using Values = std::vector<double>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// Where a matrix lies in a larger buffer.
struct Layout {
  size_t offset = 0;
  size_t gap = 0;  ///< between rows
};

/// An element type on a device.
struct Place {
  ElementType type;
  bool gpu;

  Device device() const { return gpu ? Device::gpu() : Device::cpu(); }
  /// For a few roundings of numbers near 1.
  double tolerance() const { return type == ElementType::kDouble ? 1e-12 : 3e-6; }
  std::string name() const;
  /// The rest of the buffer holds kFence.
  AnyMatrix matrix(size_t height, size_t width, const Values& values, Layout layout = {}) const;
};

inline constexpr double kFence = -64;
/// Whether the buffer around a matrix made by Place::matrix is as it was.
testing::AssertionResult fenceStands(const AnyMatrix& matrix, Layout layout);

template <class Element, bool kGpu>
struct On {
  using T = Element;
  using M = BaseMatrixT<T>;
  static constexpr Place kPlace{detail::kTypeOf<T>, kGpu};

  static Device device() { return kPlace.device(); }
  static double tolerance() { return kPlace.tolerance(); }
  static M matrix(size_t height, size_t width, const Values& values, Layout layout = {}) {
    return M(kPlace.matrix(height, width, values, layout));
  }
  static M row(const Values& values) { return matrix(1, values.size(), values); }
  static M zeros(size_t height, size_t width) { return M(height, width, device()); }
  static M filled(size_t height, size_t width, double x) {
    M result = zeros(height, width);
    result.assign(static_cast<T>(static_cast<std::conditional_t<Real<T>, T, float>>(x)));
    return result;
  }
};

/// Skips the test unless there is a GPU. CTest looks for the message.
#define REQUIRE_GPU() \
  if (!::gradstep::gpuAvailable()) GTEST_SKIP() << "no usable GPU"

template <class P>
class DeviceTest : public testing::Test {
  void SetUp() override {
    if (P::kPlace.gpu) {
      REQUIRE_GPU();
    }
  }
};

struct PlaceNames {
  template <class P>
  static std::string GetName(int /*index*/) {
    return P::kPlace.name();
  }
};

using AllPlaces =
    testing::Types<On<float, false>, On<double, false>, On<float, true>, On<double, true>>;
using FloatPlaces = testing::Types<On<float, false>, On<float, true>>;
using NarrowPlaces =
    testing::Types<On<bfloat16, false>, On<float16, false>, On<bfloat16, true>, On<float16, true>>;

/// Declares a typed suite. Every test whose name has "Gpu" in it needs one.
#define DEVICE_SUITE(Suite, Places)      \
  template <class P>                     \
  class Suite : public DeviceTest<P> {}; \
  TYPED_TEST_SUITE(Suite, Places, PlaceNames)

/// Calls visitor(matrix as its own BaseMatrixT).
template <class Visitor>
void visitMatrix(const AnyMatrix& matrix, const Visitor& visitor) {
  detail::visitFloating(viewOf(matrix).type, [&]<class T>(T) { visitor(BaseMatrixT<T>(matrix)); });
}

Values valuesOf(const AnyMatrix& matrix);
void setValues(const AnyMatrix& matrix, const Values& values);
/// Uniform, and exact in float.
Values randomValues(size_t count, uint64_t seed, double low = -2, double high = 2);

template <class I = int64_t>
BaseMatrixT<I> rowsOf(const std::vector<int64_t>& rows, Device device = {}) {
  CpuMatrixT<I> matrix(1, rows.size());
  for (size_t i = 0; i < rows.size(); ++i) matrix.getData()[i] = static_cast<I>(rows[i]);
  return matrix.to(device);
}

/// Each within tolerance * max(|expected|, floor). A NaN or an infinity matches only itself.
testing::AssertionResult near(const Values& actual, const Values& expected, double tolerance,
                              double floor = 1);
inline testing::AssertionResult near(const AnyMatrix& actual, const Values& expected,
                                     double tolerance, double floor = 1) {
  return near(valuesOf(actual), expected, tolerance, floor);
}
template <class Actual>
testing::AssertionResult equals(const Actual& actual, const Values& expected) {
  return near(actual, expected, 0);
}

/// Whether `call` throws an Error whose message has all these words.
testing::AssertionResult refuses(const std::function<void()>& call,
                                 std::initializer_list<std::string> words);

/// Runs `body` under each instruction set that this CPU has; for a GPU, once.
void forEachIsa(Place place, const std::function<void()>& body);
/// Whether `compute` gives the same bits, none of them NaN, on 1, 2, 3 and 7 threads.
testing::AssertionResult sameOnAnyThreads(const std::function<Values()>& compute);

/// Allocations so far, on all threads.
size_t allocationCount();

struct ReferenceCase {
  Shape dims;
  Values scalars;
  std::vector<Values> in;
  std::vector<Values> out;
  std::map<std::string, double> settings;
};
std::filesystem::path dataPath(const std::string& name);
/// The cases of that name in tests/data.
std::vector<ReferenceCase> referenceCases(const std::string& name);

class TemporaryDirectory {
 public:
  TemporaryDirectory();
  ~TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string contentsOf(const std::filesystem::path& path);
void writeFile(const std::filesystem::path& path, const std::string& contents);

}  // namespace gradstep::test
