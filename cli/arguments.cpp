#include "arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <regex>
#include <sstream>

#include "commands.h"
#include "console.h"
#include "oarlock/build_strategy.h"
#include "oarlock/distributed.h"
#include "oarlock/version.h"
#include "options.h"

namespace oarlock::cli {
namespace {

constexpr const char* kOnnxOnly = "For an ONNX file or a model folder";

/// Unlike the parser's own ranges, it refuses NaN and says what is wanted in plain words.
CLI::Validator number(const std::string& wanted, bool (*allowed)(double)) {
  const auto check = [=](const std::string& text) -> std::string {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    const bool parsed = !text.empty() && *end == '\0' && std::isfinite(value);
    return parsed && allowed(value) ? "" : "it must be " + wanted + ", not '" + text + "'";
  };
  return {check, ""};
}

CLI::Validator positive() {
  return number("a positive number", [](double x) { return x > 0 && x < 1e12; });
}

CLI::Validator not_negative() {
  return number("a number, at least 0", [](double x) { return x >= 0 && x < 0x1p63; });
}

std::string ready_networks() {
  std::string names;
  for (const std::string& name : fine_tune::ready_networks())
    names += (names.empty() ? "" : ", ") + name;
  return names;
}

/// A misspelt name is a wrong call; a missing file is bad input.
CLI::Validator model_name() {
  const auto check = [](const std::string& text) -> std::string {
    std::error_code error;
    if (is_ready_network(text) || text.find_first_of("./") != std::string::npos ||
        std::filesystem::exists(text, error))
      return "";
    return "'" + text + "' is neither an ONNX file nor one of " + ready_networks();
  };
  return {check, ""};
}

CLI::Validator regular_expression() {
  const auto check = [](const std::string& text) -> std::string {
    try {
      std::regex().assign(text);
      return "";
    } catch (const std::regex_error& error) {
      return "'" + text + "' is no regular expression: " + error.what();
    }
  };
  return {check, ""};
}

CLI::Validator count() {
  return number("between 1 and 1024", [](double x) { return x >= 1 && x <= 1024; });
}

void add_model(CLI::App& command, job::ModelOptions& flags) {
  command
      .add_option("MODEL", flags.name,
                  "A model folder, an ONNX file, or one of " + ready_networks())
      ->required()
      ->check(model_name());
  command.add_option("--batch-size", flags.batch_size, "Default: the model's own")
      ->check(positive());
  command
      .add_option("--threads", flags.place.threads, "Default: the usable cores, or OMP_NUM_THREADS")
      ->check(count());
  command.add_option("--output", flags.output, "Cut the graph at this value; inspect lists them")
      ->type_name("NAME")
      ->group(kOnnxOnly);
  command.add_option("--pool", flags.pool, "Make one vector of a sequence or an image")
      ->check(CLI::IsMember({"mean", "first"}))
      ->group(kOnnxOnly);
  command
      .add_option("--classes", flags.classes, "Add a head of this size, or replace the last layer")
      ->check(positive())
      ->group(kOnnxOnly);
}

void refuse_onnx_flags(const CLI::App& command, const job::ModelOptions& flags) {
  if (!is_ready_network(flags.name)) return;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group() != kOnnxOnly || option->count() == 0) continue;
    throw UsageError(option->get_name() + " is for ONNX files, not for " + flags.name);
  }
}

/// An empty value is most often a shell variable that was never set.
void refuse_empty_values(const CLI::App& command) {
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_expected_min() == 0 || std::ranges::count(option->results(), "") == 0) continue;
    throw UsageError(option->get_name() + " was given an empty value");
  }
}

/// Joins the launcher's job. Only rank 0 prints and writes, so a rank that was asked for anything
/// else would end with status 0 and no output.
void expect_same_call_on_all_ranks(const CLI::App& command) {
  std::string call = command.get_name();
  for (const CLI::Option* option : command.get_options()) {
    const std::string name = option->get_name();
    // Machines may differ in their cores and in where the data lies. A Model compares the samples.
    const bool is_data = name == "--data" || name == "--eval-data";
    if (name == "--threads" || (is_data && command.get_name() != "predict")) continue;
    for (const std::string& value : option->results()) call += '\0' + name + '\0' + value;
  }
  distributed::expect_ranks_agree(
      call,
      "the ranks were given different commands, but they work as one, and only rank 0 writes. If "
      "they are to work each on its own, set OARLOCK_DISTRIBUTED=0");
}

/// Ends the help with `examples`, and has `action` run once the flags have been read.
void finish(CLI::App& command, const job::ModelOptions& model, const std::function<void()>& action,
            const std::string& examples) {
  command.footer("Examples:\n" + examples);
  command.callback([&command, &model, action] {
    refuse_onnx_flags(command, model);
    refuse_empty_values(command);
    expect_same_call_on_all_ranks(command);
    action();
  });
}

void add_json(CLI::App& command, bool& json) {
  command.add_flag("--json", json, "Print one line of JSON");
}

void add_adapter(CLI::App& command, job::ModelOptions& flags) {
  command.add_option("--adapter", flags.adapter, "A PEFT folder with a LoRA adapter for the model")
      ->type_name("DIR");
  command.add_option("--quantize", flags.quantize, "Store the frozen matrices in so few bits")
      ->check(CLI::IsMember({"int8", "int4"}));
}

/// After `add_adapter`.
void add_lora(CLI::App& command, job::ModelOptions& flags) {
  auto* rank =
      command
          .add_option("--lora", flags.lora, "Freeze the model, and train an adapter of this rank")
          ->type_name("RANK")
          ->check(positive())
          ->excludes("--adapter");
  command.add_option("--lora-alpha", flags.lora_alpha, "Default: twice the rank")
      ->check(positive())
      ->needs(rank);
  command.add_option("--lora-dropout", flags.lora_dropout, "Of the adapter's input. Default: 0")
      ->check(number("at least 0 and below 1", [](double x) { return x >= 0 && x < 1; }))
      ->needs(rank);
  command
      .add_option("--lora-targets", flags.lora_targets,
                  "The layers whose whole names this matches. Default: all linear but the head")
      ->type_name("REGEX")
      ->check(regular_expression())
      ->needs(rank);
  command.add_flag("--rslora", flags.rslora, "Divide alpha by the root of the rank")->needs(rank);
}

void add_weights(CLI::App& command, job::ModelOptions& flags) {
  add_model(command, flags);
  add_adapter(command, flags);
  auto* weights = command
                      .add_option("--weights", flags.weights,
                                  "A safetensors file, an index of shards, or their folder")
                      ->type_name("FILE");
  command.add_option("--layout", flags.layout, "That of weights which Oarlock did not write")
      ->check(CLI::IsMember({"paddle", "torch"}))
      ->needs(weights);
  command.add_option("--tokenizer", flags.tokenizer, "A tokenizer.json, to read a table's text")
      ->type_name("FILE")
      ->group(kOnnxOnly);
  command.add_option("--max-length", flags.max_length, "The most tokens of a text")
      ->check(positive())
      ->group(kOnnxOnly);
}

CLI::Option* add_loss(CLI::App& command, job::ModelOptions& flags) {
  return command
      .add_option("--loss", flags.loss, "Default: the model's own, or else cross_entropy")
      ->check(CLI::IsMember({"cross_entropy", "mse", "bce", "contrastive"}));
}

void add_freeze(CLI::App& command, std::string& pattern) {
  const auto join = [&pattern](const std::vector<std::string>& patterns) {
    for (const std::string& one : patterns) pattern += (pattern.empty() ? "" : "|") + one;
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--freeze", join, "Keep what has a name that this matches whole; may be repeated")
      ->allow_extra_args(false)
      ->type_name("REGEX")
      ->check(regular_expression());
}

void add_what_trains(CLI::App& command, job::ModelOptions& flags) {
  add_lora(command, flags);
  command.add_flag("--update-statistics", flags.update_statistics, "Of batch norm")
      ->group(kOnnxOnly);
  command
      .add_option("--trainable", flags.trainable,
                  "Train this initializer, which looks like a constant")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->group(kOnnxOnly);
}

void add_labels(CLI::App& command, job::ModelOptions& model, job::DataOptions& data) {
  add_loss(command, model);
  command.add_option("--label", data.label, "The column or array that holds the labels");
}

void add_amp(CLI::App& command, AmpFlags& flags) {
  auto* level = command.add_option("--amp", flags.level, "Mixed precision")
                    ->check(CLI::IsMember({"O1", "O2"}));
  command.add_option("--amp-dtype", flags.dtype, "Default: bfloat16")
      ->check(CLI::IsMember({"bfloat16", "float16"}))
      ->needs(level);
}

void add_recompute(CLI::App& command, StrategyFlags& flags) {
  command.add_flag("--recompute", flags.recompute,
                   "Recompute activations, for the least memory and some more time");
  command
      .add_option("--recompute-budget", flags.recompute_budget_mib,
                  "Recompute only until the arena fits")
      ->type_name("MIB")
      ->check(number("a size in MiB", [](double x) { return x >= 0 && x < 1e12; }));
}

void add_saving(CLI::App& command, job::TrainOptions& flags) {
  auto* folder = command
                     .add_option("--checkpoint-dir", flags.checkpoint_dir,
                                 "Keep a checkpoint here, after each epoch")
                     ->type_name("DIR");
  command.add_option("--checkpoint-every", flags.checkpoint_every, "And after this many updates")
      ->check(positive())
      ->needs(folder);
  auto* resume =
      command.add_flag("--resume", flags.resume, "Go on from the checkpoint, if there is one")
          ->needs(folder);
  command
      .add_flag("--allow-new-data", flags.allow_new_data,
                "Resume although the training data has changed")
      ->needs(resume);
  command.add_option("--log", flags.log, "Write a JSON line for each update and evaluation")
      ->type_name("FILE");
  command.add_option("--report", flags.report, "Write an HTML page of the run")->type_name("FILE");
  command
      .add_option("--out", flags.out, "Write the trained model, its adapter, or only its weights")
      ->type_name("DIR|FILE.onnx|FILE.safetensors");
}

void add_text_format(CLI::App& command, job::DataOptions& flags) {
  command.add_option("--columns", flags.columns, "The input columns of a table: A, or A,B")
      ->delimiter(',')
      ->allow_extra_args(false);
  command
      .add_option("--encoding", flags.encoding, "Of a table or text, such as gbk. Default: UTF-8")
      ->type_name("NAME");
}

void add_data(CLI::App& command, job::DataOptions& flags) {
  command
      .add_option("--data", flags.path,
                  "A folder of IDX files or images, an .npz, a table, JSON lines, or text")
      ->required();
  add_text_format(command, flags);
  command.add_option("--mean", flags.mean, "Taken off pixels in [0, 1]: X, or X,Y,Z by channel")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(number("a number", [](double) { return true; }));
  command.add_option("--std", flags.std, "Then divides the pixels")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(positive());
}

void add_optimizer(CLI::App& command, fine_tune::OptimizerOptions& flags) {
  command.add_option("--optimizer", flags.name, "Default: the network's own")
      ->check(CLI::IsMember({"sgd", "momentum", "adam", "adamw"}));
  command.add_option("--lr", flags.learning_rate, "The learning rate")->check(not_negative());
  command.add_option("--weight-decay", flags.weight_decay, "Default: 0.01 for adamw, or else 0")
      ->check(not_negative());
  command.add_option("--clip", flags.clip, "Clip the gradients to this global norm")
      ->check(positive());
  command.add_option("--schedule", flags.schedule, "How the rate falls over the run")
      ->check(CLI::IsMember({"constant", "cosine", "linear", "step", "exponential"}));
  command.add_option("--warmup", flags.warmup, "Raise the rate over this many updates first")
      ->check(not_negative());
}

void add_strategy(CLI::App& command, StrategyFlags& flags) {
  std::vector<std::string> switches;
  for (const auto& entry : BuildStrategy::switches()) switches.emplace_back(entry.name);
  const CLI::Validator is_switch = CLI::IsMember(switches).description("");
  const auto add_switches = [&](const char* flag, std::vector<std::string>& list,
                                const char* help) {
    command.add_option(flag, list, help)
        ->type_name("SWITCH")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(is_switch);
  };
  add_switches("--enable", flags.enable, "Turn on a switch of BuildStrategy; may be repeated");
  add_switches("--disable", flags.disable, "Turn one off");
  add_recompute(command, flags);
}

void add_compile(CLI::App& command, CompileFlags& flags) {
  add_model(command, flags.model);
  add_adapter(command, flags.model);
  add_loss(command, flags.model)->group(kOnnxOnly);
  command
      .add_option("--length", flags.length, "Each free size but the batch's. Default: up to 128")
      ->check(positive())
      ->group(kOnnxOnly);
  add_freeze(command, flags.freeze);
  add_what_trains(command, flags.model);
  add_amp(command, flags.amp);
  add_strategy(command, flags.strategy);
}

/// The parts of the automatic recipe that are off with --epochs.
void add_recipe(CLI::App& command, job::TrainOptions& flags) {
  const auto add_switch = [&](const std::string& name, std::optional<bool>& on, const char* help) {
    command.add_flag_function(
        "--" + name + ",!--no-" + name, [&on](std::int64_t count) { on = count > 0; }, help);
  };
  add_switch("stratify", flags.stratify, "The split keeps the share of each class");
  add_switch("keep-best", flags.keep_best, "End with the weights of the best evaluation");
  add_switch("augment", flags.augment, "Crop and flip the training photos at random");
  command.add_option("--patience", flags.patience, "Stop after so many epochs without a gain")
      ->check(not_negative());
  command.add_option("--head-epochs", flags.head_epochs, "First train a new head alone")
      ->check(not_negative());
}

void add_train(CLI::App& app, TrainFlags& flags) {
  CLI::App& command = *app.add_subcommand("train", "Train a network on a data set");
  job::TrainOptions& training = flags.training;
  add_weights(command, flags.model);
  add_data(command, flags.data);
  add_labels(command, flags.model, flags.data);
  auto* eval =
      command.add_option("--eval-data", training.eval_data, "Default: the folder's test split");
  command
      .add_option("--eval-split", training.eval_split, "Hold out this share of --data to evaluate")
      ->check(number("between 0 and 1", [](double x) { return x > 0 && x < 1; }))
      ->excludes(eval);
  add_optimizer(command, training.optimizer);
  add_amp(command, flags.amp);
  add_strategy(command, flags.strategy);
  command.add_option("--accumulate", training.accumulate, "Batches for each update")
      ->check(positive());
  command
      .add_option("--epochs", training.epochs,
                  "Without it, train chooses each option that is not given")
      ->check(positive());
  add_recipe(command, training);
  command.add_flag_callback(
      "--no-shuffle", [&training] { training.shuffle = false; }, "Keep the samples in their order");
  command
      .add_option("--seed", training.seed,
                  "For weights, dropout, shuffling and the split. Default: 0")
      ->check(not_negative());
  add_freeze(command, training.freeze);
  add_what_trains(command, flags.model);
  command
      .add_option("--replicas", training.replicas, "Copies in this process, which share each batch")
      ->check(count());
  command.add_flag("--standardize", flags.data.standardize, "Give a table's columns mean 0, std 1")
      ->excludes("--mean", "--std")
      ->group(kOnnxOnly);
  add_saving(command, training);
  finish(
      command, flags.model, [&flags] { train(flags); },
      "  oarlock train lenet --data fashion-mnist --epochs 5 --out lenet.onnx\n"
      "  oarlock train SmolLM2-135M-Instruct --data chats.jsonl --lora 16 --out adapter\n"
      "  oarlock train encoder.onnx --tokenizer tokenizer.json --data reviews.csv \\\n"
      "    --pool mean --classes 4 --eval-split 0.1 --out tuned.onnx");
}

void add_sampling(CLI::App& command, language::GenerateOptions& flags) {
  command.add_option("--max-new-tokens", flags.max_new_tokens, "Of each answer")
      ->capture_default_str()
      ->check(positive());
  command.add_option("--temperature", flags.temperature, "0 is greedy. Default: the folder's")
      ->check(not_negative());
  command.add_option("--top-k", flags.top_k, "Draw from so many of the likeliest tokens; 0 is all")
      ->check(not_negative());
  command.add_option("--top-p", flags.top_p, "Draw from the fewest that are this likely together")
      ->check(number("above 0 and at most 1", [](double x) { return x > 0 && x <= 1; }));
  command.add_option("--repetition-penalty", flags.repetition_penalty, "1 is none")
      ->check(positive());
  command.add_option("--seed", flags.seed, "For the draws. Default: a new one each time")
      ->check(not_negative());
}

void add_generate(CLI::App& app, GenerateFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("generate", "Have a language model answer a prompt, a file or a chat");
  command.add_option("MODEL", flags.model.name, "The folder of a language model")->required();
  add_adapter(command, flags.model);
  command
      .add_option("--threads", flags.model.place.threads,
                  "Default: the usable cores, or OMP_NUM_THREADS")
      ->check(count());
  auto* prompt =
      command.add_option("--prompt", flags.prompt, "A user's turn. Without it or --data, a chat");
  auto* data = command.add_option("--data", flags.data.path, "Answer each row of this file")
                   ->type_name("FILE")
                   ->excludes(prompt);
  command.add_option("--system", flags.system, "The system's turn, before a prompt or a chat")
      ->excludes(data);
  auto* out = command.add_option("--out", flags.out, "Write a JSON line for each row")
                  ->type_name("FILE.jsonl")
                  ->needs(data);
  data->needs(out);
  add_text_format(command, flags.data);
  for (const char* name : {"--columns", "--encoding"}) command.get_option(name)->needs(data);
  command.add_option("--batch-size", flags.options.batch_size, "How many rows run together")
      ->capture_default_str()
      ->check(positive())
      ->needs(data);
  add_sampling(command, flags.options);
  add_json(command, flags.json);
  finish(
      command, flags.model, [&flags] { generate(flags); },
      "  oarlock generate SmolLM2-135M-Instruct --prompt 'Name a river.' --quantize int8\n"
      "  oarlock generate SmolLM2-135M-Instruct --data questions.jsonl --out answers.jsonl");
}

void add_eval(CLI::App& app, ApplyFlags& flags) {
  CLI::App& command = *app.add_subcommand("eval", "Measure the loss and accuracy on a data set");
  add_weights(command, flags.model);
  add_data(command, flags.data);
  add_labels(command, flags.model, flags.data);
  add_json(command, flags.json);
  finish(
      command, flags.model, [&flags] { eval(flags); },
      "  oarlock eval lenet.onnx --data fashion-mnist\n"
      "  oarlock eval tuned.onnx --data test.csv --json");
}

void add_predict(CLI::App& app, ApplyFlags& flags) {
  CLI::App& command = *app.add_subcommand("predict", "Write a network's outputs for a data set");
  add_weights(command, flags.model);
  add_data(command, flags.data);
  command.add_option("--out", flags.out, "An .npz or .csv file")->required()->type_name("FILE");
  finish(
      command, flags.model, [&flags] { predict(flags); },
      "  oarlock predict lenet.onnx --data fashion-mnist --out scores.npz\n"
      "  oarlock predict tuned.onnx --data new.csv --out guesses.csv");
}

void add_export(CLI::App& app, ExportFlags& flags) {
  CLI::App& command = *app.add_subcommand(
      "export", "Write a model, with its adapter merged in, for other programs");
  add_weights(command, flags.model);
  for (const char* name : {"--batch-size", "--quantize"})
    command.remove_option(command.get_option(name));
  command.add_option("--out", flags.out, "A folder as Transformers saves it, or a file")
      ->required()
      ->type_name("DIR|FILE.gguf|FILE.onnx");
  command
      .add_option("--dtype", flags.dtype,
                  "Of a language model: float32 (the default), float16, bfloat16, or in GGUF q8_0")
      ->type_name("NAME");
  finish(
      command, flags.model, [&flags] { export_model(flags); },
      "  oarlock export SmolLM2-135M-Instruct --out smol.gguf --dtype q8_0");
}

void add_bench(CLI::App& app, BenchFlags& flags) {
  CLI::App& command = *app.add_subcommand("bench", "Time training steps on random batches");
  add_compile(command, flags.compile);
  command.add_option("--seconds", flags.options.seconds, "Default: 5, and at least five steps")
      ->check(not_negative());
  command.add_flag("--profile", flags.options.profile, "Also give each kernel's time and GFLOP/s");
  command.add_option("--trace", flags.options.trace, "Write one step as a Chrome trace")
      ->type_name("FILE");
  add_json(command, flags.json);
  finish(
      command, flags.compile.model, [&flags] { bench(flags); },
      "  oarlock bench lenet --threads 2 --seconds 2 --profile\n"
      "  oarlock bench encoder.onnx --batch-size 16 --length 64 --seconds 2 --json");
}

void add_inspect(CLI::App& app, InspectFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("inspect", "Show what a model holds, and how it compiles");
  add_compile(command, flags.compile);
  auto* train =
      command.add_flag("--train", flags.options.train, "The training step, instead of prediction");
  for (const char* name : {"--recompute", "--recompute-budget"})
    command.get_option(name)->needs(train);
  command.add_option("--dot", flags.options.dot, "Write the optimised graph for Graphviz")
      ->type_name("FILE");
  add_json(command, flags.json);
  auto* data =
      command.add_option("--data", flags.data.path, "Show a sample as a language model sees it")
          ->excludes("--train", "--dot", "--json");
  command.add_option("--sample", flags.sample, "Which, from 1")->check(positive())->needs(data);
  command.add_option("--max-length", flags.compile.model.max_length, "The most tokens of a sample")
      ->check(positive())
      ->needs(data);
  add_text_format(command, flags.data);
  for (const char* name : {"--columns", "--encoding"}) command.get_option(name)->needs(data);
  finish(
      command, flags.compile.model, [&flags] { inspect(flags); },
      "  oarlock inspect encoder.onnx\n"
      "  oarlock inspect gpt --train --recompute-budget 64 --dot gpt.dot");
}

}  // namespace

bool run_command(int argc, char** argv) {
  CLI::App app("Oarlock compiles and runs training steps on the CPU.", "oarlock");
  TrainFlags train_flags;
  GenerateFlags generate_flags;
  ApplyFlags apply_flags;
  ExportFlags export_flags;
  BenchFlags bench_flags;
  InspectFlags inspect_flags;
  add_train(app, train_flags);
  add_generate(app, generate_flags);
  add_eval(app, apply_flags);
  add_predict(app, apply_flags);
  add_export(app, export_flags);
  add_bench(app, bench_flags);
  add_inspect(app, inspect_flags);
  app.set_version_flag("--version", std::string("oarlock ") + oarlock::version());
  app.footer(
      "Examples:\n"
      "  oarlock train lenet --data fashion-mnist --epochs 5 --out lenet.onnx\n"
      "  oarlock bench lenet --seconds 2\n"
      "  oarlock train --help");
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::ostringstream text;
    const bool asked_for = app.exit(error, text, text) == 0;
    if (asked_for) {
      say(text.str());
    } else {
      remark({text.str()});
    }
    return asked_for;
  }
  if (app.get_subcommands().empty()) remark({app.help()});
  return !app.get_subcommands().empty();
}

}  // namespace oarlock::cli
