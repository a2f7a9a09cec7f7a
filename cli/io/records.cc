#include "cli/io/records.h"

#include "nlohmann/json.hpp"

namespace tessera {

std::string JsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/false,
                                   nlohmann::json::error_handler_t::replace);
}

std::string InputFields(const Input& input) {
  std::string fields = Cat("\"input\":", JsonString(input.name()));
  if (input.is_whole_file() || input.file.empty()) return fields;
  return Cat(fields, ",\"file\":", JsonString(input.file), ",\"line\":", input.line);
}

std::string Record(std::string_view fields, std::string_view object) {
  return Cat("{", fields, ",", object.substr(1));
}

std::string ErrorRecord(const Input& input, const absl::Status& status) {
  return Cat("{", InputFields(input), ",\"error\":", JsonString(std::string(status.message())),
             R"(,"code":")", absl::StatusCodeToString(status.code()), "\"}");
}

}  // namespace tessera
