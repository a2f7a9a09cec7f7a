#include "engine/text/chat_template.h"

#include <utility>
#include <vector>

#include "engine/text/jinja_syntax.h"
#include "engine/text/tokenizer_settings.h"
#include "engine/text/unicode.h"
#include "engine/weights/files.h"

namespace tessera {
namespace {

constexpr size_t kMaxSourceBytes = 1 << 20;

absl::StatusOr<std::optional<std::string>> FindSource(const std::filesystem::path& folder,
                                                      const Config& config) {
  if (const std::filesystem::path file = folder / "chat_template.jinja"; IsFile(file)) {
    TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
    return std::string(WithoutByteOrderMark(text));
  }
  constexpr std::string_view kKey = "chat_template";
  std::optional<std::string> source;
  if (config.IsString(kKey)) return config.String(kKey);
  for (const Config& entry : config.Children(kKey)) {
    if (entry.Has("default")) source = entry.String("default");
    if (entry.String("name", "") == "default") source = entry.String("template");
  }
  if (config.Has(kKey) && !source) config.Refuse(kKey, "none of them is named default");
  TESSERA_RETURN_IF_ERROR(config.status());
  return source;
}

}  // namespace

struct ChatTemplate::Program {
  jinja::Node root;
  std::map<std::string, std::string> variables;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

absl::StatusOr<std::optional<ChatTemplate>> ChatTemplate::Load(
    const std::filesystem::path& folder) {
  TESSERA_ASSIGN_OR_RETURN(const TokenizerSettings settings, LoadTokenizerSettings(folder));
  TESSERA_ASSIGN_OR_RETURN(const auto source, FindSource(folder, settings.config));
  if (!source || source->empty()) return std::nullopt;
  std::map<std::string, std::string> variables;
  for (const auto& [role, token] : settings.roles) variables[role] = token.content;
  TESSERA_ASSIGN_OR_RETURN(ChatTemplate parsed, Parse(*source, std::move(variables)));
  return parsed;
}

absl::StatusOr<ChatTemplate> ChatTemplate::Parse(std::string_view source,
                                                 std::map<std::string, std::string> variables) {
  if (source.size() > kMaxSourceBytes) {
    return Unsupported("chat template: has ", source.size(), " bytes, and the limit is ",
                       kMaxSourceBytes);
  }
  try {
    return ChatTemplate(
        std::make_shared<const Program>(Program{jinja::Parse(source), std::move(variables)}));
  } catch (const jinja::Error& error) {
    return Unsupported("chat template: ", error.message);
  }
}

absl::StatusOr<std::string> ChatTemplate::Render(std::span<const ChatMessage> messages,
                                                 bool add_generation_prompt) const {
  using jinja::String;
  const std::vector<jinja::Value> keys = {String("role"), String("content")};
  std::vector<jinja::Value> chat;
  for (const auto& [role, content] : messages) {
    if (!IsUtf8(role) || !IsUtf8(content)) {
      return InvalidArgument("message ", chat.size(), " is not UTF-8");
    }
    chat.push_back(jinja::Dict(keys, {String(role), String(content)}));
  }
  const jinja::Value variables = jinja::Dict(
      {String("messages"), String("add_generation_prompt"), String("tools"), String("documents")},
      {jinja::List(std::move(chat)), jinja::Bool(add_generation_prompt), jinja::None(),
       jinja::None()});
  for (const auto& [name, text] : program_->variables) {
    variables.container->Set(String(name), String(text));
  }
  try {
    jinja::Budget budget(variables.Weight());
    return jinja::Render(program_->root, variables, budget);
  } catch (const jinja::Error& error) {
    return InvalidArgument("chat template: ", error.message);
  }
}

}  // namespace tessera
