// `./dev parity` runs these files in llama.cpp. Here they are only read back.

#include <gmock/gmock.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/host_tensors.h"
#include "base/ints.h"
#include "folders/config.h"
#include "folders/decoder_folder.h"
#include "support/checks.h"
#include "support/tiny_decoder.h"

namespace oarlock::folders {
namespace {

using checks::refused;
using checks::same_bits;

/// The GGUF file of a folder, parsed as the format's specification says.
class Exported {
 public:
  explicit Exported(const TinyDecoder& files, const std::string& dtype = "") {
    const DecoderFolder folder(files.path());
    notes = folder.save_gguf(folder.load(), files.file("model.gguf"), dtype);
    bytes_ = files.read("model.gguf");
    EXPECT_EQ(bytes_.substr(0, 8), std::string("GGUF\3\0\0\0", 8));
    const auto tensor_count = take<std::uint64_t>();
    for (auto left = take<std::uint64_t>(); left > 0; --left) {
      const std::string key = take_value(8);
      keys[key] = take_value(take<std::uint32_t>());
    }
    for (std::uint64_t i = 0; i < tensor_count; ++i) {
      Entry& entry = tensors[take_value(8)];
      for (auto left = take<std::uint32_t>(); left > 0; --left) {
        entry.shape.insert(entry.shape.begin(), take<std::int64_t>());
      }
      entry.type = take<std::uint32_t>();
      entry.offset = take<std::uint64_t>();
    }
    at_ = (at_ + 31) / 32 * 32;
  }

  /// The start of a tensor's bytes, in this dtype. By default it has the tensor's shape.
  Tensor values(const std::string& name, DType dtype = float32, const Ints& shape = {}) const {
    const Entry& entry = tensors.at(name);
    const Tensor result(shape.empty() ? entry.shape : shape, dtype);
    bytes_.copy(static_cast<char*>(result.data()), result.bytes(), at_ + entry.offset);
    return result;
  }

  struct Entry {
    Ints shape;
    std::uint32_t type = 0;
    std::uint64_t offset = 0;
  };
  Names notes;
  Json keys;
  std::map<std::string, Entry> tensors;

 private:
  template <class T>
  T take() {
    T value{};
    at_ += bytes_.copy(reinterpret_cast<char*>(&value), sizeof value, at_);
    return value;
  }

  Json take_value(std::uint32_t type) {
    if (type == 4 || type == 5) return take<std::int32_t>();
    if (type == 6) return take<float>();
    if (type == 7) return take<bool>();
    if (type == 8) {
      const auto size = take<std::uint64_t>();
      return bytes_.substr(std::exchange(at_, at_ + size), size);
    }
    Json items = Json::array();
    const auto item_type = take<std::uint32_t>();
    for (auto left = take<std::uint64_t>(); left > 0; --left)
      items.push_back(take_value(item_type));
    return items;
  }

  std::string bytes_;
  std::size_t at_ = 8;
};

TEST(Gguf, HasEachFamilysWeights) {
  for (const std::string& family : TinyDecoder::families()) {
    const TinyDecoder files(family);
    const Exported file(files);
    const std::string architecture = file.keys["general.architecture"];
    EXPECT_EQ(file.keys[architecture + ".block_count"], 2);
    // llama.cpp's Llama has no window.
    EXPECT_EQ(file.keys[architecture + ".context_length"], family == "mistral" ? 5 : 256);
    EXPECT_EQ(file.notes.size(), family == "mistral" ? 1 : 0);
    EXPECT_EQ(file.tensors.size(), files.tensors().size()) << family;
    EXPECT_EQ(file.tensors.at("blk.1.ffn_up.weight").shape, (Ints{64, 32}));
  }
}

TEST(Gguf, InterleavesTheHalvesOfEachQueryAndKeyHeadOfLlamaAlone) {
  const auto rows_of = [](const char* family, const std::string& which) {
    const TinyDecoder files(family);
    const Tensor own = files.tensors().at("model.layers.0.self_attn." + which + "_proj.weight");
    const Tensor stored = Exported(files).values("blk.0.attn_" + which + ".weight");
    Ints rows;
    for (std::int64_t row = 0; row < 16; ++row) {
      for (std::int64_t from = 0; from < 16; ++from) {
        if (stored.at(row * 32 + 5) == own.at(from * 32 + 5)) rows.push_back(from);
      }
    }
    return rows;
  };
  const Ints interleaved = {0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15};
  EXPECT_EQ(rows_of("llama", "q"), interleaved);
  EXPECT_EQ(rows_of("mistral", "k"), interleaved);
  EXPECT_EQ(rows_of("llama", "v"), iota(16));
  EXPECT_EQ(rows_of("qwen2", "k"), iota(16));
}

TEST(Gguf, AddsOneToGemmasNormsAndScalesItsQueries) {
  const TinyDecoder files("gemma3_text", R"({"query_pre_attn_scalar": 4})");
  const Exported file(files);
  const auto own = [&](const std::string& name) {
    return static_cast<float>(files.tensors().at("model.layers.1." + name + ".weight").at(3));
  };
  EXPECT_EQ(file.values("blk.1.post_attention_norm.weight").at(3),
            own("post_attention_layernorm") + 1);
  EXPECT_EQ(file.values("blk.1.ffn_norm.weight").at(3), own("pre_feedforward_layernorm") + 1);
  EXPECT_EQ(file.values("blk.1.attn_q_norm.weight").at(3), (own("self_attn.q_norm") + 1) * 2);
  EXPECT_EQ(file.keys["gemma3.attention.sliding_window_pattern"], 2);
}

TEST(Gguf, StoresLlama3sScalingAsATensor) {
  const TinyDecoder files("llama", R"({"rope_scaling": {"rope_type": "llama3", "factor": 8,
    "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 256}})");
  EXPECT_TRUE(checks::close(Exported(files).values("rope_freqs.weight"),
                            Tensor({4}, checks::Floats{1, 1, 8, 8}), 1e-6));
}

TEST(Gguf, NarrowsOnlyTheMatrices) {
  const TinyDecoder files("gpt2", R"({"n_inner": 40})");
  const Tensor up = transposed(files.tensors().at("transformer.h.0.mlp.c_fc.weight"));
  const std::string name = "blk.0.ffn_up.weight";
  EXPECT_TRUE(same_bits(Exported(files, "f16").values(name, float16), up.converted(float16)));
  EXPECT_TRUE(
      same_bits(Exported(files, "bfloat16").values(name, bfloat16), up.converted(bfloat16)));

  const Exported file(files, "q8_0");
  EXPECT_EQ(file.tensors.at(name).type, 8);
  const double scale = file.values(name, float16, {1}).item();
  const auto block = file.values(name, uint8, {34}).to_vector<std::uint8_t>();
  for (int i = 0; i < 32; ++i) {
    EXPECT_NEAR(static_cast<std::int8_t>(block[2 + i]) * scale, up.at(i), 0.6 * 0.3 / 127);
  }
  // Its rows are no whole number of blocks.
  EXPECT_EQ(file.tensors.at("blk.0.ffn_down.weight").type, 1);
  EXPECT_EQ(file.tensors.at("blk.0.ffn_up.bias").type, 0);
}

TEST(Gguf, CarriesTheTokensTheTemplateAndTheStops) {
  const TinyDecoder files;
  files.write("generation_config.json", R"({"eos_token_id": [258]})");
  Json keys = Exported(files).keys;
  EXPECT_EQ(keys["tokenizer.chat_template"], files.read("chat_template.jinja"));
  EXPECT_EQ(keys["tokenizer.ggml.pre"], "gpt-2");
  EXPECT_EQ(keys["tokenizer.ggml.merges"][2], "Ġt he");
  EXPECT_EQ(keys["tokenizer.ggml.tokens"].size(), 272);
  EXPECT_EQ(keys["tokenizer.ggml.token_type"][258], 3);
  EXPECT_EQ(keys["tokenizer.ggml.token_type"][271], 5);
  EXPECT_EQ(keys["tokenizer.ggml.eos_token_id"], 257);
  EXPECT_EQ(keys["tokenizer.ggml.eot_token_id"], 258);
  EXPECT_EQ(keys["tokenizer.ggml.add_bos_token"], false);
}

TEST(Gguf, SaysThatLlamaCppComposesNoCharacters) {
  const TinyDecoder files;
  files.change("tokenizer.json", R"({"normalizer": {"type": "NFC"}})");
  EXPECT_THAT(Exported(files).notes, testing::ElementsAre(testing::HasSubstr("NFC")));
}

TEST(Gguf, AsksForABeginTokenOnlyIfPromptsHaveOne) {
  const TinyDecoder files;
  files.change("tokenizer.json", R"({"post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "b", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
    "special_tokens": {"b": {"id": "b", "ids": [256], "tokens": ["<|begin|>"]}}}})");
  EXPECT_EQ(Exported(files).keys["tokenizer.ggml.add_bos_token"], false);
  files.write("chat_template.jinja", "{{ bos_token }}" + files.read("chat_template.jinja"));
  EXPECT_EQ(Exported(files).keys["tokenizer.ggml.add_bos_token"], true);
  std::filesystem::remove(files.file("chat_template.jinja"));
  EXPECT_EQ(Exported(files).keys["tokenizer.ggml.add_bos_token"], true);
}

TEST(Gguf, TurnsSentencePiecesMergesIntoScores) {
  const TinyDecoder files;
  Json tokenizer = Json::parse(R"({
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": false},
    "model": {"type": "BPE", "byte_fallback": true, "merges": ["a b", "▁ ab", "▁ a"],
              "vocab": {"<|begin|>": 256, "<|end|>": 257, "▁": 258, "a": 259, "b": 260,
                        "▁a": 261, "▁ab": 262, "ab": 263}}})");
  for (int byte = 0; byte < 256; ++byte) {
    std::array<char, 7> token{};
    std::snprintf(token.data(), token.size(), "<0x%02X>", byte);
    tokenizer["model"]["vocab"][token.data()] = byte;
  }
  files.write("tokenizer.json", tokenizer.dump());
  Json keys = Exported(files).keys;
  EXPECT_EQ(keys["tokenizer.ggml.model"], "llama");
  EXPECT_EQ(keys["tokenizer.ggml.add_space_prefix"], true);
  EXPECT_EQ(keys["tokenizer.ggml.token_type"][10], 6);
  EXPECT_GT(keys["tokenizer.ggml.scores"][263], keys["tokenizer.ggml.scores"][262]);
  EXPECT_GT(keys["tokenizer.ggml.scores"][262], keys["tokenizer.ggml.scores"][261]);

  files.change("tokenizer.json", R"({"pre_tokenizer": {"prepend_scheme": "first"}})");
  EXPECT_THAT(Exported(files).notes, testing::ElementsAre(testing::HasSubstr("start of a text")));

  files.change("tokenizer.json", R"({"model": {"vocab": {"ba": 264}}})");
  EXPECT_TRUE(refused([&] { Exported{files}; }, {"\"ba\", which no merge joins"}));
}

TEST(Gguf, RefusesByNameWhatLlamaCppWouldComputeDifferently) {
  const auto model = [](const char* family, const char* changes) {
    return [=] { Exported(TinyDecoder(family, changes)); };
  };
  EXPECT_TRUE(refused(model("llama", R"({"hidden_act": "relu"})"), {"activation relu"}));
  EXPECT_TRUE(refused(model("qwen3", R"({"attention_bias": true})"), {"'attention_bias'"}));
  EXPECT_TRUE(refused(model("qwen2", R"({"head_dim": 4})"), {"'head_dim'"}));
  EXPECT_TRUE(
      refused(model("qwen2", R"({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}})"),
              {"'beta_fast'"}));
  EXPECT_TRUE(
      refused(model("gemma3_text", R"({"layer_types": ["full_attention", "sliding_attention"]})"),
              {"'layer_types'"}));
  EXPECT_TRUE(refused(model("llama", R"({"eos_token_id": [1, 2, 3]})"), {"4 stop tokens"}));

  const auto tokenizer = [](const char* changes) {
    return [=] {
      const TinyDecoder files;
      files.change("tokenizer.json", changes);
      Exported{files};
    };
  };
  EXPECT_TRUE(refused(tokenizer(R"({"normalizer": {"type": "Lowercase"}})"), {"Lowercase"}));
  EXPECT_TRUE(
      refused(tokenizer(R"({"pre_tokenizer": {"add_prefix_space": true}})"), {"add_prefix_space"}));
  EXPECT_TRUE(refused([] { Exported(TinyDecoder(), "q4_0"); }, {"'q4_0'"}));
}

TEST(Gguf, NeverReplacesAnotherKindOfFile) {
  const TinyDecoder files;
  files.write("model.gguf", "my notes");
  EXPECT_TRUE(refused([&] { Exported{files}; }, {"not GGUF"}));
  EXPECT_EQ(files.read("model.gguf"), "my notes");
}

}  // namespace
}  // namespace oarlock::folders
