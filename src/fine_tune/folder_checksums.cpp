#include "fine_tune/folder_checksums.h"

#include <nlohmann/json.hpp>

#include "data/checksum.h"
#include "folders/folder_files.h"

namespace oarlock::fine_tune {
namespace {

std::string checksum_of(const std::string& text) {
  return std::to_string(io::Checksum().add_bytes(std::as_bytes(std::span(text))).value());
}

}  // namespace

Metadata folder_checksums(const std::string& folder) {
  folders::FolderFiles files(folder);
  folders::Json config = files.config("config.json").json();
  for (const char* idle :
       {"_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache"})
    config.erase(idle);
  return {{"config.json", checksum_of(config.dump())},
          {"tokenizer.json", checksum_of(files.text("tokenizer.json"))}};
}

std::string changed_file(const Metadata& saved, const Metadata& own) {
  for (const auto& [name, checksum] : own) {
    if (saved.contains(name) && saved.at(name) != checksum) return name;
  }
  return "";
}

}  // namespace oarlock::fine_tune
