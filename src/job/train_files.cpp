#include "job/train_files.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/ints.h"
#include "fine_tune/state.h"
#include "formats/described_network.h"
#include "job/options.h"
#include "oarlock/files.h"
#include "report/training_report.h"
#include "train/output_checks.h"

namespace oarlock::job {
namespace {

using fine_tune::Tuner;

constexpr std::string_view kWeightsEnding = ".safetensors";

/// Every source is written in these two formats. Any other is a source's own.
bool has_common_format(const std::string& out) {
  return out.ends_with(".onnx") || out.ends_with(kWeightsEnding);
}

/// `--weights` may name a folder or an index, which stand for the files of weights there.
std::vector<std::string> weight_files(const std::filesystem::path& weights) {
  namespace fs = std::filesystem;
  std::vector<std::string> files;
  std::error_code no_folder;
  const fs::path folder =
      weights.extension() == ".json" ? fs::absolute(weights).parent_path() : weights;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, no_folder)) {
    const std::string path = entry.path();
    if (path.ends_with(".safetensors") || path.ends_with(".index.json")) files.push_back(path);
  }
  return files;
}

/// One whole file of weights may be tuned in place, but not one shard of several.
void expect_no_shard_at(const std::filesystem::path& out, const std::string& weights) {
  for (const std::filesystem::path index : weight_files(weights)) {
    if (index.extension() != ".json") continue;
    const std::string text = train::beginning_of(index, std::filesystem::file_size(index));
    if (text.find('"' + out.filename().string() + '"') == std::string::npos) continue;
    train::expect_apart(out, {index.parent_path() / out.filename()});
  }
}

/// Weights alone must not replace all that another run needs to resume.
void expect_no_checkpoint_at(const std::filesystem::path& out) {
  std::error_code absent;
  if (out.filename() != "last.safetensors" || !std::filesystem::is_regular_file(out, absent) ||
      !read_checkpoint(out).tensors.contains("@run.epoch")) {
    return;
  }
  throw UsageError(fmt::format(
      "writing {} would replace the checkpoint of a run: name another file", out.string()));
}

/// A folder is replaced as a whole, so it can hold no other output.
void expect_outside(const std::string& folder, const std::string& path) {
  namespace fs = std::filesystem;
  if (path.empty()) return;
  std::error_code unknown;
  const auto whole = [&](const std::string& name) {
    return (fs::weakly_canonical(fs::absolute(name), unknown) / "").string();
  };
  if (whole(path).starts_with(whole(folder)) && !unknown) {
    throw UsageError(
        fmt::format("{} lies in {}, which --out replaces: put it elsewhere", path, folder));
  }
}

/// A new, empty file; or "" if none can be made.
std::string temporary_file() {
  std::error_code error;
  std::string path = std::filesystem::temp_directory_path(error) / "oarlock-XXXXXX";
  path += kWeightsEnding;
  const int descriptor = error ? -1 : mkstemps(path.data(), kWeightsEnding.size());
  return descriptor >= 0 && close(descriptor) == 0 ? path : "";
}

bool saves(const Tuner& tuner, const std::string& path, Problems& problems) {
  try {
    tuner.save(path);
    return true;
  } catch (const Error& error) {
    problems.emplace_back(error.what());
    return false;
  }
}

/// Returns the file, or "".
std::string rescue_weights(const Tuner& tuner, const std::string& out, Problems& problems) {
  std::string path = path_for_unfinished(out + std::string(kWeightsEnding));
  if (!out.ends_with(".onnx") || !saves(tuner, path, problems)) {
    path = temporary_file();
    if (path.empty() || !saves(tuner, path, problems)) {
      unlink(path.c_str());
      problems.emplace_back("the weights could not be saved in the temporary folder either");
      return "";
    }
  }
  problems.push_back(fmt::format("the weights are in {}, for --weights", path));
  return path;
}

}  // namespace

std::string checkpoint_file(const TrainOptions& options) {
  return options.checkpoint_dir.empty() ? "" : options.checkpoint_dir + "/last.safetensors";
}

void check_outputs(const ModelOptions& model, const DataOptions& data,
                   const TrainOptions& options) {
  if (options.out.ends_with(".gguf"))
    throw UsageError("train writes no GGUF: give --out a folder, and then use `export`");
  // A model or its weights may be tuned in place.
  std::vector<std::string> used = {data.path, options.eval_data, model.tokenizer,
                                   checkpoint_file(options)};
  if (!model.tokenizer.empty()) used.push_back(model.tokenizer + "/tokenizer.json");
  train::expect_apart(options.out, used);
  const std::string model_file = is_ready_network(model.name) ? "" : model.name;
  used.insert(used.end(), {options.out, model_file, model.weights});
  for (const std::string& file : weight_files(model.weights)) used.push_back(file);
  train::expect_apart(options.log, used);
  used.push_back(options.log);
  train::expect_apart(options.report, used);
  expect_no_shard_at(options.out, model.weights);
  expect_no_checkpoint_at(options.out);
  report::expect_report_path(options.report);
  if (has_common_format(options.out)) train::expect_room(options.out);
  train::expect_writable(options.log);
}

void check_outputs(const Tuner& tuner, const TrainOptions& options) {
  if (!options.out.empty() && is_first_rank())
    fine_tune::TunerState::of(tuner).expect_writable(options.out);
  if (!options.out.empty() && !has_common_format(options.out)) {
    for (const std::string& other : {options.log, options.report, options.checkpoint_dir}) {
      expect_outside(options.out, other);
    }
  }
  for (const std::string& output :
       {options.out, options.log, options.report, checkpoint_file(options)}) {
    train::expect_apart(output, parts_of(tuner));
  }
}

void expect_room_for_weights(const nn::Layer& network, const std::string& out) {
  if (!has_common_format(out)) return;
  std::int64_t count = 0;
  for (const auto& entry :
       out.ends_with(".onnx") ? network.named_parameters() : formats::saved_state(network))
    count += element_count(entry.second.shape());
  train::expect_room(out, count * std::int64_t{sizeof(float)});
}

TrainResult keep_weights(const Tuner& tuner, const TrainOptions& options, const FitResult& fitted,
                         bool checkpointed, Problems& problems) {
  TrainResult result{fitted};
  if (!is_first_rank()) return result;
  const bool stopped = fitted.interrupted;
  const bool has_folder = !options.checkpoint_dir.empty();
  // An unfinished run writes a model only if it has no checkpoint, and never over another.
  const bool to_out = !options.out.empty() && !(stopped && has_folder);
  const std::string out = stopped ? path_for_unfinished(options.out) : options.out;
  std::string whereabouts;
  if (to_out && saves(tuner, out, problems)) {
    result.saved = out;
    whereabouts = "; the weights so far are in " + out;
  } else if (!to_out && checkpointed) {
    result.saved = checkpoint_file(options);
    whereabouts = "; --resume goes on from the checkpoint";
  } else if (to_out || has_folder) {
    result.saved = rescue_weights(tuner, options.out, problems);
  } else {
    whereabouts = "; without --checkpoint-dir or --out, nothing was saved";
  }
  if (stopped) {
    result.interruption = fmt::format("stopped after {} updates{}", fitted.updates, whereabouts);
  }
  return result;
}

}  // namespace oarlock::job
