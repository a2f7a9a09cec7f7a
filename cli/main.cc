// The flags of every command. This is the only file that includes CLI11, which is slow to compile.

#include <algorithm>
#include <cstdio>
#include <functional>
#include <map>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/mutex.h"
#include "cli/commands.h"
#include "engine/base/log.h"
#include "google/protobuf/descriptor.h"
#include "server/config/text_file.h"

namespace tessera {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int kUsageExitCode = 2;

constexpr char kOverview[] = R"(Examples:
  tessera serve
  tessera translate --from en --to de 'The house is wonderful.'
  tessera generate --chat 'Name three fruits.'
  tessera classify --text 'A warm and funny film.'
  tessera detect --server localhost:8001 photos/ --output results --draw

A SOURCE is a Hugging Face name (owner/name[@revision]) or a folder.
`tessera COMMAND --help` gives a command's flags.)";

// CLI11 takes an argument such as "[a, b]" for a list, and splits it. A closing zero byte, which no
// real argument has, prevents that. The result is in the reverse order that CLI11 asks for.
std::vector<std::string> Protected(int argc, char** argv) {
  std::vector<std::string> arguments;
  while (--argc > 0) {
    std::string& argument = arguments.emplace_back(argv[argc]);
    if (argument.starts_with('[') && argument.ends_with(']')) argument += '\0';
  }
  return arguments;
}

std::string Unprotected(const std::string& argument) {
  return argument.substr(0, argument.find('\0'));
}

// Returns false if the text is not a value of the field's type.
bool SetField(Message& message, const FieldDescriptor& field, const std::string& text) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      if (int32_t value = 0; absl::SimpleAtoi(text, &value)) {
        fields.SetInt32(&message, &field, value);
        return true;
      }
      return false;
    case FieldDescriptor::CPPTYPE_UINT64:
      if (uint64_t value = 0; absl::SimpleAtoi(text, &value)) {
        fields.SetUInt64(&message, &field, value);
        return true;
      }
      return false;
    case FieldDescriptor::CPPTYPE_FLOAT:
      if (float value = 0; absl::SimpleAtof(text, &value)) {
        fields.SetFloat(&message, &field, value);
        return true;
      }
      return false;
    default:
      field.is_repeated() ? fields.AddString(&message, &field, text)
                          : fields.SetString(&message, &field, text);
      return true;
  }
}

// Holds what the flags are parsed into, and runs the command that they name.
class CommandLine {
 public:
  explicit CommandLine(std::string program) : program_(std::move(program)) {
    app_.set_version_flag("--version", "tessera " TESSERA_VERSION);
    app_.footer(kOverview);
    AddServe();
    AddTranslate();
    AddGenerate();
    AddClassify();
    AddImageTasks();
    AddModelTools();
  }

  int Run(int argc, char** argv) {
    const auto named = commands_.find(argc > 1 ? argv[1] : "");
    const int skipped = named != commands_.end() ? 1 : 0;
    CLI::App& parser = named != commands_.end() ? *named->second.parser : app_;
    try {
      parser.parse(Protected(argc - skipped, argv + skipped));
    } catch (const CLI::ParseError& error) {
      return parser.exit(error) == 0 ? 0 : kUsageExitCode;
    }
    if (named == commands_.end()) {
      std::fputs(app_.help().c_str(), stderr);
      return kUsageExitCode;
    }
    const absl::StatusOr<ServerConfig> config = MakeServerConfig(server_flags_);
    absl::Status status = config.ok() ? named->second.action(*config) : config.status();
    if (status.ok() && std::ferror(stdout)) status = absl::DataLossError("cannot write the output");
    if (!status.message().empty()) Log(Cat("tessera: ", status.message()));
    if (!config.ok()) return kUsageExitCode;
    return status.ok() ? 0 : 1;
  }

 private:
  using Action = std::function<absl::Status(const ServerConfig&)>;
  using Setter = std::function<void(const std::string&)>;

  // A parser of its own, since a CLI11 subcommand loses the arguments after "--".
  struct Entry {
    std::unique_ptr<CLI::App> parser;
    Action action;
  };

  // The flags that follow belong to this command.
  void Command(const std::string& name, const std::string& help, const std::string& examples,
               Action action) {
    app_.add_subcommand(name, help);  // For the overview.
    commands_[name] = {std::make_unique<CLI::App>(help, "tessera " + name), std::move(action)};
    command_ = commands_[name].parser->footer("Examples:\n" + examples);
    command_->get_formatter()->column_width(34);
  }

  CLI::Option* Value(const std::string& names, std::string_view value_name, std::string_view help,
                     const Setter& set) {
    const CLI::callback_t set_each = [set](const std::vector<std::string>& values) {
      for (const std::string& value : values) set(Unprotected(value));
      return true;
    };
    return command_->add_option(names, set_each, std::string(help))
        ->type_name(std::string(value_name));
  }

  // Takes one value each time that it is given.
  CLI::Option* Values(const std::string& names, std::string_view value_name, std::string_view help,
                      const Setter& add) {
    return Value(names, value_name, help, add)->take_all();
  }

  // A protocol buffer's string must be UTF-8.
  static CLI::Option* Utf8(CLI::Option* option) {
    return option->check(
        [](const std::string& text) { return IsUtf8(text) ? "" : "is not UTF-8"; });
  }

  void Count(const std::string& name, std::string_view help, int& count, int lowest, int highest) {
    Value(name, "N", help, [=, &count](const std::string& text) {
      if (absl::SimpleAtoi(text, &count) && count >= lowest && count <= highest) return;
      throw CLI::ValidationError(name,
                                 Cat("must be a whole number from ", lowest, " to ", highest));
    });
  }

  // The flag for a field of a request, which is left unset unless the flag is given.
  void Field(Message& request, const std::string& name, const std::string& help,
             const std::string& alias = "") {
    const FieldDescriptor& field = *request.GetDescriptor()->FindFieldByName(name);
    const std::string flag = "--" + absl::StrReplaceAll(name, {{"_", "-"}});
    if (field.type() == FieldDescriptor::TYPE_BOOL) {
      command_->add_flag_callback(
          flag, [&] { request.GetReflection()->SetBool(&request, &field, true); }, help);
      return;
    }
    const Setter set = [flag, &request, &field](const std::string& text) {
      if (SetField(request, field, text)) return;
      throw CLI::ValidationError(flag, Cat("\"", text, "\" is not a valid ", field.type_name()));
    };
    const char* value_name = field.type() == FieldDescriptor::TYPE_FLOAT ? "X" : "N";
    if (field.type() == FieldDescriptor::TYPE_STRING) value_name = "TEXT";
    const std::string names = alias.empty() ? flag : Cat(flag, ",", alias);
    Utf8(field.is_repeated() ? Values(names, value_name, help, set)
                             : Value(names, value_name, help, set));
  }

  // With no names, all of them.
  std::vector<CLI::Option*> AddSettings(const std::vector<std::string_view>& names) {
    std::vector<CLI::Option*> options;
    for (const Setting& setting : Settings()) {
      if (!names.empty() && std::ranges::count(names, setting.name) == 0) continue;
      options.push_back(Value(Cat("--", setting.name), setting.value_name, setting.help,
                              [this, &setting](const std::string& value) {
                                server_flags_.settings.emplace_back(&setting, value);
                              }));
    }
    return options;
  }

  CLI::Option* AddConnection(std::string_view server_help) {
    Value("--timeout", "SECONDS", "Give up on a call after this long",
          [this](const std::string& text) {
            const absl::StatusOr<absl::Duration> timeout = ParseSeconds(text);
            if (!timeout.ok())
              throw CLI::ValidationError("--timeout", Cat(timeout.status().message()));
            task_.connection.options.timeout = *timeout;
          });
    return Value("--server", "HOST:PORT", server_help,
                 [this](const std::string& address) { task_.connection.server = address; });
  }

  enum class Reads : uint8_t { kText, kImages, kEither };

  // `text_alias` is the request's own name for a text input.
  void AddTaskFlags(Reads reads, const std::string& text_alias = "") {
    using Kind = Argument::Kind;
    const auto ignore = [](const std::string& /*gathered_below*/) {};
    const bool text = reads == Reads::kText;
    CLI::Option* positional =
        Values("INPUT", text ? "TEXT" : "PATH",
               text ? "Texts; - is standard input" : "Files or folders; - is standard input",
               ignore)
            ->expected(0, -1)
            ->allow_extra_args();
    std::map<const CLI::Option*, Kind> kinds = {{positional, text ? Kind::kText : Kind::kPath}};
    kinds[Values("--file", "PATH", "A file or a folder", ignore)] = Kind::kPath;
    if (reads != Reads::kImages) {
      kinds[Values("--text" + text_alias, "TEXT", "A text", ignore)] = Kind::kText;
      command_->add_flag("--lines", task_.lines, "Each line of a file is an input");
    }
    command_->add_flag("--json", task_.json, "Print one JSON line per input");
    CLI::Option* output =
        Value("--output", "DIR", "Also save the results there, and reuse those that it has",
              [this](const std::string& folder) { task_.output = folder; });
    if (reads == Reads::kImages) {
      command_->add_flag("--draw", task_.draw, "Also paint the results")->needs(output);
    }
    Count("--concurrency", "Calls in flight (32, or 8 for detect and segment)", task_.concurrency,
          1, 1024);
    Utf8(Value("--model", "MODEL",
               "A NAME on the server, or else a SOURCE; by default, the task's own",
               [this](const std::string& model) { task_.model = model; }));
    CLI::Option* server = AddConnection("Call this server, rather than load the model in process");
    for (CLI::Option* option :
         AddSettings({"device", "precision", "threads", "kv-cache-bytes", "prefix-cache-bytes",
                      "max-draft-tokens", "cache-dir", "weight-cache-bytes"})) {
      option->excludes(server)->group("In process");
    }

    command_->callback([=, this, command = command_] {
      std::map<const CLI::Option*, size_t> taken;
      for (const CLI::Option* option : command->parse_order()) {
        if (!kinds.contains(option)) continue;
        const std::string value = Unprotected(option->results().at(taken[option]++));
        const bool is_standard_input = option == positional && value == "-";
        task_.arguments.push_back({is_standard_input ? Kind::kPath : kinds.at(option), value});
      }
      if (task_.arguments.empty() && chat_.messages.empty() && chat_.messages_file.empty()) {
        throw CLI::RequiredError("An INPUT (- for standard input)");
      }
      if (task_.concurrency == 0) task_.concurrency = reads == Reads::kImages ? 8 : 32;
    });
  }

  void AddServe() {
    Command("serve", "Serve models over gRPC",
            "  tessera serve\n"
            "  tessera serve --model chat=HuggingFaceTB/SmolLM2-135M-Instruct --model ./my-model\n"
            "  tessera serve --config tessera.json --host 0.0.0.0",
            [this](const ServerConfig& config) { return Serve(config, program_); });
    Values("--model", "[NAME=]SOURCE",
           "A model to serve; repeatable. By default, one for each task",
           [this](const std::string& model) { server_flags_.models.push_back(model); });
    Value("--config", "FILE", "A JSON file with a key per flag, and `models`. Flags win",
          [this](const std::string& file) { server_flags_.config_file = file; });
    AddSettings({});
  }

  void AddTranslate() {
    Command("translate", "Translate texts",
            "  tessera translate --from en --to de 'The house is wonderful.'\n"
            "  tessera translate --from en --to fr --file news.txt --lines > news.fr.txt",
            [this](const ServerConfig& config) { return Translate(task_, config, translate_); });
    Field(translate_, "source_language", "A BCP 47 tag, such as en", "--from");
    Field(translate_, "target_language", "A BCP 47 tag, such as de", "--to");
    Field(translate_, "beam_size", "Hypotheses to search; 1 is greedy");
    Field(translate_, "length_penalty", "Higher values favour longer hypotheses");
    Field(translate_, "max_tokens", "New tokens per sentence");
    Field(translate_, "truncate", "Cut a sentence that is too long, rather than refuse it");
    AddTaskFlags(Reads::kText);
  }

  void AddGenerate() {
    Command(
        "generate", "Continue prompts, or answer a chat",
        "  tessera generate --max-tokens 40 'Once upon a time'\n"
        "  tessera generate --system 'Be brief.' 'Why is the sky blue?'\n"
        "  tessera generate --chat --file questions.txt --lines --json",
        [this](const ServerConfig& config) { return Generate(task_, config, generate_, chat_); });
    command_->add_flag("--chat", chat_.chat, "Each input is a user's message, not a raw prompt");
    Utf8(Value("--system", "TEXT", "A system message; implies --chat",
               [this](const std::string& text) { chat_.system = text; }));
    Value("--messages", "FILE", "A JSON list of {role, content} to come first; implies --chat",
          [this](const std::string& file) { chat_.messages_file = file; });
    Utf8(Values("--message", "ROLE=TEXT", "A message to come first; repeatable; implies --chat",
                [this](const std::string& message) { chat_.messages.push_back(message); }));
    Field(generate_, "max_tokens", "New tokens");
    Field(generate_, "temperature", "0 is greedy, and a positive value samples");
    Field(generate_, "top_k", "Sample among this many likeliest tokens");
    Field(generate_, "top_p", "Sample among the likeliest tokens that add up to this");
    Field(generate_, "min_p", "Drop tokens below this share of the likeliest one");
    Field(generate_, "repetition_penalty", "Above 1, discourages repeats");
    Field(generate_, "seed", "The same seed gives the same sample");
    Field(generate_, "stop", "End before this string; repeatable");
    Field(generate_, "beam_size", "Hypotheses to search");
    Field(generate_, "ignore_eos", "Go on past end tokens");
    Field(generate_, "logprobs", "Give the log probability of each new token");
    Field(generate_, "prompt_logprobs", "Give that of each prompt token after the first");
    Field(generate_, "cache_salt", "Share cached prompts only with calls that give the same text");
    Field(generate_, "truncate", "Cut an input that is too long, rather than refuse it");
    AddTaskFlags(Reads::kText, ",--prompt");
  }

  void AddClassify() {
    Command("classify", "Label texts or images",
            "  tessera classify --text 'A warm and funny film.'\n"
            "  tessera classify reviews.txt --lines --top-k 1\n"
            "  tessera classify photos/ --json",
            [this](const ServerConfig& config) {
              return Classify(task_, config, classify_, text_pair_);
            });
    Utf8(Value("--text-pair", "TEXT", "The second text of a pair, for every input",
               [this](const std::string& text) { text_pair_ = text; }));
    Field(classify_, "top_k", "Labels per input (5)");
    Field(classify_, "max_patches", "Keep an image's aspect ratio, within this many patches");
    Field(classify_, "truncate", "Cut a text that is too long, rather than refuse it");
    AddTaskFlags(Reads::kEither);
  }

  void AddImageTasks() {
    Command("detect", "Find objects in images",
            "  tessera detect photo.jpg --threshold 0.9\n"
            "  tessera detect photos/ --output results --draw",
            [this](const ServerConfig& config) { return Detect(task_, config, detect_); });
    Field(detect_, "threshold", "The lowest score to report (0.5)");
    AddTaskFlags(Reads::kImages);

    Command("segment", "Divide images into labelled segments",
            "  tessera segment photo.jpg --output results --draw",
            [this](const ServerConfig& config) { return Segment(task_, config, {}); });
    AddTaskFlags(Reads::kImages);
  }

  void AddModelTools() {
    const auto add_source = [this](const std::string& source) { sources_.push_back(source); };

    Command("models", "List a server's models", "  tessera models --server localhost:8001",
            [this](const ServerConfig& /*config*/) {
              if (task_.connection.server.empty()) task_.connection.server = "127.0.0.1:8001";
              return ListModels(task_.connection, task_.json);
            });
    AddConnection("The server (127.0.0.1:8001)");
    command_->add_flag("--json", task_.json, "Print one JSON line per model, with every field");

    Command("pull", "Download or update models, and print their folders",
            "  tessera pull google/flan-t5-small",
            [this](const ServerConfig& config) { return Pull(sources_, config); });
    Values("SOURCE", "", "Models; by default, those that `serve` loads", add_source)
        ->expected(0, -1)
        ->allow_extra_args();
    AddSettings({"cache-dir"});

    Command("quantize", "Write a self-contained int8 model, a quarter of the size",
            "  tessera quantize google-t5/t5-small t5-int8\n"
            "  tessera serve --model t5-int8",
            [this](const ServerConfig& config) { return Quantize(sources_[0], folder_, config); });
    Value("SOURCE", "", "The model", add_source)->required();
    Value("FOLDER", "", "A new or empty folder", [this](const std::string& folder) {
      folder_ = folder;
    })->required();
    AddSettings({"threads", "cache-dir"});

    Command(
        "inspect", "Print a model's graphs, memory and time per op",
        "  tessera inspect google-t5/t5-small --precision float32",
        [this](const ServerConfig& config) { return Inspect(sources_[0], config, !no_passes_); });
    Value("SOURCE", "", "The model", add_source)->required();
    command_->add_flag("--no-passes", no_passes_, "Skip the rewrites that only save time");
    AddSettings({"device", "precision", "threads", "cache-dir"});

    Command("compare", "Measure int8 against float32 on your own inputs",
            "  tessera compare openai-community/gpt2 --inputs book.txt --max-tokens 4096\n"
            "  tessera compare microsoft/resnet-50 --inputs photos/ --json",
            [this](const ServerConfig& config) { return Compare(compare_, config); });
    Value("SOURCE", "", "A language model or a classifier", [this](const std::string& source) {
      compare_.source = source;
    })->required();
    Values("--inputs", "PATH", "A file or folder of texts or images; repeatable",
           [this](const std::string& path) { compare_.inputs.push_back(path); })
        ->required();
    Value("--quantized", "SOURCE", "Take the int8 side from what `quantize` wrote",
          [this](const std::string& source) { compare_.quantized = source; });
    Count("--window", "Tokens of running text that are read at a time (512)", compare_.window, 2,
          8192);
    Count("--max-tokens", "Stop after this many predicted tokens", compare_.max_tokens, 1, 1 << 30);
    command_->add_flag("--json", compare_.json, "Print one JSON object");
    AddSettings({"device", "threads", "cache-dir"});

    Command("selftest", "Check a device's kernels", "  tessera selftest --device cuda",
            RunSelfTest);
    AddSettings({"device", "threads"});
  }

  const std::string program_;
  CLI::App app_{
      "Tessera serves translation, generation, classification, segmentation and detection.",
      "tessera"};
  CLI::App* command_ = nullptr;
  std::map<std::string, Entry> commands_;

  ServerFlags server_flags_;
  TaskFlags task_;
  v1::TranslateRequest translate_;
  v1::GenerateRequest generate_;
  ChatFlags chat_;
  v1::ClassifyRequest classify_;
  std::optional<std::string> text_pair_;
  v1::DetectRequest detect_;
  std::vector<std::string> sources_;
  std::string folder_;
  bool no_passes_ = false;
  CompareFlags compare_;
};

}  // namespace
}  // namespace tessera

// NOLINTNEXTLINE(bugprone-exception-escape): CLI11 throws here only if the flags above clash.
int main(int argc, char** argv) {
  // Distributions build Abseil with this debugging aid on. It takes a global lock for every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return tessera::CommandLine(argv[0]).Run(argc, argv);
}
