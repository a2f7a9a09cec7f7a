// SentencePiece's model files (Kudo and Richardson, 2018), run on our own Unigram and BPE. The
// SentencePiece library exports a private copy of protobuf, so it cannot share a process with gRPC.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engine/text/character_map.h"
#include "engine/text/word_model.h"

namespace tessera {

struct SentencePieceFile {
  struct Piece {
    std::string text;
    float score = 0;
    bool occurs_in_text = true;  // False for <s>, <unk> and the like.
  };

  std::vector<Piece> pieces;  // By id.
  int32_t unknown = -1;
  bool is_bpe = false;
  CharacterMap map;
  bool add_prefix = true;
  bool trim_spaces = true;
};

// What is unsupported is refused by name.
absl::StatusOr<SentencePieceFile> ReadSentencePiece(const std::filesystem::path& file);

// Cuts whole texts as SentencePiece does, and looks the pieces up in `vocabulary`, which must
// outlive the result. A leading language code such as >>deu<< is one token.
std::unique_ptr<WordModel> MakeMarianModel(SentencePieceFile source, const Vocabulary& vocabulary,
                                           int32_t unknown);

}  // namespace tessera
