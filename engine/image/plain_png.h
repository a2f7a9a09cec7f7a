#pragma once

#include <optional>
#include <string_view>

#include "engine/image/formats.h"

namespace tessera {

// Reads the PNG files that photos and screenshots are, several times as fast as libspng does. The
// header must be valid and say 8-bit RGB (3 channels) or RGBA (4), not interlaced. Gives nothing
// for a file with anything unusual or wrong in it, which is then libspng's to read or to refuse.
std::optional<StoredImage> ReadPlainPng(std::string_view file, ImageSize size, int channels);

}  // namespace tessera
