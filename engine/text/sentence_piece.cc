// SentencePiece's model files (Kudo and Richardson, 2018), run on our own Unigram and BPE. The
// SentencePiece library exports a private copy of protobuf, so it cannot share a process with gRPC.
#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/text/character_map.h"
#include "engine/text/unicode.h"
#include "engine/text/word_model.h"
#include "engine/weights/files.h"

namespace tessera {
namespace {

constexpr std::string_view kSpace = "▁";

// A protobuf message. Each field is kept as its bytes.
class Fields {
 public:
  // Sets `damaged` if the bytes are not a message.
  Fields(std::string_view bytes, bool& damaged) {
    while (!bytes.empty() && !damaged) {
      const uint64_t tag = ReadVarint(bytes);
      const uint64_t type = tag % 8;
      uint64_t size = type == 1 ? 8 : 4;
      if (type == 2) size = ReadVarint(bytes);
      if (std::string_view rest = bytes; type == 0) {
        ReadVarint(rest);
        size = bytes.size() - rest.size();
      }
      damaged = size > bytes.size() || (type > 2 && type != 5);
      fields_.emplace_back(tag / 8, bytes.substr(0, size));
      bytes.remove_prefix(fields_.back().second.size());
    }
  }

  std::vector<std::string_view> All(uint64_t number) const {
    std::vector<std::string_view> values;
    for (const auto& [other, bytes] : fields_) {
      if (other == number) values.push_back(bytes);
    }
    return values;
  }

  std::string_view Bytes(uint64_t number) const {
    const std::vector<std::string_view> values = All(number);
    return values.empty() ? "" : values.back();
  }

  uint64_t Integer(uint64_t number, uint64_t fallback) const {
    std::string_view bytes = Bytes(number);
    return bytes.empty() ? fallback : ReadVarint(bytes);
  }

  float Float(uint64_t number) const {
    float value = 0;
    const std::string_view bytes = Bytes(number);
    if (bytes.size() == sizeof(value)) std::memcpy(&value, bytes.data(), sizeof(value));
    return value;
  }

 private:
  static uint64_t ReadVarint(std::string_view& bytes) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(bytes[0]);
      bytes.remove_prefix(1);
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) break;
    }
    return value;
  }

  std::vector<std::pair<uint64_t, std::string_view>> fields_;
};

// Numbers from sentencepiece_model.proto.
enum ModelField : uint8_t { kPieces = 1, kTrainer = 2, kNormalizer = 3 };
enum PieceField : uint8_t { kText = 1, kScore = 2, kType = 3 };
enum TrainerField : uint8_t { kModelType = 3, kSpaceAsSuffix = 24, kByteFallback = 35 };
enum NormalizerField : uint8_t { kMap = 2, kAddPrefix = 3, kTrimSpaces = 4, kEscapeSpaces = 5 };
enum PieceType : uint8_t { kNormal = 1, kUnknown = 2, kUserDefined = 4 };
enum ModelType : uint8_t { kUnigram = 1, kBpe = 2 };

// Every way to make each piece from two others. Pieces are stored best first.
std::vector<Merge> ImpliedMerges(const Vocabulary& pieces) {
  std::vector<Merge> merges;
  for (int32_t id = 0; id < pieces.size(); ++id) {
    const std::string_view piece = pieces.Token(id);
    for (size_t cut = 1; cut < piece.size(); ++cut) {
      const Merge merge(piece.substr(0, cut), piece.substr(cut));
      if (pieces.Find(merge.first) && pieces.Find(merge.second)) merges.push_back(merge);
    }
  }
  return merges;
}

class SentencePiece final : public WordModel {
 public:
  absl::Status Load(std::string_view bytes, Vocabulary& vocabulary, std::string_view unknown,
                    bool language_codes) {
    bool damaged = false;
    const Fields model(bytes, damaged);
    const Fields trainer(model.Bytes(kTrainer), damaged);
    const Fields normalizer(model.Bytes(kNormalizer), damaged);
    const uint64_t model_type = trainer.Integer(kModelType, kUnigram);
    const bool fill = vocabulary.size() == 0;
    std::vector<double> scores;
    for (const std::string_view message : model.All(kPieces)) {
      const Fields piece(message, damaged);
      const std::string_view text = piece.Bytes(kText);
      const uint64_t type = piece.Integer(kType, kNormal);
      damaged = damaged || !IsUtf8(text);
      if (type == kUserDefined && model_type == kBpe) return Unsupported("BPE with user symbols");
      if (fill) vocabulary.Add(text, vocabulary.size());
      if (type == kUnknown) unknown_piece_ = pieces_.size();
      pieces_.Add(type == kNormal || type == kUserDefined ? text : "", pieces_.size());
      scores.push_back(type == kNormal ? piece.Float(kScore) : 0);
    }
    std::optional<CharacterMap> map = CharacterMap::Parse(normalizer.Bytes(kMap));
    if (damaged || !map || unknown_piece_ < 0)
      return InvalidArgument("is not a SentencePiece model");
    if (model_type != kUnigram && model_type != kBpe) return Unsupported("model_type ", model_type);
    if (trainer.Integer(kSpaceAsSuffix, 0) != 0) return Unsupported("treat_whitespace_as_suffix");
    if (trainer.Integer(kByteFallback, 0) != 0) return Unsupported("byte_fallback");
    if (normalizer.Integer(kEscapeSpaces, 1) == 0) return Unsupported("escape_whitespaces = false");
    if (!vocabulary.Find(unknown)) return InvalidArgument("the vocabulary lacks ", unknown);

    map_ = *std::move(map);
    add_prefix_ = normalizer.Integer(kAddPrefix, 1) != 0;
    trim_spaces_ = normalizer.Integer(kTrimSpaces, 1) != 0;
    language_codes_ = language_codes;
    output_ = MakeWordLevel(vocabulary, *vocabulary.Find(unknown));
    pieces_.Add(" ", unknown_piece_);  // No escaped text can spell it.
    const Config options = *Config::Parse(
        Cat(R"({"unk_token": " ", "fuse_unk": true, "unk_id": )", unknown_piece_, "}"), "");
    model_ = model_type == kBpe
                 ? MakeBpe(options, pieces_, ImpliedMerges(pieces_))
                 : MakeUnigram(options, pieces_, std::move(scores), /*single_precision=*/true);
    return options.status();
  }

  absl::Status Encode(std::string_view text, std::vector<int32_t>& ids) const override {
    const size_t code_end =
        language_codes_ && text.starts_with(">>") ? text.find("<<") : std::string_view::npos;
    if (code_end != std::string_view::npos) {
      TESSERA_RETURN_IF_ERROR(output_->Encode(text.substr(0, code_end + 2), ids));
      text.remove_prefix(code_end + 2);
    }
    const std::string escaped = Escape(text);
    if (escaped.empty()) return absl::OkStatus();
    std::vector<int32_t> pieces;
    TESSERA_RETURN_IF_ERROR(model_->Encode(escaped, pieces));
    // Text that the model lacks reaches up to the next piece, and may still be in the vocabulary.
    std::string_view rest = escaped;
    for (size_t i = 0; i < pieces.size(); ++i) {
      size_t length = pieces_.Token(pieces[i]).size();
      if (pieces[i] == unknown_piece_) {
        length = i + 1 < pieces.size() ? rest.find(pieces_.Token(pieces[i + 1]), 1) : rest.size();
      }
      const std::string_view piece = rest.substr(0, length);
      TESSERA_RETURN_IF_ERROR(output_->Encode(piece, ids));
      rest.remove_prefix(piece.size());
    }
    return absl::OkStatus();
  }

 private:
  std::string Escape(std::string_view text) const {
    std::string out(add_prefix_ && !text.empty() ? kSpace : "");
    char previous = ' ';
    for (const char byte : map_.ReplaceLongestMatches(text)) {
      if (byte != ' ') {
        out += byte;
      } else if (!trim_spaces_ || previous != ' ') {
        out += kSpace;
      }
      previous = byte;
    }
    while (trim_spaces_ && out.ends_with(kSpace)) out.resize(out.size() - kSpace.size());
    return out;
  }

  CharacterMap map_;
  bool add_prefix_ = true;
  bool trim_spaces_ = true;
  bool language_codes_ = false;
  Vocabulary pieces_;  // Those that text cannot spell are empty.
  int32_t unknown_piece_ = -1;
  std::unique_ptr<WordModel> model_;   // From text to pieces.
  std::unique_ptr<WordModel> output_;  // From a piece to the checkpoint's id.
};

}  // namespace

absl::StatusOr<std::unique_ptr<WordModel>> LoadSentencePiece(const std::filesystem::path& file,
                                                             Vocabulary& vocabulary,
                                                             std::string_view unknown,
                                                             bool language_codes) {
  TESSERA_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(file));
  auto model = std::make_unique<SentencePiece>();
  const absl::Status status = model->Load(bytes, vocabulary, unknown, language_codes);
  if (status.ok()) return model;
  const std::string name = file.filename().string();
  return WithContext(status, absl::IsUnimplemented(status) ? name + " is not supported" : name);
}

}  // namespace tessera
