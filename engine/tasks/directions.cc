#include "engine/tasks/directions.h"

#include <unicode/uloc.h>
#include <unicode/ustring.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace tessera {
namespace {

constexpr size_t kMaxTagBytes = 64;

// Such as "German" for "de".
absl::StatusOr<std::string> EnglishName(std::string_view tag) {
  UChar name[ULOC_FULLNAME_CAPACITY];
  UErrorCode error = U_ZERO_ERROR;
  const int length =
      uloc_getDisplayLanguage(LanguageOf(tag).c_str(), "en", name, std::size(name), &error);
  if (U_FAILURE(error) || error == U_USING_DEFAULT_WARNING || tag.empty()) {
    return InvalidArgument("languages has \"", tag, "\", which is not a known language");
  }
  char text[3 * ULOC_FULLNAME_CAPACITY + 1];
  return u_strToUTF8(text, std::size(text), nullptr, name, length, &error);
}

absl::StatusOr<std::vector<Direction>> FromTaskParameters(const Config& config,
                                                          const GenerationConfig& generation) {
  constexpr std::string_view kTask = "translation_";
  constexpr std::string_view kTo = "_to_";
  std::vector<Direction> directions;
  const Config tasks = config.Child("task_specific_params");
  for (const std::string& key : tasks.Keys()) {
    const size_t to = key.find(kTo, kTask.size());
    if (!key.starts_with(kTask) || to == std::string::npos) continue;
    const Config task = tasks.Child(key);
    Direction direction = {.source = key.substr(kTask.size(), to - kTask.size()),
                           .target = key.substr(to + kTo.size()),
                           .prefix = task.String("prefix", "")};
    TESSERA_ASSIGN_OR_RETURN(direction.generation, ReadGenerationConfig(task, generation));
    directions.push_back(std::move(direction));
  }
  TESSERA_RETURN_IF_ERROR(config.status());
  return directions;
}

absl::StatusOr<std::vector<Direction>> FromTokenizer(const std::filesystem::path& folder,
                                                     const TextWriter& writer) {
  TESSERA_ASSIGN_OR_RETURN(const Config config,
                           Config::LoadIfPresent(folder / "tokenizer_config.json"));
  const std::string source = config.String("source_lang", "");
  const std::string target = config.String("target_lang", "");
  TESSERA_RETURN_IF_ERROR(config.status());
  std::vector<Direction> directions;
  for (int32_t id = 0; id < writer.tokenizer.size(); ++id) {
    const std::string_view token = writer.tokenizer.Token(id);
    if (token.size() <= 4 || !token.starts_with(">>") || !token.ends_with("<<")) continue;
    directions.push_back({.source = source,
                          .target = std::string(token.substr(2, token.size() - 4)),
                          .prefix = Cat(token, " "),
                          .generation = writer.generation});
  }
  if (directions.empty()) {
    directions.push_back({.source = source, .target = target, .generation = writer.generation});
  }
  return directions;
}

// The direction for a pair that the checkpoint does not name.
absl::StatusOr<Direction> Improvise(std::span<const Direction> known, const TextWriter& writer,
                                    LanguageModel::Languages languages, const std::string& source,
                                    const std::string& target) {
  Direction direction = {.generation = known.empty() ? writer.generation : known[0].generation};
  if (languages == LanguageModel::Languages::kTaskPrefix) {
    TESSERA_ASSIGN_OR_RETURN(const std::string from, EnglishName(source));
    TESSERA_ASSIGN_OR_RETURN(const std::string to, EnglishName(target));
    direction.prefix = Cat("translate ", from, " to ", to, ": ");
  } else if (known.size() > 1) {  // The prefix names the target alone.
    TESSERA_ASSIGN_OR_RETURN(const Direction* found, FindDirection(known, known[0].source, target));
    return *found;
  }
  return direction;
}

std::string List(std::span<const Direction> directions) {
  std::string list;
  for (const Direction& direction : directions) {
    if (direction.target.empty()) {
      return "one pair that its checkpoint does not name: leave both unset, or name the pair in "
             "the server's config as `languages`";
    }
    absl::StrAppend(&list, list.empty() ? "" : ", ", direction.source, " to ", direction.target);
  }
  return list;
}

}  // namespace

std::string LanguageOf(std::string_view tag) {
  std::string language = absl::AsciiStrToLower(AbslView(tag.substr(0, tag.find_first_of("-_"))));
  if (language.size() != 3 || !std::ranges::all_of(language, absl::ascii_islower)) return language;
  char shortest[ULOC_LANG_CAPACITY];
  UErrorCode error = U_ZERO_ERROR;
  const int length = uloc_getLanguage(language.c_str(), shortest, std::size(shortest), &error);
  return U_SUCCESS(error) && length > 0 ? std::string(shortest, length) : language;
}

absl::StatusOr<std::vector<Direction>> LoadDirections(
    const std::filesystem::path& folder, const Config& config, const TextWriter& writer,
    LanguageModel::Languages languages,
    std::span<const std::pair<std::string, std::string>> wanted) {
  TESSERA_ASSIGN_OR_RETURN(std::vector<Direction> known,
                           FromTaskParameters(config, writer.generation));
  if (known.empty() && languages == LanguageModel::Languages::kFixed) {
    TESSERA_ASSIGN_OR_RETURN(known, FromTokenizer(folder, writer));
  }
  if (wanted.empty()) return known;

  std::vector<Direction> directions;
  for (const auto& [source, target] : wanted) {
    if (source.empty() || target.empty()) return InvalidArgument("languages has an empty tag");
    const absl::StatusOr<const Direction*> found = FindDirection(known, source, target);
    TESSERA_ASSIGN_OR_RETURN(
        Direction direction,
        found.ok() ? **found : Improvise(known, writer, languages, source, target));
    direction.source = source;
    direction.target = target;
    directions.push_back(std::move(direction));
  }
  return directions;
}

absl::StatusOr<const Direction*> FindDirection(std::span<const Direction> directions,
                                               std::string_view source, std::string_view target) {
  for (const auto& [field, tag] :
       {std::pair("source_language", source), std::pair("target_language", target)}) {
    if (tag.size() > kMaxTagBytes) {
      return InvalidArgument(field, " has ", tag.size(), " bytes, and the limit is ", kMaxTagBytes);
    }
  }
  // 0 if the tag does not fit, and 2 if it fits exactly.
  const auto fit = [&](std::string_view tag, const Direction& direction,
                       std::string Direction::* side) {
    std::string offered = direction.*side;
    if (tag.empty()) {
      return offered.empty() || std::ranges::count(directions, offered, side) == directions.size()
                 ? 2
                 : 0;
    }
    if (absl::EqualsIgnoreCase(AbslView(tag), offered)) return 2;
    std::ranges::replace(offered, '_', '-');
    if (absl::EqualsIgnoreCase(AbslView(tag), offered)) return 2;
    return !offered.empty() && LanguageOf(tag) == LanguageOf(offered) ? 1 : 0;
  };
  const Direction* best = nullptr;
  int best_fit = 0;
  for (const Direction& direction : directions) {
    const int both =
        fit(source, direction, &Direction::source) * fit(target, direction, &Direction::target);
    if (both <= best_fit) continue;
    best = &direction;
    best_fit = both;
  }
  if (best != nullptr) return best;
  const auto shown = [](std::string_view tag) {
    return tag.empty() ? "unset" : Cat("\"", tag, "\"");
  };
  return InvalidArgument("source_language is ", shown(source), " and target_language is ",
                         shown(target), ", but this model translates ", List(directions));
}

}  // namespace tessera
