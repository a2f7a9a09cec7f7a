#pragma once

#include <span>

#include "engine/runtime/job.h"
#include "engine/tasks/directions.h"
#include "engine/tasks/requests.h"
#include "engine/tasks/text_writer.h"

namespace tessera {

// Translates each sentence by itself, all in one batch, and puts them back into what lay between
// them. A text's score is the mean of its sentences'. `writer` must outlive the call.
void TranslateTexts(const TextWriter& writer, std::span<const Direction> directions,
                    const TranslateRequest& request, Job& job, Callback<TranslateResponse> done);

}  // namespace tessera
