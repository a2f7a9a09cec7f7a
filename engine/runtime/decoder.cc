#include "engine/runtime/decoder.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <string_view>

#include "engine/passes/vocabulary_head.h"
#include "engine/runtime/decode_step.h"
#include "engine/runtime/page_table.h"
#include "engine/weights/weight_tape.h"

namespace tessera {
namespace {

constexpr int kMostBeams = 256;
constexpr int kForcedChunkRows = 512;

absl::Status CheckIds(std::string_view field, std::span<const int32_t> ids, int vocabulary) {
  for (const int32_t id : ids) {
    if (id < 0 || id >= vocabulary) {
      return InvalidArgument(field, " has token ", id, ", outside the vocabulary of ", vocabulary);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckRanges(const DecodeOptions& o) {
  absl::Status status;
  const auto require = [&](bool holds, const char* field, double value, std::string_view range) {
    if (holds && std::isfinite(value)) return;
    status.Update(InvalidArgument(field, " is ", value, ", but must be ", range));
  };
  require(o.max_new_tokens >= 1, "max_new_tokens", o.max_new_tokens, "at least 1");
  require(o.temperature >= 0, "temperature", o.temperature, "finite and at least 0");
  require(o.top_k >= 0, "top_k", o.top_k, "at least 0");
  require(o.top_p >= 0 && o.top_p <= 1, "top_p", o.top_p, "from 0 to 1");
  require(o.min_p >= 0 && o.min_p <= 1, "min_p", o.min_p, "from 0 to 1");
  require(o.repetition_penalty > 0, "repetition_penalty", o.repetition_penalty,
          "finite and above 0");
  require(o.no_repeat_ngram_size >= 0, "no_repeat_ngram_size", o.no_repeat_ngram_size,
          "at least 0");
  require(o.beam_size >= 1 && o.beam_size <= kMostBeams, "beam_size", o.beam_size,
          Cat("from 1 to ", kMostBeams));
  require(o.beam_size == 1 || o.temperature == 0, "temperature", o.temperature,
          "0 when beam_size is above 1");
  require(true, "length_penalty", o.length_penalty, "finite");
  return status;
}

absl::Status CheckOptionIds(const DecodeOptions& o, int vocabulary) {
  absl::Status status = CheckIds("eos_tokens", o.eos_tokens, vocabulary);
  status.Update(CheckIds("suppress_tokens", o.suppress_tokens, vocabulary));
  status.Update(CheckIds("forced_eos_tokens", o.forced_eos_tokens, vocabulary));
  if (o.forced_bos_token) {
    status.Update(CheckIds("forced_bos_token", {&*o.forced_bos_token, 1}, vocabulary));
  }
  for (const std::vector<int32_t>& word : o.bad_words) {
    if (word.empty()) status.Update(InvalidArgument("bad_words has an empty word"));
    status.Update(CheckIds("bad_words", word, vocabulary));
  }
  return status;
}

InputRows RowsOf(std::span<const int32_t> ids) {
  return {{1, static_cast<int>(ids.size())}, ids.data()};
}

bool Never() { return false; }

}  // namespace

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Create(LanguageGraphs graphs, Backend& backend,
                                                         const CompileOptions& options,
                                                         const ForcedText& sample) {
  std::unique_ptr<Decoder> decoder(new Decoder);
  decoder->vocabulary_size_ = graphs.head.weight.rows();
  if (graphs.encoder) {
    TESSERA_ASSIGN_OR_RETURN(decoder->encoder_,
                             Runner::Create(*std::move(graphs.encoder), backend, options));
    decoder->page_bytes_[kCrossCache] = decoder->encoder_->graph().PageBytes(kCrossCache);
  }
  TESSERA_ASSIGN_OR_RETURN(decoder->body_,
                           Runner::Create(std::move(graphs.decoder), backend, options));
  decoder->page_bytes_[kSelfCache] = decoder->body_->graph().PageBytes(kSelfCache);
  if (decoder->page_bytes_[kSelfCache] == 0) return Unsupported("a decoder with no layers");

  const bool balanced =
      options.precision == Precision::kInt8 && !graphs.head.keep_float && !sample.tokens.empty();
  std::vector<float> balance;
  if (balanced) {
    const int width = graphs.head.weight.columns();
    const auto measure = [&]() -> absl::StatusOr<std::vector<float>> {
      TESSERA_ASSIGN_OR_RETURN(const HostTensor hidden, decoder->HiddenRows(sample, width));
      return MeasureHeadBalance(graphs.head.weight, hidden);
    };
    TESSERA_ASSIGN_OR_RETURN(balance, TapedFloats(backend.weight_tape(), 2 * width, measure));
  }
  Graph head = VocabularyHeadGraph(graphs.head, balance);
  TESSERA_ASSIGN_OR_RETURN(decoder->head_, Runner::Create(std::move(head), backend, options));
  for (const auto& [name, runner] : decoder->runners()) runner->Trim();
  return decoder;
}

std::vector<std::pair<std::string, Runner*>> Decoder::runners() const {
  std::vector<std::pair<std::string, Runner*>> runners;
  if (encoder_ != nullptr) runners.emplace_back("encoder", encoder_.get());
  runners.emplace_back("decoder", body_.get());
  runners.emplace_back("head", head_.get());
  return runners;
}

absl::Status Decoder::CheckText(const ForcedText& text) const {
  if (text.tokens.empty()) return InvalidArgument("the prompt has no tokens");
  if (encoder_ != nullptr) {
    if (text.source.empty()) return InvalidArgument("the source has no tokens");
    TESSERA_RETURN_IF_ERROR(encoder_->Check(std::array{RowsOf(text.source)}));
  } else if (!text.source.empty()) {
    return InvalidArgument("the model has no encoder to read a source");
  }
  TESSERA_RETURN_IF_ERROR(CheckIds("the prompt", text.tokens, vocabulary_size_));
  return body_->Check(std::array{RowsOf(text.tokens), RowsOf({})});
}

absl::Status Decoder::Check(const DecodeRequest& request) const {
  TESSERA_RETURN_IF_ERROR(CheckRanges(request.options));
  TESSERA_RETURN_IF_ERROR(CheckOptionIds(request.options, vocabulary_size_));
  return CheckText({request.source, request.prompt});
}

absl::Status Decoder::ForEachChunk(const ForcedText& text, ChunkVisitor visit) {
  TESSERA_RETURN_IF_ERROR(CheckText(text));
  const int source_length = std::ssize(text.source);
  const int length = std::ssize(text.tokens);
  const size_t bytes = DivideUp(source_length, kPageTokens) * page_bytes_[kCrossCache] +
                       DivideUp(length, kPageTokens) * page_bytes_[kSelfCache];
  TESSERA_ASSIGN_OR_RETURN(const auto pool, KvPool::Create(body_->backend(), bytes));
  PageAccount account{*pool, page_bytes_};
  PageTable cross(account, kCrossCache);
  PageTable self(account, kSelfCache);
  TESSERA_CHECK(cross.Extend(0, source_length) && self.Extend(0, length));

  DecodeStep step(*this);
  Chunk chunk{.tokens = text.source, .prompt_length = source_length};
  chunk.caches[kCrossCache] = {cross.pages(), source_length};
  if (encoder_ != nullptr) {
    TESSERA_RETURN_IF_ERROR(step.StartEncoder({&chunk, 1}, pool->data()));
    encoder_->RunToEnd();
  }
  chunk.prompt_length = length;
  for (int first = 0; first < length; first += kForcedChunkRows) {
    chunk.wanted = std::min(kForcedChunkRows, length - first);
    chunk.tokens = text.tokens.subspan(first, chunk.wanted);
    chunk.first_position = first;
    chunk.caches[kSelfCache] = {self.pages(), first + chunk.wanted};
    TESSERA_RETURN_IF_ERROR(step.StartDecoder({&chunk, 1}, pool->data()));
    TESSERA_RETURN_IF_ERROR(visit(first, step));
  }
  return absl::OkStatus();
}

absl::StatusOr<HostTensor> Decoder::HiddenRows(const ForcedText& text, int channels) {
  HostTensor hidden(ElementType::kFloat32, RowsOf(text.tokens).extent, channels);
  TESSERA_RETURN_IF_ERROR(ForEachChunk(text, [&](int first, DecodeStep&) -> absl::Status {
    body_->RunToEnd();
    TESSERA_ASSIGN_OR_RETURN(const TensorView rows, body_->HostOutput(0));
    for (int i = 0; i < rows.rows(); ++i) {
      std::copy_n(rows.row<float>(i), channels, hidden.row(first + i).data());
    }
    return absl::OkStatus();
  }));
  return hidden;
}

absl::Status Decoder::VisitLogits(const ForcedText& text, LogitsVisitor visit) {
  return ForEachChunk(text, [&](int first_position, DecodeStep& step) {
    const auto visit_group = [&](int first, const TensorView& logits) {
      for (int i = 0; i < logits.rows(); ++i) {
        visit(first_position + first + i, std::span(logits.row<float>(i), logits.channels));
      }
    };
    return step.Resume(Never, visit_group).status();
  });
}

absl::StatusOr<HostTensor> Decoder::Logits(const ForcedText& text) {
  HostTensor all(ElementType::kFloat32, RowsOf(text.tokens).extent, vocabulary_size_);
  TESSERA_RETURN_IF_ERROR(VisitLogits(text, [&](int position, std::span<const float> logits) {
    std::ranges::copy(logits, all.row(position).begin());
  }));
  return all;
}

}  // namespace tessera
