// The settings of a language model's folder, as one JSON object that holds all of its files, and
// those of a PEFT adapter.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error_context.h"
#include "folders/decoders/chat_settings.h"
#include "folders/decoders/family.h"
#include "folders/gguf/gguf.h"
#include "folders/peft_config.h"
#include "fuzz/target.h"
#include "oarlock/program.h"
#include "support/tiny_decoder.h"

namespace oarlock::fuzz {
namespace {

using folders::Json;

const TinyDecoder& tiny() {
  static const TinyDecoder folder;
  return folder;
}

std::string seed_of(const std::string& family, const std::string& changes) {
  Json files = {{"config.json", Json::parse(TinyDecoder(family).read("config.json"))}};
  files.merge_patch(Json::parse(changes));
  return files.dump();
}

Files decoder_seeds() {
  return {seed_of("llama", R"({"config.json": {"rope_scaling": {"rope_type": "llama3", "factor": 8,
          "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}},
        "generation_config.json": {"do_sample": true, "temperature": 0.6, "top_k": 20, "top_p": 0.9,
          "eos_token_id": [257, 258]}})"),
          seed_of("mistral", R"({"config.json": {"pad_token_id": -1, "hidden_act": "gelu"},
        "tokenizer_config.json": {"eos_token": {"content": "<|end|>"}, "model_max_length": 99,
          "added_tokens_decoder": {"269": {"content": "<|x|>", "special": true}},
          "chat_template": [{"name": "default", "template": "{{ messages[0].content }}"}]}})"),
          seed_of("qwen2", R"({"config.json": {"use_sliding_window": true, "sliding_window": 3,
          "max_window_layers": 1}, "special_tokens_map.json": {"bos_token": "<|begin|>"}})"),
          seed_of("qwen3", R"({"config.json": {"attention_bias": true, "rope_parameters": {
          "rope_type": "yarn", "rope_theta": 50, "factor": 4, "beta_fast": 32, "mscale": 1}},
        "tokenizer_config.json": {"chat_template": "{{ bos_token }}", "add_bos_token": false}})"),
          seed_of("gemma3_text", R"({"config.json": {"rope_local_base_freq": 20,
          "layer_types": ["sliding_attention", "full_attention"],
          "rope_scaling": {"rope_type": "linear", "factor": 8}}})"),
          seed_of("gpt2", R"({"config.json": {"scale_attn_by_inverse_layer_idx": true}})")};
}

void build_graph(const folders::Decoder& decoder) {
  const ProgramGuard guard(Program(), Program{});
  const Variable logits = decoder(data("ids", {1, 1}, int64));
  expect(logits.dim(2) == decoder.sizes().vocabulary, "a token has no logit");
}

void read_decoder(const std::string& path) {
  namespace decoders = folders::decoders;
  with_context(path, [&] {
    const folders::Config all(folders::parse_json(bytes_of(path), "it"), "it");
    // The tokenizer has a target of its own.
    folders::Files files = {{"tokenizer.json", tiny().read("tokenizer.json")}};
    for (const auto& file : all.json().items()) files.emplace(file.key(), file.value().dump());

    const decoders::Settings settings = decoders::read_decoder_settings(all.part("config.json"));
    const std::int64_t vocabulary = settings.sizes.vocabulary;
    // A real folder's weights must fit these sizes before any graph is built.
    const auto decoder = decoders::build_decoder(settings);
    if (settings.sizes.layers <= 8) build_graph(*decoder);
    decoders::read_sampling(files);
    const io::ChatFormat chat(decoders::read_chat_settings(files, vocabulary));
    const auto is_token = [&](std::int64_t id) { return id >= 0 && id < vocabulary; };
    expect(std::ranges::all_of(chat.settings().stop_ids, is_token), "a stop id is no token");
    succeeds([&] { chat.prompt({{"user", "Row"}}); });
    folders::Names notes;
    succeeds([&] {
      folders::gguf::architecture_keys(settings, folders::gguf::parse_type("f16"), notes);
    });
    if (vocabulary <= 1024)
      succeeds([&] { folders::gguf::vocabulary_keys(chat, vocabulary, notes); });
  });
}

Files adapter_seeds() {
  return {R"({"peft_type":"LORA","r":4,"lora_alpha":8,"lora_dropout":0.1,"use_rslora":true,)"
          R"("target_modules":["q_proj","mlp.up_proj"],"layers_to_transform":[1],)"
          R"("layers_pattern":"layers","bias":"none","use_dora":false,"task_type":"CAUSAL_LM"})",
          R"json({"target_modules":".*\\.(k|v)_proj","exclude_modules":["0.self_attn.k_proj"],)json"
          R"("rank_pattern":{"v_proj":2},"alpha_pattern":{"^model.layers.1.*":2.5}})",
          R"({"target_modules":"all-linear","modules_to_save":["lm_head","down_proj"],)"
          R"("init_lora_weights":"gaussian","loftq_config":{},"revision":null})"};
}

void read_adapter(const std::string& path) {
  static const folders::DecoderFolder base(tiny().path());
  const nn::Layer& network = *base.decoder();
  static const auto layers = nn::linear_layers(network, {{"ids", {1, 2}, int64}});
  const nn::AdapterSpec spec = with_context(path, [&] {
    return folders::adapter_in({folders::parse_json(bytes_of(path), "it"), "it"}, network, layers);
  });
  bool same = false;
  succeeds([&] {
    const folders::Config written(folders::config_of(spec, network), "it");
    const nn::AdapterSpec again = folders::adapter_in(written, network, layers);
    same = again.targets == spec.targets && again.whole == spec.whole;
  });
  expect(same, "an adapter's settings do not come back as they were written");
}

std::string mutate_settings(const std::string& file, Mutator& mutator) {
  return mutator.json(file);
}

}  // namespace

const Target kAdapter{"adapter", "adapter_config.json", read_adapter, adapter_seeds,
                      mutate_settings};
const Target kDecoder{"decoder", "decoder.json", read_decoder, decoder_seeds, mutate_settings};

}  // namespace oarlock::fuzz
