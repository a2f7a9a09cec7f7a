// Loads and serves the tiny text checkpoints.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "engine/tasks/served_model.h"
#include "engine/weights/config.h"
#include "tests/support/backends/backends.h"
#include "tests/support/checkpoints/edited_model.h"
#include "tests/support/serving/serving.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {

inline const LoadOptions kInFloat = {.compile = {.precision = Precision::kFloat32}};

inline Backend& TextBackend() { return TestBackend(BackendNames().front()); }

inline std::vector<Config> TextCases(std::string_view file) {
  return Config::Load(TestData("text_models") / file).value().Children("cases");
}

inline auto IsRefused(const char* message) {
  return FailsWith(absl::StatusCode::kInvalidArgument, message);
}

inline std::string Repeated(std::string_view text, int times) {
  std::string repeated;
  for (int i = 0; i < times; ++i) repeated += text;
  return repeated;
}

// `name` is a folder in tests/data/models, unless it is an absolute path.
struct ServedText {
  explicit ServedText(const std::filesystem::path& name, const LoadOptions& options = kInFloat,
                      Backend& backend = TextBackend())
      : model(LoadModel(TestData("models") / name, backend, options).value()),
        serving(*model, backend, {.kv_cache_bytes = 16 << 20}) {}

  Serving* operator->() { return &serving; }

  std::unique_ptr<ServedModel> model;
  Serving serving;
};

}  // namespace tessera::testing
