#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "folders/decoder_runs.h"
#include "folders/decoders/family.h"
#include "support/checks.h"
#include "support/tiny_decoder.h"

namespace oarlock::folders {
namespace {

using checks::close;
using checks::Floats;
using checks::refused;
using decoder_runs::computed;
using decoder_runs::logits_of;
using decoder_runs::row;
using decoder_runs::sample_ids;

struct Recorded {
  const char* family;
  const char* changes;
  /// The last token's first logits, from Transformers.
  Floats logits;
};

const std::vector<Recorded>& recorded() {
  static const std::vector<Recorded> rows = {
      {"llama", "{}", {-0.1817703F, -2.1990193F, -0.4449544F, -1.2175647F}},
      {"mistral", "{}", {1.1301859F, 1.8430027F, -2.0315708F, 0.1444684F}},
      {"qwen2", "{}", {0.4636823F, 0.8541417F, -1.2663127F, 1.5597385F}},
      {"qwen3", "{}", {2.2029044F, -1.0063580F, 0.3484673F, 0.1918470F}},
      {"gemma3_text", "{}", {0.4294895F, -0.1922080F, 1.1796861F, 1.2089186F}},
      {"gpt2", "{}", {0.2744335F, 0.2868844F, -1.2786362F, 0.2686639F}},
      {"llama",
       R"({"attention_bias": true, "mlp_bias": true, "hidden_act": "gelu"})",
       {-0.9329669F, -2.5651608F, -0.3503011F, -1.6212079F}},
      {"llama",
       R"({"rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 3}})",
       {-0.3107029F, -2.3309838F, -0.0540385F, -1.1594598F}},
      {"qwen2",
       R"({"use_sliding_window": true, "sliding_window": 3, "max_window_layers": 1})",
       {1.0744461F, 0.6249253F, -1.1337407F, 1.6922613F}},
      {"gemma3_text",
       R"({"rope_local_base_freq": 20, "rope_scaling": {"rope_type": "linear", "factor": 8}})",
       {0.7655282F, -0.3067099F, 1.0675642F, 1.0972178F}},
      {"gpt2",
       R"({"scale_attn_weights": false, "scale_attn_by_inverse_layer_idx": true})",
       {0.6601533F, 0.5251056F, -0.7283967F, -0.3028928F}},
  };
  return rows;
}

TEST(Decoders, GiveTheLogitsOfTransformers) {
  for (const auto& [family, changes, expected] : recorded()) {
    const Floats all = logits_of(TinyDecoder(family, changes).path()).to_vector<float>();
    const Floats last(all.end() - 272, all.end() - 272 + std::ssize(expected));
    EXPECT_TRUE(close(Tensor({4}, last), Tensor({4}, expected), 2e-5)) << family << changes;
  }
}

class EachDecoder : public testing::TestWithParam<std::string> {
 protected:
  EachDecoder() { folder.load(); }

  Variable states_of(const Ints& ids) const {
    return decoder.states({.ids = row(ids), .positions = unsqueeze(arange(std::ssize(ids)), {0})});
  }

  TinyDecoder files{GetParam()};
  DecoderFolder folder{files.path()};
  const Decoder& decoder = *folder.decoder();
};

TEST_P(EachDecoder, GivesWantedTokensTheirUsualStatesAndGradients) {
  const auto build = [&](bool only_wanted) {
    const Variable ids = reshape(row(sample_ids()), {2, 6});
    Tokens tokens{.ids = ids, .positions = broadcast_to(arange(6), {2, 6})};
    const Variable wanted = constant(Tensor({2, 3}, Ints{0, 2, 5, 1, 4, 4}));
    if (only_wanted) tokens.wanted = wanted;
    Variable states = decoder.states(tokens);
    if (!only_wanted) states = take_along_axis(states, unsqueeze(wanted, {2}), 1);
    Variables results = {flatten(states)};
    for (const auto& [weight, gradient] :
         append_backward(sum(states * constant(checks::random_tensor({2, 3, 32}, 1))))) {
      results.push_back(flatten(gradient));
    }
    return concat(results);
  };
  EXPECT_TRUE(
      close(computed([&] { return build(true); }), computed([&] { return build(false); }), 1e-5));
}

TEST_P(EachDecoder, KeepsPackedSequencesApartAndSharesTheirPrefix) {
  // The first two tokens begin both sequences, and each is longer than a window.
  const Tensor packed = computed([&] {
    return decoder.states({.ids = row({9, 8, 1, 2, 3, 4, 5, 11, 12, 13, 14, 15}),
                           .positions = row({0, 1, 2, 3, 4, 5, 6, 2, 3, 4, 5, 6}),
                           .key_ends = row({12, 12, 7, 7, 7, 7, 7, 12, 12, 12, 12, 12})});
  });
  const Tensor apart = computed([&] {
    return concat({states_of({9, 8, 1, 2, 3, 4, 5}),
                   slice(states_of({9, 8, 11, 12, 13, 14, 15}), 1, 2, std::nullopt)},
                  1);
  });
  EXPECT_TRUE(close(packed, apart, 1e-5));
}

/// Lasts for one program, and has room for more tokens than it holds.
class GrowingCache : public KeyValueCache {
 public:
  KeysAndValues extend(std::int64_t layer, const KeysAndValues& added) override {
    keys_[layer].push_back(added.keys);
    values_[layer].push_back(added.values);
    const auto with_room = [](const Variables& parts) {
      return pad(concat(parts, 2), {0, 0, 0, 0}, {0, 0, 3, 0}, 7);
    };
    return {with_room(keys_[layer]), with_room(values_[layer])};
  }

 private:
  std::map<std::int64_t, Variables> keys_;
  std::map<std::int64_t, Variables> values_;
};

TEST_P(EachDecoder, ContinuesFromACache) {
  const Tensor continued = computed([&] {
    GrowingCache cache;
    decoder.states(
        {.ids = row({1, 2, 3, 4, 5, 6}), .positions = row({0, 1, 2, 3, 4, 5}), .cache = &cache});
    return decoder.states(
        {.ids = row({7, 8, 9}), .positions = row({6, 7, 8}), .wanted = row({1}), .cache = &cache});
  });
  const Tensor whole =
      computed([&] { return slice(states_of({1, 2, 3, 4, 5, 6, 7, 8}), 1, 7, 8); });
  EXPECT_TRUE(close(continued, whole, 1e-5));
}

INSTANTIATE_TEST_SUITE_P(, EachDecoder, testing::ValuesIn(TinyDecoder::families()),
                         [](const auto& one) { return one.param; });

TEST(Decoders, DropOutOnlyInTrainingAndWhereTheConfigAsks) {
  const auto drops = [](const char* family, const char* changes) {
    const DecoderFolder folder(TinyDecoder(family, changes).path());
    const Tensor evaluated = logits_of(folder);
    EXPECT_TRUE(checks::same_bits(evaluated, logits_of(TinyDecoder(family).path())));
    folder.decoder()->train();
    return !close(computed([&] { return (*folder.decoder())(row(sample_ids())); }), evaluated,
                  1e-5);
  };
  EXPECT_FALSE(drops("llama", "{}"));
  EXPECT_TRUE(drops("llama", R"({"attention_dropout": 0.5})"));
  EXPECT_FALSE(drops("gpt2", "{}"));
  EXPECT_TRUE(drops("gpt2", R"({"attn_pdrop": 0.5})"));
  EXPECT_TRUE(drops("gpt2", R"({"embd_pdrop": 0.5})"));
  EXPECT_TRUE(drops("gpt2", R"({"resid_pdrop": 0.5})"));
}

TEST(Decoders, TurnByTransformersAnglesAtLongPositions) {
  struct Case {
    const char* rope;
    /// At position 131,071, the cosines of each eighth pair.
    Floats cosines;
  };
  const std::vector<Case> cases = {
      {R"({"rope_theta": 1000000})", {-0.9976752F, -0.7186229F, -0.9576404F, -0.9004397F}},
      {R"({"rope_type": "linear", "factor": 3})",
       {-0.8562496F, -0.9329070F, 0.6171738F, 0.2217380F}},
      {R"({"rope_type": "llama3", "rope_theta": 500000, "factor": 32,
          "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192})",
       {0.7326389F, -0.8615570F, 0.9874846F, 0.9895700F}},
      {R"({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 32768})",
       {0.0634389F, -0.5104686F, -1.0375041F, -1.0088910F}},
  };
  for (const auto& [rope, expected] : cases) {
    Json config = {{"model_type", "llama"}, {"head_dim", 64}, {"max_position_embeddings", 131'072}};
    config["rope_parameters"] = Json::parse(rope);
    const decoders::Settings settings = decoders::read_decoder_settings({config, "config.json"});
    const Tensor cosines = computed(
        [&] { return slice(flatten(settings.rotary.angles(row({131'071})).cos), 0, 1, 32, 8); });
    EXPECT_TRUE(close(cosines, Tensor({4}, expected), 2e-6)) << rope;
  }
}

TEST(Decoders, RefuseSettingsThatAreNotBuiltByName) {
  struct Case {
    const char* family;
    const char* changes;
    const char* named;
  };
  for (const Case& row : std::vector<Case>{
           {"llama", R"({"model_type": "phi3"})", R"('model_type' is "phi3")"},
           {"llama", R"({"quantization_config": {"bits": 4}})", "quantization_config"},
           {"llama", R"({"auto_map": {"AutoModel": "a.B"}})", "auto_map"},
           {"llama", R"({"is_causal": false})", "is_causal"},
           {"llama", R"({"hidden_act": "mish"})", "hidden_act"},
           {"llama", R"({"num_key_value_heads": 3})", "num_key_value_heads"},
           {"llama", R"({"head_dim": 7})", "head_dim"},
           {"llama", R"({"num_hidden_layers": 100000})", "num_hidden_layers"},
           {"llama", R"({"pad_token_id": 272})", "pad_token_id"},
           {"llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
           {"llama", R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "dynamic"},
           {"llama", R"({"rope_parameters": {"rope_type": "longrope"}})", "longrope"},
           {"llama", R"({"rope_parameters": {"rope_type": "linear"}})", "'factor' is not given"},
           {"llama", R"({"rope_theta": 1e300})", "rope_theta"},
           {"qwen2", R"({"layer_types": ["sliding_attention", "full_attention"]})", "window"},
           {"qwen3", R"({"layer_types": ["linear_attention", "full_attention"]})", "layer_types"},
           {"qwen3", R"({"layer_types": ["full_attention"]})", "there are 2 layers"},
           {"gemma3_text", R"({"final_logit_softcapping": 30})", "final_logit_softcapping"},
           {"gemma3_text", R"({"use_bidirectional_attention": true})", "bidirectional"},
           {"gemma3_text", R"({"rope_parameters": {"rope_theta": 5}})", "rope_theta"},
           {"gpt2", R"({"add_cross_attention": true})", "add_cross_attention"}}) {
    const TinyDecoder files(row.family);
    files.change("config.json", row.changes);
    EXPECT_TRUE(is_decoder_folder(files.path()));
    EXPECT_TRUE(refused([&] { DecoderFolder(files.path()); }, {"config.json", row.named}));
  }
}

}  // namespace
}  // namespace oarlock::folders
