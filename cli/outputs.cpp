#include "outputs.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <functional>

#include "console.h"
#include "figures.h"
#include "files.h"
#include "oarlock/error.h"
#include "oarlock/files.h"
#include "report.h"

namespace oarlock::cli {
namespace {

constexpr std::string_view kWeightsEnding = ".safetensors";
constexpr std::string_view kUnfinished = "Unfinished, after ";

bool succeeds(const std::function<void()>& write) {
  try {
    write();
    return true;
  } catch (const Error& error) {
    complain(error.what());
    return false;
  }
}

bool saves_weights(const Task& task, const Model& model, const std::string& path) {
  return succeeds([&] { save(model.network()->state_dict(), path, task.checkpoint_metadata()); });
}

/// Without its folders, which a report that is passed on must not show.
std::string last_name(const std::string& path) {
  std::error_code error;
  const std::filesystem::path whole = std::filesystem::absolute(path, error).lexically_normal();
  return (whole.has_filename() ? whole : whole.parent_path()).filename();
}

/// A run that can be resumed may stop many times, and each of its reports has all of the one
/// before.
std::string path_for_unfinished_report(const TrainFlags& flags) {
  constexpr std::size_t kHeadBytes = 4096;
  std::filesystem::path spare = flags.report;
  spare.replace_extension(".unfinished" + spare.extension().string());
  for (const std::string& path : {flags.report, spare.string()}) {
    const bool is_unfinished =
        beginning_of(path, kHeadBytes).find(kUnfinished) != std::string::npos;
    if (is_unfinished && !flags.checkpoint_dir.empty()) return path;
  }
  return path_for_unfinished(flags.report);
}

/// A new, empty file; or "" if none can be made.
std::string temporary_file() {
  std::error_code error;
  std::string path = std::filesystem::temp_directory_path(error) / "oarlock-XXXXXX";
  path += kWeightsEnding;
  const int descriptor = error ? -1 : mkstemps(path.data(), kWeightsEnding.size());
  return descriptor >= 0 && close(descriptor) == 0 ? path : "";
}

}  // namespace

bool write_model(const Task& task, const Model& model, const std::string& out) {
  if (out.ends_with(kWeightsEnding)) return saves_weights(task, model, out);
  return succeeds([&] { task.export_onnx(out); });
}

void rescue_weights(const Task& task, const Model& model, const std::string& out) {
  std::string path = path_for_unfinished(out + std::string(kWeightsEnding));
  if (!out.ends_with(".onnx") || !saves_weights(task, model, path)) {
    path = temporary_file();
    if (path.empty() || !saves_weights(task, model, path)) {
      unlink(path.c_str());
      return complain("the weights could not be saved in the temporary folder either");
    }
  }
  complain(fmt::format("the weights are in {}, for --weights", path));
}

void write_report(const TrainFlags& flags, const CompileReport& step, const Curves& curves,
                  const FitResult& result) {
  std::string summary =
      fmt::format("{} updates. Training: {}.", result.updates, describe(result.train));
  if (!result.eval.empty()) summary += fmt::format(" Evaluation: {}.", describe(result.eval));
  const std::string title =
      fmt::format("{} on {}", last_name(flags.model.name), last_name(flags.data.path));
  const std::string path = result.interrupted ? path_for_unfinished_report(flags) : flags.report;
  if (result.interrupted) summary.insert(0, kUnfinished);
  succeeds([&] { write_text(path, html_report(title, summary, curves, step)); });
  if (path != flags.report) remark({"the report so far is " + path});
}

}  // namespace oarlock::cli
