#include "gradstep/optimizers/checkpoint/Shards.h"

#include <dirent.h>

#include <algorithm>

#include "gradstep/optimizers/checkpoint/FileKind.h"
#include "gradstep/optimizers/checkpoint/Seal.h"
#include "gradstep/utils/detail/Json.h"

namespace gradstep::detail {
namespace {

namespace fs = std::filesystem;

/// Sorted, and without hidden ones. The standard iterator aborts if memory runs out.
std::vector<std::string> namesIn(const std::string& context, const fs::path& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) fail(context, {"cannot read it: ", std::generic_category().message(errno)});
  std::vector<std::string> names;
  while (const dirent* entry = readdir(listing.get())) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

/// The name that transformers would pick, or else the only one of its kind.
fs::path weightsIn(const std::string& context, const fs::path& folder) {
  const std::vector<std::string> names = namesIn(context, folder);
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (std::binary_search(names.begin(), names.end(), usual)) return folder / usual;
  }
  // Pickles are picked only so that their refusal says what they are.
  for (const char* ending :
       {".safetensors.index.json", ".safetensors", ".bin.index.json", "pytorch_model.bin"}) {
    std::vector<std::string> found;
    std::copy_if(names.begin(), names.end(), std::back_inserter(found),
                 [ending](const std::string& name) { return name.ends_with(ending); });
    if (found.size() == 1) return folder / found.front();
    if (found.size() > 1) fail(context, {"name one of its files: ", inQuotes(listOf(found))});
  }
  fail(context, {"the folder has no .safetensors file"});
}

}  // namespace

Shards::Shards(std::string_view function, const fs::path& path)
    : function_(function), context_(contextOf(function, path)) {
  std::error_code absent;
  const fs::path chosen = fs::is_directory(path, absent) ? weightsIn(context_, path) : path;
  const std::string context = contextOf(function, chosen);
  if (const InputFile file(context, chosen); kindOf(file) == FileKind::kJson) {
    readIndex(context, file, chosen.parent_path());
  } else {
    open(chosen);
  }

  // A tensor that the index does not list is there too, but one that it lists comes first.
  for (const auto& [name, file] : files_) {
    for (const StoredTensor& tensor : file.tensors()) tensors_.push_back({&file, &tensor});
  }
  std::stable_sort(tensors_.begin(), tensors_.end(),
                   [](const Origin& a, const Origin& b) { return a.tensor->key < b.tensor->key; });
  const auto alike = [](const Origin& a, const Origin& b) {
    return a.tensor->key == b.tensor->key;
  };
  tensors_.erase(std::unique(tensors_.begin(), tensors_.end(), alike), tensors_.end());
}

const SafetensorsFile& Shards::open(const fs::path& path) {
  const auto [place, isNew] = files_.try_emplace(path, function_, path);
  if (isNew && isAsWritten(place->second)) expectChecksums(place->second);
  return place->second;
}

void Shards::readIndex(const std::string& context, const InputFile& index, const fs::path& folder) {
  if (index.size() > kMostHeaderBytes)
    fail(context, {"the index is too large: the limit is ", kMostHeaderBytes, " bytes"});
  const auto take = [&](const JsonMember& member) {
    const auto& name = member.value.get_ref<const std::string&>();
    // A link is followed all the same: Hugging Face's cache is made of them.
    if (name.empty() || name == "." || name == ".." ||
        name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      fail(context, {"the shard ", inQuotes(name), " is not a file in the index's own folder"});
    }
    const SafetensorsFile& shard = open(folder / name);
    tensors_.push_back({&shard, &shard.tensor(member.key)});
  };
  forEachMember(context, "the index", index, {0, index.size()}, take, "weight_map");
}

const Origin* Shards::find(std::string_view key) const {
  const auto found =
      std::partition_point(tensors_.begin(), tensors_.end(),
                           [key](const Origin& each) { return each.tensor->key < key; });
  return found != tensors_.end() && found->tensor->key == key ? &*found : nullptr;
}

}  // namespace gradstep::detail
