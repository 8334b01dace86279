#include "report/training_report.h"

#include <filesystem>

#include "base/atomic_file.h"
#include "base/error.h"
#include "oarlock/files.h"
#include "report/figures.h"
#include "report/page.h"
#include "train/output_checks.h"

namespace oarlock::report {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kHeadBytes = 1 << 16;

/// A run that can be resumed may stop many times. Each of its reports has all that the one before
/// had, and so replaces it.
std::string path_for_unfinished_report(const std::string& path, bool resumable) {
  fs::path spare = path;
  spare.replace_extension(".unfinished" + spare.extension().string());
  for (const std::string& earlier : {path, spare.string()}) {
    if (resumable && is_unfinished_page(train::beginning_of(earlier, kHeadBytes))) return earlier;
  }
  return path_for_unfinished(path);
}

}  // namespace

std::string title_for(const std::string& model, const std::string& data) {
  return fmt::format("{} on {}", last_name(model), last_name(data));
}

void expect_report_path(const std::string& path) {
  train::expect_same_kind(path, "a report", {".html", ".htm"}, kDoctype);
  train::expect_writable(path);
}

std::string write_report(const std::string& path, const TrainingRun& run) {
  std::string file =
      run.result.interrupted ? path_for_unfinished_report(path, run.resumable) : path;
  write_text(file, page_of(run));
  return file;
}

}  // namespace oarlock::report
