// The two ends of a model that writes tokens.
#pragma once

#include <initializer_list>

#include "engine/graph/functions.h"

namespace tessera {

// The "weight" of `own`. A checkpoint need keep only one of the weights that are tied together, so
// if it lacks this one and `tied` is set, that of the first of `others` which it has.
Matrix ReadTiedWeight(const Scope& own, bool tied, std::initializer_list<Scope> others);

// Ends a decoder's graph: declares its second input, and outputs the rows of `hidden` that this
// names. `embedding` is the table that the tokens which `head` chooses are looked up in.
absl::StatusOr<LanguageGraphs> FinishDecoder(Value hidden, const Matrix& embedding, LinearOp head);

}  // namespace tessera
