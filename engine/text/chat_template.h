#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/status.h"

namespace tessera {

struct ChatMessage {
  std::string_view role;
  std::string_view content;
};

// A checkpoint's Jinja chat template, rendered as transformers renders it. Copies are cheap.
// Thread-safe.
class ChatTemplate {
 public:
  // Reads `chat_template.jinja` or `tokenizer_config.json`; nothing if the checkpoint has no
  // template. A construct that is not implemented is refused by name.
  static absl::StatusOr<std::optional<ChatTemplate>> Load(const std::filesystem::path& folder);
  // `variables` are strings that the template can read, such as `bos_token`.
  static absl::StatusOr<ChatTemplate> Parse(std::string_view source,
                                            std::map<std::string, std::string> variables = {});

  // The result spells out its special tokens, so encode it without adding them again. A chat that
  // the template rejects is INVALID_ARGUMENT, with the template's own message.
  absl::StatusOr<std::string> Render(std::span<const ChatMessage> messages,
                                     bool add_generation_prompt = true) const;

 private:
  struct Program;
  explicit ChatTemplate(std::shared_ptr<const Program> program);

  std::shared_ptr<const Program> program_;
};

}  // namespace tessera
