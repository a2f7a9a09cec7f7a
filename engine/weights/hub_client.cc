#include "engine/weights/hub_client.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "engine/weights/config.h"
#include "engine/weights/http.h"
#include "engine/weights/progress_bar.h"

namespace tessera {
namespace {

constexpr int kTries = 4;
constexpr int kHastySeconds = 3;
constexpr int kMaxPages = 100;  // Of 1000 files each.
constexpr size_t kMaxPageBytes = 16 << 20;
constexpr int64_t kMinBytesForProgress = 1 << 20;

void BackOff(const HubOptions& options, int failures) {
  absl::SleepFor(options.retry_delay * (1 << (failures - 1)));
}

// The query of `<URL?QUERY>; rel="next"`. The URL is not used: the token must not follow it.
std::string NextQuery(const std::string& link) {
  const size_t start = link.rfind('?', link.find(R"(rel="next")"));
  if (link.find(R"(rel="next")") == std::string::npos || start == std::string::npos) return "";
  return link.substr(start, link.find('>', start) - start);
}

}  // namespace

HubClient::HubClient(const HubOptions& options, std::string model)
    : options_(options), model_(std::move(model)) {}

absl::StatusOr<HubClient::Page> HubClient::Ask(const std::string& question, bool in_haste) const {
  for (int tries = 1;; ++tries) {
    Page page;
    const auto receive = [&](int64_t /*position*/, std::string_view bytes) {
      page.body += bytes;
      if (page.body.size() <= kMaxPageBytes) return absl::OkStatus();
      return absl::UnknownError(Cat("the hub's answer is over ", kMaxPageBytes, " bytes"));
    };
    const absl::StatusOr<std::string> link =
        HttpGet(options_, {.path = Cat("/api/models/", model_, question),
                           .timeout_seconds = in_haste ? kHastySeconds : 0,
                           .receive = receive});
    if (link.ok()) return Page{std::move(page.body), *link};
    if (in_haste || tries == kTries || !absl::IsAborted(link.status())) return link.status();
    BackOff(options_, tries);
  }
}

absl::StatusOr<std::string> HubClient::Commit(const std::string& revision) const {
  TESSERA_ASSIGN_OR_RETURN(const Page page,
                           Ask("/revision/" + EscapeUrl(revision), /*in_haste=*/false));
  TESSERA_ASSIGN_OR_RETURN(const Config about, Config::Parse(page.body, "the hub's answer"));
  std::string commit = about.String("sha");
  if (!IsCommit(commit)) return absl::UnknownError("the hub's answer names no commit");
  return commit;
}

absl::StatusOr<HubListing> HubClient::Listing(const std::string& commit, bool in_haste) const {
  HubListing listing;
  std::string query = "?recursive=true";
  for (int pages = 0; !query.empty(); ++pages) {
    if (pages == kMaxPages) return Unsupported("the list of files is over ", kMaxPages, " pages");
    TESSERA_ASSIGN_OR_RETURN(const Page page, Ask(Cat("/tree/", commit, query), in_haste));
    TESSERA_ASSIGN_OR_RETURN(const Config answer,
                             Config::Parse(Cat(R"({"tree":)", page.body, "}"), "the hub's answer"));
    for (const Config& entry : answer.Children("tree")) {
      const std::string name = entry.String("path");
      if (entry.String("type") != "file" || !IsPlainName(name)) continue;
      const std::string hash = entry.Child("lfs").String("oid", entry.String("oid"));
      listing[name] = {entry.Int64("size", 0), IsPlainName(hash) ? hash : ""};
    }
    TESSERA_RETURN_IF_ERROR(answer.status());
    query = NextQuery(page.link);
  }
  return listing;
}

absl::Status HubClient::Download(const std::string& commit, const std::string& name,
                                 const HubFile& file, const OpenFile& out, int64_t position) const {
  ProgressBar progress(file.size >= kMinBytesForProgress ? options_.progress : nullptr,
                       Cat(model_, "/", name), position, file.size);
  const auto receive = [&](int64_t at, std::string_view bytes) {
    if (at + std::ssize(bytes) > file.size) {
      return absl::DataLossError(Cat("the hub sent more than the listed ", file.size, " bytes"));
    }
    TESSERA_RETURN_IF_ERROR(out.Write(at, bytes));
    position = std::max(position, at + std::ssize(bytes));
    progress.Update(position);
    return absl::OkStatus();
  };
  const std::string path = Cat("/", model_, "/resolve/", commit, "/",
                               absl::StrReplaceAll(EscapeUrl(name), {{"%2F", "/"}}));
  for (int failures = 0;;) {
    const int64_t start = position;
    absl::Status status =
        HttpGet(options_, {.path = path, .first_byte = start, .receive = receive}).status();
    if (status.ok() && position < file.size) {
      status = absl::AbortedError(Cat("the hub sent ", position, " of ", file.size, " bytes"));
    }
    if (!absl::IsAborted(status) && !absl::IsUnavailable(status)) return status;
    if (position == file.size) return absl::OkStatus();
    failures = position > start ? 1 : failures + 1;  // A link that makes headway is kept at it.
    if (failures == kTries) return status;
    BackOff(options_, failures);
  }
}

}  // namespace tessera
