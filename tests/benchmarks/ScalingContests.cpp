// How time and memory grow with the model.

#include <malloc.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "Workload.h"

namespace gradstep::bench {
namespace {

Contender stepping(const std::string& name, const std::vector<size_t>& sizes, Device device) {
  const auto work = std::make_shared<Workload>(AdamW{}, sizes, device);
  return {name, [work] { work->optimizer.step({.maxGradNorm = 1}); }};
}

Contender steppingRows(const std::string& name, size_t height, Device device) {
  const auto work = std::make_shared<SparseWorkload>(height, device);
  for (int i = 0; i < 32; ++i) work->step();  // faults the state's pages in
  return {name, [work] { work->step(); }};
}

/// "VmRSS:" or its peak, "VmHWM:".
double residentBytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> kilobytes;
  }
  return kilobytes * 1024;
}

/// Measures the peak of a step, a save and a load, beyond the operands and state. Times the step.
Contest peakMemory(const std::vector<size_t>& sizes) {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5;  // resets the peak
  const double before = residentBytes("VmRSS:");
  const auto work = std::make_shared<Workload>(AdamW{}, sizes, Device::cpu());
  const auto step = [work] { work->optimizer.step({.maxGradNorm = 1}); };
  const double needed = 2 * static_cast<double>(work->optimizer.stateBytes());
  const auto extra = [&] { return residentBytes("VmHWM:") - before - needed; };
  step();
  const double inStep = extra();
  const auto file =
      std::filesystem::temp_directory_path() / detail::concat({"gradstep-bench-", getpid()});
  work->optimizer.save(file);
  work->optimizer.load(file);
  std::filesystem::remove(file);
  return {.contenders = {{"gradstep", step}},
          .figures = {{"MB of operands and state", needed / 1e6},
                      {"MB more in a step", inStep / 1e6},
                      {"MB more with a save and a load", extra() / 1e6}}};
}

/// What a libtorch trainer does before each step: every gradient has moved, and the groups have new
/// settings. The difference from the plain step is its cost, the step's own checks included.
Contest rebinding(size_t tensorSize, Device device) {
  constexpr size_t kTensors = 1000;
  struct Model {
    Optimizer optimizer{AdamW{}};
    std::vector<std::string> names;
    std::vector<BaseMatrix> grads;
    size_t shift = 0;
  };
  const auto model = std::make_shared<Model>();
  model->optimizer.addGroup("biases", AdamW{});
  for (size_t i = 0; i < kTensors; ++i) {
    model->names.push_back("encoder.layers." + std::to_string(i) + ".attention.weight");
    model->grads.push_back(noise(1, tensorSize, device, i, -1, 1));
    model->optimizer.add(model->names[i], noise(1, tensorSize, device, i, -1, 1), model->grads[i],
                         {.group = i % 2 == 0 ? "default" : "biases"});
  }
  std::shuffle(model->grads.begin(), model->grads.end(), std::mt19937(1));
  const auto rebind = [model] {
    model->optimizer.setSettings("default", AdamW{.beta1 = 0.85});
    model->optimizer.setSettings("biases", AdamW{.beta1 = 0.85, .weightDecay = 0});
    ++model->shift;
    for (size_t i = 0; i < kTensors; ++i) {
      model->optimizer.setGrad(model->names[i], model->grads[(i + model->shift) % kTensors]);
    }
  };
  const auto step = [model] { model->optimizer.step(); };
  return {{{"gradstep", [=] { rebind(), step(); }},
           {"the step alone", step},
           {"the calls alone", rebind}},
          20};
}

/// Adds one-column blocks of one buffer, or sparse tables, and takes the first step.
Contender adding(const std::string& name, size_t count, bool sparse) {
  const CpuMatrix values(4, count), grads(4, count);
  return {name, [=] {
            Optimizer optimizer(Adam{});
            const CpuMatrixT<int64_t> rows(1, 4);
            for (size_t i = 0; i < count; ++i) {
              const BaseMatrix value = values.subMatrix(0, 4, i, i + 1),
                               grad = grads.subMatrix(0, 4, i, i + 1);
              sparse ? optimizer.addSparse(std::to_string(i), value)
                     : optimizer.add(std::to_string(i), value, grad);
              if (sparse) optimizer.setSparseGrad(std::to_string(i), rows, grad);
            }
            optimizer.step();
          }};
}

}  // namespace

void addScalingContests(const Setting& setting) {
  const Device device = setting.device;
  using Sizes = std::vector<size_t>;
  addContest(setting, "scaling/100M-parameters", [=] {
    return Contest{{stepping("gradstep", Sizes(100, 1'000'000), device),
                    stepping("10M parameters", Sizes(10, 1'000'000), device)}};
  });
  addContest(setting, "scaling/10000-tensors-of-10K", [=] {
    return Contest{{stepping("gradstep", Sizes(10'000, 10'000), device),
                    stepping("1000 tensors", Sizes(1000, 10'000), device)}};
  });
  addContest(setting, "scaling/16K-rows-of-4M", [=] {
    return Contest{{steppingRows("gradstep", 4 << 20, device),
                    steppingRows("the same of 1M rows", 1 << 20, device)},
                   16};
  });
  addContest(setting, "scaling/rebind/1000x16", [=] { return rebinding(16, device); });
  addContest(setting, "scaling/rebind/1000x1K", [=] { return rebinding(1024, device); });
  if (device.isGpu()) return;
  for (const bool sparse : {false, true}) {
    addContest(setting, sparse ? "scaling/add/20000-tables" : "scaling/add/20000-column-blocks",
               [=] {
                 return Contest{{adding("gradstep", 20'000, sparse), adding("2000", 2000, sparse)}};
               });
  }
  addContest(setting, "scaling/memory/gpt2", [] { return peakMemory(gpt2Small()); });
  addContest(setting, "scaling/memory/10000x10K", [] { return peakMemory(Sizes(10'000, 10'000)); });
}

}  // namespace gradstep::bench
