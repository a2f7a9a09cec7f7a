#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <vector>

// clang-format off: jerror.h reads jpeglib.h's configuration.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "engine/image/formats.h"
#include "engine/image/orientation.h"
#include "engine/image/pixel_kernels.h"

namespace tessera {
namespace {

// Each scan of a progressive file is a pass over the whole picture, and can be a few bytes long.
// Encoders write about ten.
constexpr int kMaxScans = 100;

// libjpeg's only way to report an error is a callback that does not return.
// NOLINTBEGIN(modernize-avoid-setjmp-longjmp)
class JpegReader {
 public:
  JpegReader() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = Fail;
    errors_.emit_message = Warn;
    progress_.progress_monitor = CountScans;
  }
  ~JpegReader() { jpeg_destroy_decompress(&info_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  absl::StatusOr<StoredImage> Read(std::string_view file) {
    TESSERA_RETURN_IF_ERROR(Guarded([&] { ReadHeader(file); }));
    TESSERA_ASSIGN_OR_RETURN(const ImageSize size,
                             CheckedSize(info_.image_width, info_.image_height));
    StoredImage stored{Image(size), ExifOrientation(exif_)};
    std::vector<uint8_t> inks(info_.num_components == 4 ? 4 * size.width : 0);
    TESSERA_RETURN_IF_ERROR(Guarded([&] { ReadPixels(stored.image, inks); }));
    return stored;
  }

 private:
  // The jump skips `step`'s frames, so they must hold nothing with a destructor.
  template <typename Step>
  absl::Status Guarded(const Step& step) {
    if (setjmp(escape_) != 0) return failure_;
    step();
    return absl::OkStatus();
  }

  static JpegReader& Of(j_common_ptr info) { return *static_cast<JpegReader*>(info->client_data); }

  [[noreturn]] static void Fail(j_common_ptr info) {
    char text[JMSG_LENGTH_MAX];
    info->err->format_message(info, text);
    const int code = info->err->msg_code;
    const bool well_formed = code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED;
    Of(info).failure_ = well_formed ? InvalidArgument(text) : Damaged("JPEG", text);
    std::longjmp(Of(info).escape_, 1);
  }

  // After these warnings libjpeg would make up the pixels that it cannot read.
  static void Warn(j_common_ptr info, int /*level*/) {
    const int code = info->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_ARITH_BAD_CODE || code == JWRN_MUST_RESYNC) {
      Fail(info);
    }
  }

  static void CountScans(j_common_ptr info) {
    if (Of(info).info_.input_scan_number <= kMaxScans) return;
    Of(info).failure_ = InvalidArgument("the JPEG file has more than ", kMaxScans, " scans");
    std::longjmp(Of(info).escape_, 1);
  }

  void ReadHeader(std::string_view file) {
    jpeg_create_decompress(&info_);
    info_.progress = &progress_;
    jpeg_mem_src(&info_, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_set_marker_processor(&info_, JPEG_APP0 + 1, ReadApp1);
    jpeg_read_header(&info_, TRUE);
  }

  // Notes the first EXIF block where it lies. jpeg_save_markers would take quadratic time over a
  // file of many markers.
  static boolean ReadApp1(j_decompress_ptr info) {
    const std::string_view rest(reinterpret_cast<const char*>(info->src->next_input_byte),
                                info->src->bytes_in_buffer);
    const size_t length = std::max(ReadUnsigned(rest, 0, 2, /*big_endian=*/true), 2U);
    std::string_view& exif = static_cast<JpegReader*>(info->client_data)->exif_;
    if (exif.empty() && length <= rest.size() && rest.substr(2).starts_with(kExifPrefix)) {
      exif = rest.substr(2, length - 2);
    }
    info->src->skip_input_data(info, static_cast<int64_t>(length));
    return TRUE;
  }

  void ReadPixels(Image& image, std::span<uint8_t> inks) {
    info_.out_color_space = inks.empty() ? JCS_RGB : JCS_CMYK;
    jpeg_start_decompress(&info_);
    for (int y = 0; y < image.height(); ++y) {
      JSAMPROW row = inks.empty() ? image.row(y) : inks.data();
      jpeg_read_scanlines(&info_, &row, 1);
      if (!inks.empty()) FlattenToRgb(row, FourthChannel::kBlack, image.width(), image.row(y));
    }
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  absl::Status failure_;
  std::string_view exif_;
};
// NOLINTEND(modernize-avoid-setjmp-longjmp)

}  // namespace

absl::StatusOr<StoredImage> ReadJpeg(std::string_view file) { return JpegReader().Read(file); }

}  // namespace tessera
