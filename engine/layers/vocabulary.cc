#include "engine/layers/vocabulary.h"

#include <utility>

namespace tessera {

Matrix ReadTiedWeight(const Scope& own, bool tied, std::initializer_list<Scope> others) {
  if (tied && !own.Has("weight")) {
    for (const Scope& other : others) {
      if (other.Has("weight")) return other.ReadMatrix("weight");
    }
  }
  return own.ReadMatrix("weight");
}

absl::StatusOr<LanguageGraphs> FinishDecoder(Value hidden, const Matrix& embedding, LinearOp head) {
  Builder& builder = *hidden.builder;
  if (head.weight.rows() != embedding.rows() || head.weight.columns() != hidden.channels()) {
    builder.Fail(InvalidArgument("the vocabulary head is [", head.weight.rows(), ", ",
                                 head.weight.columns(), "], but the decoder needs [",
                                 embedding.rows(), ", ", hidden.channels(), "]"));
  }
  const Value wanted = builder.Input(ElementType::kInt32, 1);
  TESSERA_ASSIGN_OR_RETURN(Graph decoder, builder.Finish({Gather(hidden, wanted)}));
  return LanguageGraphs{.decoder = std::move(decoder), .head = std::move(head)};
}

}  // namespace tessera
