#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <iostream>

#include "commands.h"
#include "oarlock/error.h"
#include "oarlock/models.h"

namespace oarlock::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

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

void add_model(CLI::App& command, std::string& model) {
  std::vector<std::string> names;
  for (const models::Workload& workload : models::workloads()) names.push_back(workload.name);
  command.add_option("MODEL", model, "A ready network")->required()->check(CLI::IsMember(names));
}

void add_threads(CLI::App& command, int& threads) {
  command.add_option("--threads", threads, "Default: the usable cores, or OMP_NUM_THREADS")
      ->check(number("between 1 and 1024", [](double x) { return x >= 1 && x <= 1024; }));
}

void add_batch_size(CLI::App& command, std::optional<std::int64_t>& batch_size) {
  command.add_option("--batch-size", batch_size, "Default: the network's own")->check(positive());
}

void add_weights(CLI::App& command, ModelFlags& flags) {
  add_model(command, flags.name);
  auto* weights =
      command.add_option("--weights", flags.weights, "A safetensors file")->type_name("FILE");
  command.add_option("--layout", flags.layout, "That of weights which Oarlock did not write")
      ->check(CLI::IsMember({"paddle", "torch"}))
      ->needs(weights);
  add_batch_size(command, flags.batch_size);
  add_threads(command, flags.threads);
}

void add_labels(CLI::App& command, ModelFlags& model, DataFlags& data) {
  command.add_option("--loss", model.loss, "Default: that of the weights, or else cross_entropy")
      ->check(CLI::IsMember({"cross_entropy", "mse", "bce"}));
  command.add_option("--label", data.label, "The column or array that holds the labels");
}

void add_amp(CLI::App& command, AmpFlags& flags) {
  auto* level = command.add_option("--amp", flags.level, "Mixed precision")
                    ->check(CLI::IsMember({"O1", "O2"}));
  command.add_option("--amp-dtype", flags.dtype, "Default: bfloat16")
      ->check(CLI::IsMember({"bfloat16", "float16"}))
      ->needs(level);
}

void add_saving(CLI::App& command, TrainFlags& flags) {
  auto* folder = command
                     .add_option("--checkpoint-dir", flags.checkpoint_dir,
                                 "Keep a checkpoint here, after each epoch")
                     ->type_name("DIR");
  command.add_option("--checkpoint-every", flags.checkpoint_every, "And after this many updates")
      ->check(positive())
      ->needs(folder);
  command.add_flag("--resume", flags.resume, "Go on from the checkpoint, if there is one")
      ->needs(folder);
  command.add_option("--log", flags.log, "Write a JSON line for each update and evaluation")
      ->type_name("FILE");
  command.add_option("--report", flags.report, "Write an HTML page of the run")->type_name("FILE");
  command.add_option("--out", flags.out, "Write the trained weights")
      ->type_name("FILE.safetensors");
}

void add_data(CLI::App& command, DataFlags& flags) {
  command
      .add_option("--data", flags.path,
                  "A folder of IDX files or images, an .npz, a table, or text")
      ->required();
  command.add_option("--mean", flags.mean, "Taken off pixels in [0, 1]: X, or X,Y,Z by channel")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(number("a number", [](double) { return true; }));
  command.add_option("--std", flags.std, "Then divides the pixels")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(positive());
}

void add_optimizer(CLI::App& command, OptimizerFlags& flags) {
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

void add_compile(CLI::App& command, CompileFlags& flags) {
  add_model(command, flags.model);
  add_batch_size(command, flags.batch_size);
  add_threads(command, flags.threads);
  add_amp(command, flags.amp);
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
  command
      .add_option("--recompute-budget", flags.recompute_budget_mib,
                  "Recompute activations until the arena fits; 0 asks for the least")
      ->type_name("MIB")
      ->check(number("a size in MiB", [](double x) { return x >= 0 && x < 1e12; }));
}

void add_train(CLI::App& app, TrainFlags& flags) {
  CLI::App& command = *app.add_subcommand("train", "Train a network on a data set");
  add_weights(command, flags.model);
  add_data(command, flags.data);
  add_labels(command, flags.model, flags.data);
  auto* eval =
      command.add_option("--eval-data", flags.eval_data, "Default: the folder's test split");
  command.add_option("--eval-split", flags.eval_split, "Hold out this share of --data to evaluate")
      ->check(number("between 0 and 1", [](double x) { return x > 0 && x < 1; }))
      ->excludes(eval);
  add_optimizer(command, flags.optimizer);
  add_amp(command, flags.amp);
  command.add_option("--accumulate", flags.accumulate, "Batches for each update")
      ->check(positive());
  command.add_option("--epochs", flags.epochs, "Default: 1")->check(positive());
  command.add_flag("--no-shuffle", flags.no_shuffle, "Keep the samples in their order");
  command.add_option("--seed", flags.seed, "For weights, dropout and shuffling. Default: 0")
      ->check(not_negative());
  command.add_option("--freeze", flags.freeze, "Keep what has a name that this matches whole")
      ->type_name("REGEX");
  add_saving(command, flags);
  command.footer(
      "Example:\n  oarlock train lenet --data fashion-mnist --epochs 5 --out lenet.safetensors");
  command.callback([&flags] { train(flags); });
}

void add_eval(CLI::App& app, ApplyFlags& flags) {
  CLI::App& command = *app.add_subcommand("eval", "Measure the loss and accuracy on a data set");
  add_weights(command, flags.model);
  add_data(command, flags.data);
  add_labels(command, flags.model, flags.data);
  command.add_flag("--json", flags.json, "Print one line of JSON");
  command.footer("Example:\n  oarlock eval lenet --weights lenet.safetensors --data fashion-mnist");
  command.callback([&flags] { eval(flags); });
}

void add_predict(CLI::App& app, ApplyFlags& flags) {
  CLI::App& command = *app.add_subcommand("predict", "Write a network's outputs for a data set");
  add_weights(command, flags.model);
  add_data(command, flags.data);
  command.add_option("--out", flags.out, "An .npz or .csv file")->required()->type_name("FILE");
  command.footer(
      "Example:\n  oarlock predict mlp --weights mlp.safetensors --data new.csv --out guesses.csv");
  command.callback([&flags] { predict(flags); });
}

void add_bench(CLI::App& app, BenchFlags& flags) {
  CLI::App& command = *app.add_subcommand("bench", "Time training steps on random batches");
  add_compile(command, flags.compile);
  command.add_option("--seconds", flags.seconds, "Default: 5, and at least five steps")
      ->check(not_negative());
  command.add_flag("--profile", flags.profile, "Also give each kernel's time and GFLOP/s");
  command.add_option("--trace", flags.trace, "Write one step as a Chrome trace")->type_name("FILE");
  command.add_flag("--json", flags.json, "Print one line of JSON");
  command.footer("Example:\n  oarlock bench resnet18 --threads 2 --disable fuse_resunit --profile");
  command.callback([&flags] { bench(flags); });
}

void add_inspect(CLI::App& app, InspectFlags& flags) {
  CLI::App& command = *app.add_subcommand("inspect", "Show what the compiler makes of a network");
  add_compile(command, flags.compile);
  command.add_flag("--train", flags.train, "The training step, instead of prediction");
  command.add_option("--dot", flags.dot, "Write the optimised graph for Graphviz")
      ->type_name("FILE");
  command.add_flag("--json", flags.json, "Print one line of JSON");
  command.footer("Example:\n  oarlock inspect gpt --train --recompute-budget 64 --dot gpt.dot");
  command.callback([&flags] { inspect(flags); });
}

int run(int argc, char** argv) {
  CLI::App app("Oarlock compiles and runs training steps on the CPU.", "oarlock");
  TrainFlags train_flags;
  ApplyFlags apply_flags;
  BenchFlags bench_flags;
  InspectFlags inspect_flags;
  add_train(app, train_flags);
  add_eval(app, apply_flags);
  add_predict(app, apply_flags);
  add_bench(app, bench_flags);
  add_inspect(app, inspect_flags);
  app.set_version_flag("--version", "oarlock " OARLOCK_VERSION);
  app.footer("Example:\n  oarlock bench lenet --seconds 2");
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongCall;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kWrongCall;
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout)) throw Error("cannot write the results");
  return 0;
}

int report(const char* problem, int status) {
  std::cerr << "oarlock: " << problem << '\n';
  return status;
}

}  // namespace
}  // namespace oarlock::cli

int main(int argc, char** argv) {
  namespace cli = oarlock::cli;
  try {
    return cli::run(argc, argv);
  } catch (const cli::UsageError& error) {
    return cli::report(error.what(), cli::kWrongCall);
  } catch (const std::bad_alloc&) {
    return cli::report("out of memory", cli::kFailure);
  } catch (const std::exception& error) {
    return cli::report(error.what(), cli::kFailure);
  }
}
