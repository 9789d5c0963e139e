#include "gradstep/utils/detail/Json.h"

#include <istream>
#include <optional>

#include "gradstep/utils/detail/Utf8.h"

namespace gradstep::detail {
namespace {

constexpr size_t kDeepest = 16;
/// A value takes many times the bytes of its text.
constexpr size_t kMostValuesHeld = size_t{1} << 18;

/// Empties containers from the inside out, so that none has anything left to destroy.
void dismantle(Json& json) {
  if (!json.is_structured()) return;
  for (Json& part : json) dismantle(part);
  json.clear();
}

/// Builds a document as the parser reports its parts. Given a visitor, it hands over each member of
/// one object as soon as that is whole, and then forgets it.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(std::string_view context, std::string_view what, Json& root,
          std::optional<MemberVisitor> visit = {}, std::string_view within = {})
      : context_(context), what_(what), visit_(visit), within_(within), next_(&root) {}

  template <class Input>
  void stream(Input&& input) {
    readingJson(context_, what_, [&] { return Json::sax_parse(std::forward<Input>(input), this); });
    if (found_) return;
    if (within_.empty()) fail(context_, {what_, " is not a JSON object"});
    fail(context_, {what_, " has no object ", inQuotes(within_)});
  }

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
    auto& object = open_.back()->get_ref<Json::object_t&>();
    sorted_ = sorted_ && (object.empty() || object.rbegin()->first < name);
    if (open_.size() == 1) isWithin_ = name == within_;
    next_ = &object[name];
    dismantle(*next_);  // of a repeated key, the last counts
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    fail(context_, {what_, " is malformed: ", inQuotes(error.what())});
  }

 private:
  void place(Json value) {
    if (++held_ > kMostValuesHeld)
      fail(context_, {what_, " has a member of more than ", kMostValuesHeld, " values"});
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
  }

  bool put(Json value) {
    place(std::move(value));
    return handOver();
  }

  bool open(Json::value_t kind) {
    if (open_.size() == kDeepest)
      fail(context_, {what_, " is nested more than ", kDeepest, " deep"});
    place(kind);
    const bool wanted = within_.empty() ? open_.empty() : open_.size() == 1 && isWithin_;
    open_.push_back(next_);
    if (visit_ && wanted && kind == Json::value_t::object) {
      streamed_ = next_;
      found_ = true;
    }
    return true;
  }

  bool close() {
    if (open_.back() == streamed_) streamed_ = nullptr;
    open_.pop_back();
    return handOver();
  }

  /// A value has just ended.
  bool handOver() {
    if (open_.empty() || open_.back() != streamed_) return true;
    auto& [name, value] = *streamed_->get_ref<Json::object_t&>().begin();
    (*visit_)({name, value, sorted_});
    dismantle(*streamed_);
    held_ = 0;
    sorted_ = true;
    return true;
  }

  std::string_view context_;
  std::string_view what_;
  std::optional<MemberVisitor> visit_;
  std::string_view within_;
  Json* next_;
  std::vector<Json*> open_;
  /// The object whose members are visited, while it is open.
  Json* streamed_ = nullptr;
  size_t held_ = 0;
  bool found_ = false;
  bool isWithin_ = false;
  bool sorted_ = true;
};

/// A part of a file, read a little at a time.
class FileText final : public std::streambuf {
 public:
  FileText(std::string_view context, std::string_view what, const InputFile& file, Range bytes)
      : context_(context), what_(what), file_(file), left_(bytes) {}

 private:
  int_type underflow() override {
    const std::span piece(buffer_.data(), atMost(left_.size(), buffer_.size()));
    if (piece.empty()) return traits_type::eof();
    file_.read(left_.begin, std::as_writable_bytes(piece));
    left_.begin += piece.size();
    // The parser would take a zero byte for the end, and pass over what follows it.
    if (std::memchr(piece.data(), 0, piece.size()) != nullptr)
      fail(context_, {what_, " has a zero byte"});
    setg(piece.data(), piece.data(), piece.data() + piece.size());
    return traits_type::to_int_type(piece.front());
  }

  std::string_view context_;
  std::string_view what_;
  const InputFile& file_;
  Range left_;
  std::array<char, 16384> buffer_{};
};

/// Holds what a parse has built, and takes it apart however the parse ends.
struct Scaffold {  // NOLINT(bugprone-exception-escape): a null Json is made without throwing
  Json root;
  ~Scaffold() { dismantle(root); }  // NOLINT(bugprone-exception-escape): as ~JsonDocument
};

}  // namespace

// Delegating makes the destructor run even if the parse throws.
JsonDocument::JsonDocument(std::string_view context, std::string_view what, std::string_view text)
    : JsonDocument(nullptr) {
  Builder builder(context, what, root_);
  Json::sax_parse(text, &builder);
}

JsonDocument::~JsonDocument() { dismantle(root_); }  // NOLINT(bugprone-exception-escape)

void forEachMember(std::string_view context, std::string_view what, std::string_view text,
                   MemberVisitor visit) {
  Scaffold scaffold;
  Builder(context, what, scaffold.root, visit).stream(text);
}

void forEachMember(std::string_view context, std::string_view what, const InputFile& file,
                   Range bytes, MemberVisitor visit, std::string_view within) {
  FileText text(context, what, file, bytes);
  std::istream stream(&text);
  Scaffold scaffold;
  Builder(context, what, scaffold.root, visit, within).stream(stream);
}

JsonWriter& JsonWriter::addText(std::string_view key, std::string_view text) {
  members_.append(members_.empty() ? "" : ",").append(jsonString(key)).append(":").append(text);
  return *this;
}

void checkUtf8(std::string_view function, std::string_view text, std::string_view what) {
  try {
    jsonString(text);
  } catch (const Json::type_error&) {
    fail(function, {what, " ", inQuotes(text), " is not valid UTF-8"});
  }
}

}  // namespace gradstep::detail
