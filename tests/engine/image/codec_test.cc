#include "engine/image/codec.h"

#include <algorithm>
#include <random>

#include "engine/image/draw.h"
#include "engine/image/orientation.h"
#include "tests/engine/image/pictures.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::Not;

constexpr absl::StatusCode kInvalid = absl::StatusCode::kInvalidArgument;

std::string Sample(std::string_view name) { return ReadBytes(TestData("images/formats") / name); }

std::vector<int> PixelAt(const Image& image, int x, int y) {
  return {image.at(x, y), image.at(x, y) + 3};
}

void ExpectPillowsPixels(const std::filesystem::path& folder, const std::vector<Config>& cases) {
  for (const Config& golden : cases) {
    const absl::StatusOr<Image> image = DecodeImage(ReadBytes(folder / golden.String("file")));
    EXPECT_EQ(image.ok() ? Summary(*image) : "refused",
              golden.Has("crc") ? Summary(golden) : "refused")
        << golden.String("file") << ": " << image.status();
  }
}

TEST(DecodeImageTest, GivesPillowsPixels) {
  OnEveryInstructionSet([] { ExpectPillowsPixels(TestData("images"), Golden("decoded")); });
}

TEST(DecodeImageTest, GivesPillowsPixelsForPngSuiteAndPillowsOwnSamples) {
  const std::filesystem::path folder = SampleData("formats");
  if (!exists(folder)) GTEST_SKIP() << folder << " is missing";
  ExpectPillowsPixels(folder, Golden("decoded", "samples.json"));
}

TEST(DecodeImageTest, ScalesSixteenBitsInsteadOfClipping) {
  ASSERT_OK_AND_ASSIGN(const Image ramp, DecodeImage(Sample("ramp16.png")));
  for (int x = 0; x < 256; ++x) EXPECT_THAT(PixelAt(ramp, x, 0), ElementsAre(x, x, x));
}

TEST(DecodeImageTest, NamesWhatIsNotAnImage) {
  EXPECT_THAT(DecodeImage(""), FailsWith(kInvalid, "empty"));
  EXPECT_THAT(DecodeImage("Dear Sir"), FailsWith(kInvalid, "not a JPEG"));
  EXPECT_THAT(DecodeImage(Sample("palette.bmp").replace(30, 1, "\1")),
              FailsWith(kInvalid, "compression 1"));
}

TEST(DecodeImageTest, NeverGivesPartOfAPicture) {
  for (const Config& golden : Golden("decoded")) {
    SCOPED_TRACE(golden.String("file"));
    const std::string file = ReadBytes(TestData("images") / golden.String("file"));
    for (size_t length = 0; length < file.size(); length += 7) {
      const absl::StatusOr<Image> image = DecodeImage(file.substr(0, length));
      if (image.ok()) {
        ASSERT_EQ(Summary(*image), Summary(golden)) << length;
      } else {
        ASSERT_EQ(image.status().code(), kInvalid) << length;
      }
    }
  }
}

TEST(DecodeImageTest, RefusesAJpegThatWasCutAndClosed) {
  const std::string file = Sample("baseline.jpg");
  EXPECT_THAT(DecodeImage(file.substr(0, file.size() - 100) + "\xFF\xD9"),
              FailsWith(kInvalid, "truncated"));
}

TEST(DecodeImageTest, IgnoresWhatFollowsThePicture) {
  for (const char* name : {"baseline.jpg", "progressive.jpg", "rgb.png", "lossy.webp"}) {
    ASSERT_OK_AND_ASSIGN(const Image padded, DecodeImage(Sample(name) + "a phone's trailer"));
    EXPECT_EQ(Summary(padded), Summary(DecodeImage(Sample(name)).value())) << name;
  }
}

TEST(DecodeImageTest, AnswersCorruptFilesWithAPictureOrAnError) {
  std::mt19937 random(1);
  for (const Config& golden : Golden("decoded")) {
    const std::string file = ReadBytes(TestData("images") / golden.String("file"));
    for (int i = 0; i < 60; ++i) {
      std::string corrupt = file;
      corrupt[random() % std::min<size_t>(file.size(), i % 2 ? 64 : SIZE_MAX)] ^= 1 << random() % 8;
      const absl::Status status = DecodeImage(corrupt).status();
      ASSERT_TRUE(status.ok() || status.code() == kInvalid) << status;
    }
  }
}

TEST(DecodeImageTest, RefusesHugePicturesFromTheirHeaders) {
  const std::string big_endian = "\x4E\x20";  // NOLINT(modernize-raw-string-literal): 20000.
  const std::string little_endian(big_endian.rbegin(), big_endian.rend());

  std::string png = Sample("rgb.png").replace(18, 2, big_endian).replace(22, 2, big_endian);
  const uint32_t crc = libdeflate_crc32(0, &png[12], 17);
  for (int i = 0; i < 4; ++i) png[29 + i] = static_cast<char>(crc >> (24 - 8 * i));
  std::string jpeg = Sample("baseline.jpg");
  jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, big_endian + big_endian);
  const std::string gif = Sample("animated.gif").replace(6, 4, little_endian + little_endian);
  const std::string bmp =
      Sample("rgb.bmp").replace(18, 2, little_endian).replace(22, 2, little_endian);
  const std::string webp = Sample("animated.webp").replace(24, 6, "\x1F\x4E\0\x1F\x4E\0"s);

  for (const std::string& file : {png, jpeg, gif, bmp, webp}) {
    EXPECT_THAT(DecodeImage(file), FailsWith(kInvalid, "20000x20000 pixels; the limit is"));
  }
}

TEST(DecodeImageTest, RefusesAJpegOfEndlessScans) {
  std::string file = Sample("progressive.jpg");
  const size_t start = file.find("\xFF\xDA");
  const std::string scan = file.substr(start, file.find("\xFF\xC4", start) - start);
  for (int i = 0; i < 100; ++i) file.insert(start, scan);
  EXPECT_THAT(DecodeImage(file), FailsWith(kInvalid, "more than 100 scans"));
}

TEST(OrientationTest, TurnsAsPillowDoesInBothByteOrders) {
  const std::vector<Config> golden = Golden("orientations");
  for (char value = 1; value <= 8; ++value) {
    const std::string intel = "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0"s + value + "\0\0\0"s;
    const std::string motorola = "MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0"s + value + "\0\0"s;
    EXPECT_EQ(ExifOrientation(intel), value);
    EXPECT_EQ(ExifOrientation("Exif\0\0"s + motorola), value);
    EXPECT_EQ(ExifOrientation(intel.substr(0, 17)), 1);
    EXPECT_EQ(Summary(TurnUpright(Noise({70, 5}), value)), Summary(golden[value - 1]));
  }
}

TEST(EncodePngTest, RoundTrips) {
  std::mt19937 random(2);
  for (const ImageSize size : {ImageSize{1, 1}, {1, 9}, {131, 17}}) {
    ASSERT_OK_AND_ASSIGN(const Image image, DecodeImage(EncodePng(Noise(size))));
    EXPECT_EQ(Summary(image), Summary(Noise(size)));

    Mask mask(size);
    for (uint16_t& id : mask.samples()) id = random();
    ASSERT_OK_AND_ASSIGN(const Mask decoded, DecodeMask(EncodePng(mask)));
    EXPECT_EQ(decoded.size(), size);
    EXPECT_TRUE(std::ranges::equal(decoded.samples(), mask.samples()));
  }
  EXPECT_THAT(DecodeMask(Sample("rgb.png")), FailsWith(kInvalid, "16-bit grey"));
}

std::string BlackPng(ImageSize size) {
  Image image(size);
  std::ranges::fill(image.samples(), 0);
  return EncodePng(image);
}

TEST(EncodePngTest, KeepsRunsOfEveryLengthAndEveryByte) {
  Mask mask({600, 300});
  for (int y = 0; y < mask.height(); ++y) {
    for (int x = 0; x < mask.width(); ++x) {
      // An odd row changes both bytes between runs, and an even one only the low byte.
      *mask.at(x, y) = x / (y / 2 + 1) * (y % 2 == 0 ? 1 : 257);
    }
  }
  const absl::StatusOr<Mask> decoded = DecodeMask(EncodePng(mask));
  ASSERT_TRUE(decoded.ok()) << decoded.status();
  EXPECT_TRUE(std::ranges::equal(decoded->samples(), mask.samples()));
}

TEST(DrawTest, OutlinesAndCaptionsBoxes) {
  const std::vector<DrawnBox> boxes = {{10, 20, 40, 35, 3, "cat"},
                                       {-1e30F, NAN, 1e30F, 1, 4, std::string(999, '\xFF')}};
  ASSERT_OK_AND_ASSIGN(const std::string file, DrawBoxes(BlackPng({60, 40}), boxes));
  ASSERT_OK_AND_ASSIGN(const Image drawn, DecodeImage(file));
  const std::vector<int> colour = PixelAt(drawn, 10, 30);
  EXPECT_THAT(colour, Not(ElementsAre(0, 0, 0)));
  EXPECT_EQ(PixelAt(drawn, 39, 34), colour);
  EXPECT_EQ(PixelAt(drawn, 10, 11), colour);                  // The caption's corner.
  EXPECT_THAT(PixelAt(drawn, 11, 15), ElementsAre(0, 0, 0));  // The back of its C.
  EXPECT_THAT(PixelAt(drawn, 25, 28), ElementsAre(0, 0, 0));
}

TEST(DrawTest, TintsOnlyAssignedPixels) {
  Mask mask({60, 40});
  for (int i = 0; i < 60 * 40; ++i) mask.samples()[i] = i % 60 / 20;
  const std::vector<DrawnSegment> segments = {{1, "sky"}, {9, "absent"}, {-1, "absent"}};
  ASSERT_OK_AND_ASSIGN(const std::string file,
                       DrawSegments(BlackPng({60, 40}), EncodePng(mask), segments));
  ASSERT_OK_AND_ASSIGN(const Image drawn, DecodeImage(file));
  EXPECT_THAT(PixelAt(drawn, 10, 30), ElementsAre(0, 0, 0));
  EXPECT_THAT(PixelAt(drawn, 30, 30), Not(ElementsAre(0, 0, 0)));
  EXPECT_NE(PixelAt(drawn, 30, 30), PixelAt(drawn, 50, 30));
  EXPECT_THAT(DrawSegments(BlackPng({40, 60}), EncodePng(mask), segments),
              FailsWith(kInvalid, "60x40"));
}

}  // namespace
}  // namespace tessera::testing
