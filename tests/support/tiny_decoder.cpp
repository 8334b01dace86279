#include "support/tiny_decoder.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "data/text/byte_level.h"
#include "folders/decoders/family.h"
#include "formats/safetensors.h"

namespace oarlock {
namespace {

using Json = nlohmann::json;

Json config_of(const std::string& family) {
  Json config = Json::parse(R"({
    "vocab_size": 272, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256,
    "bos_token_id": 256, "eos_token_id": 257})");
  config["model_type"] = family;
  config.update(Json::parse(R"({
    "llama": {"tie_word_embeddings": true},
    "mistral": {"sliding_window": 5},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "gemma3_text": {"head_dim": 16, "query_pre_attn_scalar": 12, "sliding_window": 5,
                    "sliding_window_pattern": 2},
    "gpt2": {"n_inner": 64, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}})")
                    .at(family));
  return config;
}

/// In UTF-8. No character of this alphabet takes more than two bytes.
std::string spelling_of(int byte) {
  const char32_t c = io::tokenization::kByteCharacters[byte];
  if (c < 0x80) return {static_cast<char>(c)};
  return {static_cast<char>(0xC0U | c >> 6U), static_cast<char>(0x80U | (c & 0x3FU))};
}

Json tokenizer() {
  Json file = Json::parse(R"({
    "version": "1.0", "added_tokens": [],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
    "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
    "model": {"type": "BPE", "vocab": {}, "merges": [
      ["Ġ", "t"], ["h", "e"], ["Ġt", "he"], ["e", "r"], ["i", "n"], ["o", "w"], ["r", "ow"],
      ["Ġ", "a"], ["a", "n"], ["s", "t"]]}})");
  Json& vocabulary = file["model"]["vocab"];
  std::int64_t id = 0;
  for (int byte = 0; byte < 256; ++byte) vocabulary[spelling_of(byte)] = id++;
  for (const char* token : {"<|begin|>", "<|end|>", "<|turn|>"}) {
    file["added_tokens"].push_back({{"id", id},
                                    {"content", token},
                                    {"single_word", false},
                                    {"lstrip", false},
                                    {"rstrip", false},
                                    {"normalized", false},
                                    {"special", true}});
    vocabulary[token] = id++;
  }
  for (const Json& pair : file["model"]["merges"]) {
    vocabulary[pair[0].get<std::string>() + pair[1].get<std::string>()] = id++;
  }
  return file;
}

constexpr const char* kTemplate =
    "{% for message in messages %}"
    "{{ '<|turn|>' + message['role'] + '\\n' + message['content'] + '<|end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|turn|>assistant\\n' }}{% endif %}";

Tensor waves(const Ints& shape, const std::string& name, double centre) {
  const Tensor tensor(shape);
  double phase = 0;
  for (std::size_t i = 0; i < name.size(); ++i) phase += static_cast<double>(name[i] * (i + 1));
  double index = 0;
  for (float& value : tensor.span<float>()) {
    value = static_cast<float>(centre + 0.3 * std::sin(phase + 0.7 * index * index));
    ++index;
  }
  return tensor;
}

}  // namespace

const std::vector<std::string>& TinyDecoder::families() {
  static const std::vector<std::string> names = {"llama", "mistral",     "qwen2",
                                                 "qwen3", "gemma3_text", "gpt2"};
  return names;
}

TinyDecoder::TinyDecoder(const std::string& family, const std::string& changes, DType dtype) {
  Json config = config_of(family);
  config.merge_patch(Json::parse(changes));
  const auto settings = folders::decoders::read_decoder_settings({config, "config.json"});
  config["architectures"] = {settings.class_name};
  write("config.json", config.dump());
  write("tokenizer.json", tokenizer().dump());
  write("tokenizer_config.json", R"({"tokenizer_class": "PreTrainedTokenizerFast",
                                     "bos_token": "<|begin|>", "eos_token": "<|end|>"})");
  write("chat_template.jinja", kTemplate);

  StateDict weights;
  const auto decoder = folders::decoders::build_decoder(settings);
  for (const auto& [name, weight] : decoder->named_parameters()) {
    // Gemma adds one to the weights of its norms.
    const bool is_scale =
        weight.shape().size() == 1 && name.ends_with(".weight") && family != "gemma3_text";
    weights[name] = waves(weight.shape(), name, is_scale ? 1 : 0).converted(dtype);
  }
  set_tensors(weights);
}

void TinyDecoder::change(const std::string& name, const std::string& changes) const {
  Json json = std::filesystem::exists(file(name)) ? Json::parse(read(name)) : Json::object();
  json.merge_patch(Json::parse(changes));
  write(name, json.dump());
}

StateDict TinyDecoder::tensors() const {
  return formats::read_safetensors(file("model.safetensors")).tensors;
}

void TinyDecoder::set_tensors(const StateDict& tensors) const {
  formats::write_safetensors({tensors, {{"format", "pt"}}}, file("model.safetensors"));
}

}  // namespace oarlock
