#include "server/registry/model_choice.h"

#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

using enum Task;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr auto kNotFound = absl::StatusCode::kNotFound;

class ModelChoiceTest : public ::testing::Test {
 protected:
  std::string Chosen(std::optional<Task> task) const {
    const absl::StatusOr<size_t> index = ChooseModel(models_, task);
    return index.ok() ? models_[*index].name : index.status().ToString();
  }

  std::vector<Candidate> models_ = {{"t5", {kTranslate, kGenerate}},
                                    {"llama", {kGenerate}},
                                    {"bert", {kClassifyText}},
                                    {"vit", {kClassifyImage}},
                                    {"panoptic", {kSegment, kDetect}}};
};

TEST_F(ModelChoiceTest, NoNameMeansTheModelWhoseOwnTaskItIs) {
  models_[0].is_default = true;  // For translating only, while another model generates.
  EXPECT_EQ(Chosen(kTranslate), "t5");
  EXPECT_EQ(Chosen(kGenerate), "llama");
  EXPECT_EQ(Chosen(kClassifyText), "bert");
  EXPECT_EQ(Chosen(kClassifyImage), "vit");
}

TEST_F(ModelChoiceTest, SeveralNeedADefault) {
  models_.push_back({"gpt2", {kGenerate}});
  EXPECT_THAT(ChooseModel(models_, kGenerate), FailsWith(kInvalid, "name one of llama, gpt2"));
  models_.back().is_default = true;
  EXPECT_EQ(Chosen(kGenerate), "gpt2");
  EXPECT_OK(CheckDefaults(models_));
  models_[1].is_default = true;
  EXPECT_THAT(CheckDefaults(models_), FailsWith(kInvalid, "marked: llama, gpt2"));
}

TEST_F(ModelChoiceTest, ASecondTaskNeedsANameOrADefault) {
  EXPECT_THAT(ChooseModel(models_, kDetect), FailsWith(kNotFound, "if named: panoptic"));
  EXPECT_OK(CheckTask(models_.back(), kDetect));
  models_.back().is_default = true;
  EXPECT_EQ(Chosen(kDetect), "panoptic");
}

TEST_F(ModelChoiceTest, TokenizeIsEveryTextModelsOwn) {
  EXPECT_THAT(ChooseModel(models_, std::nullopt), FailsWith(kInvalid, "t5, llama, bert"));
  models_.erase(models_.begin(), models_.begin() + 2);
  EXPECT_EQ(Chosen(std::nullopt), "bert");
  EXPECT_THAT(CheckTask(models_[1], std::nullopt), FailsWith(kInvalid, "cannot tokenize"));
}

TEST_F(ModelChoiceTest, WhatIsMissingListsTheModels) {
  EXPECT_EQ(FindModel(models_, "bert").value(), 2);
  EXPECT_THAT(FindModel(models_, "BERT"), FailsWith(kNotFound, "t5, llama, bert, vit, panoptic"));
  models_.resize(2);
  EXPECT_THAT(ChooseModel(models_, kSegment), FailsWith(kNotFound, "are t5, llama"));
  EXPECT_THAT(CheckTask(models_[1], kTranslate), FailsWith(kInvalid, "\"llama\" cannot translate"));
}

}  // namespace
}  // namespace tessera::testing
