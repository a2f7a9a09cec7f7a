#include "engine/image/draw.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "absl/strings/ascii.h"
#include "engine/image/codec.h"

namespace tessera {
namespace {

using Colour = std::array<uint8_t, 3>;

// Glyphs of 5 by 7 dots, a byte a row from the top. The last stands for any other character.
constexpr int kGlyphWidth = 5;
constexpr int kGlyphHeight = 7;
constexpr std::string_view kCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 .,-_%/():'?";
constexpr std::array<uint64_t, kCharacters.size()> kGlyphs = {
    0x0E11111F111111, 0x1E11111E11111E, 0x0E11101010110E, 0x1E11111111111E, 0x1F10101E10101F,
    0x1F10101E101010, 0x0E11101711110E, 0x1111111F111111, 0x0E04040404040E, 0x0101010101110E,
    0x11121418141211, 0x1010101010101F, 0x111B1515111111, 0x11191915131311, 0x0E11111111110E,
    0x1E11111E101010, 0x0E11111115120D, 0x1E11111E141211, 0x0F10100E01011E, 0x1F040404040404,
    0x1111111111110E, 0x111111110A0A04, 0x11111115151B11, 0x11110A040A1111, 0x11110A04040404,
    0x1F01020408101F, 0x0E11131519110E, 0x040C040404040E, 0x0E11010204081F, 0x1E01010E01011E,
    0x02060A121F0202, 0x1F101E0101110E, 0x0E10101E11110E, 0x1F010204080808, 0x0E11110E11110E,
    0x0E11110F01010E, 0x00000000000000, 0x00000000000C0C, 0x000000000C0408, 0x0000000E000000,
    0x0000000000001F, 0x19190204081313, 0x01010204081010, 0x02040808080402, 0x08040202020408,
    0x000C0C000C0C00, 0x04040000000000, 0x0E110102040004};

// Light enough for black text. Steps of the golden ratio keep the hues of nearby ids apart,
// and three strengths tell apart most of those whose hues come close.
Colour ColourOf(int id) {
  const int strength = 100 - 25 * static_cast<int>(static_cast<unsigned>(id) % 3);
  Colour colour;
  for (int c = 0; c < 3; ++c) {
    const double turns = id * std::numbers::phi + c / 3.0;
    colour[c] =
        static_cast<uint8_t>(255 - strength + strength * std::cos(2 * std::numbers::pi * turns));
  }
  return colour;
}

// The side of a dot of text and the width of a line, in pixels.
int DotSize(const Image& image) { return 1 + std::min(image.width(), image.height()) / 600; }

void Fill(Image& image, int left, int top, int width, int height, Colour colour) {
  for (int y = std::max(top, 0); y < std::min(top + height, image.height()); ++y) {
    for (int x = std::max(left, 0); x < std::min(left + width, image.width()); ++x) {
      std::memcpy(image.at(x, y), colour.data(), colour.size());
    }
  }
}

ImageSize CaptionSize(const Image& image, std::string_view text) {
  const int dot = DotSize(image);
  const int length = static_cast<int>(std::min<size_t>(text.size(), image.width()));
  return {(length * (kGlyphWidth + 1) + 1) * dot, (kGlyphHeight + 2) * dot};
}

// Moves the caption as far as it takes to be inside the picture.
void DrawCaption(Image& image, int left, int top, std::string_view text, Colour background) {
  if (text.empty()) return;
  const int dot = DotSize(image);
  const ImageSize size = CaptionSize(image, text);
  left = std::max(0, std::min(left, image.width() - size.width));
  top = std::max(0, std::min(top, image.height() - size.height));
  Fill(image, left, top, size.width, size.height, background);
  for (const char character : text.substr(0, image.width())) {
    const size_t index = kCharacters.find(absl::ascii_toupper(character));
    const uint64_t glyph = kGlyphs[std::min(index, kGlyphs.size() - 1)];
    for (int y = 0; y < kGlyphHeight; ++y) {
      for (int x = 0; x < kGlyphWidth; ++x) {
        if (glyph >> (8 * (kGlyphHeight - 1 - y) + kGlyphWidth - 1 - x) & 1) {
          Fill(image, left + (x + 1) * dot, top + (y + 1) * dot, dot, dot, Colour{});
        }
      }
    }
    left += (kGlyphWidth + 1) * dot;
  }
}

int NearestPixel(float position, int limit) {
  return position > 0 ? static_cast<int>(std::lround(std::min<float>(position, limit))) : 0;
}

bool IsOnBorder(const Mask& mask, int x, int y, int reach) {
  const auto differs = [&](int dx, int dy) {
    return *mask.at(std::clamp(x + dx, 0, mask.width() - 1),
                    std::clamp(y + dy, 0, mask.height() - 1)) != *mask.at(x, y);
  };
  return differs(-reach, 0) || differs(reach, 0) || differs(0, -reach) || differs(0, reach);
}

// How a segment is shown. Its caption goes on its longest run of pixels, which unlike its centre
// of mass is always inside it.
struct Look {
  Colour colour{};
  int run_length = 0;
  int run_middle = 0;
  int run_row = 0;
};

std::vector<Look> ChooseLooks(const Mask& mask) {
  std::vector<Look> looks(1 + *std::ranges::max_element(mask.samples()));
  for (size_t id = 0; id < looks.size(); ++id) looks[id].colour = ColourOf(static_cast<int>(id));
  for (int y = 0; y < mask.height(); ++y) {
    const uint16_t* ids = mask.row(y);
    for (int begin = 0, end = 0; begin < mask.width(); begin = end) {
      while (end < mask.width() && ids[end] == ids[begin]) ++end;
      Look& look = looks[ids[begin]];
      if (end - begin > look.run_length) look = {look.colour, end - begin, (begin + end) / 2, y};
    }
  }
  return looks;
}

}  // namespace

absl::StatusOr<std::string> DrawBoxes(std::string_view image, std::span<const DrawnBox> boxes) {
  TESSERA_ASSIGN_OR_RETURN(Image picture, DecodeImage(image));
  const int line = DotSize(picture);
  for (const DrawnBox& box : boxes) {
    const int left = NearestPixel(box.x_min, picture.width());
    const int top = NearestPixel(box.y_min, picture.height());
    const int width = NearestPixel(box.x_max, picture.width()) - left;
    const int height = NearestPixel(box.y_max, picture.height()) - top;
    const Colour colour = ColourOf(box.label_id);
    Fill(picture, left, top, width, line, colour);
    Fill(picture, left, top + height - line, width, line, colour);
    Fill(picture, left, top, line, height, colour);
    Fill(picture, left + width - line, top, line, height, colour);
  }
  for (size_t i = boxes.size(); i-- > 0;) {
    const DrawnBox& box = boxes[i];
    DrawCaption(
        picture, NearestPixel(box.x_min, picture.width()),
        NearestPixel(box.y_min, picture.height()) - CaptionSize(picture, box.caption).height,
        box.caption, ColourOf(box.label_id));
  }
  return EncodePng(picture);
}

absl::StatusOr<std::string> DrawSegments(std::string_view image, std::string_view mask,
                                         std::span<const DrawnSegment> segments) {
  TESSERA_ASSIGN_OR_RETURN(Image picture, DecodeImage(image));
  TESSERA_ASSIGN_OR_RETURN(const Mask ids, DecodeMask(mask));
  if (ids.size() != picture.size()) {
    return InvalidArgument("the mask is ", ids.width(), "x", ids.height(), " but the picture is ",
                           picture.width(), "x", picture.height());
  }
  const std::vector<Look> looks = ChooseLooks(ids);
  const int line = DotSize(picture);
  for (int y = 0; y < ids.height(); ++y) {
    for (int x = 0; x < ids.width(); ++x) {
      if (*ids.at(x, y) == 0) continue;
      const Colour colour = looks[*ids.at(x, y)].colour;
      const bool solid = IsOnBorder(ids, x, y, line);
      uint8_t* pixel = picture.at(x, y);
      for (int c = 0; c < 3; ++c) pixel[c] = solid ? colour[c] : (pixel[c] + colour[c]) / 2;
    }
  }
  for (const auto& [id, caption] : segments) {
    if (id < 1 || id >= looks.size() || looks[id].run_length == 0) continue;
    const ImageSize size = CaptionSize(picture, caption);
    DrawCaption(picture, looks[id].run_middle - size.width / 2, looks[id].run_row - size.height / 2,
                caption, looks[id].colour);
  }
  return EncodePng(picture);
}

}  // namespace tessera
