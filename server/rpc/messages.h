// Converts between the messages on the wire and the engine's requests and responses.
#pragma once

#include "engine/tasks/requests.h"
#include "server/registry/registry.h"
#include "tessera/v1/inference.pb.h"

namespace tessera {

// These move the texts and images out of the message.
TranslateRequest FromMessage(v1::TranslateRequest message);
GenerateRequest FromMessage(v1::GenerateRequest message);
ClassifyRequest FromMessage(v1::ClassifyRequest message);
DetectRequest FromMessage(v1::DetectRequest message);
SegmentRequest FromMessage(v1::SegmentRequest message);

void Fill(TranslateResponse response, v1::TranslateResponse& message);
// Appends, so that the parts of a stream can share a message.
void Fill(const GenerateResponse& response, v1::GenerateResponse& message);
void Fill(ClassifyResponse response, v1::ClassifyResponse& message);
void Fill(DetectResponse response, v1::DetectResponse& message);
void Fill(SegmentResponse response, v1::SegmentResponse& message);
void Fill(const std::vector<int32_t>& token_ids, v1::TokenizeResponse& message);

void Describe(const LoadedModel& model, bool is_default, v1::ModelInfo& message);

}  // namespace tessera
