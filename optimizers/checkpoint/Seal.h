#pragma once

#include "gradstep/optimizers/checkpoint/Safetensors.h"

// The checksums in every file that gradstep writes: of each tensor's bytes, of the tensors' entries
// in the header, and of the metadata that holds those.
namespace gradstep::detail {

/// The metadata's key for one of our fields.
std::string metadataKey(std::string_view field);

/// Puts all three into the metadata. Their values do not change its length.
void seal(Metadata& metadata, size_t tensors, FunctionRef<StoredTensor(size_t)> tensorAt);

/// Of all metadata but that checksum itself.
uint32_t checksumOf(const Metadata& metadata);
void sealMetadata(Metadata& metadata);
bool isSealed(const Metadata& metadata);

/// Whether the header is as gradstep wrote it. Python keeps the metadata when it saves other
/// tensors, and the checksums in it then mean nothing.
bool isAsWritten(const SafetensorsFile& file);
/// Gives every tensor the checksum that the metadata has for it.
void expectChecksums(SafetensorsFile& file);

}  // namespace gradstep::detail
