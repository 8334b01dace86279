#pragma once

#include <memory>

#include "folders/config.h"
#include "folders/decoders/decoder.h"
#include "folders/decoders/settings.h"

/// A family of decoders reads its config into `Settings`, and builds layers from those. To add one,
/// write its file in this folder, declare it here, and list it in registry.cpp.
namespace oarlock::folders::decoders {

/// Where a family's class in Transformers keeps its parts. The head is always `kHeadName`.
struct WeightNames {
  /// In front of every weight but the head's. A checkpoint of the base model lacks it.
  const char* prefix;
  const char* embedding;
};

inline constexpr const char* kHeadName = "lm_head.weight";

struct Family {
  const char* model_type;
  const char* class_name;
  Settings (*read)(const Config& config);
  std::shared_ptr<Decoder> (*build)(const Settings& settings);
  WeightNames names = {"model.", "model.embed_tokens.weight"};
};

/// Null if no family of this `model_type` is built.
const Family* find_family(const std::string& model_type);
/// By the config's `model_type`. Refuses a family or a setting that is not built.
Settings read_decoder_settings(const Config& config);
/// Its parameters have no values yet.
std::shared_ptr<Decoder> build_decoder(const Settings& settings);

Settings read_llama(const Config& config);
Settings read_mistral(const Config& config);
Settings read_qwen2(const Config& config);
Settings read_qwen3(const Config& config);
Settings read_gemma3(const Config& config);
Settings read_gpt2(const Config& config);

/// Also for Mistral and Qwen, which differ only in their settings.
std::shared_ptr<Decoder> build_llama(const Settings& settings);
std::shared_ptr<Decoder> build_gemma3(const Settings& settings);
std::shared_ptr<Decoder> build_gpt2(const Settings& settings);

}  // namespace oarlock::folders::decoders
