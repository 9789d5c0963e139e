#include "gradstep/utils/Error.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>

namespace gradstep::detail {

OutOfMemory::OutOfMemory(std::string_view function) : Error("") {
  std::snprintf(text_.data(), text_.size(), "%.*s: out of memory",
                static_cast<int>(function.size()), function.data());
}

OutOfMemory::OutOfMemory(std::string_view function, std::initializer_list<Piece> details)
    : Error(concat({function, ": out of memory", concat(details)})) {}

void Piece::appendTo(std::string& text) const {
  std::visit(
      [&text]<class V>(V value) {
        if constexpr (std::same_as<V, std::string_view>) {
          text += value;
        } else {
          std::array<char, 32> digits{};
          text.append(digits.begin(), std::to_chars(digits.begin(), digits.end(), value).ptr);
        }
      },
      value_);
}

std::string concat(std::initializer_list<Piece> pieces) {
  std::string text;
  for (const Piece& piece : pieces) piece.appendTo(text);
  return text;
}

std::string inQuotes(std::string_view text) {
  size_t shown = std::min<size_t>(text.size(), 1000);
  while (shown > 0 && shown < text.size() && (text[shown] & 0xc0) == 0x80) --shown;  // UTF-8
  std::string result = concat({"\"", text.substr(0, shown), shown < text.size() ? "...\"" : "\""});
  std::replace(result.begin(), result.end(), '\0', '?');  // what() would end there
  return result;
}

void fail(std::string_view function, std::initializer_list<Piece> pieces) {
  throw Error(concat({function, ": ", concat(pieces)}));
}

}  // namespace gradstep::detail
