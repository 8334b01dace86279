#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "device/cell.h"
#include "folders/config.h"
#include "folders/decoder_runs.h"
#include "formats/safetensors.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "oarlock/nn/initializer.h"
#include "support/checks.h"
#include "support/tiny_decoder.h"

namespace oarlock::folders {
namespace {

namespace fs = std::filesystem;
using checks::refused;
using checks::same_bits;
using decoder_runs::logits_of;
using testing::ElementsAre;
using testing::Pair;

constexpr const char* kEmbedding = "model.embed_tokens.weight";

bool is_tied(const DecoderFolder& folder) {
  return folder.decoder()->head() == folder.decoder()->parameters().front();
}

/// The file that this address lies in, if any.
std::string file_mapped_at(const void* data) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const auto address = reinterpret_cast<std::uintptr_t>(data);
    const std::uintptr_t begin = std::stoull(line, nullptr, 16);
    const std::uintptr_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    if (address >= begin && address < end) return line.substr(line.rfind(' ') + 1);
  }
  return "";
}

TEST(DecoderFolder, KnowsItsKindOfFolder) {
  const TinyDecoder files;
  EXPECT_TRUE(is_decoder_folder(files.path()));
  EXPECT_FALSE(is_decoder_folder(files.file("config.json")));
  EXPECT_FALSE(is_decoder_folder(files.file("absent")));
  files.change("config.json", R"({"model_type": "bert", "architectures": ["BertModel"]})");
  EXPECT_FALSE(is_decoder_folder(files.path()));
}

TEST(DecoderFolder, LeavesMatricesInTheirFileAndWidth) {
  for (const DType dtype : {float32, float16, bfloat16}) {
    const TinyDecoder files("llama", "{}", dtype);
    const DecoderFolder folder(files.path());
    EXPECT_FALSE(folder.decoder()->head().is_initialized());
    std::int64_t bytes = 0;
    for (const auto& [name, weight] : folder.load()) {
      const Tensor stored = ir::Access::slot(weight)->cell->stored();
      if (name != "lm_head.weight") bytes += stored.size() * std::int64_t(size_of(dtype));
      if (stored.shape().size() == 1) continue;
      EXPECT_EQ(stored.dtype(), dtype);
      EXPECT_THAT(file_mapped_at(stored.data()), testing::EndsWith("/model.safetensors"));
    }
    EXPECT_EQ(folder.weight_bytes(), bytes);
  }
}

TEST(DecoderFolder, ReadsShardsOfABaseModelWithOldBuffers) {
  const TinyDecoder files("gpt2", "{}", float64);
  const Tensor expected = logits_of(TinyDecoder("gpt2").path());
  std::map<std::string, StateDict> shards;
  StateDict tensors = files.tensors();
  tensors["transformer.h.0.attn.bias"] = Tensor({1, 1, 4, 4});
  Json index;
  for (const auto& [name, tensor] : tensors) {
    const std::string key = name.substr(name.find('.') + 1);
    const std::string shard = key.size() % 2 == 0 ? "even.safetensors" : "odd.safetensors";
    shards[shard][key] = tensor;
    index["weight_map"][key] = shard;
  }
  for (const auto& [name, shard] : shards)
    formats::write_safetensors({shard, {}}, files.file(name));
  files.write("model.safetensors.index.json", index.dump());
  fs::remove(files.file("model.safetensors"));

  const DecoderFolder folder(files.path());
  EXPECT_TRUE(same_bits(logits_of(folder), expected));
  EXPECT_THAT(folder.files(), testing::Contains(files.file("odd.safetensors")));
  EXPECT_TRUE(refused([&] { folder.expect_writable(files.path()); }, {"it holds"}));
}

TEST(DecoderFolder, TiesAStoredHeadOnlyIfItEqualsTheEmbedding) {
  const TinyDecoder files;
  StateDict tensors = files.tensors();
  tensors["lm_head.weight"] = tensors.at(kEmbedding);
  files.set_tensors(tensors);
  EXPECT_TRUE(is_tied(DecoderFolder(files.path())));
  tensors["lm_head.weight"] = checks::random_tensor({272, 32}, 1);
  files.set_tensors(tensors);
  EXPECT_FALSE(is_tied(DecoderFolder(files.path())));
  tensors.erase(kEmbedding);
  files.set_tensors(tensors);
  EXPECT_TRUE(is_tied(DecoderFolder(files.path())));
}

TEST(DecoderFolder, RefusesWeightsThatDoNotFit) {
  const auto with = [](const char* changes) {
    return [changes] {
      const TinyDecoder files;
      files.change("config.json", changes);
      DecoderFolder(files.path());
    };
  };
  EXPECT_TRUE(refused(with(R"({"tie_word_embeddings": false})"), {"lack 'lm_head.weight'"}));
  EXPECT_TRUE(refused(with(R"({"num_hidden_layers": 1})"), {"have 'model.layers.1."}));
  EXPECT_TRUE(refused(with(R"({"intermediate_size": 48})"), {"gate_proj", "[64, 32]", "[48, 32]"}));
}

TEST(DecoderFolder, ReadsTemplatesAndTokensInBothSpellings) {
  const TinyDecoder files;
  files.write("additional_chat_templates/tool_use.jinja", "tools");
  files.change("tokenizer_config.json", R"({"chat_template": "outdated", "padding_side": "left"})");
  EXPECT_THAT(
      DecoderFolder(files.path()).chat().settings().templates,
      ElementsAre(Pair("default", files.read("chat_template.jinja")), Pair("tool_use", "tools")));

  fs::remove(files.file("chat_template.jinja"));
  fs::remove_all(files.file("additional_chat_templates"));
  files.change("tokenizer_config.json", R"({
    "chat_template": [{"name": "default", "template": "a"}, {"name": "rag", "template": "b"}],
    "bos_token": null, "eos_token": {"content": "<|turn|>"}, "model_max_length": 2,
    "added_tokens_decoder": {"269": {"content": "<tool>", "special": false}}})");
  const DecoderFolder folder(files.path());
  const io::ChatSettings& chat = folder.chat().settings();
  EXPECT_THAT(chat.templates, ElementsAre(Pair("default", "a"), Pair("rag", "b")));
  EXPECT_THAT(chat.special_tokens, ElementsAre(Pair("eos_token", "<|turn|>")));
  EXPECT_EQ(chat.tokenizer.encode("ab<tool>").ids, (Ints{97, 98, 269}));

  // A family's own class of tokenizer has a begin token without naming it.
  files.change("tokenizer_config.json", R"({"tokenizer_class": "GPT2Tokenizer"})");
  EXPECT_EQ(DecoderFolder(files.path()).chat().settings().special_tokens.at("bos_token"),
            "<|begin|>");
}

TEST(DecoderFolder, StopsAtTheTokenizersEndAndThenAtTheConfigs) {
  const TinyDecoder files("llama", R"({"eos_token_id": [10, 50256]})");
  EXPECT_EQ(DecoderFolder(files.path()).chat().settings().stop_ids, (Ints{257, 10}));
  files.write("generation_config.json", R"({"eos_token_id": [258, 257]})");
  EXPECT_EQ(DecoderFolder(files.path()).chat().settings().stop_ids, (Ints{257, 258}));
  files.write("generation_config.json", "{}");
  files.write("tokenizer_config.json", "{}");
  files.change("config.json", R"({"eos_token_id": null})");
  EXPECT_TRUE(refused([&] { DecoderFolder(files.path()).chat(); }, {"'eos_token'"}));
  fs::remove(files.file("tokenizer.json"));
  EXPECT_TRUE(refused([&] { DecoderFolder(files.path()).chat(); }, {"no tokenizer.json"}));
}

TEST(DecoderFolder, SamplesOnlyIfAskedTo) {
  const TinyDecoder files;
  files.write("generation_config.json", R"({"temperature": 0.5, "top_p": 0.75, "num_beams": 1})");
  EXPECT_THAT(DecoderFolder(files.path()).sampling(),
              testing::FieldsAre(0, 0, 0.75, 1, ElementsAre()));
  files.change("generation_config.json", R"({"do_sample": true, "min_p": 0.1, "num_beams": 2})");
  EXPECT_THAT(DecoderFolder(files.path()).sampling(),
              testing::FieldsAre(0.5, 50, 0.75, 1, ElementsAre("min_p", "num_beams")));
}

TEST(DecoderFolder, WritesWhatItRead) {
  for (const std::string& family : TinyDecoder::families()) {
    const TinyDecoder files(family, R"({"torch_dtype": "bfloat16"})", bfloat16);
    const DecoderFolder folder(files.path());
    const io_test::Folder out;
    EXPECT_TRUE(refused([&] { folder.save(folder.decoder()->named_state(), out.path()); },
                        {"have not been loaded"}));
    for (const DType dtype : {float32, bfloat16}) {
      folder.save(folder.load(), out.path(), dtype == float32 ? "" : "bf16");
      const StateDict written = formats::read_safetensors(out.file("model.safetensors")).tensors;
      ASSERT_EQ(written.size(), files.tensors().size());
      for (const auto& [name, tensor] : files.tensors()) {
        EXPECT_TRUE(same_bits(written.at(name), tensor.converted(dtype))) << name;
      }
      const Json config = Json::parse(out.read("config.json"));
      EXPECT_EQ(config["dtype"], to_string(dtype));
      EXPECT_EQ(config["torch_dtype"], to_string(dtype));
    }
    for (const char* name : {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}) {
      EXPECT_EQ(out.read(name), files.read(name));
    }
    EXPECT_TRUE(same_bits(logits_of(out.path()), logits_of(folder)));
  }
}

TEST(DecoderFolder, GivesBackThePagesThatItReadsToWrite) {
  const TinyDecoder files("llama", R"({"vocab_size": 4096})");
  const DecoderFolder folder(files.path());
  folder.save(folder.load(), files.file("out"));
  const Tensor stored = ir::Access::slot(folder.decoder()->head())->cell->stored();
  const auto middle = reinterpret_cast<std::uintptr_t>(stored.data()) + stored.bytes() / 2;
  // Linux's page map has a word for each page, whose top bit says that it is resident.
  std::uint64_t entry = ~std::uint64_t{0};
  const int descriptor = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  const ssize_t got = pread(descriptor, &entry, 8, static_cast<off_t>(middle / getpagesize() * 8));
  close(descriptor);
  if (got != 8) GTEST_SKIP() << "this system has no page map";
  EXPECT_EQ(entry >> 63U, 0);
}

TEST(DecoderFolder, WritesTheSpellingsOfTransformers4Too) {
  const TinyDecoder files("gemma3_text", R"({"rope_parameters": {
    "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 500},
    "sliding_attention": {"rope_theta": 30}}})");
  files.change("tokenizer_config.json",
               R"({"tokenizer_class": "TokenizersBackend", "extra_special_tokens": ["<|turn|>"]})");
  const DecoderFolder folder(files.path());
  folder.save(folder.load(), files.file("out"));
  files.change("out/config.json", R"({"rope_parameters": null})");
  EXPECT_TRUE(same_bits(logits_of(files.file("out")), logits_of(folder)));
  EXPECT_EQ(Json::parse(files.read("out/tokenizer_config.json")), Json::parse(R"({
    "tokenizer_class": "PreTrainedTokenizerFast", "additional_special_tokens": ["<|turn|>"],
    "bos_token": "<|begin|>", "eos_token": "<|end|>"})"));
}

TEST(DecoderFolder, UntiesAHeadOfItsOwn) {
  const TinyDecoder files;
  const DecoderFolder folder(files.path());
  NamedParameters weights = folder.load();
  weights.back().second =
      create_parameter({272, 32}, float32, {.initializer = nn::initializer::Constant(1e5)});
  folder.save(weights, files.file("out"));
  EXPECT_EQ(Json::parse(files.read("out/config.json"))["tie_word_embeddings"], false);
  const DecoderFolder untied(files.file("out"));
  EXPECT_TRUE(same_bits(untied.load().front().second.value(), files.tensors().at(kEmbedding)));
  EXPECT_EQ(untied.decoder()->head().value().at(0), 1e5);

  EXPECT_TRUE(refused([&] { folder.save(weights, files.file("out"), "float16"); },
                      {"'lm_head.weight' holds 100000"}));
  EXPECT_TRUE(refused([&] { folder.save(weights, files.file("out"), "q8_0"); }, {"'q8_0'"}));
  weights.erase(weights.begin() + 1);
  EXPECT_TRUE(refused([&] { folder.save(weights, files.file("out")); }, {"lack", "q_proj"}));
  EXPECT_TRUE(same_bits(logits_of(files.file("out")), logits_of(untied)));
}

TEST(DecoderFolder, ReplacesOnlyAFolderThatItWrote) {
  const TinyDecoder files;
  const DecoderFolder original(files.path());
  EXPECT_TRUE(refused([&] { original.expect_writable(files.path()); }, {"it holds"}));
  original.save(original.load(), files.file("out"));

  // The weights still lie in the files that are replaced.
  const DecoderFolder folder(files.file("out"));
  folder.expect_writable(files.file("out"));
  folder.save(folder.load(), files.file("out"), "float16");
  folder.save(folder.load(), files.file("out"));
  EXPECT_TRUE(same_bits(logits_of(folder), logits_of(original)));
  EXPECT_TRUE(same_bits(logits_of(files.file("out")), logits_of(original)));

  files.write("out/notes.txt", "mine");
  EXPECT_TRUE(refused([&] { folder.save(folder.load(), files.file("out")); }, {"'notes.txt'"}));
  EXPECT_EQ(files.read("out/notes.txt"), "mine");
}

}  // namespace
}  // namespace oarlock::folders
