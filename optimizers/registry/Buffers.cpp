// Optimizer's calls on what it keeps only for checkpoints: buffers and notes.

#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/registry/Registry.h"
#include "gradstep/utils/detail/Utf8.h"

namespace gradstep {

using namespace detail;

void Optimizer::addAnyBuffer(std::string_view name, const AnyMatrix& matrix,
                             const TensorOptions& options) {
  constexpr std::string_view kName = "Optimizer::addBuffer";
  Registry& r = registry();
  r.checkNewName(kName, name);
  checkWritable(kName, writes(inQuotes(name), matrix));
  if (const Parameter* holder = r.claims.holderOf(viewOf(matrix)))
    fail(kName, {inQuotes(name), " overlaps the value or state of ", inQuotes(holder->name)});
  if (const Parameter* holder = r.claims.gradientAt(viewOf(matrix)))
    fail(kName, {inQuotes(name), " overlaps the gradient of ", inQuotes(holder->name)});
  r.buffers.add(kName, name, matrix, options);
}

std::vector<std::string> Optimizer::bufferNames() const {
  std::vector<std::string> names;
  for (const auto& [name, buffer] : registry().buffers.entries()) names.push_back(name);
  return names;
}

void Optimizer::setNote(std::string_view key, std::string_view text) {
  constexpr std::string_view kName = "Optimizer::setNote";
  checkUtf8(kName, key, "key");
  checkUtf8(kName, text, "text");
  registry().notes.insert_or_assign(std::string(key), std::string(text));
}

std::string Optimizer::note(std::string_view key) const {
  const auto found = notes().find(std::string(key));
  if (found == notes().end()) fail("Optimizer::note", {"no note has the key ", inQuotes(key)});
  return found->second;
}

const std::map<std::string, std::string>& Optimizer::notes() const { return registry().notes; }

}  // namespace gradstep
