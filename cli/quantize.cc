#include "engine/quantize/quantize.h"

#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/io/console.h"
#include "engine/devices/devices.h"

namespace tessera {

absl::Status Quantize(const std::string& source, const std::string& folder,
                      const ServerConfig& config) {
  TESSERA_RETURN_IF_ERROR(CheckQuantizeTarget(folder));  // Before a download that may take minutes.
  TESSERA_ASSIGN_OR_RETURN(const OpenedDevice device, OpenDevice("cpu", config.threads));
  TESSERA_ASSIGN_OR_RETURN(const ResolvedSource resolved, ResolveSource(source, config.hub));
  TESSERA_ASSIGN_OR_RETURN(const QuantizedSizes sizes,
                           QuantizeModel(resolved.folder, folder, *device.backend));
  Print(absl::StrFormat(
      "Wrote %s: %.1f MB of weights, %.1f%% of float32's %.1f MB; %.1f MB are nodes kept in "
      "float\n",
      folder, sizes.file_bytes / 1e6, 100.0 * sizes.file_bytes / sizes.float32_bytes,
      sizes.float32_bytes / 1e6, sizes.kept_bytes / 1e6));
  return absl::OkStatus();
}

}  // namespace tessera
