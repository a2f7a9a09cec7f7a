#pragma once

#include "engine/tasks/requests.h"
#include "engine/tasks/text_writer.h"

namespace tessera {

// The tokens of a request's prompt or chat: at least one, and at most the model's limit.
//
// With `truncate`, a chat loses its oldest whole turns, a prompt that is to be continued loses its
// start, and an encoder's source loses its end. The first two also make room for the output:
// `max_tokens` up to half the context, or else, once they are too long, a quarter of it.
absl::StatusOr<Encoding> EncodePrompt(const TextWriter& writer, const GenerateRequest& request);

}  // namespace tessera
