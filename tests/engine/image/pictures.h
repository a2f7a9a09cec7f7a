#pragma once

#include <libdeflate.h>

#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/image/image.h"
#include "engine/weights/config.h"
#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "tests/support/files.h"

namespace tessera::testing {

// The same as noise() in tests/reference/images.py.
inline Image Noise(ImageSize size) {
  Image image(size);
  uint32_t index = 0;
  for (uint8_t& sample : image.samples()) {
    const uint32_t mixed = index++ * 2654435761U;
    sample = (mixed ^ mixed >> 15) * 2246822519U >> 24;
  }
  return image;
}

inline std::vector<Config> Golden(std::string_view list, std::string_view file = "golden.json") {
  std::vector<Config> cases = Config::Load(TestData("images") / file).value().Children(list);
  EXPECT_FALSE(cases.empty());
  return cases;
}

inline ImageSize SizeAt(const Config& golden, std::string_view key) {
  const std::vector<int> sides = golden.Ints(key);
  return {sides.at(0), sides.at(1)};
}

inline std::string Describe(ImageSize size) { return Cat(size.width, "x", size.height); }

// A picture's size and checksum.
inline std::string Summary(const Image& image) {
  const uint32_t crc = libdeflate_crc32(0, image.row(0), image.samples().size());
  return absl::StrFormat("%s %08x", Describe(image.size()), crc);
}

inline std::string Summary(const Config& golden) {
  return Cat(Describe(SizeAt(golden, "size")), " ", golden.String("crc"));
}

// Runs `check` on each instruction set that this machine has, down to the portable one.
template <typename Check>
void OnEveryInstructionSet(const Check& check) {
  const int64_t built = hwy::SupportedTargets() & (HWY_AVX3 | HWY_AVX2 | HWY_STATIC_TARGET);
  for (int64_t left = built; left != 0; left &= left - 1) {
    const int64_t target = left & -left;
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace tessera::testing
