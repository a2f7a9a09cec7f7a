#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/passes/passes.h"
#include "engine/runtime/job.h"
#include "engine/tasks/requests.h"

namespace tessera {

class Backend;
class Tokenizer;

enum class Task : uint8_t {
  kTranslate,
  kGenerate,
  kClassifyText,
  kClassifyImage,
  kDetect,
  kSegment
};

struct ModelInfo {
  std::string architecture;
  std::vector<Task> tasks;  // The model's own task first.
  int max_input_tokens = 0;
  int max_context = 0;  // A decoder's prompt and output together.
  int patch_size = 0;   // Set if the model takes `max_patches`.
  std::vector<std::string> labels;
  std::vector<std::pair<std::string, std::string>> language_pairs;  // Source, target.
};

// What a model that writes tokens is made of, for tools that drive it themselves.
struct LanguageParts {
  Decoder* decoder = nullptr;
  const Tokenizer* tokenizer = nullptr;
  // Set for an encoder-decoder: the first token of its decoder.
  std::optional<int32_t> start_token;
};

// Gets each new part of a stream. Runs on the device's thread, so it must be quick.
using GenerateSink = std::function<void(GenerateResponse)>;

// A loaded checkpoint. Each call validates and prepares its input on the calling thread, hands the
// device's share to `job`, and finishes in the job's callback. A task that the model lacks gives
// INVALID_ARGUMENT. The model must outlive its calls. Thread-safe.
class ServedModel {
 public:
  virtual ~ServedModel() = default;

  virtual const ModelInfo& info() const = 0;
  // Every compiled graph, by name, for inspection.
  virtual std::vector<std::pair<std::string, Runner*>> runners() const = 0;
  // Nothing unless the model writes tokens.
  virtual std::optional<LanguageParts> language_parts() const { return std::nullopt; }

  virtual absl::StatusOr<std::vector<int32_t>> Tokenize(std::string_view text) const;
  virtual void Translate(const TranslateRequest& request, const std::shared_ptr<Job>& job,
                         Callback<TranslateResponse> done) const;
  // With a sink, `done` gets only what the sink has not.
  virtual void Generate(const GenerateRequest& request, const GenerateSink& sink,
                        const std::shared_ptr<Job>& job, Callback<GenerateResponse> done) const;
  virtual void Classify(const ClassifyRequest& request, const std::shared_ptr<Job>& job,
                        Callback<ClassifyResponse> done) const;
  virtual void Detect(const DetectRequest& request, const std::shared_ptr<Job>& job,
                      Callback<DetectResponse> done) const;
  virtual void Segment(const SegmentRequest& request, const std::shared_ptr<Job>& job,
                       Callback<SegmentResponse> done) const;
};

struct LoadOptions {
  CompileOptions compile;
  int max_context = 0;              // If positive, lowers the checkpoint's own limit.
  std::vector<std::string> labels;  // If set, replaces the checkpoint's label names.
  // If set, the pairs that a translator serves.
  std::vector<std::pair<std::string, std::string>> language_pairs;
  // Packed weights are cached in this folder, up to this size, if the back end allows it.
  std::filesystem::path cache_folder;
  size_t cache_bytes = 0;
  // If set, gets a line of news about the cache.
  std::function<void(std::string_view)> report;
};

// Uses the back end on the calling thread. What is unsupported is refused by name. The result no
// longer depends on the folder.
absl::StatusOr<std::unique_ptr<ServedModel>> LoadModel(const std::filesystem::path& folder,
                                                       Backend& backend,
                                                       const LoadOptions& options);

}  // namespace tessera
