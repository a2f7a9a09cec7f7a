#include "engine/text/chat_template.h"

#include <algorithm>
#include <array>
#include <random>
#include <string>
#include <vector>

#include "engine/text/tokenizer.h"
#include "engine/text/unicode.h"
#include "gtest/gtest.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using enum absl::StatusCode;

constexpr std::array<ChatMessage, 1> kChat = {{{"user", "Name a fruit"}}};

absl::StatusOr<std::string> Render(std::string_view source,
                                   std::span<const ChatMessage> chat = kChat) {
  TESSERA_ASSIGN_OR_RETURN(const ChatTemplate parsed, ChatTemplate::Parse(source));
  return parsed.Render(chat);
}

TEST(ChatTemplateTest, LoadsFromEachPlaceThatCheckpointsUse) {
  const TemporaryFolder folder;
  const auto render = [&] {
    return ChatTemplate::Load(folder.path())->value().Render(kChat).value();
  };
  const auto configure = [&](std::string_view chat_template) {
    WriteBytes(folder.path() / "tokenizer_config.json",
               Cat(R"({"eos_token": {"content": "$"}, "chat_template": )", chat_template, "}"));
  };
  configure("null");
  EXPECT_FALSE(ChatTemplate::Load(folder.path())->has_value());
  configure(R"("a{{ eos_token }}")");
  EXPECT_EQ(render(), "a$");
  configure(R"([{"name": "tools", "template": "t"}])");
  EXPECT_THAT(ChatTemplate::Load(folder.path()), FailsWith(kUnimplemented, "named default"));
  configure(R"([{"name": "tools", "template": "t"}, {"name": "default", "template": "b"}])");
  EXPECT_EQ(render(), "b");
  WriteBytes(folder.path() / "chat_template.jinja", "\uFEFF{% if true %}\r\nc\r\n{% endif %}d\r\n");
  EXPECT_EQ(render(), "c\nd");
}

TEST(ChatTemplateTest, AChatAndAPlainPromptEachGetOneBos) {
  const TemporaryFolder folder;
  std::filesystem::copy(TestData("tokenizers/llama_class"), folder.path());
  WriteBytes(folder.path() / "chat_template.jinja", "{{ bos_token + messages[0].content }}");
  ASSERT_OK_AND_ASSIGN(const Tokenizer tokenizer, Tokenizer::Load(folder.path()));
  ASSERT_OK_AND_ASSIGN(const auto chat_template, ChatTemplate::Load(folder.path()));
  for (const auto& encoding :
       {tokenizer.Encode(*chat_template->Render(kChat), {.add_special_tokens = false}),
        tokenizer.Encode(kChat[0].content)}) {
    EXPECT_EQ(std::ranges::count(encoding->ids, *tokenizer.SpecialToken("bos_token")), 1);
  }
}

TEST(ChatTemplateTest, NamesAnUnknownConstructAtLoadEvenIfItIsNeverReached) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{% include 'x' %}", "the tag 'include'"},
      {"{% break %}", "the tag 'break'"},
      {"{{ x | wordwrap }}", "the filter 'wordwrap'"},
      {"{{ x | map('center') }}", "the filter 'center'"},
      {"{{ x is escaped }}", "the test 'escaped'"},
      {"{{ x | selectattr('a', 'upper') }}", "the test 'upper'"},
      {"{{ x.zfill(3) }}", "the method 'zfill'"},
      {"{{ lipsum() }}", "the function 'lipsum'"},
      {"{{ '%s' % x }}", "formatting with %"},
      {"{% for x in y recursive %}{% endfor %}", "a recursive loop"},
      {"{{ 1 + }}", "expected a value"}};
  for (const auto& [source, name] : cases) {
    EXPECT_THAT(ChatTemplate::Parse(Cat("{% if false %}\n", source, "{% endif %}")),
                FailsWith(kUnimplemented, "line 2: " + name));
  }
}

TEST(ChatTemplateTest, ErrorsSayWhy) {
  EXPECT_THAT(Render("{{ raise_exception('No ' ~ messages[0].role) }}"),
              FailsWith(kInvalidArgument, "No user"));
  EXPECT_THAT(Render("{{ 'a' + title }}"),
              FailsWith(kInvalidArgument, "'title', which is undefined"));
  EXPECT_THAT(Render("{{ '1' | int(base=2) }}"), FailsWith(kInvalidArgument, "argument 'base'"));
  EXPECT_THAT(Render("", std::array{ChatMessage{"user", "\xFF"}}),
              FailsWith(kInvalidArgument, "message 0 is not UTF-8"));
}

TEST(ChatTemplateTest, BoundsStepsDepthAndSize) {
  const auto repeated = [](std::string_view start, std::string_view update) {
    return Cat("{% set n = namespace(x=", start,
               ") %}{% for i in range(99) %}{% set n.x = ", update, " %}{% endfor %}");
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "steps"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply"},
      {"{{ 'ab' * 10 ** 18 }}", "limit"},
      {"{% for i in range(99) %}{{ 'a' * 999999 }}{% endfor %}", "limit"},
      {"{{ ('a' * 99999).replace('a', 'b' * 99999) }}", "limit"},
      {"{{ range(10 ** 9) }}", "range"},
      {"{{ 9 ** 99 }}", "64 bits"},
      {repeated("'a'", "n.x + n.x"), "limit"},
      {repeated("1", "[n.x, n.x]"), "limit"},
      {repeated("1", "[n.x]"), "nested"},
      {repeated("1", "n"), "namespace"}};
  for (const auto& [source, cause] : cases) {
    EXPECT_THAT(Render(source), FailsWith(kInvalidArgument, cause)) << source;
  }
  for (const char* link :
       {"(", "-", "not ", "1+", "x|trim|", "x if y else ", "[", "1}}{%if x%}{{"}) {
    std::string source = "{{";
    for (int i = 0; i < 5000; ++i) source += link;
    EXPECT_THAT(ChatTemplate::Parse(source + "1}}"), FailsWith(kUnimplemented, "line 1")) << link;
  }
}

TEST(ChatTemplateTest, TheBoundsGrowWithTheChat) {
  const std::string content(1000, 'x');
  const std::vector<ChatMessage> chat(20000, {"user", content});
  ASSERT_OK_AND_ASSIGN(
      const std::string text,
      Render("{% for m in messages %}{% if loop.index <= messages | length %}"
             "{{ '<' + messages[loop.index0].content | trim + '>' }}{% endif %}{% endfor %}",
             chat));
  EXPECT_EQ(text.size(), chat.size() * (content.size() + 2));
}

TEST(ChatTemplateTest, RandomExpressionsGiveTextOrAStatus) {
  const std::vector<std::string> values = {"'é a'",    "''",       "0",     "-3",
                                           "2.5",      "none",     "x",     "[]",
                                           "messages", "{1: 'b'}", "range", "(1, 'a')"};
  const std::vector<std::string> operations = {
      "[@]",           "[@:@:@]",        " + @",         " * @",       " // @",     " ** @",
      " < @",          " in @",          ".role",        ".split(@)",  ".strip(@)", ".get(@)",
      ".replace(@,@)", ".startswith(@)", "|join(@)",     "|sort",      "|last",     "|length",
      "|indent(@)",    "|tojson(@, @)",  "|map(@)|list", "|select(@)", "|unique",   "|dictsort",
      "|reverse",      "|int",           "|sum",         "|title",     "|max",      "|items"};
  std::mt19937 random(11);
  int rendered = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string source = "@";
    for (int i = 0; i < 2; ++i)
      source = Cat("(", source, ")", operations[random() % operations.size()]);
    for (size_t at = 0; (at = source.find('@')) != std::string::npos;) {
      source.replace(at, 1, values[random() % values.size()]);
    }
    const absl::StatusOr<std::string> text = Render(Cat("{{ ", source, " }}"));
    ASSERT_TRUE(IsUtf8(text.value_or(text.status().ToString()))) << source;
    rendered += text.ok() ? 1 : 0;
  }
  EXPECT_GT(rendered, 500);
}

}  // namespace
}  // namespace tessera::testing
