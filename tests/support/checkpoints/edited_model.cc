#include "tests/support/checkpoints/edited_model.h"

#include "nlohmann/json.hpp"

namespace tessera::testing {

EditedModel::EditedModel(std::string_view name) {
  std::filesystem::copy(TestData("models") / name, path());
}

void EditedModel::Set(std::string_view file, std::string_view keys) const {
  nlohmann::json object = nlohmann::json::parse(ReadBytes(path() / file));
  object.update(nlohmann::json::parse(keys));
  WriteBytes(path() / file, object.dump());
}

}  // namespace tessera::testing
