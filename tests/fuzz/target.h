#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "fuzz/mutator.h"

/// Each parser as libFuzzer and the property tests drive it.
namespace oarlock::fuzz {

struct Target {
  const char* name;
  const char* file_name;
  /// Reads the file, and uses what it holds.
  void (*read)(const std::string& path);
  Files (*seeds)();
  std::string (*mutate)(const std::string& file, Mutator& mutator);
};

extern const Target kAdapter;
extern const Target kChat;
extern const Target kChatArray;
extern const Target kConll;
extern const Target kCsv;
extern const Target kDecoder;
extern const Target kFolder;
extern const Target kIdx;
extern const Target kImage;
extern const Target kIr;
extern const Target kJsonLines;
extern const Target kNpy;
extern const Target kNpz;
extern const Target kOnnx;
extern const Target kSafetensors;
extern const Target kTemplate;
extern const Target kTokenizer;

const std::vector<const Target*>& all_targets();

/// Whether the target reads these bytes, or else refuses them. Any other outcome throws.
bool accepts(const Target& target, const std::string& bytes);

/// Whether `action` ends without a refusal, which is an Error but no InternalError. Its message
/// must contain `named`.
bool succeeds(const std::function<void()>& action, std::string_view named = "");
/// Throws what is no refusal.
void expect(bool holds, const std::string& property);

/// A path in a folder that lasts as long as the process.
std::string scratch_path(const std::string& name);
std::string write_scratch(const std::string& name, const std::string& bytes);
std::string bytes_of(const std::string& path);

// Files that need not be valid.
std::string gzipped(const std::string& bytes);
std::string npy(const std::string& type, const std::string& shape, std::size_t bytes,
                bool fortran = false);
/// An .npz with the arrays `x` and `label`.
std::string zipped(const std::string& inputs, const std::string& labels, bool deflate);
std::string safetensors(const std::string& header, const std::string& data);
/// A tokenizer.json with these entries, each followed by a comma, beside its model.
std::string tokenizer_with(const std::string& parts);

}  // namespace oarlock::fuzz
