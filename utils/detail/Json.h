#pragma once

#include <nlohmann/json.hpp>

#include "gradstep/utils/Error.h"
#include "gradstep/utils/detail/File.h"
#include "gradstep/utils/detail/FunctionRef.h"
#include "gradstep/utils/detail/Math.h"

// nlohmann's arrays and objects allocate as they are destroyed, which aborts the program if memory
// has run out. These functions read and write JSON without ever destroying a full one.
namespace gradstep::detail {

using Json = nlohmann::json;

/// Parsed text. Use its parts by reference.
class JsonDocument {
 public:
  /// Gives up at once on nesting that no safetensors file has.
  JsonDocument(std::string_view context, std::string_view what, std::string_view text);
  ~JsonDocument();  // NOLINT(bugprone-exception-escape): it iterates only over containers
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  const Json& root() const { return root_; }

 private:
  explicit JsonDocument(Json root) : root_(std::move(root)) {}

  Json root_;
};

struct JsonMember {
  const std::string& key;
  /// The visitor may move strings out of it.
  Json& value;
  /// Whether the keys inside the value came in ascending order.
  bool sorted;
};
using MemberVisitor = FunctionRef<void(const JsonMember&)>;

/// Parses an object of any length, holding one member at a time.
void forEachMember(std::string_view context, std::string_view what, std::string_view text,
                   MemberVisitor visit);
/// The same for a part of a file. With `within`, the object is the outer one's member of that name.
void forEachMember(std::string_view context, std::string_view what, const InputFile& file,
                   Range bytes, MemberVisitor visit, std::string_view within = {});

/// As JSON has it, in quotes.
inline std::string jsonString(std::string_view text) { return Json(text).dump(); }

/// The text of an object, written member by member.
class JsonWriter {
 public:
  /// A string, number, flag or null.
  JsonWriter& add(std::string_view key, const Json& scalar) { return addText(key, scalar.dump()); }
  JsonWriter& addObject(std::string_view key, const JsonWriter& object) {
    return addText(key, object.text());
  }

  std::string text() const { return concat({"{", members_, "}"}); }

 private:
  JsonWriter& addText(std::string_view key, std::string_view text);

  std::string members_;
};

/// The value as a whole number of at least 0. Json::get would round or wrap any other number.
inline uint64_t countOf(std::string_view context, std::string_view what, const Json& value) {
  if (!value.is_number_unsigned()) fail(context, {what, " is not a whole number of at least 0"});
  return value.get<uint64_t>();
}

/// Runs `read`, and turns the JSON library's complaints into Errors.
template <class Read>
auto readingJson(std::string_view context, std::string_view what, const Read& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    fail(context, {what, " is malformed: ", inQuotes(error.what())});
  }
}

}  // namespace gradstep::detail
