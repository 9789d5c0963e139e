#pragma once

#include <gradstep/utils/Error.h>

#include <string>

/// Whether the call throws an Error whose message has these words.
template <class Call>
bool refuses(const Call& call, const std::string& words) try {
  call();
  return false;
} catch (const gradstep::Error& error) {
  return std::string(error.what()).find(words) != std::string::npos;
}
