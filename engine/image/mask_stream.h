#pragma once

#include <string>

#include "engine/image/image.h"

namespace tessera {

// The zlib stream of a 16-bit grey PNG. A mask is runs of equal pixels, and coding just those is
// ten times as fast as a general compressor's search.
std::string CompressMask(const Mask& mask);

}  // namespace tessera
