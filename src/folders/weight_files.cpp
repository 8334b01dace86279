#include "folders/weight_files.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "folders/atomic_folder.h"
#include "formats/safetensors.h"

namespace oarlock::folders {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRecordKey = "oarlock";

Config record_in(const Metadata& metadata) {
  if (!metadata.contains(kRecordKey)) return {};
  const std::string name = "the metadata of model.safetensors";
  return {parse_json(metadata.at(kRecordKey), name), name};
}

}  // namespace

Checkpoint map_weight_files(const fs::path& folder) {
  std::error_code absent;
  const bool has_safetensors = fs::exists(folder / kWeightsFile, absent) ||
                               fs::exists(folder / "model.safetensors.index.json", absent);
  for (const char* pickle : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (has_safetensors || !fs::exists(folder / pickle, absent)) continue;
    fail(
        "'{}' is a pickle, which only Python can read: load the model there and save it again, "
        "which writes {}",
        (folder / pickle).string(), kWeightsFile);
  }
  Checkpoint weights = read_checkpoint(folder);
  if (weights.layout) fail("its weights are a checkpoint of Oarlock, which --weights takes");
  return weights;
}

void add_weight_files(const fs::path& folder, std::vector<fs::path>& files) {
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename().string();
    if (name.ends_with(".safetensors") || name.ends_with(".safetensors.index.json")) {
      files.push_back(entry.path());
    }
  }
}

Metadata record_of(const Names& files, const Metadata& metadata) {
  // Transformers 4 refuses a file without the format's tag.
  return {{kRecordKey, json_text({{"files", files}, {"metadata", metadata}})}, {"format", "pt"}};
}

Metadata recorded_metadata(const Metadata& record) {
  const Config stored = record_in(record).part("metadata");
  Metadata entries;
  for (const auto& item : stored.json().items()) entries[item.key()] = stored.text(item.key());
  return entries;
}

Names files_written_to(const fs::path& folder, const char* weights) {
  try {
    return record_in(formats::read_safetensors(folder / weights).metadata).texts("files");
  } catch (const Error&) {
    return {};
  }
}

void expect_writable_folder(const fs::path& path, const char* weights) {
  // Saving would make a missing folder above it, but that is most often a typing mistake.
  const fs::path above = (path / "").parent_path().parent_path();
  if (std::error_code absent; !above.empty() && !fs::is_directory(above, absent)) {
    fail("cannot write '{}': there is no folder '{}'", path.string(), above.string());
  }
  const bool is_adapter = std::string_view(weights) == kAdapterFile;
  if (!files_written_to(path, is_adapter ? kWeightsFile : kAdapterFile).empty()) {
    fail("cannot write '{}': it holds {}. Name another folder", path.string(),
         is_adapter ? "a whole model, and this is an adapter"
                    : "an adapter, and this is a whole model");
  }
  AtomicFolder(path).expect_replaceable(files_written_to(path, weights));
}

}  // namespace oarlock::folders
