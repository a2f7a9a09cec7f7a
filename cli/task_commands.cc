// The five task commands: how an input becomes a request, and a response something to read.

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/io/console.h"
#include "cli/io/records.h"
#include "cli/task_runner.h"
#include "engine/image/draw.h"
#include "server/config/text_file.h"

namespace tessera {
namespace {

std::vector<Input> InputsOf(const TaskFlags& flags) {
  return GatherInputs(flags.arguments, {.lines = flags.lines, .skip = flags.output});
}

template <typename Request>
Request For(const Session& session, Request request) {
  request.set_model(session.model());
  return request;
}

std::string CutWarning(bool truncated, bool unfinished) {
  std::vector<std::string> notes;
  if (truncated) notes.emplace_back("the input was too long, and part of it was left out");
  if (unfinished) notes.emplace_back("the output stopped at its token limit");
  return absl::StrJoin(notes, "; ");
}

template <typename Labelled>
std::string Caption(const Labelled& item) {
  return absl::StrFormat("%s %.2f", item.name(), item.score());
}

absl::Status AddMessages(const ChatFlags& chat, v1::GenerateRequest& request) {
  const auto add = [&](std::string_view role, std::string_view content) {
    v1::ChatMessage& message = *request.add_messages();
    message.set_role(std::string(role));
    message.set_content(std::string(content));
  };
  if (chat.system) add("system", *chat.system);
  if (!chat.messages_file.empty()) {
    const absl::StatusOr<std::string> list = Input{.file = chat.messages_file}.ReadText();
    v1::GenerateRequest parsed;
    const absl::Status status =
        list.ok() ? FromJson(Cat("{\"messages\":", *list, "}"), parsed) : list.status();
    TESSERA_RETURN_IF_ERROR(WithContext(status, Cat("--messages ", chat.messages_file)));
    request.mutable_messages()->MergeFrom(parsed.messages());
  }
  for (const std::string_view message : chat.messages) {
    const size_t equals = message.find('=');
    if (equals == std::string_view::npos) {
      return InvalidArgument("--message must be ROLE=TEXT, not \"", message, "\"");
    }
    add(message.substr(0, equals), message.substr(equals + 1));
  }
  return absl::OkStatus();
}

// Prints the text as it comes, and returns the parts joined.
absl::StatusOr<v1::GenerateResponse> PrintStream(const Client& client,
                                                 const v1::GenerateRequest& request) {
  v1::GenerateResponse whole;
  TESSERA_RETURN_IF_ERROR(client.GenerateStream(request, [&](const v1::GenerateResponse& part) {
    Print(part.text());
    whole.MergeFrom(part);  // But for the text, which has been printed.
    whole.clear_text();
    return true;
  }));
  return whole;
}

template <typename Numbers>
std::string NumbersLine(std::string_view name, const Numbers& numbers) {
  return numbers.empty() ? "" : Cat(name, ": ", absl::StrJoin(numbers, " "), "\n");
}

// Without a model to say so, whole files are texts only if they all say so themselves.
bool FilesAreTexts(std::span<const Input> inputs) {
  return std::ranges::all_of(inputs, [](const Input& input) {
    if (!input.is_whole_file() || !input.status.ok()) return true;
    if (input.content) return DecodeText(*input.content).ok();
    return absl::AsciiStrToLower(input.file).ends_with(".txt");
  });
}

// Whether the classifiers that a call may reach read text, if they all agree.
std::optional<bool> ClassifiersReadText(const Session& session) {
  bool text = false;
  bool images = false;
  for (const v1::ModelInfo& model : session.models().models()) {
    if (model.tasks(0) == "classify") (model.input() == "text" ? text : images) = true;
  }
  return text != images ? std::optional(text) : std::nullopt;
}

// `draw` paints on the input's image.
template <typename Draw>
absl::Status AddDrawing(const Input& input, const char* suffix, Outcome& outcome, Draw draw) {
  TESSERA_ASSIGN_OR_RETURN(const std::string image, input.ReadBytes());
  TESSERA_ASSIGN_OR_RETURN(std::string picture, draw(image));
  outcome.saved.pictures.emplace_back(suffix, std::move(picture));
  return absl::OkStatus();
}

}  // namespace

absl::Status Translate(const TaskFlags& flags, const ServerConfig& config,
                       const v1::TranslateRequest& request) {
  using Response = v1::TranslateResponse;
  const auto call = [&](const Session& session, const Input& input) -> absl::StatusOr<Response> {
    v1::TranslateRequest one = For(session, request);
    TESSERA_ASSIGN_OR_RETURN(*one.add_texts(), input.ReadText());
    return session.client().Translate(one);
  };
  const auto present = [](const Input& /*input*/, const Response& response, Outcome& outcome) {
    for (const v1::Translation& translation : response.translations()) {
      outcome.saved.text = translation.text();
      outcome.readable = translation.text() + "\n";
      outcome.warning = CutWarning(translation.truncated(),
                                   translation.finish_reason() == v1::FINISH_REASON_LENGTH);
    }
    return absl::OkStatus();
  };
  return RunTask<Response>(flags, config, InputsOf(flags),
                           {{Task::kTranslate}, ToJson(request), call, present});
}

absl::Status Generate(TaskFlags flags, const ServerConfig& config, v1::GenerateRequest request,
                      const ChatFlags& chat) {
  using Response = v1::GenerateResponse;
  TESSERA_RETURN_IF_ERROR(AddMessages(chat, request));
  const bool is_chat = chat.chat || !request.messages().empty();
  std::string role = "user";
  if (flags.arguments.empty()) {  // The chat's last message is the input.
    if (request.messages().empty()) return InvalidArgument("--messages holds no message");
    role = request.messages().rbegin()->role();
    flags.arguments.push_back({.value = request.messages().rbegin()->content()});
    request.mutable_messages()->RemoveLast();
  }
  const std::vector<Input> inputs = InputsOf(flags);
  const bool streams = inputs.size() == 1 && !flags.json && flags.output.empty();

  const auto call = [&](const Session& session, const Input& input) -> absl::StatusOr<Response> {
    v1::GenerateRequest one = For(session, request);
    if (is_chat) one.add_messages()->set_role(role);
    std::string& text =
        is_chat ? *one.mutable_messages()->rbegin()->mutable_content() : *one.mutable_prompt();
    TESSERA_ASSIGN_OR_RETURN(text, input.ReadText());
    return streams ? PrintStream(session.client(), one) : session.client().Generate(one);
  };
  const auto present = [&](const Input& /*input*/, const Response& response, Outcome& outcome) {
    outcome.saved.text = response.text();
    outcome.readable = Cat(response.text(), "\n", NumbersLine("logprobs", response.logprobs()),
                           NumbersLine("prompt_logprobs", response.prompt_logprobs()));
    const bool unfinished = response.finish_reason() == v1::FINISH_REASON_LENGTH;
    outcome.warning = CutWarning(response.truncated(), unfinished && !request.has_max_tokens());
    return absl::OkStatus();
  };
  const std::string options =
      Record(Cat("\"role\":", JsonString(is_chat ? role : "")), ToJson(request));
  return RunTask<Response>(flags, config, inputs, {{Task::kGenerate}, options, call, present});
}

absl::Status Classify(const TaskFlags& flags, const ServerConfig& config,
                      const v1::ClassifyRequest& request,
                      const std::optional<std::string>& text_pair) {
  using Response = v1::ClassifyResponse;
  std::vector<Input> inputs = InputsOf(flags);
  const bool files_are_texts = text_pair || FilesAreTexts(inputs);
  std::vector<Task> tasks;
  for (Input& input : inputs) {
    if (absl::IsNotFound(input.status)) {
      input.status = absl::NotFoundError(Cat(input.status.message(), " (for a text, use --text)"));
    }
    const Task task =
        input.is_whole_file() && !files_are_texts ? Task::kClassifyImage : Task::kClassifyText;
    if (input.status.ok() && std::ranges::count(tasks, task) == 0) tasks.push_back(task);
  }

  const auto call = [&](const Session& session, const Input& input) -> absl::StatusOr<Response> {
    v1::ClassifyRequest one = For(session, request);
    v1::ClassifyInput& item = *one.add_inputs();
    if (text_pair) item.set_text_pair(*text_pair);
    if (!input.is_whole_file() || ClassifiersReadText(session).value_or(files_are_texts)) {
      TESSERA_ASSIGN_OR_RETURN(*item.mutable_text(), input.ReadText());
    } else {
      TESSERA_ASSIGN_OR_RETURN(*item.mutable_image(), input.ReadBytes());
    }
    return session.client().Classify(one);
  };
  const auto present = [](const Input& input, const Response& response, Outcome& outcome) {
    for (const v1::Classification& result : response.results()) {
      const auto format = [](std::string* out, const v1::Label& label) {
        absl::StrAppendFormat(out, "%s %.4f", label.name(), label.score());
      };
      outcome.readable =
          Cat(input.name(), "\t", absl::StrJoin(result.labels(), "; ", format), "\n");
      outcome.warning = CutWarning(result.truncated(), /*unfinished=*/false);
    }
    return absl::OkStatus();
  };
  const std::string options =
      Record(Cat("\"text_pair\":", text_pair ? JsonString(*text_pair) : "null"), ToJson(request));
  return RunTask<Response>(flags, config, inputs, {tasks, options, call, present});
}

absl::Status Detect(const TaskFlags& flags, const ServerConfig& config,
                    const v1::DetectRequest& request) {
  using Response = v1::DetectResponse;
  const auto call = [&](const Session& session, const Input& input) -> absl::StatusOr<Response> {
    v1::DetectRequest one = For(session, request);
    TESSERA_ASSIGN_OR_RETURN(*one.mutable_image(), input.ReadBytes());
    return session.client().Detect(one);
  };
  const auto present = [&](const Input& input, const Response& response, Outcome& outcome) {
    std::vector<std::vector<std::string>> rows;
    std::vector<DrawnBox> boxes;
    for (const v1::DetectedObject& object : response.objects()) {
      const v1::Box& box = object.box();
      rows.push_back({"", object.name(), absl::StrFormat("%.3f", object.score()),
                      Cat("(", std::lround(box.x_min()), ", ", std::lround(box.y_min()), ") to (",
                          std::lround(box.x_max()), ", ", std::lround(box.y_max()), ")")});
      boxes.push_back(
          {box.x_min(), box.y_min(), box.x_max(), box.y_max(), object.label_id(), Caption(object)});
    }
    outcome.readable =
        Cat(input.name(), " (", response.width(), "x", response.height(), "): ", rows.size(),
            rows.size() == 1 ? " object\n" : " objects\n", Table(rows));
    if (!flags.draw) return absl::OkStatus();
    return AddDrawing(input, ".boxes.png", outcome,
                      [&](std::string_view image) { return DrawBoxes(image, boxes); });
  };
  return RunTask<Response>(flags, config, InputsOf(flags),
                           {{Task::kDetect}, ToJson(request), call, present});
}

absl::Status Segment(const TaskFlags& flags, const ServerConfig& config,
                     const v1::SegmentRequest& request) {
  using Response = v1::SegmentResponse;
  const auto call = [&](const Session& session, const Input& input) -> absl::StatusOr<Response> {
    v1::SegmentRequest one = For(session, request);
    TESSERA_ASSIGN_OR_RETURN(*one.mutable_image(), input.ReadBytes());
    return session.client().Segment(one);
  };
  const auto present = [&](const Input& input, const Response& response, Outcome& outcome) {
    const double pixels = 1.0 * response.width() * response.height();
    std::vector<std::vector<std::string>> rows;
    std::vector<DrawnSegment> segments;
    for (const v1::SegmentInfo& segment : response.segments()) {
      rows.push_back({"", Cat(segment.segment_id()), segment.name(),
                      absl::StrFormat("%.3f", segment.score()),
                      absl::StrFormat("%4.1f%% of the image", 100.0 * segment.area() / pixels)});
      segments.push_back({segment.segment_id(), Caption(segment)});
    }
    outcome.readable =
        Cat(input.name(), " (", response.width(), "x", response.height(), "): ", rows.size(),
            rows.size() == 1 ? " segment\n" : " segments\n", Table(rows));
    outcome.saved.pictures.emplace_back(".mask.png", response.mask());
    if (!flags.draw) return absl::OkStatus();
    return AddDrawing(input, ".segments.png", outcome, [&](std::string_view image) {
      return DrawSegments(image, response.mask(), segments);
    });
  };
  return RunTask<Response>(flags, config, InputsOf(flags),
                           {{Task::kSegment}, ToJson(request), call, present});
}

absl::Status ListModels(const Connection& connection, bool json) {
  const absl::StatusOr<v1::ListModelsResponse> response =
      Client(connection.server, connection.options).ListModels();
  if (!response.ok()) return WithContext(response.status(), connection.server);
  std::vector<std::vector<std::string>> rows = {
      {"NAME", "TASKS", "INPUT", "DEFAULT", "MAX TOKENS", "PRECISION", "DEVICE"}};
  for (const v1::ModelInfo& model : response->models()) {
    if (json) Print(ToJson(model) + "\n");
    rows.push_back({model.name(), absl::StrJoin(model.tasks(), ", "), model.input(),
                    model.is_default() ? "yes" : "no",
                    model.max_input_tokens() > 0 ? Cat(model.max_input_tokens()) : "-",
                    model.precision(), model.device()});
  }
  if (!json) Print(Table(rows));
  return absl::OkStatus();
}

}  // namespace tessera
