#pragma once

#include "gradstep/optimizers/checkpoint/Reader.h"

namespace gradstep::detail {

/// The tensors of a file, of an index's shards, or of a model's folder. All headers are checked.
class Shards {
 public:
  Shards(std::string_view function, const std::filesystem::path& path);

  const std::string& context() const { return context_; }
  /// In order of key.
  const std::vector<Origin>& tensors() const { return tensors_; }
  const Origin* find(std::string_view key) const;

 private:
  const SafetensorsFile& open(const std::filesystem::path& path);
  void readIndex(const std::string& context, const InputFile& index,
                 const std::filesystem::path& folder);

  std::string_view function_;
  std::string context_;
  std::map<std::filesystem::path, SafetensorsFile> files_;
  std::vector<Origin> tensors_;
};

}  // namespace gradstep::detail
