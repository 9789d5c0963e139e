#include "gradstep/optimizers/checkpoint/Checkpoint.h"
#include "gradstep/optimizers/checkpoint/Restoration.h"
#include "gradstep/optimizers/checkpoint/Seal.h"
#include "gradstep/optimizers/storage/Numbers.h"

namespace gradstep::detail {

Restoration::Restoration(Model& model, const std::filesystem::path& path,
                         const LoadOptions& options)
    : model_(model),
      options_(options),
      file_(kLoad, path),
      manifest_(decodeManifest(file_.context(), file_.metadata())),
      reader_(kLoad),
      averageDecay_(manifest_.averageDecay && !options.keepSettings ? manifest_.averageDecay
                                                                    : model.averaging.decay()),
      clip_(manifest_.clip && !options.keepSettings ? manifest_.clip : model.stepping.clip()) {
  expectChecksums(file_);
  if (manifest_.rounding != model.options.rounding) {
    tolerate({"it was saved ", manifest_.rounding == Rounding::kStochastic ? "with" : "without",
              " stochastic rounding, unlike this optimizer"});
  }
  checkAnyNameMatches();
  schedule_ = readSchedule(manifest_.schedule, "");
  if (options.keepSettings) schedule_ = model.groups.schedule();
  common_ = model.tables.place(kLoad, schedule_);
  for (const Group& group : model.groups) fitGroup(group);
  for (const Parameter& parameter : model.parameters) fitParameter(parameter);
  for (const auto& [name, buffer] : model.parameters.buffers().entries()) fitBuffer(name, buffer);
  findUnused();

  model.parameters.reserve(changes_);
  model.tables.wait();
  model.parameters.buffers().wait();
}

uint32_t Restoration::identity() const { return checksumOf(file_.metadata()); }

void Restoration::refuse(std::initializer_list<Piece> pieces) const {
  fail(file_.context(), pieces);
}

void Restoration::tolerate(std::initializer_list<Piece> difference) const {
  if (options_.strict) refuse({concat(difference), "; {.strict = false} accepts that"});
}

void Restoration::checkAnyNameMatches() const {
  const std::string* ours = nullptr;
  for (const Parameter& parameter : model_.parameters) {
    if (hasValue(parameter.name())) return;
    if (ours == nullptr) ours = &parameter.name();
  }
  for (const auto& [name, buffer] : model_.parameters.buffers().entries()) {
    if (hasValue(name)) return;
    if (ours == nullptr) ours = &name;
  }
  std::vector<std::string> theirs(manifest_.buffers.begin(), manifest_.buffers.end());
  for (const auto& [name, parameter] : manifest_.parameters) theirs.push_back(name);
  if (ours != nullptr || !theirs.empty()) refuseForeignNames(file_.context(), ours, theirs);
}

// A setting that the file lacks takes its default.
Algorithm Restoration::settingsFrom(const Manifest::Group& stored, Algorithm algorithm) const {
  const Declaration& declaration = algorithm.declaration();
  for (const Field& field : declaration.fields)
    field.set(algorithm.data(), field.get(declaration.defaults));
  for (const auto& [name, value] : stored.settings) {
    const Field* const field = declaration.find(name);
    if (field == nullptr ||
        (field->kind == Field::Kind::kFlag) != std::holds_alternative<bool>(value)) {
      refuse(
          {algorithm.name(), " has no setting ", inQuotes(name), " of the kind that the file has"});
    }
    const double number = std::visit([](auto held) { return static_cast<double>(held); }, value);
    checkField(file_.context(), *field, number);
    field->set(algorithm.data(), number);
  }
  return algorithm;
}

Schedule Restoration::readSchedule(const Curve& curve, std::string_view group) {
  std::vector<double> table;
  if (curve.kind == Curve::Kind::kTable) {
    const std::string key = scheduleKey(group, manifest_.prefix);
    table.resize(std::min<size_t>(file_.tensor(key).bytes.size() / sizeof(double),
                                  Schedule::kMostCustomSteps));
    const Item item = scheduleItem(key, table);
    Reader reader(kLoad);
    reader.plan(originOf(item), item);
    reader.copyAll();
  }
  return {curve, std::move(table), file_.context()};
}

void Restoration::fitGroup(const Group& group) {
  FittedGroup& fitted =
      groups_.emplace_back(FittedGroup{group.algorithm, group.algorithm, group.schedule, common_});
  if (const auto found = manifest_.groups.find(group.name); found == manifest_.groups.end()) {
    tolerate({"the group ", inQuotes(group.name), " is missing"});
  } else {
    const Manifest::Group& stored = found->second;
    if (stored.algorithm != group.algorithm.name()) {
      refuse({"its algorithm for the group ", inQuotes(group.name), " is ", stored.algorithm,
              ", but the optimizer's is ", group.algorithm.name(),
              "; loadWeights reads the values alone"});
    }
    fitted.saved = settingsFrom(stored, group.algorithm);
    std::optional<Schedule> schedule;
    if (stored.schedule) schedule = readSchedule(*stored.schedule, group.name);
    if (!options_.keepSettings) {
      fitted.next = fitted.saved;
      fitted.schedule = schedule;
    }
  }
  if (fitted.schedule) fitted.placed = model_.tables.place(kLoad, *fitted.schedule);
}

void Restoration::findUnused() {
  const auto check = [this](std::string_view kind, const std::string& name, bool isHere) {
    if (isHere) return true;
    tolerate(
        {"it has the ", kind, " ", inQuotes(name), ", which has not been added to the optimizer"});
    return false;
  };
  const auto checkTensor = [&](std::string_view kind, const std::string& name) {
    if (!check(kind, name, model_.parameters.contains(name))) report_.unused.push_back(name);
  };
  for (const auto& [name, group] : manifest_.groups)
    check("group", name, model_.groups.contains(name));
  for (const auto& [name, parameter] : manifest_.parameters) checkTensor("parameter", name);
  for (const std::string& name : manifest_.buffers) checkTensor("buffer", name);
  if (explained_ != file_.tensors().size())
    tolerate({"it has tensors that its metadata does not explain"});
}

void Restoration::applyClock() {
  Tables& tables = model_.tables;
  const Clock own = tables.clock();
  Clock clock = manifest_.clock;
  clock.latestCall = own.latestCall;
  if (options_.keepSettings) {
    // The scale that has been reached is the run's, and no setting.
    if (!tables.hasScaler() || !manifest_.hasScaler) clock.loss = own.loss;
    clock.loss.scaler = own.loss.scaler;
    clock.seed = own.seed;
  } else {
    tables.setHasScaler(manifest_.hasScaler);
  }
  tables.setClock(clock);
}

LoadReport Restoration::apply() {
  Parameters& parameters = model_.parameters;
  applyClock();
  model_.averaging.restore(averageDecay_);
  model_.stepping.restoreClip(clip_);
  model_.notes.swap(manifest_.notes);
  model_.groups.setSchedule(schedule_, common_);
  // First the file's settings, since its tables may owe idle steps to those.
  for (const Group& group : model_.groups) {
    const FittedGroup& fitted = groups_[group.index];
    model_.takeSettings(group, fitted.saved);
    model_.groups.setSchedule(group, fitted.schedule, fitted.placed);
  }
  parameters.commit(changes_);

  const std::span records = model_.tables.readRecords();
  for (const Parameter& parameter : parameters) {
    if (!hasValue(parameter.name())) continue;
    const Manifest::Parameter* const run = runOf(parameter);
    if (run != nullptr && !options_.keepSettings) parameters.takeOptions(parameter, run->options);
    if (parameter.isSparse()) parameters.dropGrad(parameter);
    records[parameter.slot()].steps = run != nullptr ? run->record.steps : 0;
    records[parameter.slot()].age = run != nullptr ? run->record.age : 0;
  }
  model_.tables.writeRecords(records);
  for (const auto& [state, elements, start] : restarts_) fillNumbers(state, elements, start);
  reader_.copyAll();
  for (const Group& group : model_.groups) model_.takeSettings(group, groups_[group.index].next);
  model_.tables.wait();
  return std::move(report_);
}

LoadReport loadCheckpoint(Model& model, const std::filesystem::path& path,
                          const LoadOptions& options) {
  return reportingMemory(kLoad, [&] {
    std::optional<Restoration> restoration;
    model.agree(kLoad, [&](Call& call) {
      call.arguments = {static_cast<double>(restoration.emplace(model, path, options).identity()),
                        options.keepSettings ? 1.0 : 0.0};
    });
    LoadReport report;
    model.ranks->together([&] { report = restoration->apply(); });
    return report;
  });
}

}  // namespace gradstep::detail

std::map<std::string, std::string> gradstep::readNotes(const std::filesystem::path& path) {
  constexpr std::string_view kName = "readNotes";
  return detail::reportingMemory(kName, [&] {
    const detail::SafetensorsFile file(kName, path);
    return detail::decodeManifest(file.context(), file.metadata()).notes;
  });
}
