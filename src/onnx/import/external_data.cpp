#include "onnx/import/external_data.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace oarlock::onnx {
namespace {

namespace fs = std::filesystem;

std::size_t byte_count(const std::string& text, const char* what, std::size_t fallback) {
  if (text.empty()) return fallback;
  std::size_t count = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, count);
  if (result.ec != std::errc() || result.ptr != end) fail("its data's {} is '{}'", what, text);
  return count;
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

fs::path real_path(const fs::path& path) {
  std::error_code problem;
  fs::path real = fs::canonical(path, problem);
  if (problem) fail("cannot read '{}': {}", path.string(), problem.message());
  return real;
}

}  // namespace

fs::path ExternalData::confined(const std::string& location) const {
  if (model_.empty()) {
    fail("its data lies in the file '{}', so the model must be loaded by its path", location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || location.find('\0') != std::string::npos)
    fail("its data has no location");
  if (relative.is_absolute() || *relative.begin() == "..") {
    fail("its data '{}' lies outside the model's folder", location);
  }
  const fs::path folder = real_path(fs::absolute(model_).parent_path());
  fs::path file = real_path(folder / relative);
  // In Hugging Face's cache, the model and its data are both links into one other folder.
  if (!lies_in(file, folder) && file.parent_path() != real_path(model_).parent_path()) {
    fail("its data '{}' is a link that leads outside the model's folder", location);
  }
  return file;
}

std::vector<fs::path> ExternalData::paths() const {
  if (model_.empty()) return {};
  std::vector<fs::path> all = {model_};
  for (const auto& [location, file] : files_) all.push_back(model_.parent_path() / location);
  return all;
}

std::string_view ExternalData::bytes(std::map<std::string, std::string> entries, std::size_t size) {
  const std::string& location = entries["location"];
  if (!files_.contains(location)) files_[location] = formats::map_file(confined(location));
  const formats::MappedFile& file = files_[location];
  const std::size_t offset = byte_count(entries["offset"], "offset", 0);
  const std::size_t length = byte_count(entries["length"], "length", size);
  if (length != size) fail("its shape needs {} bytes, but its data has {}", size, length);
  if (offset > file.size || size > file.size - offset) {
    fail("its data ends beyond the {} bytes of '{}', which may be cut short", file.size, location);
  }
  return {file.data.get() + offset, size};
}

}  // namespace oarlock::onnx
