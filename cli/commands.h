#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/job.h"
#include "oarlock/language.h"
#include "oarlock/profiling.h"

/// The commands and their flags. Only arguments.cpp sees the parser, which is slow to compile.
namespace oarlock::cli {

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

struct TrainFlags {
  job::ModelOptions model;
  job::DataOptions data;
  job::TrainOptions training;
  AmpFlags amp;
  StrategyFlags strategy;
};

struct ApplyFlags {
  job::ModelOptions model;
  job::DataOptions data;
  bool json = false;
  std::string out;
};

struct GenerateFlags {
  job::ModelOptions model;
  language::GenerateOptions options;
  std::string prompt;
  std::string system;
  job::DataOptions data;
  std::string out;
  bool json = false;
};

/// What `bench` and `inspect` compile.
struct CompileFlags {
  job::ModelOptions model;
  std::optional<std::int64_t> length;
  std::string freeze;
  StrategyFlags strategy;
  AmpFlags amp;
};

struct BenchFlags {
  CompileFlags compile;
  profiling::BenchOptions options;
  bool json = false;
};

struct InspectFlags {
  CompileFlags compile;
  profiling::InspectOptions options;
  bool json = false;
  job::DataOptions data;
  std::int64_t sample = 1;
};

struct ExportFlags {
  job::ModelOptions model;
  std::string out;
  std::string dtype;
};

void train(const TrainFlags& flags);
void generate(const GenerateFlags& flags);
void eval(const ApplyFlags& flags);
void predict(const ApplyFlags& flags);
void export_model(const ExportFlags& flags);
void bench(const BenchFlags& flags);
void inspect(const InspectFlags& flags);

}  // namespace oarlock::cli
