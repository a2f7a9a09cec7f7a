#pragma once

#include <string>

#include "engine/base/status.h"
#include "engine/weights/files.h"
#include "engine/weights/hub.h"
#include "engine/weights/hub_cache.h"

namespace tessera {

// The hub's calls about one model. Failures that may pass are retried a few times.
class HubClient {
 public:
  // `options` must outlive the client.
  HubClient(const HubOptions& options, std::string model);

  absl::StatusOr<std::string> Commit(const std::string& revision) const;
  // With `in_haste` there is one short try, for a caller that can do without.
  absl::StatusOr<HubListing> Listing(const std::string& commit, bool in_haste) const;
  // Writes the file's bytes from `position` on.
  absl::Status Download(const std::string& commit, const std::string& name, const HubFile& file,
                        const OpenFile& out, int64_t position) const;

 private:
  struct Page {
    std::string body;
    std::string link;
  };

  absl::StatusOr<Page> Ask(const std::string& question, bool in_haste) const;

  const HubOptions& options_;
  std::string model_;
};

}  // namespace tessera
