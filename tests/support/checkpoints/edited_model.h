#pragma once

#include <filesystem>
#include <string_view>

#include "tests/support/files.h"

namespace tessera::testing {

// A temporary copy of a checkpoint in tests/data/models.
class EditedModel {
 public:
  explicit EditedModel(std::string_view name);

  // Gives a JSON file the keys of the JSON object `keys`.
  void Set(std::string_view file, std::string_view keys) const;
  const std::filesystem::path& path() const { return folder_.path(); }

 private:
  TemporaryFolder folder_;
};

}  // namespace tessera::testing
