// Any bytes must be loaded or refused with an Error, and a refusal must change nothing. They are
// tried as a checkpoint, as weights, and as an index beside two shards.

#include <unistd.h>

#include <fstream>

#include "checkpoint/Resealed.h"
#include "checkpoint/SampleModel.h"

namespace {

using namespace gradstep;
namespace fs = std::filesystem;

struct Folder {
  fs::path path = fs::temp_directory_path() / detail::concat({"gradstep-fuzz-", getpid()});

  Folder() {
    fs::create_directory(path);
    const test::SampleModel model;
    model.optimizer.save(path / "one");
    model.optimizer.saveWeights(path / "two");
  }
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
};

fs::path fileOf(std::string_view bytes) {
  static const Folder folder;
  std::ofstream(folder.path / "input", std::ios::binary) << bytes;
  return folder.path / "input";
}

void attempt(detail::FunctionRef<void(Optimizer&)> load) {
  test::SampleModel model;
  try {
    load(model.optimizer);
  } catch (const Error&) {
    const double size = model.weight.getAbsSum() + model.bias.getAbsSum() + model.table.getAbsSum();
    if (size != 0 || model.optimizer.stepCount() != 0) std::abort();
  }
  model.optimizer.step({.maxGradNorm = 1});
  model.optimizer.catchUp();
}

/// Has what the other files in tests/data have, so that their tensors are read too.
void loadLoosely(Optimizer& optimizer, const fs::path& path, bool keepSettings) {
  optimizer.addGroup("factored", Adafactor{});
  optimizer.addWithoutGrad("factored", CpuMatrixT<float16>(2, 3), {.group = "factored"});
  optimizer.addWithoutGrad("turned", CpuMatrix(3, 2), {.order = Order::kTransposed});
  optimizer.addBuffer("count", CpuMatrixT<int64_t>(1, 1));
  optimizer.addBuffer("plain", CpuMatrixT<bfloat16>(1, 2));
  optimizer.load(path, {.keepSettings = keepSettings, .strict = false});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const fs::path path = fileOf({data, size});
  attempt([&](Optimizer& optimizer) { optimizer.loadWeights(path, {.strict = false}); });
  attempt([&](Optimizer& optimizer) { optimizer.load(path); });
  try {
    fileOf(test::resealed(path, {data, size}));  // or the fuzzer would never get past the checksum
  } catch (const Error&) {
    return 0;
  }
  attempt([&](Optimizer& optimizer) { optimizer.load(path); });
  attempt([&](Optimizer& optimizer) { loadLoosely(optimizer, path, size % 2 == 0); });
  return 0;
}
