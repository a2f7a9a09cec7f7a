#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/runtime/decoding.h"
#include "engine/runtime/runner.h"

namespace tessera {

class DecodeStep;

// A text to run through a model as it stands.
struct ForcedText {
  std::span<const int32_t> source;  // For the encoder, if the model has one.
  std::span<const int32_t> tokens;  // For the decoder: an encoder-decoder's start token first.
};

// The compiled graphs of a model that writes tokens. Job::Decode generates with it. Not
// thread-safe, except where it says so.
class Decoder {
 public:
  // Gets `logits`, one per vocabulary entry, for the token that follows tokens[position].
  using LogitsVisitor = absl::FunctionRef<void(int position, std::span<const float> logits)>;

  // `sample` is an ordinary sentence, on which the vocabulary head is balanced for int8. With no
  // tokens, the head is left as it is.
  static absl::StatusOr<std::unique_ptr<Decoder>> Create(LanguageGraphs graphs, Backend& backend,
                                                         const CompileOptions& options,
                                                         const ForcedText& sample);

  // Whether the request can run: that its ids are in the vocabulary and its options in range. The
  // context limit is the caller's to enforce. Thread-safe.
  absl::Status Check(const DecodeRequest& request) const;

  // Visits every position in order, holding a bounded group of rows at a time. Runs on the calling
  // thread with a cache of its own, so no scheduler may have work for this decoder meanwhile.
  absl::Status VisitLogits(const ForcedText& text, LogitsVisitor visit);
  // All of them: [tokens, vocabulary].
  absl::StatusOr<HostTensor> Logits(const ForcedText& text);

  // "encoder" if there is one, "decoder" and "head". Thread-safe.
  std::vector<std::pair<std::string, Runner*>> runners() const;
  Runner* encoder() const { return encoder_.get(); }
  Runner& body() const { return *body_; }
  Runner& head() const { return *head_; }
  int vocabulary_size() const { return vocabulary_size_; }
  // By cache.
  const std::array<size_t, kCaches>& page_bytes() const { return page_bytes_; }

 private:
  Decoder() = default;

  // Gets the position of a chunk of the text, once the body has been started on it.
  using ChunkVisitor = absl::FunctionRef<absl::Status(int first_position, DecodeStep& step)>;

  absl::Status CheckText(const ForcedText& text) const;
  absl::Status ForEachChunk(const ForcedText& text, ChunkVisitor visit);
  absl::StatusOr<HostTensor> HiddenRows(const ForcedText& text, int channels);

  std::unique_ptr<Runner> encoder_;
  std::unique_ptr<Runner> body_;
  std::unique_ptr<Runner> head_;
  int vocabulary_size_ = 0;
  std::array<size_t, kCaches> page_bytes_ = {};
};

}  // namespace tessera
