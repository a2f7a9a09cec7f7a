#include "tests/support/files.h"

#include <cstdlib>
#include <fstream>
#include <iterator>

#include "engine/base/status.h"

namespace tessera::testing {

namespace fs = std::filesystem;

fs::path TestData(std::string_view relative) {
  return fs::path(TESSERA_SOURCE_DIR) / "tests/data" / relative;
}

fs::path SampleData(std::string_view relative) {
  const char* folder = std::getenv("TESSERA_SAMPLE_DATA");
  return fs::path(folder != nullptr ? folder : TESSERA_SOURCE_DIR "/../shared/data") / relative;
}

std::string ReadBytes(const fs::path& file) {
  std::ifstream in(file, std::ios::binary);
  TESSERA_CHECK(in.is_open());
  return {std::istreambuf_iterator<char>(in), {}};
}

void WriteBytes(const fs::path& file, std::string_view bytes) {
  fs::create_directories(file.parent_path());
  std::ofstream out(file, std::ios::binary);
  TESSERA_CHECK(out << bytes);
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = fs::temp_directory_path() / "tessera-XXXXXX";
  TESSERA_CHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace tessera::testing
