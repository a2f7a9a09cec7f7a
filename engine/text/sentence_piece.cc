#include "engine/text/sentence_piece.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/text/unicode.h"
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

class MarianModel final : public WordModel {
 public:
  MarianModel(SentencePieceFile source, const Vocabulary& vocabulary, int32_t unknown)
      : source_(std::move(source)), output_(MakeWordLevel(vocabulary, unknown)) {
    std::vector<double> scores;
    for (const SentencePieceFile::Piece& piece : source_.pieces) {
      pieces_.Add(piece.occurs_in_text ? piece.text : "", pieces_.size());
      scores.push_back(piece.score);
    }
    pieces_.Add(" ", source_.unknown);  // No escaped text can spell it.
    const std::string json =
        Cat(R"({"unk_token": " ", "fuse_unk": true, "unk_id": )", source_.unknown, "}");
    const Config options = Config::Parse(json, "options").value();
    model_ = source_.is_bpe
                 ? MakeBpe(options, pieces_, ImpliedMerges(pieces_))
                 : MakeUnigram(options, pieces_, std::move(scores), /*single_precision=*/true);
  }

  absl::Status Encode(std::string_view text, std::vector<int32_t>& ids) const override {
    const size_t code_end = text.starts_with(">>") ? text.find("<<") : std::string_view::npos;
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
      if (pieces[i] == source_.unknown) {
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
    std::string out(source_.add_prefix && !text.empty() ? kSpace : "");
    char previous = ' ';
    for (const char byte : source_.map.ReplaceLongestMatches(text)) {
      if (byte != ' ') {
        out += byte;
      } else if (!source_.trim_spaces || previous != ' ') {
        out += kSpace;
      }
      previous = byte;
    }
    while (source_.trim_spaces && out.ends_with(kSpace)) out.resize(out.size() - kSpace.size());
    return out;
  }

  SentencePieceFile source_;
  Vocabulary pieces_;                  // Those that text cannot spell are empty.
  std::unique_ptr<WordModel> model_;   // From text to pieces.
  std::unique_ptr<WordModel> output_;  // From a piece to the checkpoint's id.
};

}  // namespace

absl::StatusOr<SentencePieceFile> ReadSentencePiece(const std::filesystem::path& file) {
  TESSERA_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(file));
  const std::string name = file.filename().string();
  const auto refuse = [&](const auto&... what) {
    return Unsupported(name, ": ", what..., " is not supported");
  };
  bool damaged = false;
  const Fields model(bytes, damaged);
  const Fields trainer(model.Bytes(kTrainer), damaged);
  const Fields normalizer(model.Bytes(kNormalizer), damaged);
  const uint64_t model_type = trainer.Integer(kModelType, kUnigram);
  SentencePieceFile result = {.is_bpe = model_type == kBpe,
                              .add_prefix = normalizer.Integer(kAddPrefix, 1) != 0,
                              .trim_spaces = normalizer.Integer(kTrimSpaces, 1) != 0};
  for (const std::string_view message : model.All(kPieces)) {
    const Fields piece(message, damaged);
    const uint64_t type = piece.Integer(kType, kNormal);
    damaged = damaged || !IsUtf8(piece.Bytes(kText));
    if (type == kUserDefined && result.is_bpe) return refuse("BPE with user-defined symbols");
    if (type == kUnknown) result.unknown = static_cast<int32_t>(result.pieces.size());
    result.pieces.push_back({std::string(piece.Bytes(kText)), piece.Float(kScore),
                             type == kNormal || type == kUserDefined});
  }
  std::optional<CharacterMap> map = CharacterMap::Parse(normalizer.Bytes(kMap));
  if (damaged || !map || result.unknown < 0)
    return InvalidArgument(name, ": is not a SentencePiece model");
  result.map = *std::move(map);
  if (model_type != kUnigram && model_type != kBpe) return refuse("model_type ", model_type);
  if (trainer.Integer(kSpaceAsSuffix, 0) != 0) return refuse("treat_whitespace_as_suffix");
  if (trainer.Integer(kByteFallback, 0) != 0) return refuse("byte_fallback");
  if (normalizer.Integer(kEscapeSpaces, 1) == 0) return refuse("escape_whitespaces = false");
  return result;
}

std::unique_ptr<WordModel> MakeMarianModel(SentencePieceFile source, const Vocabulary& vocabulary,
                                           int32_t unknown) {
  return std::make_unique<MarianModel>(std::move(source), vocabulary, unknown);
}

}  // namespace tessera
