#include "support/Support.h"

#include <fstream>
#include <random>
#include <sstream>

#include "gradstep/matrix/detail/Copy.h"
#include "support/Allocations.h"

// The linker sends the library's calls of calloc here.
extern "C" void* __real_calloc(size_t count, size_t bytes);
extern "C" void* __wrap_calloc(size_t count, size_t bytes) {
  return gradstep::test::Allocations::grant(count * bytes) ? __real_calloc(count, bytes) : nullptr;
}

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return gradstep::test::Allocations::grant(bytes) ? std::malloc(bytes > 0 ? bytes : 1) : nullptr;
}
void* operator new(size_t bytes) {
  if (void* data = operator new(bytes, std::nothrow)) return data;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* data) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, size_t /*bytes*/) noexcept { std::free(data); }

namespace gradstep::test {

using namespace detail;
using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

namespace {

constexpr size_t kTailFence = 8;

[[maybe_unused]] const bool kThreadsAsAsked = (ignoreCongestion(), true);

View viewOfValues(const Values& values, const View& like) {
  return {const_cast<double*>(values.data()),
          like.height,
          like.width,
          like.width,
          Device::cpu(),
          ElementType::kDouble};
}

}  // namespace

std::string Place::name() const {
  std::string result = nameOf(type);
  result[0] = static_cast<char>(std::toupper(result[0]));
  return result + (gpu ? "Gpu" : "Cpu");
}

AnyMatrix Place::matrix(size_t height, size_t width, const Values& values, Layout layout) const {
  const size_t stride = width + layout.gap;
  const size_t size = layout.offset + height * stride + kTailFence;
  const AnyMatrix buffer = allocateMatrix("test", 1, size, type, device());
  setValues(buffer, Values(size, kFence));
  AnyMatrix result = withView(
      buffer, {viewOf(buffer).addressOf(layout.offset), height, width, stride, device(), type});
  setValues(result, values);
  return result;
}

AssertionResult fenceStands(const AnyMatrix& matrix, Layout layout) {
  const View& view = viewOf(matrix);
  const size_t end = layout.offset + view.height * view.stride;
  void* const start = static_cast<char*>(view.data) - layout.offset * sizeOf(view.type);
  const Values all =
      valuesOf(withView(matrix, rowView(start, end + kTailFence, view.type, view.device)));
  for (size_t i = 0; i < all.size(); ++i) {
    const bool inside =
        i >= layout.offset && i < end && (i - layout.offset) % view.stride < view.width;
    if (!inside && all[i] != kFence) return AssertionFailure() << "element " << i << " was written";
  }
  return AssertionSuccess();
}

Values valuesOf(const AnyMatrix& matrix) {
  Values values(matrix.getElementCnt());
  copyElements(viewOfValues(values, viewOf(matrix)), viewOf(matrix));
  return values;
}

void setValues(const AnyMatrix& matrix, const Values& values) {
  if (values.size() != matrix.getElementCnt()) throw std::logic_error("wrong number of values");
  copyElements(viewOf(matrix), viewOfValues(values, viewOf(matrix)));
}

Values randomValues(size_t count, uint64_t seed, double low, double high) {
  std::mt19937_64 generator(seed);
  Values values(count);
  for (double& x : values) {
    x = static_cast<float>(low + (high - low) * static_cast<double>(generator() >> 11) * 0x1p-53);
  }
  return values;
}

AssertionResult near(const Values& actual, const Values& expected, double tolerance, double floor) {
  if (actual.size() != expected.size()) {
    return AssertionFailure() << actual.size() << " elements, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i];
    const double e = expected[i];
    const bool good = std::isfinite(e) ? std::abs(a - e) <= tolerance * std::max(std::abs(e), floor)
                                       : a == e || (std::isnan(a) && std::isnan(e));
    if (!good) return AssertionFailure() << concat({"element ", i, " is ", a, ", not ", e});
  }
  return AssertionSuccess();
}

AssertionResult refuses(const std::function<void()>& call,
                        std::initializer_list<std::string> words) {
  try {
    call();
  } catch (const Error& error) {
    for (const std::string& word : words) {
      if (std::string_view(error.what()).find(word) == std::string_view::npos) {
        return AssertionFailure() << "'" << word << "' is not in: " << error.what();
      }
    }
    return AssertionSuccess();
  }
  return AssertionFailure() << "nothing was thrown";
}

void forEachIsa(Place place, const std::function<void()>& body) {
  for (const Isa isa : {Isa::kBaseline, Isa::kAvx2, Isa::kAvx512}) {
    if (isa > bestIsa() || (place.gpu && isa != bestIsa())) continue;
    SCOPED_TRACE(nameOf(isa));
    forceIsa(isa);
    body();
  }
}

AssertionResult sameOnAnyThreads(const std::function<Values()>& compute) {
  const int callers = getNumThreads();
  std::vector<Values> results;
  for (const int threads : {1, 2, 3, 7}) {
    setNumThreads(threads);
    results.push_back(compute());
  }
  setNumThreads(callers);
  for (const Values& result : results) {
    if (result != results.front()) return AssertionFailure() << "results differ, or hold a NaN";
  }
  return AssertionSuccess();
}

size_t allocationCount() { return Allocations::count; }

std::filesystem::path dataPath(const std::string& name) {
  const char* const moved = std::getenv("GRADSTEP_TEST_DATA");
  return std::filesystem::path(moved != nullptr ? moved : GRADSTEP_TEST_DATA) / name;
}

std::vector<ReferenceCase> referenceCases(const std::string& name) {
  std::stringstream lines;
  for (const char* file : {"legacy.txt", "methods.txt", "operators.txt", "peers.txt", "pnorm.txt",
                           "recipes.txt", "trajectories.txt"}) {
    lines << contentsOf(dataPath(file)) << '\n';
  }
  std::vector<ReferenceCase> cases;
  bool wanted = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("case ")) wanted = line.substr(5) == name;
    if (!wanted) continue;
    std::istringstream words(line);
    std::string kind;
    words >> kind;
    if (kind == "case") {
      cases.emplace_back();
      continue;
    }
    Values numbers;
    for (std::string word; words >> word;) {
      const size_t sign = word.find('=');
      if (kind == "settings")
        cases.back().settings[word.substr(0, sign)] = std::stod(word.substr(sign + 1));
      if (kind != "settings") numbers.push_back(std::stod(word));
    }
    if (kind == "dims") cases.back().dims.assign(numbers.begin(), numbers.end());
    if (kind == "scalars") cases.back().scalars = numbers;
    if (kind == "in") cases.back().in.push_back(numbers);
    if (kind == "out") cases.back().out.push_back(numbers);
  }
  return cases;
}

TemporaryDirectory::TemporaryDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "gradstep-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() { std::filesystem::remove_all(path_); }

std::string contentsOf(const std::filesystem::path& path) {
  std::string contents(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(contents.data(), std::ssize(contents));
  return contents;
}

void writeFile(const std::filesystem::path& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

}  // namespace gradstep::test
