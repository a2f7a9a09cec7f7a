// Finds a model's files: in a folder, in the Hugging Face cache, or on the hub.
#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "engine/base/status.h"

namespace tessera {

struct HubOptions {
  // Reads HF_HUB_CACHE, HF_HOME, HF_ENDPOINT, HF_TOKEN or the token file, HF_HUB_OFFLINE,
  // HF_HUB_DOWNLOAD_TIMEOUT and the CA bundle variables. libcurl reads the proxy variables itself.
  static HubOptions FromEnvironment();

  std::filesystem::path cache_dir;  // Holds the "models--owner--name" folders.
  std::string endpoint = "https://huggingface.co";
  std::string token;      // Sent to the endpoint only, never to a host that it redirects to.
  std::string ca_bundle;  // Empty means the system's.
  bool offline = false;
  // Asks the hub where a branch points now, even if the model is cached.
  bool refresh = false;
  int stall_seconds = 30;  // A transfer that is silent for this long has failed.
  absl::Duration retry_delay = absl::Milliseconds(500);  // Doubles with each failure.
  std::FILE* progress = stderr;                          // Null for silence.
};

// $TESSERA_WEIGHT_CACHE, or else tessera/weights in the user's cache folder.
std::filesystem::path DefaultWeightCacheFolder();

struct ResolvedSource {
  std::filesystem::path folder;
  std::string name;      // The default NAME: "owner/name", or the folder's own name.
  std::string revision;  // The commit; empty for a folder.
};

// `source` is a folder or "owner/name[@revision]"; an existing folder wins. A model that is
// completely cached is returned without a request. Otherwise the files that Tessera reads are
// downloaded, checked and moved into the cache; an interrupted download resumes. Threads and
// processes, the Python client's included, may share the cache.
absl::StatusOr<ResolvedSource> ResolveSource(
    std::string_view source, const HubOptions& options = HubOptions::FromEnvironment());

// The name that ResolveSource would give, without fetching anything.
std::string DefaultModelName(std::string_view source);

}  // namespace tessera
