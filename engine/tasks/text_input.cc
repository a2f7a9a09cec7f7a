#include "engine/tasks/text_input.h"

#include <utility>

namespace tessera {

absl::Status CheckCount(std::string_view field, size_t count, size_t limit) {
  if (count == 0) return InvalidArgument(field, " is empty");
  if (count > limit)
    return InvalidArgument(field, " has ", count, " items, and the limit is ", limit);
  return absl::OkStatus();
}

absl::StatusOr<Encoding> EncodeField(const Tokenizer& tokenizer, std::string_view field,
                                     std::string_view text, const EncodeOptions& options,
                                     std::optional<std::string_view> pair) {
  absl::StatusOr<Encoding> encoding =
      pair ? tokenizer.EncodePair(text, *pair, options) : tokenizer.Encode(text, options);
  if (encoding.ok()) return encoding;
  const bool can_be_cut = absl::IsOutOfRange(encoding.status()) && !options.truncate;
  return InvalidArgument(field, " ", encoding.status().message(),
                         can_be_cut ? "; set truncate to cut it" : "");
}

absl::StatusOr<std::vector<int32_t>> TokenizeText(const Tokenizer& tokenizer,
                                                  std::string_view text) {
  if (text.size() > kMaxTokenizeBytes) {
    return InvalidArgument("text has ", text.size(), " bytes, and the limit is ",
                           kMaxTokenizeBytes);
  }
  absl::StatusOr<Encoding> encoding = tokenizer.Encode(text, {.max_tokens = kMaxTokenizeTokens});
  if (!encoding.ok()) return InvalidArgument("text ", encoding.status().message());
  return std::move(encoding->ids);
}

}  // namespace tessera
