// Builds the pipeline that transformers 5 builds. tokenizer.json describes it, but where the
// checkpoint has one of the classic tokenizer classes, that class replaces the steps around the
// model with its own. The same steps serve the older vocabulary files, which name none.
#include <algorithm>
#include <utility>

#include "engine/text/pipeline.h"
#include "engine/text/sentence_piece.h"
#include "engine/text/tokenizer_settings.h"
#include "engine/weights/files.h"

namespace tessera {
namespace {

Config Step(std::string_view json) { return Config::Parse(json, "built-in step").value(); }

const char* JsonBool(bool value) { return value ? "true" : "false"; }

// Older files leave the type out.
std::string ModelType(const Config& model) {
  if (model.Has("type")) return model.String("type");
  if (model.Has("merges")) return "BPE";
  if (!model.IsObject("vocab")) return "Unigram";
  return model.Has("continuing_subword_prefix") ? "WordPiece" : "WordLevel";
}

// Whether the file is of the kind that the class was written for.
bool Suits(TokenizerClass tokenizer_class, const Config& file) {
  const std::string type = ModelType(file.Child("model"));
  const bool byte_level =
      std::ranges::any_of(FlattenSteps(file.Child("pre_tokenizer"), "pretokenizers"),
                          [](const Config& step) { return step.String("type") == "ByteLevel"; });
  switch (tokenizer_class) {
    case TokenizerClass::kBert:
      return type == "WordPiece";
    case TokenizerClass::kGpt2:
    case TokenizerClass::kRoberta:
      return type == "BPE" && byte_level;
    case TokenizerClass::kLlama:
      return type == "BPE" && !byte_level;
    case TokenizerClass::kT5:
      return type == "Unigram";
    default:
      return false;
  }
}

class Loader {
 public:
  Loader(std::filesystem::path folder, TokenizerSettings settings, TokenizerPipeline& pipeline)
      : folder_(std::move(folder)),
        settings_(std::move(settings)),
        config_(settings_.config),
        class_(settings_.tokenizer_class),
        pipeline_(pipeline) {}

  absl::Status Load() {
    const bool described = class_ != TokenizerClass::kMarian && IsFile(folder_ / "tokenizer.json");
    TESSERA_RETURN_IF_ERROR(described ? ReadTokenizerJson() : ReadOlderFiles());
    UseClassSteps();
    TESSERA_RETURN_IF_ERROR(AddTokens());
    UseClassTemplates(described);
    ReadOptions();
    TESSERA_RETURN_IF_ERROR(config_.status());
    for (const auto* parts : {&pipeline_.templates.single, &pipeline_.templates.pair}) {
      for (const InputPart& part : *parts) {
        if (part.token_id < 0 || part.token_id >= pipeline_.spellings.size() || part.type_id < 0) {
          return InvalidArgument("the tokenizer adds token ", part.token_id, " of type ",
                                 part.type_id, ", which its vocabulary lacks");
        }
      }
    }
    return absl::OkStatus();
  }

 private:
  std::string RoleText(const std::string& role) const {
    const auto entry = settings_.roles.find(role);
    return entry == settings_.roles.end() ? "" : entry->second.content;
  }

  int32_t RoleId(const std::string& role) const {
    if (pipeline_.roles.contains(role)) return pipeline_.roles.at(role);
    config_.Refuse(role, "this kind of tokenizer needs one");
    return 0;
  }

  absl::StatusOr<int32_t> UnknownId(const std::string& token) const {
    if (const std::optional<int32_t> id = pipeline_.vocabulary.Find(token)) return *id;
    return InvalidArgument("the vocabulary lacks the unk_token ", token);
  }

  absl::Status ReadModel(const Config& model) {
    Vocabulary& vocabulary = pipeline_.vocabulary;
    const std::string type = ModelType(model);
    std::vector<double> scores;
    vocabulary =
        type == "Unigram" ? ReadScoredTokens(model, scores) : ReadTokenIds(model.Child("vocab"));
    if (vocabulary.size() == 0) model.Refuse("vocab", "it has no tokens");
    TESSERA_RETURN_IF_ERROR(model.status());
    is_bpe_ = type == "BPE";
    if (is_bpe_) {
      pipeline_.model = MakeBpe(model, vocabulary, ReadMerges(model));
    } else if (type == "Unigram") {
      pipeline_.model = MakeUnigram(model, vocabulary, std::move(scores));
    } else if (type == "WordPiece" || type == "WordLevel") {
      TESSERA_ASSIGN_OR_RETURN(const int32_t unknown, UnknownId(model.String("unk_token")));
      pipeline_.model = type == "WordPiece" ? MakeWordPiece(model, vocabulary, unknown)
                                            : MakeWordLevel(vocabulary, unknown);
    } else {
      model.Refuse("type");
    }
    return model.status();
  }

  absl::Status ReadTokenizerJson() {
    TESSERA_ASSIGN_OR_RETURN(const Config file, Config::Load(folder_ / "tokenizer.json"));
    TESSERA_RETURN_IF_ERROR(ReadModel(file.Child("model")));
    if (!Suits(class_, file)) class_ = TokenizerClass::kOther;
    pipeline_.normalizers = ReadNormalizers(file.Child("normalizer"));
    if (class_ == TokenizerClass::kT5) {
      pipeline_.normalizers.clear();
      for (const Config& step : FlattenSteps(file.Child("normalizer"), "normalizers")) {
        if (step.String("type") == "Precompiled") pipeline_.normalizers = ReadNormalizers(step);
      }
    }
    pipeline_.pre_tokenizers = ReadPreTokenizers(file.Child("pre_tokenizer"));
    pipeline_.templates = ReadPostProcessor(file.Child("post_processor"));
    pipeline_.decoder = ReadDecoder(file.Child("decoder"));
    for (const Config& token : file.Children("added_tokens")) {
      settings_.added_tokens.emplace(token.Int("id"), ReadAddedToken(token, false));
    }
    return file.status();
  }

  absl::Status ReadIds(std::string_view name, Vocabulary& vocabulary) const {
    TESSERA_ASSIGN_OR_RETURN(const Config file, Config::Load(folder_ / name));
    vocabulary = ReadTokenIds(file);
    if (vocabulary.size() == 0) TESSERA_RETURN_IF_ERROR(file.status());
    return vocabulary.size() == 0 ? InvalidArgument(name, ": has no tokens") : file.status();
  }

  absl::Status ReadOlderFiles() {
    Vocabulary& vocabulary = pipeline_.vocabulary;
    if (class_ == TokenizerClass::kBert) {
      TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadFile(folder_ / "vocab.txt"));
      absl::StatusOr<Vocabulary> tokens = ParseTokenLines(text);
      if (!tokens.ok()) return WithContext(tokens.status(), "vocab.txt");
      vocabulary = *std::move(tokens);
      TESSERA_ASSIGN_OR_RETURN(const int32_t unknown, UnknownId(RoleText("unk_token")));
      pipeline_.model = MakeWordPiece(Config(), vocabulary, unknown);
      return absl::OkStatus();
    }
    if (class_ == TokenizerClass::kGpt2 || class_ == TokenizerClass::kRoberta) {
      TESSERA_RETURN_IF_ERROR(ReadIds("vocab.json", vocabulary));
      TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadFile(folder_ / "merges.txt"));
      const absl::StatusOr<std::vector<Merge>> merges = ParseMergeLines(text);
      if (!merges.ok()) return WithContext(merges.status(), "merges.txt");
      const Config options = Config::Parse("{}", "merges.txt").value();
      pipeline_.model = MakeBpe(options, vocabulary, *merges);
      is_bpe_ = true;
      return options.status();
    }
    if (class_ == TokenizerClass::kMarian) return ReadMarianFiles();
    if (class_ == TokenizerClass::kT5) return ReadT5Pieces();
    if (config_.Has("tokenizer_class"))
      config_.Refuse("tokenizer_class", "it needs tokenizer.json");
    TESSERA_RETURN_IF_ERROR(config_.status());
    return absl::NotFoundError(Cat(folder_.string(), " has no tokenizer.json"));
  }

  absl::Status ReadMarianFiles() {
    if (!config_.Child("sp_model_kwargs").Keys().empty()) config_.Refuse("sp_model_kwargs");
    TESSERA_RETURN_IF_ERROR(ReadIds("vocab.json", pipeline_.vocabulary));
    if (config_.Bool("separate_vocabs", false)) {
      TESSERA_RETURN_IF_ERROR(ReadIds("target_vocab.json", target_vocabulary_.emplace()));
    }
    TESSERA_ASSIGN_OR_RETURN(SentencePieceFile source, ReadSentencePiece(folder_ / "source.spm"));
    TESSERA_ASSIGN_OR_RETURN(const int32_t unknown, UnknownId(RoleText("unk_token")));
    pipeline_.model = MakeMarianModel(std::move(source), pipeline_.vocabulary, unknown);
    return absl::OkStatus();
  }

  absl::Status ReadT5Pieces() {
    TESSERA_ASSIGN_OR_RETURN(SentencePieceFile file, ReadSentencePiece(folder_ / "spiece.model"));
    if (file.is_bpe) return Unsupported("spiece.model: BPE is not supported for T5");
    for (int i = SentinelCount(); i-- > 0;) file.pieces.push_back({Sentinel(i)});
    std::vector<double> scores;
    for (const SentencePieceFile::Piece& piece : file.pieces) {
      pipeline_.vocabulary.Add(piece.text, pipeline_.vocabulary.size());
      scores.push_back(piece.score);
    }
    pipeline_.model = MakeUnigram(Step(Cat(R"({"unk_id": )", file.unknown, "}")),
                                  pipeline_.vocabulary, std::move(scores));
    pipeline_.normalizers = {CharacterMapNormalizer(std::move(file.map))};
    return absl::OkStatus();
  }

  static std::string Sentinel(int index) { return Cat("<extra_id_", index, ">"); }

  int SentinelCount() const {
    constexpr int kMaxSentinels = 1 << 16;
    const int count = config_.Int("extra_ids", 100);
    if (count <= kMaxSentinels) return count;
    config_.Refuse("extra_ids");
    return 0;
  }

  void UseBertSteps() {
    const bool lowercase = config_.Bool("do_lower_case", true);
    pipeline_.normalizers = ReadNormalizers(
        Step(Cat(R"({"type": "BertNormalizer", "lowercase": )", JsonBool(lowercase),
                 R"(, "strip_accents": )", JsonBool(config_.Bool("strip_accents", lowercase)),
                 R"(, "handle_chinese_chars": )",
                 JsonBool(config_.Bool("tokenize_chinese_chars", true)), "}")));
    pipeline_.pre_tokenizers = ReadPreTokenizers(Step(R"({"type": "BertPreTokenizer"})"));
    pipeline_.decoder = ReadDecoder(Step(R"({"type": "WordPiece"})"));
  }

  void UseByteLevelSteps() {
    const Config step = Step(Cat(R"({"type": "ByteLevel", "add_prefix_space": )",
                                 JsonBool(config_.Bool("add_prefix_space", false)), "}"));
    pipeline_.normalizers.clear();
    pipeline_.pre_tokenizers = ReadPreTokenizers(step);
    pipeline_.decoder = ReadDecoder(step);
  }

  void UseT5Steps() {
    constexpr std::string_view kMetaspace = R"({"type": "Metaspace", "replacement": "▁"})";
    pipeline_.pre_tokenizers = ReadPreTokenizers(
        Step(Cat(R"({"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, )",
                 kMetaspace, "]}")));
    pipeline_.decoder = ReadDecoder(Step(kMetaspace));
    for (int i = 0, count = SentinelCount(); i < count; ++i) {
      settings_.extra_special_tokens.push_back({.content = Sentinel(i)});
    }
  }

  void UseLlamaSteps() {
    const bool prefix = config_.Bool("add_prefix_space", true);
    pipeline_.normalizers.clear();
    pipeline_.pre_tokenizers = ReadPreTokenizers(
        Step(Cat(R"({"type": "Metaspace", "replacement": "▁", "split": false, "prepend_scheme": ")",
                 config_.Bool("legacy", false) ? "always" : "first", R"(", "add_prefix_space": )",
                 JsonBool(prefix), "}")));
    pipeline_.decoder = ReadDecoder(
        Step(Cat(R"({"type": "Sequence", "decoders": [)", kRestoreSpaces,
                 R"(, {"type": "ByteFallback"}, {"type": "Fuse"},)",
                 R"({"type": "Strip", "content": " ", "start": )", prefix ? 1 : 0, "}]}")));
  }

  void UseClassSteps() {
    if (class_ == TokenizerClass::kBert) UseBertSteps();
    if (class_ == TokenizerClass::kGpt2 || class_ == TokenizerClass::kRoberta) UseByteLevelSteps();
    if (class_ == TokenizerClass::kT5) UseT5Steps();
    if (class_ == TokenizerClass::kLlama) UseLlamaSteps();
    if (class_ == TokenizerClass::kMarian) {
      pipeline_.decoder = ReadDecoder(Step(kRestoreSpaces));
      pipeline_.decoder.push_back(TrimStage());
    }
  }

  void UseClassTemplates(bool described) {
    InputTemplates& templates = pipeline_.templates;
    const auto token = [&](const char* role, int32_t type_id) {
      return InputPart{InputPart::kSpecialToken, type_id, RoleId(role)};
    };
    if (class_ == TokenizerClass::kBert) {
      templates = BertTemplates(RoleId("cls_token"), RoleId("sep_token"));
    } else if (class_ == TokenizerClass::kRoberta) {
      templates = RobertaTemplates(RoleId("cls_token"), RoleId("sep_token"));
    } else if (class_ == TokenizerClass::kT5 || class_ == TokenizerClass::kMarian) {
      const InputPart first = {InputPart::kFirstText};
      const InputPart end = token("eos_token", 0);
      templates = {{first, end}, {first, end, {InputPart::kSecondText}, end}};
      if (class_ == TokenizerClass::kMarian) templates.pair.erase(templates.pair.begin() + 1);
    } else if (!described) {
      templates.pair.clear();
      for (const auto text : {InputPart::kFirstText, InputPart::kSecondText}) {
        templates.single = templates.pair;
        if (config_.Bool("add_bos_token", false))
          templates.pair.push_back(token("bos_token", text));
        templates.pair.push_back({text, text});
        if (config_.Bool("add_eos_token", false))
          templates.pair.push_back(token("eos_token", text));
      }
    }
  }

  // As in `tokenizers`, an added token that the model lacks takes the next free id.
  absl::Status AddToken(const AddedToken& token) {
    if (token.content.empty() || pipeline_.added_ids.contains(token.content)) {
      return absl::OkStatus();
    }
    const int32_t id = pipeline_.Find(token.content).value_or(next_id_);
    next_id_ = std::max(next_id_, id + 1);
    pipeline_.added_ids[token.content] = id;
    std::string spelling = token.content;
    if (token.normalized) TESSERA_RETURN_IF_ERROR(pipeline_.Normalize(spelling));
    if (!token.special || !config_.Bool("split_special_tokens", false)) {
      (token.normalized ? pipeline_.normalized_tokens : pipeline_.raw_tokens)
          .Add(spelling, token, id);
    }
    pipeline_.spellings.resize(std::max<size_t>(pipeline_.spellings.size(), next_id_));
    pipeline_.special.resize(pipeline_.spellings.size());
    pipeline_.spellings[id] = std::move(spelling);
    pipeline_.special[id] = token.special;
    return absl::OkStatus();
  }

  absl::Status AddTokens() {
    const Vocabulary& output = target_vocabulary_ ? *target_vocabulary_ : pipeline_.vocabulary;
    next_id_ = pipeline_.vocabulary.size();
    pipeline_.spellings.resize(std::max(next_id_, output.size()));
    pipeline_.special.resize(pipeline_.spellings.size());
    for (int32_t id = 0; id < output.size(); ++id) pipeline_.spellings[id] = output.Token(id);
    for (const auto& [id, token] : settings_.added_tokens) TESSERA_RETURN_IF_ERROR(AddToken(token));
    for (const AddedToken& token : settings_.SpecialTokens()) {
      TESSERA_RETURN_IF_ERROR(AddToken(token));
    }
    for (const auto& [role, token] : settings_.roles) {
      if (token.content.empty()) continue;
      const int32_t id = pipeline_.roles[role] = *pipeline_.Find(token.content);
      pipeline_.special[id] = true;
    }
    return absl::OkStatus();
  }

  void ReadOptions() {
    constexpr double kNoLimit = 1e9;  // Checkpoints write 1e30 for none.
    const double max_length = config_.Float("model_max_length", config_.Float("max_len", kNoLimit));
    if (max_length >= 1 && max_length < kNoLimit)
      pipeline_.max_length = static_cast<int>(max_length);
    const std::string side = config_.String("truncation_side", "right");
    if (side != "left" && side != "right") config_.Refuse("truncation_side");
    pipeline_.truncate_left = side == "left";
    const bool even_for_bpe = config_.Bool(
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", false);
    if (config_.Bool("clean_up_tokenization_spaces", false) && (!is_bpe_ || even_for_bpe)) {
      AppendSpaceCleanUp(pipeline_.decoder);
    }
    if (config_.Bool("fix_mistral_regex", false)) config_.Refuse("fix_mistral_regex");
  }

  static constexpr std::string_view kRestoreSpaces =
      R"({"type": "Replace", "pattern": {"String": "▁"}, "content": " "})";

  std::filesystem::path folder_;
  TokenizerSettings settings_;
  Config config_;
  TokenizerClass class_;
  TokenizerPipeline& pipeline_;
  std::optional<Vocabulary> target_vocabulary_;
  bool is_bpe_ = false;
  int32_t next_id_ = 0;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const TokenizerPipeline>> LoadPipeline(
    const std::filesystem::path& folder) {
  TESSERA_ASSIGN_OR_RETURN(TokenizerSettings settings, LoadTokenizerSettings(folder));
  auto pipeline = std::make_shared<TokenizerPipeline>();
  TESSERA_RETURN_IF_ERROR(Loader(folder, std::move(settings), *pipeline).Load());
  return pipeline;
}

}  // namespace tessera
