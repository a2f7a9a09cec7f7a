// The vector kernels, one for each op.
#pragma once

#include "engine/backend/cpu/context.h"

namespace tessera::cpu::TESSERA_ISA {

// linear.cc. `input` says how x was rounded.
PreparedKernel PrepareProduct(Context& context, const LinearOp& op, const Window& window,
                              Quantization input);

// winograd.cc, for the convolutions that the back end takes unrounded.
PreparedKernel PrepareWinograd(Context& context, const LinearOp& op);

// rounding.cc
PreparedKernel PrepareQuantize(Context& context, Quantization quantization);

// elementwise.cc
PreparedKernel Prepare(Context& context, const AffineOp& op);
PreparedKernel Prepare(Context& context, const UnaryOp& op);
PreparedKernel Prepare(Context& context, const BinaryOp& op);
PreparedKernel Prepare(Context& context, const RopeOp& op);

// statistics.cc
PreparedKernel Prepare(Context& context, const NormOp& op);
PreparedKernel Prepare(Context& context, const MeanOp& op);
PreparedKernel Prepare(Context& context, const SoftmaxOp& op);

// grid.cc
PreparedKernel Prepare(Context& context, const DepthwiseConvOp& op);
PreparedKernel Prepare(Context& context, const MaxPoolOp& op);
PreparedKernel Prepare(Context& context, const ResizeOp& op);

// kv_pages.cc
PreparedKernel Prepare(Context& context, const KvWriteOp& op);

// attention.cc
PreparedKernel Prepare(Context& context, const AttentionOp& op);

}  // namespace tessera::cpu::TESSERA_ISA
