// The requests and responses of the five tasks, free of any wire format. docs/api.md gives the
// meaning of each field. An unset option takes the checkpoint's own default.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/runtime/decoding.h"

namespace tessera {

struct Usage {
  int prompt_tokens = 0;
  int completion_tokens = 0;
  int cached_tokens = 0;
};

struct TranslateRequest {
  std::vector<std::string> texts;
  std::string source_language;
  std::string target_language;
  std::optional<int> beam_size;
  std::optional<float> length_penalty;
  std::optional<int> max_tokens;
  bool truncate = false;
};

struct Translation {
  std::string text;
  float score = 0;
  FinishReason finish_reason = FinishReason::kStop;
  bool truncated = false;
};

struct TranslateResponse {
  std::vector<Translation> translations;
  Usage usage;
};

struct Message {
  std::string role;
  std::string content;
};

struct GenerateRequest {
  std::optional<std::string> prompt;
  std::vector<Message> messages;
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<uint64_t> seed;
  std::vector<std::string> stop;
  std::optional<int> beam_size;
  bool ignore_eos = false;
  bool logprobs = false;
  bool prompt_logprobs = false;
  bool truncate = false;
  std::string cache_salt;
};

struct GenerateResponse {
  std::string text;  // Always valid UTF-8.
  std::vector<int32_t> token_ids;
  std::vector<float> logprobs;
  std::vector<float> prompt_logprobs;
  // These three come last in a stream.
  std::optional<FinishReason> finish_reason;
  Usage usage;
  bool truncated = false;
};

struct ClassifyInput {
  std::optional<std::string> text;
  std::optional<std::string> text_pair;
  std::optional<std::string> image;  // An encoded file.
};

struct ClassifyRequest {
  std::vector<ClassifyInput> inputs;
  std::optional<int> top_k;
  std::optional<int> max_patches;
  bool truncate = false;
};

struct Label {
  int label_id = 0;
  std::string name;
  float score = 0;
};

struct Classification {
  std::vector<Label> labels;
  bool truncated = false;
};

struct ClassifyResponse {
  std::vector<Classification> results;
  Usage usage;
};

struct DetectRequest {
  std::string image;
  std::optional<float> threshold;
};

struct Box {
  float x_min = 0;
  float y_min = 0;
  float x_max = 0;
  float y_max = 0;
};

struct DetectedObject {
  Label label;
  Box box;
};

struct DetectResponse {
  int width = 0;
  int height = 0;
  std::vector<DetectedObject> objects;
};

struct SegmentRequest {
  std::string image;
};

struct SegmentInfo {
  int segment_id = 0;
  Label label;
  int64_t area = 0;
};

struct SegmentResponse {
  int width = 0;
  int height = 0;
  std::string mask;  // A 16-bit grey PNG of segment ids.
  std::vector<SegmentInfo> segments;
};

}  // namespace tessera
