#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

/// The commands and their flags. Only arguments.cpp sees the parser, which is slow to compile.
namespace oarlock::cli {

/// A wrong call, as opposed to a job that failed.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What is not given is the model's own choice.
struct OptimizerFlags {
  std::string name;
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
  std::optional<double> clip;
  std::string schedule = "constant";
  std::int64_t warmup = 0;
};

struct AmpFlags {
  std::string level;
  std::string dtype = "bfloat16";
};

struct StrategyFlags {
  std::vector<std::string> enable;
  std::vector<std::string> disable;
  bool recompute = false;
  std::optional<double> recompute_budget_mib;
};

/// What a command runs.
struct ModelFlags {
  std::string name;
  std::string weights;
  std::string layout;
  std::string loss;
  std::optional<std::int64_t> batch_size;
  int threads = 0;

  // For an ONNX file.
  std::string output;
  std::string pool;
  std::int64_t classes = 0;
  std::string tokenizer;
  std::optional<std::int64_t> max_length;
  bool update_statistics = false;
  std::vector<std::string> trainable;
};

struct DataFlags {
  std::string path;
  std::string label;
  std::vector<double> mean;
  std::vector<double> std;
  bool standardize = false;
  std::vector<std::string> columns;
};

struct TrainFlags {
  ModelFlags model;
  DataFlags data;
  std::string eval_data;
  std::optional<double> eval_split;
  OptimizerFlags optimizer;
  AmpFlags amp;
  StrategyFlags strategy;
  std::int64_t accumulate = 1;
  int replicas = 1;
  std::int64_t epochs = 1;
  bool no_shuffle = false;
  /// By default 0, or that of the run that is resumed.
  std::optional<std::int64_t> seed;
  std::optional<std::string> freeze;
  std::string checkpoint_dir;
  std::int64_t checkpoint_every = 0;
  bool resume = false;
  bool allow_new_data = false;
  std::string log;
  std::string report;
  std::string out;
};

struct ApplyFlags {
  ModelFlags model;
  DataFlags data;
  bool json = false;
  std::string out;
};

/// What `bench` and `inspect` compile.
struct CompileFlags {
  ModelFlags model;
  std::optional<std::int64_t> length;
  std::optional<std::string> freeze;
  StrategyFlags strategy;
  AmpFlags amp;
};

struct BenchFlags {
  CompileFlags compile;
  double seconds = 5;
  bool json = false;
  bool profile = false;
  std::string trace;
};

struct InspectFlags {
  CompileFlags compile;
  bool train = false;
  bool json = false;
  std::string dot;
};

void train(const TrainFlags& flags);
void eval(const ApplyFlags& flags);
void predict(const ApplyFlags& flags);
void bench(const BenchFlags& flags);
void inspect(const InspectFlags& flags);

}  // namespace oarlock::cli
