#include <atomic>
#include <numeric>

#include "absl/synchronization/notification.h"
#include "cli/io/console.h"
#include "cli/io/inputs.h"
#include "cli/io/ordered_run.h"
#include "cli/io/output_folder.h"
#include "cli/io/records.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace tessera::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr auto kNotFound = absl::StatusCode::kNotFound;

Argument Path(std::string path) { return {Argument::Kind::kPath, std::move(path)}; }
Argument Text(std::string text) { return {Argument::Kind::kText, std::move(text)}; }

std::vector<Input> Gather(const std::vector<Argument>& arguments,
                          const GatherOptions& options = {}) {
  return GatherInputs(arguments, options);
}

std::vector<std::string> Names(const std::vector<Input>& inputs) {
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const Input& input : inputs) names.push_back(input.name());
  return names;
}

// Runs in an empty working directory.
class FilesTest : public ::testing::Test {
 protected:
  FilesTest() { fs::current_path(folder_.path()); }
  ~FilesTest() override { fs::current_path(before_); }

  static void Make(const fs::path& file, std::string_view bytes = "x") {
    WriteBytes(absolute(file), bytes);
  }

 private:
  const fs::path before_ = fs::current_path();
  TemporaryFolder folder_;
};

TEST_F(FilesTest, FoldersRecurseInOrderWithoutHiddenFilesLoopsOrTheOutput) {
  for (const char* file : {"in/b.jpg", "in/a/z.jpg", "in/.DS_Store", "in/out/b.json", "other/c"}) {
    Make(file);
  }
  fs::create_directory_symlink("..", "in/a/loop");
  fs::create_directory_symlink("../other", "in/linked");
  EXPECT_THAT(Names(Gather({Path("in")}, {.skip = "in/out"})),
              ElementsAre("in/a/z.jpg", "in/b.jpg", "in/linked/c"));
}

TEST_F(FilesTest, ATextIsNeverTakenForAPathNorAPathForAText) {
  Make("a.txt", "inside\n");
  fs::create_directory("empty");
  const std::vector<Input> inputs =
      Gather({Text("a.txt"), Path("b.txt"), Path("empty"), Text("\xFF"), Path("a.txt")});
  ASSERT_EQ(inputs.size(), 5);
  EXPECT_EQ(inputs[0].ReadText().value(), "a.txt");
  EXPECT_THAT(inputs[1].ReadText(), FailsWith(kNotFound, "No such file"));
  EXPECT_THAT(inputs[2].ReadText(), FailsWith(kNotFound, "no files"));
  EXPECT_THAT(inputs[3].ReadText(), FailsWith(kInvalid, "not UTF-8"));
  EXPECT_EQ(inputs[4].ReadText().value(), "inside");
}

TEST_F(FilesTest, LinesKeepTheirNumbers) {
  Make("a.txt", "\xEF\xBB\xBFone\r\n\r\n\"two\"\r\n");
  const std::vector<Input> inputs = Gather({Path("a.txt")}, {.lines = true});
  ASSERT_THAT(Names(inputs), ElementsAre("one", "", "\"two\""));
  EXPECT_EQ(inputs[2].Where(), "a.txt:3");
  EXPECT_EQ(InputFields(inputs[2]), R"("input":"\"two\"","file":"a.txt","line":3)");
}

TEST_F(FilesTest, AFileTooLargeForARequestIsRefused) {
  Make("huge");
  fs::resize_file("huge", kMaxInputBytes + 1);
  EXPECT_THAT(Gather({Path("huge")})[0].ReadBytes(), FailsWith(kInvalid, "67108864 bytes"));
}

TEST_F(FilesTest, ResultsAreReusedUntilTheInputOrTheSettingsChange) {
  Make("in/a.jpg");
  const std::vector<Input> inputs = Gather({Path("in")});
  ASSERT_OK_AND_ASSIGN(OutputFolder output, OutputFolder::Open("out", inputs, "1"));
  EXPECT_EQ(output.FindResponse(inputs[0]), std::nullopt);
  ASSERT_OK(output.Save(inputs[0], Saved{R"({"n":2})", {}, {{".mask.png", "png"}}}, true));
  EXPECT_EQ(ReadBytes("out/in/a.jpg.mask.png"), "png");
  EXPECT_EQ(output.FindResponse(inputs[0]), R"({"n":2})");
  EXPECT_EQ(OutputFolder::Open("out", inputs, "12")->FindResponse(inputs[0]), std::nullopt);
  Make("in/a.jpg", "changed");
  EXPECT_EQ(output.FindResponse(inputs[0]), std::nullopt);
}

TEST_F(FilesTest, AnInterruptedRunKeepsItsLinesAndFailedOnesAreTriedAgain) {
  Make("a.txt", "one\ntwo\nthree\nfour\n");
  const std::vector<Input> inputs = Gather({Path("a.txt")}, {.lines = true});
  {
    ASSERT_OK_AND_ASSIGN(OutputFolder output, OutputFolder::Open("out", inputs, "1"));
    ASSERT_OK(output.Save(inputs[0], Saved{R"({"n":1})", "eins"}, false));
    ASSERT_OK(output.Save(inputs[1], InvalidArgument("bad"), false));
  }
  ASSERT_OK_AND_ASSIGN(OutputFolder output, OutputFolder::Open("out", inputs, "1"));
  EXPECT_EQ(output.FindResponse(inputs[0]), R"({"n":1})");
  EXPECT_EQ(output.FindResponse(inputs[1]), std::nullopt);
  ASSERT_OK(output.Save(inputs[0], Saved{R"({"n":1})", "eins"}, false));
  ASSERT_OK(output.Save(inputs[1], InvalidArgument("bad"), false));
  ASSERT_OK(output.Save(inputs[2], Saved{R"({"n":3})", "drei"}, false));
  ASSERT_OK(output.Save(inputs[3], InvalidArgument("bad"), true));
  EXPECT_EQ(ReadBytes("out/a.txt"), "eins\n\ndrei\n\n");
  const std::string records = ReadBytes("out/a.txt.jsonl");
  EXPECT_EQ(std::ranges::count(records, '\n'), 4);
  EXPECT_THAT(records, HasSubstr(R"("line":2,"error":"bad","code":"INVALID_ARGUMENT"})"));
}

TEST_F(FilesTest, NoInputIsOverwrittenAndNothingLeavesTheOutputFolder) {
  Make("work/a.txt", "source");
  Make("b.txt");
  fs::create_directory_symlink("work", "alias");
  fs::current_path("work");
  const std::vector<Input> inputs = Gather({Path("a.txt"), Path("../b.txt")});
  ASSERT_OK_AND_ASSIGN(OutputFolder output, OutputFolder::Open("../alias", inputs, "1"));
  const Saved result{R"({"n":1})", "target"};
  EXPECT_THAT(output.Save(inputs[0], result, true), FailsWith(kInvalid, "overwrite the input"));
  EXPECT_EQ(ReadBytes("a.txt"), "source");
  ASSERT_OK(output.Save(inputs[1], result, true));
  EXPECT_EQ(ReadBytes("../b.txt"), "x");
  EXPECT_EQ(ReadBytes(fs::canonical("../b.txt").relative_path()), "target\n");
}

TEST(RunInOrderTest, ASlowFirstResultKeepsItsPlaceAndBoundsTheRest) {
  constexpr size_t kCount = 200;
  constexpr int kThreads = 3;
  absl::Notification others_are_ahead;
  std::atomic<size_t> produced = 0;
  std::vector<size_t> consumed;
  RunInOrder<size_t>(
      kCount, kThreads,
      [&](size_t index) {
        if (index == 0) others_are_ahead.WaitForNotification();
        if (index == 10) others_are_ahead.Notify();
        ++produced;
        return index;
      },
      [&](size_t index, size_t result) {
        EXPECT_LE(produced, index + 1 + 8 * kThreads);
        consumed.push_back(result);
      });
  std::vector<size_t> expected(kCount);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(consumed, expected);
}

TEST(ConsoleTest, TextStaysText) {
  EXPECT_EQ(ShellWord("owner/name@v1"), "owner/name@v1");
  EXPECT_EQ(ShellWord("it's $HOME"), R"('it'\''s $HOME')");
  EXPECT_EQ(JsonString("a\n\xFF"), "\"a\\n\xEF\xBF\xBD\"");
}

}  // namespace
}  // namespace tessera::testing
