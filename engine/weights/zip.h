#pragma once

#include <map>
#include <string_view>

#include "engine/base/status.h"

namespace tessera {

// Contents by name. Both point into the archive.
using ZipMembers = std::map<std::string_view, std::string_view>;

// Locates the members of an uncompressed zip or zip64 archive, so that they can be used where they
// are mapped; zip libraries only hand out copies.
absl::StatusOr<ZipMembers> ListZipMembers(std::string_view archive);

}  // namespace tessera
