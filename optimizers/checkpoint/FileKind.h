#pragma once

#include "gradstep/utils/detail/File.h"

namespace gradstep::detail {

/// The format's own limit.
inline constexpr size_t kMostHeaderBytes = 100'000'000;

/// What a file is, by its first bytes. Anything that might be safetensors is kUnknown.
enum class FileKind { kUnknown, kPickle, kLfsPointer, kJson, kText, kWideText, kGzip, kOther };

FileKind kindOf(const InputFile& file);
/// To follow "it is".
std::string_view describe(FileKind kind);

}  // namespace gradstep::detail
