#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tessera::testing {

// A committed file or folder below tests/data.
std::filesystem::path TestData(std::string_view relative);
// Below $TESSERA_SAMPLE_DATA, or else ../shared/data. Tests skip if it does not exist.
std::filesystem::path SampleData(std::string_view relative);

std::string ReadBytes(const std::filesystem::path& file);
void WriteBytes(const std::filesystem::path& file, std::string_view bytes);

// A new empty folder, removed with its contents at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace tessera::testing
