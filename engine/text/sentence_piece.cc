#include "engine/text/sentence_piece.h"

#include <sentencepiece_processor.h>

namespace tessera {

std::optional<SentencePieceModel> SentencePieceModel::Parse(std::string_view bytes) {
  SentencePieceModel model;
  model.processor_ = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (!model.processor_->LoadFromSerializedProto(bytes).ok()) return std::nullopt;
  return model;
}

std::vector<std::string> SentencePieceModel::Pieces() const {
  std::vector<std::string> pieces(processor_->GetPieceSize());
  for (int id = 0; id < pieces.size(); ++id) pieces[id] = processor_->IdToPiece(id);
  return pieces;
}

std::optional<std::vector<std::string>> SentencePieceModel::Encode(std::string_view text) const {
  std::vector<std::string> pieces;
  if (!processor_->Encode(text, &pieces).ok()) return std::nullopt;
  return pieces;
}

}  // namespace tessera
