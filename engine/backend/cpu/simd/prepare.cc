#include "engine/backend/cpu/instruction_sets.h"
#include "engine/backend/cpu/movement.h"
#include "engine/backend/cpu/simd/kernels.h"
#include "engine/base/overloaded.h"

namespace tessera::cpu::TESSERA_ISA {

PreparedKernel PrepareNode(Context& context, const Graph& graph, const Node& node) {
  const auto product = [&](const LinearOp& op, const Window& window) {
    return PrepareProduct(context, op, window, graph.Producer(node.inputs[0]).quantization);
  };
  return std::visit(
      Overloaded{[](const InputOp&) -> PreparedKernel { return nullptr; },
                 [&](const LinearOp& op) { return product(op, {}); },
                 [&](const ConvOp& op) {
                   return op.rounds_own_input ? PrepareWinograd(context, op.linear)
                                              : product(op.linear, op.window);
                 },
                 [&](const QuantizeOp&) { return PrepareQuantize(context, node.quantization); },
                 [&](const auto& op) { return Prepare(context, op); }},
      node.op);
}

}  // namespace tessera::cpu::TESSERA_ISA
