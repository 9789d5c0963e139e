// Checkpoints that the first release wrote, and where that release went on from each.

#include <nlohmann/json.hpp>

#include "checkpoint/Format1Runs.h"
#include "support/Specs.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

/// A safetensors file, read without the library's reader.
struct RawFile {
  explicit RawFile(const std::string& bytes) {
    uint64_t length = 0;
    std::memcpy(&length, bytes.data(), sizeof(length));
    header = nlohmann::json::parse(bytes.substr(sizeof(length), length));
    header.erase("__metadata__");
    data = bytes.substr(sizeof(length) + length);
  }

  template <class T>
  Values numbersIn(const nlohmann::json& offsets) const {
    Values numbers;
    for (size_t at = offsets[0]; at < offsets[1]; at += sizeof(T)) {
      T number;
      std::memcpy(&number, &data[at], sizeof(T));
      numbers.push_back(static_cast<double>(number));
    }
    return numbers;
  }

  Values numbersOf(const std::string& key) const {
    const std::string dtype = header.at(key).at("dtype");
    const nlohmann::json& offsets = header.at(key).at("data_offsets");
    if (dtype == "F32") return numbersIn<float>(offsets);
    if (dtype == "F64") return numbersIn<double>(offsets);
    if (dtype == "I64") return numbersIn<int64_t>(offsets);
    return dtype == "BF16" ? numbersIn<bfloat16>(offsets) : numbersIn<float16>(offsets);
  }

  nlohmann::json header;
  std::string data;
};

/// A last-place difference in float may tip the rounding of a 16-bit number.
double roundingOf(const std::string& dtype, int count) {
  return dtype == "BF16" ? count * 0x1p-7 : std::min(count, 1) * (dtype == "F16" ? 0x1p-10 : 2e-6);
}

using ByKey = std::map<std::string, Values>;

/// Each number may be off by so many `roundings`. Those in `instead` are expected in place of the
/// file's.
void expectTensorsOf(const std::string& file, const Optimizer& optimizer, int roundings,
                     const ByKey& instead = {}) {
  const RawFile expected(contentsOf(dataPath("format-1") / file));
  RawFile actual(snapshotOf(optimizer));
  // Format 1 has a table as it lags, which today's files have beside its true weights.
  for (const std::string name : {"table", "narrow table"}) {
    if (!actual.header.contains("gradstep/training/" + name)) continue;
    actual.header[name] = actual.header["gradstep/training/" + name];
    actual.header.erase("gradstep/training/" + name);
    actual.header.erase("gradstep/value.digits/" + name);
  }
  ASSERT_EQ(actual.header.size(), expected.header.size()) << file;
  for (const auto& item : expected.header.items()) {
    const std::string& key = item.key();
    EXPECT_EQ(actual.header.at(key).at("shape"), item.value().at("shape"));
    // It also has whole floats where today's have remainders.
    const std::string master = "gradstep/master/";
    EXPECT_TRUE(near(key.starts_with(master)
                         ? valuesOf(optimizer.readState(key.substr(master.size()), "master"))
                         : actual.numbersOf(key),
                     instead.contains(key) ? instead.at(key) : expected.numbersOf(key),
                     roundingOf(item.value().at("dtype"), roundings)))
        << file << ": " << key;
  }
}

/// In these runs that release kept the decay from the accumulators. So their decayed tensors now go
/// on by today's formula, which this takes a step of.
class DecayedRun {
 public:
  explicit DecayedRun(const std::string& name)
      : name_(name), file_(contentsOf(dataPath("format-1") / (name + ".safetensors"))) {}

  /// `scale` unscales and clips the gradients.
  void step(const Format1Model& model, double scale, double rate, int number) {
    const bool centred = name_.starts_with("rmsprop");
    if (!centred && name_ != "adagrad" && name_ != "decayed_adagrad") return;
    for (const std::string tensor : {"weight", "double", "half", "late", "unstepped"}) {
      const Values gradient = valuesOf(model.gradients.at(tensor));
      Values none(gradient.size());
      const auto state = [&](const std::string& which) -> Values& {
        return at(detail::concat({"gradstep/", which, "/", tensor}));
      };
      Values& w = tensor == "half" ? state("master") : at(tensor);
      Values& squares = state(centred ? "meanSquare" : "accum");
      const bool isFirst = tensor == "unstepped" && number == Format1Model::kSavedAt + 1;
      for (size_t i = 0; i < w.size(); ++i) {
        const double g = scale * gradient[i] + 0.05 * w[i];
        squares[i] =
            name_ == "adagrad" || isFirst ? squares[i] + g * g : 0.8 * squares[i] + 0.2 * g * g;
        const double mean = centred ? state("mean")[i] = 0.8 * state("mean")[i] + 0.2 * g : 0;
        tail(w[i], g, name_ == "rmsprop-momentum" ? state("m")[i] : none[i],
             1 / std::sqrt(squares[i] - mean * mean + 0.01), tensor == "double" ? rate / 2 : rate,
             0.6, 0);
      }
      at(tensor) = w;
    }
  }

  const ByKey& tensors() const { return tensors_; }

 private:
  Values& at(const std::string& key) {
    return tensors_.try_emplace(key, file_.numbersOf(key)).first->second;
  }

  std::string name_;
  RawFile file_;
  ByKey tensors_;
};

DEVICE_SUITE(Format1, FloatPlaces);

TYPED_TEST(Format1, EveryAlgorithmLoadsExactlyAndGoesOnAsItWouldHave) {
  for (const Format1Run& run : format1Runs()) {
    // Default settings and another seed: the right ones can only come from the file.
    const Algorithm defaults = algorithmNamed(run.name.substr(0, run.name.find('-')));
    Format1Model model(run, defaults, 0, TypeParam::device());
    model.addLate();
    model.addUnstepped();
    model.optimizer.load(dataPath("format-1") / (run.name + ".safetensors"));
    expectTensorsOf(run.name + ".safetensors", model.optimizer, 0);
    EXPECT_EQ(model.optimizer.stepCount(), Format1Model::kSavedAt);

    DecayedRun decayed(run.name);
    for (int step = Format1Model::kSavedAt + 1; step <= Format1Model::kLastStep; ++step) {
      // The release's own results, for the tensors without decay, vouch for these three numbers.
      const double lossScale = model.optimizer.lossScale();
      const StepReport report = model.step(step);
      decayed.step(model, std::min(1.0, 2 / report.gradNorm()) / lossScale, report.learningRate(),
                   step);
    }
    model.optimizer.catchUp();
    // That release had other noise, so each stochastic step may have rounded the other way.
    const int roundings = run.rounding == Rounding::kStochastic
                              ? Format1Model::kLastStep - Format1Model::kSavedAt
                              : 1;
    expectTensorsOf(run.name + ".later.safetensors", model.optimizer, roundings, decayed.tensors());
  }
}

}  // namespace
}  // namespace gradstep::test
