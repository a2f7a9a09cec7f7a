#pragma once

#include "engine/tasks/served_model.h"
#include "engine/tasks/text_writer.h"

namespace tessera {

// Does what ServedModel::Generate promises. `writer` must outlive the call.
void GenerateText(const TextWriter& writer, const GenerateRequest& request,
                  const GenerateSink& sink, Job& job, Callback<GenerateResponse> done);

}  // namespace tessera
