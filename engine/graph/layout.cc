#include "engine/graph/layout.h"

#include "engine/base/overloaded.h"

namespace tessera {

void ResolveExtents(std::span<const Layout> layouts, std::span<const Extent> inputs,
                    std::span<Extent> extents) {
  const Overloaded resolve{
      [&](const InputLayout& layout) { return inputs[layout.input]; },
      [](const FixedLayout& layout) { return layout.extent; },
      [&](const WindowLayout& layout) {
        const Extent parent = extents[layout.parent];
        return Extent{layout.window.OutputSize(parent.height),
                      layout.window.OutputSize(parent.width)};
      },
      [&](const JoinedLayout& layout) {
        return Extent{.width = extents[layout.first].rows() + extents[layout.second].rows()};
      }};
  for (size_t i = 0; i < layouts.size(); ++i) extents[i] = std::visit(resolve, layouts[i]);
}

}  // namespace tessera
