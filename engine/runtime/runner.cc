#include "engine/runtime/runner.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <map>
#include <utility>

#include "engine/passes/memory_plan.h"
#include "engine/runtime/item_rules.h"

namespace tessera {
namespace {

constexpr size_t kMostPlans = 256;
constexpr int kMostRows = 1 << 30;

// Four buckets per doubling: few plans, and at most a quarter of each value unused.
int Bucket(int count) {
  return RoundUp(std::max(count, 1), std::max(8U, std::bit_floor<unsigned>(count) / 4));
}

absl::Status Reserve(Backend& backend, std::unique_ptr<Buffer>& buffer, size_t bytes) {
  if (buffer != nullptr && buffer->size() >= bytes) return absl::OkStatus();
  buffer = nullptr;
  // Each new buffer has to be paged in again, so small ones leave room for larger batches.
  constexpr size_t kSmall = size_t{32} << 20U;
  bytes = std::max(bytes, kValueAlignment);
  auto allocated = backend.Allocate(std::max(bytes, std::min(8 * bytes, kSmall)));
  if (!allocated.ok()) allocated = backend.Allocate(bytes);
  TESSERA_ASSIGN_OR_RETURN(buffer, std::move(allocated));
  return absl::OkStatus();
}

// An image's pixels or logits take milliseconds to copy, while the other threads would stand idle.
void CopyOnAllThreads(Backend& backend, void* to, const void* from, size_t bytes) {
  constexpr size_t kPart = size_t{128} << 10U;
  backend.ParallelFor(static_cast<int>(DivideUp(bytes, kPart)), [&](int part) {
    const size_t begin = part * kPart;
    std::memcpy(static_cast<std::byte*>(to) + begin, static_cast<const std::byte*>(from) + begin,
                std::min(kPart, bytes - begin));
  });
}

}  // namespace

// What a runner shares with its twins.
struct Runner::Program {
  explicit Program(Graph compiled) : graph(std::move(compiled)), rules(graph) {}

  Graph graph;
  const ItemRules rules;
  std::vector<std::unique_ptr<Kernel>> kernels;
};

struct Runner::State {
  State(std::shared_ptr<Program> shared, Backend& device)
      : program(std::move(shared)), backend(device) {}

  std::span<Extent> ExtentsOf(size_t item) {
    return std::span(extents).subspan(item * graph.layouts.size(), graph.layouts.size());
  }

  absl::Status ResolveLayouts(std::span<const BatchItem> items);
  absl::Status UploadTables(std::span<const BatchItem> items, std::byte* kv_pool);
  absl::Status ChoosePlan();
  absl::Status WriteInput(NodeId id, std::span<const BatchItem> items);
  TensorView View(const Operand& operand) const;

  const std::shared_ptr<Program> program;
  Backend& backend;
  const Graph& graph = program->graph;
  const ItemRules& rules = program->rules;
  const std::span<const std::unique_ptr<Kernel>> kernels = program->kernels;
  std::map<std::vector<int>, MemoryPlan> plans;  // By bucket.
  std::unique_ptr<Buffer> arena;
  std::unique_ptr<Buffer> tables;

  // The current run. The vectors keep their capacity, so that a step allocates nothing.
  size_t item_count = 0;
  NodeId next = 0;
  const MemoryPlan* plan = nullptr;
  std::vector<int> bucket;          // Rows by layout, then items.
  std::vector<Extent> extents;      // [item][layout]
  std::vector<ItemRows> item_rows;  // [layout][item]
  std::vector<RowsView> layouts;
  std::vector<CacheItem> cache_items;  // [cache][item]
  std::vector<int32_t> pages;
  std::array<CacheView, kCaches> caches;
};

absl::Status Runner::State::ResolveLayouts(std::span<const BatchItem> items) {
  item_count = items.size();
  extents.resize(item_count * graph.layouts.size());
  item_rows.resize(extents.size());
  layouts.resize(graph.layouts.size());
  for (size_t i = 0; i < item_count; ++i) {
    TESSERA_RETURN_IF_ERROR(rules.Resolve(items[i].inputs, ExtentsOf(i)));
  }
  for (size_t layout = 0; layout < layouts.size(); ++layout) {
    const std::span<ItemRows> placed =
        std::span(item_rows).subspan(layout * item_count, item_count);
    int rows = 0;
    for (size_t i = 0; i < item_count; ++i) {
      placed[i] = {rows, ExtentsOf(i)[layout]};
      if (placed[i].extent.rows() > kMostRows - rows) {
        return InvalidArgument("a batch may have at most ", kMostRows, " rows");
      }
      rows += placed[i].extent.rows();
    }
    layouts[layout] = {.rows = rows, .items = placed};
  }
  return absl::OkStatus();
}

absl::Status Runner::State::UploadTables(std::span<const BatchItem> items, std::byte* kv_pool) {
  cache_items.clear();
  pages.clear();
  for (int cache = 0; cache < kCaches; ++cache) {
    for (const BatchItem& item : items) {
      const CacheUse& use = item.caches[cache];
      const size_t used = DivideUp(use.length, kPageTokens);
      TESSERA_CHECK(use.pages.size() >= used);
      cache_items.push_back({static_cast<int32_t>(pages.size()), use.length});
      pages.insert(pages.end(), use.pages.begin(), use.pages.begin() + used);
    }
  }

  const std::array parts = {std::as_bytes(std::span(item_rows)),
                            std::as_bytes(std::span(cache_items)), std::as_bytes(std::span(pages))};
  const size_t bytes = parts[0].size() + parts[1].size() + parts[2].size();
  TESSERA_RETURN_IF_ERROR(Reserve(backend, tables, std::bit_ceil(bytes)));
  backend.Upload(tables->data(), bytes, [&](std::byte* to) {
    for (const std::span<const std::byte> part : parts) to = std::ranges::copy(part, to).out;
  });

  const auto* device_rows = reinterpret_cast<const ItemRows*>(tables->data());
  const auto* device_caches = reinterpret_cast<const CacheItem*>(device_rows + item_rows.size());
  for (size_t i = 0; i < layouts.size(); ++i)
    layouts[i].device_items = device_rows + i * item_count;
  for (size_t i = 0; i < caches.size(); ++i) {
    caches[i] = {
        .pool = kv_pool,
        .items = std::span(cache_items).subspan(i * item_count, item_count),
        .pages = pages,
        .device_items = device_caches + i * item_count,
        .device_pages = reinterpret_cast<const int32_t*>(device_caches + cache_items.size())};
  }
  return absl::OkStatus();
}

absl::Status Runner::State::ChoosePlan() {
  bucket.clear();
  for (const RowsView& layout : layouts) bucket.push_back(Bucket(layout.rows));
  bucket.push_back(Bucket(static_cast<int>(item_count)));
  auto found = plans.find(bucket);
  if (found == plans.end()) {
    if (plans.size() == kMostPlans) plans.clear();
    found = plans.emplace(bucket, PlanMemory(Lifetimes(graph, bucket, bucket.back()))).first;
  }
  plan = &found->second;
  return Reserve(backend, arena, plan->bytes);
}

absl::Status Runner::State::WriteInput(NodeId id, std::span<const BatchItem> items) {
  const Node& node = graph.nodes[id];
  const auto& op = std::get<InputOp>(node.op);
  const TensorView view = View(graph.Whole(id));
  const size_t row_bytes = SizeOf(node.type) * node.channels;
  if (view.rows() == 0) return absl::OkStatus();

  if (!op.compute && items[0].inputs[op.index].on_device) {
    for (size_t i = 0; i < item_count; ++i) {
      const InputRows& input = items[i].inputs[op.index];
      TESSERA_CHECK(input.on_device && node.type == ElementType::kFloat32);
      backend.Copy(view.data + view.layout.items[i].first * row_bytes,
                   static_cast<const std::byte*>(input.data), input.extent.rows() * row_bytes);
    }
    return absl::OkStatus();
  }

  absl::Status status;
  backend.Upload(view.data, view.rows() * row_bytes, [&](std::byte* staged) {
    for (size_t i = 0; i < item_count; ++i) {
      const auto [first, extent] = view.layout.items[i];
      if (extent.rows() == 0) continue;
      std::byte* to = staged + first * row_bytes;
      if (op.compute) {
        op.compute({extent, ExtentsOf(i), items[i].first_position, items[i].prompt_length}, to);
      } else {
        CopyOnAllThreads(backend, to, items[i].inputs[op.index].data, extent.rows() * row_bytes);
      }
      if (node.type == ElementType::kInt32) {
        const std::span indices(reinterpret_cast<const int32_t*>(to), extent.rows());
        status.Update(rules.CheckIndices(id, indices, ExtentsOf(i)));
      }
    }
  });
  return status;
}

TensorView Runner::State::View(const Operand& operand) const {
  const Node& node = graph.Producer(operand);
  std::byte* start = arena->data() + plan->offsets[operand.node];
  TensorView view{.data = start + operand.first_channel * SizeOf(node.type),
                  .channels = operand.channels,
                  .stride = RowStride(node),
                  .layout = layouts[node.layout]};
  auto* after_rows = reinterpret_cast<float*>(start + ScalesOffset(node, view.rows()));
  if (node.type == ElementType::kInt8) view.scales = after_rows;
  if (node.notes_maxima && operand.channels == node.channels) view.maxima = after_rows;
  return view;
}

Runner::Runner(std::unique_ptr<State> state) : state_(std::move(state)) {}
Runner::~Runner() = default;

absl::StatusOr<std::unique_ptr<Runner>> Runner::Create(Graph graph, Backend& backend,
                                                       const CompileOptions& options) {
  auto program = std::make_shared<Program>(Compile(
      std::move(graph), options, [&](const ConvOp& op) { return backend.RoundsOwnInput(op); }));
  for (const Node& node : program->graph.nodes) {
    absl::StatusOr<std::unique_ptr<Kernel>> kernel = backend.Prepare(program->graph, node);
    if (!kernel.ok()) return WithContext(kernel.status(), Cat(OpName(node.op), " ", node.name));
    program->kernels.push_back(*std::move(kernel));
  }
  return std::unique_ptr<Runner>(new Runner(std::make_unique<State>(program, backend)));
}

std::unique_ptr<Runner> Runner::Twin() const {
  return std::unique_ptr<Runner>(new Runner(std::make_unique<State>(state_->program, backend())));
}

const Graph& Runner::graph() const { return state_->graph; }
Backend& Runner::backend() const { return state_->backend; }
NodeId Runner::next_node() const { return state_->next; }
size_t Runner::arena_bytes() const { return state_->plan == nullptr ? 0 : state_->plan->bytes; }

absl::Status Runner::Check(std::span<const InputRows> inputs) const {
  return state_->rules.Check(inputs);
}

double Runner::Cost(std::span<const InputRows> inputs) const { return state_->rules.Cost(inputs); }

size_t Runner::LargestValueBytes(std::span<const InputRows> inputs) const {
  return state_->rules.LargestValueBytes(inputs);
}

absl::Status Runner::Start(std::span<const BatchItem> items, std::byte* kv_pool) {
  State& s = *state_;
  TESSERA_RETURN_IF_ERROR(s.ResolveLayouts(items));
  TESSERA_RETURN_IF_ERROR(s.UploadTables(items, kv_pool));
  TESSERA_RETURN_IF_ERROR(s.ChoosePlan());
  for (s.next = 0; s.next < std::ssize(s.kernels) && s.kernels[s.next] == nullptr; ++s.next) {
    TESSERA_RETURN_IF_ERROR(s.WriteInput(s.next, items));
  }
  return absl::OkStatus();
}

bool Runner::Resume(absl::FunctionRef<bool()> should_yield) {
  State& s = *state_;
  const auto end = static_cast<NodeId>(s.kernels.size());
  std::array<TensorView, 3> inputs;
  while (s.next < end) {
    const Node& node = s.graph.nodes[s.next];
    if (s.layouts[node.layout].rows > 0) {
      TESSERA_CHECK(node.inputs.size() <= inputs.size());
      for (size_t i = 0; i < node.inputs.size(); ++i) inputs[i] = s.View(node.inputs[i]);
      s.kernels[s.next]->Run({.inputs = std::span(inputs).first(node.inputs.size()),
                              .output = DeviceValue(s.next),
                              .caches = s.caches});
    }
    if (++s.next < end && should_yield()) return false;
  }
  return true;
}

void Runner::RunToEnd() {
  Resume([] { return false; });
}

TensorView Runner::DeviceValue(NodeId node) const { return state_->View(graph().Whole(node)); }

TensorView Runner::DeviceOutput(int output) const { return state_->View(graph().outputs[output]); }

absl::StatusOr<TensorView> Runner::HostOutput(int output) const {
  return DownloadView(backend(), DeviceOutput(output));
}

absl::StatusOr<std::vector<std::vector<HostTensor>>> Runner::TakeOutputs() const {
  std::vector<std::vector<HostTensor>> outputs(state_->item_count);
  for (size_t output = 0; output < graph().outputs.size(); ++output) {
    TESSERA_ASSIGN_OR_RETURN(const TensorView view, HostOutput(static_cast<int>(output)));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto [first, extent] = view.layout.items[i];
      const HostTensor& copy =
          outputs[i].emplace_back(ElementType::kFloat32, extent, view.channels);
      if (view.stride == view.channels) {
        CopyOnAllThreads(backend(), copy.data(), view.row<float>(first),
                         copy.size() * sizeof(float));
        continue;
      }
      for (int row = 0; row < extent.rows(); ++row) {
        std::copy_n(view.row<float>(first + row), view.channels, copy.row(row).data());
      }
    }
  }
  return outputs;
}

absl::StatusOr<std::vector<std::vector<HostTensor>>> Runner::Run(
    std::span<const std::vector<HostTensor>> items) {
  std::vector<std::vector<InputRows>> inputs(items.size());
  std::vector<BatchItem> batch(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    inputs[i] = AsInputRows(items[i]);
    batch[i].inputs = inputs[i];
  }
  TESSERA_RETURN_IF_ERROR(Start(batch));
  RunToEnd();
  return TakeOutputs();
}

void Runner::Trim() {
  state_->arena = nullptr;
  state_->tables = nullptr;
}

void Runner::ForgetWeights() {
  const auto forget = [](Matrix& matrix) {
    matrix = Matrix(matrix.rows(), matrix.columns(), Matrix::RowReader());
  };
  for (Node& node : state_->program->graph.nodes) {
    if (LinearOp* linear = LinearOf(node.op)) forget(linear->weight);
    if (auto* embed = std::get_if<EmbedOp>(&node.op)) forget(embed->table);
  }
}

absl::StatusOr<TensorView> DownloadView(Backend& backend, TensorView view) {
  if (view.rows() == 0) return view;
  const size_t floats = static_cast<size_t>(view.rows() - 1) * view.stride + view.channels;
  TESSERA_ASSIGN_OR_RETURN(const std::byte* host,
                           backend.Download(view.data, floats * sizeof(float)));
  view.data = const_cast<std::byte*>(host);
  return view;
}

std::vector<InputRows> AsInputRows(std::span<const HostTensor> tensors) {
  std::vector<InputRows> rows;
  for (const HostTensor& tensor : tensors) rows.push_back({tensor.extent(), tensor.data()});
  return rows;
}

}  // namespace tessera
