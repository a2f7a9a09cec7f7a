#include "server/rpc/messages.h"

#include <iterator>
#include <utility>

namespace tessera {
namespace {

template <typename T>
std::optional<T> If(bool present, const T& value) {
  return present ? std::optional<T>(value) : std::nullopt;
}

std::vector<std::string> Take(google::protobuf::RepeatedPtrField<std::string>& list) {
  return {std::make_move_iterator(list.begin()), std::make_move_iterator(list.end())};
}

// Takes what an optional field's `release_` method gives.
std::optional<std::string> Take(std::string* released) {
  const std::unique_ptr<std::string> text(released);
  return text ? std::optional(std::move(*text)) : std::nullopt;
}

v1::FinishReason ToMessage(FinishReason reason) {
  return reason == FinishReason::kStop ? v1::FINISH_REASON_STOP : v1::FINISH_REASON_LENGTH;
}

void FillUsage(const Usage& usage, v1::Usage& message) {
  message.set_prompt_tokens(usage.prompt_tokens);
  message.set_completion_tokens(usage.completion_tokens);
  message.set_cached_tokens(usage.cached_tokens);
}

template <typename Labelled>
void FillLabel(Label label, Labelled& message) {
  message.set_label_id(label.label_id);
  message.set_name(std::move(label.name));
  message.set_score(label.score);
}

}  // namespace

TranslateRequest FromMessage(v1::TranslateRequest message) {
  return {.texts = Take(*message.mutable_texts()),
          .source_language = message.source_language(),
          .target_language = message.target_language(),
          .beam_size = If(message.has_beam_size(), message.beam_size()),
          .length_penalty = If(message.has_length_penalty(), message.length_penalty()),
          .max_tokens = If(message.has_max_tokens(), message.max_tokens()),
          .truncate = message.truncate()};
}

GenerateRequest FromMessage(v1::GenerateRequest message) {
  GenerateRequest request{
      .prompt = Take(message.release_prompt()),
      .max_tokens = If(message.has_max_tokens(), message.max_tokens()),
      .temperature = If(message.has_temperature(), message.temperature()),
      .top_k = If(message.has_top_k(), message.top_k()),
      .top_p = If(message.has_top_p(), message.top_p()),
      .min_p = If(message.has_min_p(), message.min_p()),
      .repetition_penalty = If(message.has_repetition_penalty(), message.repetition_penalty()),
      .seed = If(message.has_seed(), message.seed()),
      .stop = Take(*message.mutable_stop()),
      .beam_size = If(message.has_beam_size(), message.beam_size()),
      .ignore_eos = message.ignore_eos(),
      .logprobs = message.logprobs(),
      .prompt_logprobs = message.prompt_logprobs(),
      .truncate = message.truncate(),
      .cache_salt = message.cache_salt()};
  for (v1::ChatMessage& turn : *message.mutable_messages()) {
    request.messages.push_back(
        {.role = turn.role(), .content = std::move(*turn.mutable_content())});
  }
  return request;
}

ClassifyRequest FromMessage(v1::ClassifyRequest message) {
  ClassifyRequest request{.top_k = If(message.has_top_k(), message.top_k()),
                          .max_patches = If(message.has_max_patches(), message.max_patches()),
                          .truncate = message.truncate()};
  for (v1::ClassifyInput& input : *message.mutable_inputs()) {
    request.inputs.push_back({.text = Take(input.release_text()),
                              .text_pair = Take(input.release_text_pair()),
                              .image = Take(input.release_image())});
  }
  return request;
}

DetectRequest FromMessage(v1::DetectRequest message) {
  return {.image = std::move(*message.mutable_image()),
          .threshold = If(message.has_threshold(), message.threshold())};
}

SegmentRequest FromMessage(v1::SegmentRequest message) {
  return {.image = std::move(*message.mutable_image())};
}

void Fill(TranslateResponse response, v1::TranslateResponse& message) {
  for (Translation& translation : response.translations) {
    v1::Translation& out = *message.add_translations();
    out.set_text(std::move(translation.text));
    out.set_score(translation.score);
    out.set_finish_reason(ToMessage(translation.finish_reason));
    out.set_truncated(translation.truncated);
  }
  FillUsage(response.usage, *message.mutable_usage());
}

void Fill(const GenerateResponse& response, v1::GenerateResponse& message) {
  message.mutable_text()->append(response.text);
  message.mutable_token_ids()->Add(response.token_ids.begin(), response.token_ids.end());
  message.mutable_logprobs()->Add(response.logprobs.begin(), response.logprobs.end());
  message.mutable_prompt_logprobs()->Add(response.prompt_logprobs.begin(),
                                         response.prompt_logprobs.end());
  if (!response.finish_reason) return;
  message.set_finish_reason(ToMessage(*response.finish_reason));
  message.set_truncated(response.truncated);
  FillUsage(response.usage, *message.mutable_usage());
}

void Fill(ClassifyResponse response, v1::ClassifyResponse& message) {
  for (Classification& result : response.results) {
    v1::Classification& out = *message.add_results();
    for (Label& label : result.labels) FillLabel(std::move(label), *out.add_labels());
    out.set_truncated(result.truncated);
  }
  FillUsage(response.usage, *message.mutable_usage());
}

void Fill(DetectResponse response, v1::DetectResponse& message) {
  message.set_width(response.width);
  message.set_height(response.height);
  for (DetectedObject& object : response.objects) {
    v1::DetectedObject& out = *message.add_objects();
    FillLabel(std::move(object.label), out);
    v1::Box& box = *out.mutable_box();
    box.set_x_min(object.box.x_min);
    box.set_y_min(object.box.y_min);
    box.set_x_max(object.box.x_max);
    box.set_y_max(object.box.y_max);
  }
}

void Fill(SegmentResponse response, v1::SegmentResponse& message) {
  message.set_width(response.width);
  message.set_height(response.height);
  message.set_mask(std::move(response.mask));
  for (SegmentInfo& segment : response.segments) {
    v1::SegmentInfo& out = *message.add_segments();
    out.set_segment_id(segment.segment_id);
    FillLabel(std::move(segment.label), out);
    out.set_area(static_cast<int32_t>(segment.area));
  }
}

void Fill(const std::vector<int32_t>& token_ids, v1::TokenizeResponse& message) {
  message.mutable_token_ids()->Add(token_ids.begin(), token_ids.end());
}

void Describe(const LoadedModel& model, bool is_default, v1::ModelInfo& message) {
  const ModelInfo& info = model.served->info();
  message.set_name(model.name);
  message.set_revision(model.revision);
  for (const Task task : info.tasks) message.add_tasks(std::string(TaskName(task)));
  message.set_input(ReadsImages(info.tasks.front()) ? "image" : "text");
  message.set_is_default(is_default);
  message.set_architecture(info.architecture);
  message.set_precision(std::string(PrecisionName(model.precision)));
  message.set_device(model.device);
  message.set_max_input_tokens(info.max_input_tokens);
  message.set_max_context(info.max_context);
  message.set_max_queue(model.max_queue);
  message.set_patch_size(info.patch_size);
  for (const std::string& label : info.labels) message.add_labels(label);
  for (const auto& [source, target] : info.language_pairs) {
    v1::LanguagePair& pair = *message.add_languages();
    pair.set_source(source);
    pair.set_target(target);
  }
}

}  // namespace tessera
