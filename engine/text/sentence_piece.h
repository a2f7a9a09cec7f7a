// The SentencePiece library. Its header defines an absl::string_view that clashes with Abseil's,
// so it gets a file that includes no Abseil.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace tessera {

// Thread-safe.
class SentencePieceModel {
 public:
  // Nothing if the bytes are not a model.
  static std::optional<SentencePieceModel> Parse(std::string_view bytes);

  std::vector<std::string> Pieces() const;  // By id.
  std::optional<std::vector<std::string>> Encode(std::string_view text) const;

 private:
  std::shared_ptr<sentencepiece::SentencePieceProcessor> processor_;
};

}  // namespace tessera
