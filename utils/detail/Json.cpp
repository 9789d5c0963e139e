#include "gradstep/utils/detail/Json.h"

#include "gradstep/utils/detail/Utf8.h"

namespace gradstep::detail {
namespace {

constexpr size_t kDeepest = 16;

/// Empties containers from the inside out, so that none has anything left to destroy.
void dismantle(Json& json) {
  if (!json.is_structured()) return;
  for (Json& part : json) dismantle(part);
  json.clear();
}

/// Builds a document as the parser reports its parts.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(std::string_view context, std::string_view what, Json& root)
      : context_(context), what_(what), next_(&root) {}

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(number_integer_t value) override { return put(value); }
  bool number_unsigned(number_unsigned_t value) override { return put(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return put(value); }
  bool string(string_t& value) override { return put(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }  // text has none
  bool start_object(size_t /*count*/) override { return open(Json::value_t::object); }
  bool start_array(size_t /*count*/) override { return open(Json::value_t::array); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    next_ = &(*open_.back())[name];
    dismantle(*next_);  // of a repeated key, the last counts
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    fail(context_, {what_, " is malformed: ", inQuotes(error.what())});
  }

 private:
  bool put(Json value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    return true;
  }

  bool open(Json::value_t kind) {
    if (open_.size() == kDeepest)
      fail(context_, {what_, " is nested more than ", kDeepest, " deep"});
    put(kind);
    open_.push_back(next_);
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  std::string_view context_;
  std::string_view what_;
  Json* next_;
  std::vector<Json*> open_;
};

}  // namespace

// Delegating makes the destructor run even if the parse throws.
JsonDocument::JsonDocument(std::string_view context, std::string_view what, std::string_view text)
    : JsonDocument(nullptr) {
  Builder builder(context, what, root_);
  Json::sax_parse(text, &builder);
}

JsonDocument::~JsonDocument() { dismantle(root_); }  // NOLINT(bugprone-exception-escape)

JsonWriter& JsonWriter::addList(std::string_view key, const std::vector<size_t>& numbers) {
  std::string list;
  for (const size_t number : numbers) list += concat({list.empty() ? "" : ",", number});
  return addText(key, "[" + list + "]");
}

JsonWriter& JsonWriter::addText(std::string_view key, std::string_view text) {
  members_ += concat({members_.empty() ? "" : ",", Json(key).dump(), ":", text});
  return *this;
}

void checkUtf8(std::string_view function, std::string_view name) {
  try {
    Json(name).dump();
  } catch (const Json::type_error&) {
    fail(function, {"name ", inQuotes(name), " is not valid UTF-8"});
  }
}

}  // namespace gradstep::detail
