#include "report/training_report.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "base/atomic_file.h"
#include "base/error.h"
#include "oarlock/files.h"
#include "report/figures.h"
#include "report/page.h"

namespace oarlock::report {
namespace {

namespace fs = std::filesystem;

/// Empty unless it is an ordinary file, since reading would consume a pipe.
std::string head_of(const std::string& path) {
  constexpr std::size_t kHeadBytes = 1 << 16;
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return "";
  std::string text(kHeadBytes, '\0');
  text.resize(std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)).gcount());
  return text;
}

void expect_writable_device(const std::string& path) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  const int reason = descriptor >= 0 && write(descriptor, "", 0) == 0 ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
  if (reason != 0) fail("cannot write '{}': {}", path, std::generic_category().message(reason));
}

/// A run that can be resumed may stop many times. Each of its reports has all that the one before
/// had, and so replaces it.
std::string path_for_unfinished_report(const std::string& path, bool resumable) {
  fs::path spare = path;
  spare.replace_extension(".unfinished" + spare.extension().string());
  for (const std::string& earlier : {path, spare.string()}) {
    if (resumable && is_unfinished_page(head_of(earlier))) return earlier;
  }
  return path_for_unfinished(path);
}

}  // namespace

std::string title_for(const std::string& model, const std::string& data) {
  return fmt::format("{} on {}", last_name(model), last_name(data));
}

CompileReport plan_whole_batch(const Model& model, PrepareOptions prepared, const io::Dataset& data,
                               std::int64_t batch_size) {
  std::vector<InputSpec> specs;
  for (const Tensor& field : data.batch(io::permutation(batch_size, 0))) {
    specs.push_back({"", Shape(field.shape().begin(), field.shape().end()), field.dtype()});
  }
  const Model fixed(model.network(), {specs.begin(), specs.end() - 1}, {specs.back()});
  prepared.replicas = 1;
  fixed.prepare(prepared);
  return fixed.summary().train.value();
}

void expect_report_path(const std::string& path) {
  std::error_code absent;
  // Opening and closing a pipe would tell its reader that the text has ended.
  if (fs::is_fifo(path, absent)) return;
  if (fs::is_other(path, absent)) return expect_writable_device(path);
  const std::string head = head_of(path);
  if (!head.empty() && !is_page(head) && !path.ends_with(".html") && !path.ends_with(".htm"))
    fail("writing {} would replace a file that is not a report: name another", path);
  expect_writable(path, 1);
}

std::string write_report(const std::string& path, const TrainingRun& run) {
  std::string file =
      run.result.interrupted ? path_for_unfinished_report(path, run.resumable) : path;
  write_text(file, page_of(run));
  return file;
}

}  // namespace oarlock::report
