#include <algorithm>

#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/checkpoint/Reader.h"
#include "gradstep/optimizers/registry/Registry.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep {

using namespace detail;

namespace {

/// Whether a stored tensor of any rank is this parameter. Equal sizes are not enough: they would
/// let a transposed matrix in.
bool fits(Shape stored, const Parameter& parameter) {
  if (!holds(stored, parameter.value.getElementCnt())) return false;
  if (Shape given = parameter.options.shape; !given.empty()) {
    std::erase(given, 1);
    std::erase(stored, 1);
    return given == stored;
  }
  size_t rows = 1;
  for (size_t i = 0; i < stored.size() && rows != parameter.value.getHeight(); ++i) {
    rows *= stored[i];
  }
  return rows == parameter.value.getHeight();
}

}  // namespace

void Optimizer::loadWeights(const std::filesystem::path& path) {
  constexpr std::string_view kName = "Optimizer::loadWeights";
  Registry& r = registry();
  std::optional<Reader> file;
  std::vector<Item> items;
  r.agree(kName, [&](Call& call) {
    uint32_t identity = 0;
    r.checkTraining(kName);
    file.emplace(kName, path);
    const Metadata& metadata = file->header().metadata;
    std::optional<Manifest> manifest;
    if (hasManifest(metadata)) manifest = decodeManifest(file->context(), metadata);
    const std::string prefix = freePrefix(r.parameters);
    for (const Parameter& parameter : r.parameters) {
      const Item item = valueItem(parameter, prefix);
      const StoredTensor& stored = file->tensor(item.key);
      const std::optional<ElementType> type = typeOfDtype(stored.dtype);
      if (!type || !isFloating(*type) || !fits(stored.shape, parameter)) file->refuse(item);
      const uint32_t sum = file->checksumOf(item, manifest ? &*manifest : nullptr);
      identity = checksum(std::as_bytes(std::span(&sum, 1)), identity);
      items.push_back(item);
      // A master copy takes the file's digits, and keeps none of its own.
      if (const AnyMatrix* master = parameter.findState(kMaster)) {
        items.push_back({item.key, item.shape, item.count, viewOf(*master), parameter.range});
      }
    }
    r.tables.wait();
    call.arguments[0] = identity;
  });
  r.together([&] {
    catchUp();  // or idle steps from before would land on the new weights
    for (const Item& item : items) file->copyInto(item);
    syncFromValues();
    for (const Parameter& parameter : r.parameters) parameter.restartAverage();
    r.tables.wait();
  });
}

}  // namespace gradstep
