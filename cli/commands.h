#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "oarlock/build_strategy.h"

/// The commands and their flags. Only main.cpp sees the parser, which is slow to compile.
namespace oarlock::cli {

/// A wrong call, as opposed to a job that failed.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What is not given is the ready network's own choice.
struct OptimizerFlags {
  std::string name;
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
  std::optional<double> clip;
  std::string schedule = "constant";
  std::int64_t warmup = 0;
};

struct DataFlags {
  std::string train;
  std::string eval;
  std::optional<double> eval_split;
  std::vector<double> mean;
  std::vector<double> std;
};

struct TrainFlags {
  std::string model;
  DataFlags data;
  OptimizerFlags optimizer;
  std::optional<std::int64_t> batch_size;
  std::int64_t epochs = 1;
  bool no_shuffle = false;
  std::int64_t seed = 0;
  std::optional<std::string> freeze;
  int threads = 0;
  std::string log;
};

/// What `bench` and `inspect` compile.
struct CompileFlags {
  std::string model;
  std::optional<std::int64_t> batch_size;
  std::vector<std::string> enable;
  std::vector<std::string> disable;
  std::optional<double> recompute_budget_mib;
  int threads = 0;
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
void bench(const BenchFlags& flags);
void inspect(const InspectFlags& flags);

}  // namespace oarlock::cli
