#include "folders/peft_chat.h"

#include <algorithm>

#include "base/error.h"
#include "folders/decoders/chat_settings.h"

namespace oarlock::folders {
namespace {

Files chat_files(const std::filesystem::path& path) {
  FolderFiles folder(path);
  decoders::keep_chat_files(folder);
  folder.config("config.json");
  return folder.kept();
}

bool has_other_tokens(const io::ChatSettings& trained, const io::ChatSettings& own) {
  const auto pad = trained.special_tokens.find("pad_token");
  for (std::int64_t id = 0;; ++id) {
    const auto token = trained.tokenizer.id_to_token(id);
    const auto usual = own.tokenizer.id_to_token(id);
    if (!token && !usual) return false;
    // Trainers often add a token for padding, which is never learnt.
    const bool is_new_pad = !usual && pad != trained.special_tokens.end() && token == pad->second;
    if (token != usual && !is_new_pad) return true;
  }
}

/// Null if there is none.
const char* difference(const io::ChatSettings& trained, const io::ChatSettings& own) {
  if (!trained.templates.empty() && trained.templates != own.templates) return "chat template";
  if (has_other_tokens(trained, own)) return "vocabulary";
  const auto is_known = [&](std::int64_t id) { return std::ranges::count(own.stop_ids, id) > 0; };
  return std::ranges::all_of(trained.stop_ids, is_known) ? nullptr : "stop token";
}

}  // namespace

void expect_same_chat(const std::filesystem::path& adapter, const std::filesystem::path& model) {
  const Files brought = chat_files(adapter);
  const Files own = chat_files(model);
  // Most often the files are absent or the same, and then no tokenizer is parsed.
  if (std::ranges::includes(own, brought)) return;
  Files trained = brought;
  for (const auto& file : own) {
    // The model's template files would hide a template in the adapter's tokenizer_config.json.
    if (!file.first.ends_with(".jinja") || !brought.contains("tokenizer_config.json"))
      trained.insert(file);
  }
  const char* other = difference(decoders::read_chat_settings(trained, kLargestSize),
                                 decoders::read_chat_settings(own, kLargestSize));
  if (other == nullptr) return;
  fail(
      "it has another {} than the model, and may have been trained with that one. To use it, put "
      "the adapter's tokenizer files, template and generation_config.json into a copy of the "
      "model's folder; to use the model's, take them out of the adapter's folder",
      other);
}

}  // namespace oarlock::folders
