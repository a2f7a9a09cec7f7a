#include "engine/tasks/prompt.h"

#include <algorithm>
#include <utility>

#include "engine/tasks/text_input.h"
#include "engine/text/unicode.h"

namespace tessera {
namespace {

// Under `truncate`: an input of more than `allowed` tokens is cut to `kept`.
struct Budget {
  int allowed;
  int kept;
};

Budget BudgetFor(const TextWriter& writer, const GenerateRequest& request) {
  const int limit = writer.max_input_tokens;
  if (writer.start_token) return {.allowed = limit, .kept = limit};
  const int context = writer.max_context;
  const int kept = context - std::clamp(request.max_tokens.value_or(context / 4), 1, context / 2);
  return {.allowed = request.max_tokens ? kept : limit, .kept = kept};
}

// The last `count` tokens of `text`, the first of them replaced by its BOS if it gets one.
absl::StatusOr<Encoding> EncodeEnd(const TextWriter& writer, std::string_view text, int count) {
  // Far more than tokens average, so that little of a huge text is read.
  constexpr size_t kBytesPerToken = 64;
  const size_t wanted = count * kBytesPerToken;
  if (text.size() > wanted) {
    text.remove_prefix(text.size() - wanted);
    while (!text.empty() && IsContinuationByte(text.front())) text.remove_prefix(1);
  }
  TESSERA_ASSIGN_OR_RETURN(Encoding encoding, EncodeField(writer.tokenizer, "prompt", text, {}));
  std::vector<int32_t>& ids = encoding.ids;
  if (ids.size() > count) {
    const bool keep_bos = count > 1 && ids.front() == writer.tokenizer.SpecialToken("bos_token");
    ids.erase(ids.begin() + keep_bos, ids.end() - (count - keep_bos));
  }
  return Encoding{.ids = std::move(ids), .truncated = true};
}

absl::StatusOr<Encoding> EncodeText(const TextWriter& writer, const GenerateRequest& request) {
  const Budget budget = BudgetFor(writer, request);
  TESSERA_ASSIGN_OR_RETURN(
      Encoding encoding,
      EncodeField(writer.tokenizer, "prompt", *request.prompt,
                  {.max_tokens = request.truncate ? budget.allowed : writer.max_input_tokens,
                   .truncate = request.truncate}));
  if (encoding.truncated && !writer.start_token) {
    return EncodeEnd(writer, *request.prompt, budget.kept);
  }
  if (encoding.ids.empty() && writer.generation.bos_token) {
    encoding.ids = {*writer.generation.bos_token};
  }
  return encoding;
}

// A chat whose oldest turns can be left out. A turn starts when the user does.
class Chat {
 public:
  Chat(const TextWriter& writer, const std::vector<Message>& messages)
      : writer_(writer), messages_(messages) {
    for (size_t i = 0; i < messages.size(); ++i) {
      if (IsSystem(messages[i])) continue;
      if (turns_.empty() || messages[i].role == "user") turns_.push_back(i);
    }
    if (turns_.empty()) turns_.push_back(0);
  }

  int turns() const { return turns_.size(); }

  // OUT_OF_RANGE if it has more than `max_tokens`.
  absl::StatusOr<Encoding> Encode(int first_turn, int max_tokens) const {
    std::vector<ChatMessage> kept;
    for (size_t i = 0; i < messages_.size(); ++i) {
      if (i < turns_[first_turn] && !IsSystem(messages_[i])) continue;
      kept.push_back({.role = messages_[i].role, .content = messages_[i].content});
    }
    const absl::StatusOr<std::string> text = writer_.chat_template->Render(kept);
    if (!text.ok()) return WithContext(text.status(), "messages");
    // The template writes the special tokens itself.
    absl::StatusOr<Encoding> encoding =
        writer_.tokenizer.Encode(*text, {.add_special_tokens = false, .max_tokens = max_tokens});
    if (!encoding.ok()) {
      return absl::Status(encoding.status().code(), Cat("messages ", encoding.status().message()));
    }
    encoding->truncated = first_turn > 0;
    return encoding;
  }

 private:
  static bool IsSystem(const Message& message) {
    return message.role == "system" || message.role == "developer";
  }

  const TextWriter& writer_;
  const std::vector<Message>& messages_;
  std::vector<size_t> turns_;  // The first message of each.
};

absl::StatusOr<Encoding> EncodeChat(const TextWriter& writer, const GenerateRequest& request) {
  if (!writer.chat_template) {
    return InvalidArgument("messages is set, but this model has no chat template; use prompt");
  }
  TESSERA_RETURN_IF_ERROR(CheckCount("messages", request.messages.size(), kMaxMessages));
  for (size_t i = 0; i < request.messages.size(); ++i) {
    if (request.messages[i].role.empty()) return InvalidArgument("messages[", i, "].role is empty");
  }
  const Chat chat(writer, request.messages);
  const Budget budget = BudgetFor(writer, request);
  absl::StatusOr<Encoding> encoding =
      chat.Encode(0, request.truncate ? budget.allowed : writer.max_input_tokens);
  if (!absl::IsOutOfRange(encoding.status())) return encoding;
  if (!request.truncate) {
    return InvalidArgument(encoding.status().message(), "; set truncate to drop the oldest turns");
  }

  int too_early = 0;
  int first_turn = chat.turns() - 1;
  while (first_turn - too_early > 1) {
    const int middle = (too_early + first_turn) / 2;
    const bool too_long = absl::IsOutOfRange(chat.Encode(middle, budget.kept).status());
    (too_long ? too_early : first_turn) = middle;
  }
  encoding = chat.Encode(first_turn, writer.max_input_tokens);
  if (!absl::IsOutOfRange(encoding.status())) return encoding;
  return InvalidArgument(encoding.status().message(), ", with only the system and last turns kept");
}

}  // namespace

absl::StatusOr<Encoding> EncodePrompt(const TextWriter& writer, const GenerateRequest& request) {
  if (request.prompt.has_value() != request.messages.empty()) {
    return InvalidArgument("exactly one of prompt and messages must be set");
  }
  absl::StatusOr<Encoding> encoding =
      request.prompt ? EncodeText(writer, request) : EncodeChat(writer, request);
  if (encoding.ok() && encoding->ids.empty()) {
    return InvalidArgument(request.prompt ? "prompt" : "messages", " has no tokens");
  }
  return encoding;
}

}  // namespace tessera
