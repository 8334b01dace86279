// BERT (Devlin et al., 2018), and RoBERTa and XLM-R, which differ from it only in how they number
// positions and in their heads.

#include "folders/families/parts.h"

namespace oarlock::folders {
namespace {

struct Settings {
  const Config& config;
  std::int64_t vocabulary;
  std::optional<std::int64_t> padding;
  /// RoBERTa gives padding this position, and numbers the other tokens from the next one.
  std::optional<std::int64_t> padding_position{};

  std::int64_t positions = config.size("max_position_embeddings", 512);
  std::int64_t token_types = config.size("type_vocab_size", 2);
  std::int64_t layers = config.size("num_hidden_layers", 12, kMostLayers);
  std::int64_t width = config.size("hidden_size", 768);
  std::int64_t heads = head_count(config, "num_attention_heads", 12, width);
  std::int64_t inner_width = config.size("intermediate_size", 3072);
  double epsilon = config.positive("layer_norm_eps", 1e-12);
  double dropout = config.probability("hidden_dropout_prob", 0.1);
  double attention_dropout = config.probability("attention_probs_dropout_prob", 0.1);
  double head_dropout = config.probability("classifier_dropout", dropout);
};

Settings read_settings(const Config& config, std::int64_t vocabulary, std::int64_t padding) {
  config.expect_off({"is_decoder", "is_causal", "add_cross_attention"});
  config.choice("position_embedding_type", {"absolute"});
  vocabulary = config.size("vocab_size", vocabulary);
  return {config, vocabulary, padding_id(config, padding, vocabulary)};
}

class Embeddings : public nn::Layer {
 public:
  explicit Embeddings(const Settings& s)
      : Layer("BertEmbeddings"), padding_position_(s.padding_position) {
    add_sublayer("word_embeddings", TokenEmbedding(s.vocabulary, s.width, s.padding));
    add_sublayer("position_embeddings", TokenEmbedding(s.positions, s.width, s.padding_position));
    add_sublayer("token_type_embeddings", nn::Embedding(s.token_types, s.width));
    add_sublayer("LayerNorm", nn::LayerNorm(s.width, {.epsilon = s.epsilon}));
    add_sublayer("dropout", nn::Dropout(s.dropout));
  }

  /// Takes the ids and their token types, which are all 0 if they are left out.
  Variables forward_all(const Variables& inputs) const override {
    const Variables given = expect_inputs(inputs, 1, 2);
    const Variable& ids = given[0];
    const Variable types = given[1].defined() ? given[1] : zeros({1}, int64);
    Variable x = sublayer("word_embeddings")(ids);
    x = x + sublayer("token_type_embeddings")(types);
    x = x + sublayer("position_embeddings")(positions_of(ids));
    return {sublayer("dropout")(sublayer("LayerNorm")(x))};
  }

 private:
  Variable positions_of(const Variable& ids) const {
    if (!padding_position_) return arange(ids.dim(1));
    const Variable is_token = cast(not_equal(ids, *padding_position_), int64);
    return cumsum(is_token, 1) * is_token + *padding_position_;
  }

  std::optional<std::int64_t> padding_position_;
};

/// Ends a branch: LayerNorm(x + dropout(dense(branch))). Called with `branch, x`.
class AddAndNorm : public nn::Layer {
 public:
  AddAndNorm(const Settings& s, std::int64_t branch_width) : Layer("BertOutput") {
    add_sublayer("dense", nn::Linear(branch_width, s.width));
    add_sublayer("dropout", nn::Dropout(s.dropout));
    add_sublayer("LayerNorm", nn::LayerNorm(s.width, {.epsilon = s.epsilon}));
  }

  Variables forward_all(const Variables& inputs) const override {
    return {sublayer("LayerNorm")(sublayer("dropout")(sublayer("dense")(inputs[0])) + inputs[1])};
  }
};

class Block : public nn::Layer {
 public:
  explicit Block(const Settings& s) : Layer("BertLayer") {
    add_sublayer("attention.self", SelfAttention(s.width, s.heads, s.attention_dropout));
    add_sublayer("attention.output", AddAndNorm(s, s.width));
    add_sublayer("intermediate",
                 Chain({{"dense", nn::Linear(s.width, s.inner_width)},
                        {"activation", activation(s.config, "hidden_act", "gelu")}}));
    add_sublayer("output", AddAndNorm(s, s.inner_width));
  }

  /// Takes the hidden states and the mask.
  Variables forward_all(const Variables& inputs) const override {
    Variable x = inputs[0];
    x = sublayer("attention.output")(sublayer("attention.self")(x, inputs[1]), x);
    return {sublayer("output")(sublayer("intermediate")(x), x)};
  }
};

class Encoder : public nn::Layer {
 public:
  explicit Encoder(const Settings& s)
      : Layer("Bert"),
        embeddings_(add_sublayer("embeddings", Embeddings(s))),
        blocks_(add_sublayer("encoder.layer", nn::LayerList(repeated<Block>(s.layers, s)))) {}

  /// Takes `input_ids`, `attention_mask` and perhaps `token_type_ids`.
  Variables forward_all(const Variables& inputs) const override {
    const Variables given = expect_inputs(inputs, 2, 3);
    const Variable mask = key_mask(given[1]);
    Variable x = embeddings_.call({given[0], given[2]}).front();
    for (const nn::AnyLayer& block : blocks_.layers()) x = block(x, mask);
    return {x};
  }

 private:
  Embeddings embeddings_;
  nn::LayerList blocks_;
};

}  // namespace

Architecture bert(const Config& config) {
  const Settings s = read_settings(config, 30522, 0);
  return {.body = Encoder(s),
          .body_name = "bert",
          .embedding = FirstToken(),
          .neck = Chain({{"first_token", FirstToken()},
                         {"bert.pooler.dense", nn::Linear(s.width, s.width)},
                         {"tanh", nn::Tanh()},
                         {"dropout", nn::Dropout(s.head_dropout)}}),
          .width = s.width,
          .classifier_class = "BertForSequenceClassification",
          .tagger_dropout = s.head_dropout,
          .inputs = token_inputs({"input_ids", "attention_mask", "token_type_ids"}),
          .max_positions = s.positions};
}

Architecture roberta(const Config& config) {
  Settings s = read_settings(config, 50265, 1);
  if (!s.padding || *s.padding + 1 >= s.positions) {
    config.refuse("pad_token_id", "positions start after it, so it must leave room for one");
  }
  s.padding_position = s.padding;
  return {.body = Encoder(s),
          .body_name = "roberta",
          .embedding = FirstToken(),
          .neck = Chain({{"first_token", FirstToken()},
                         {"first_dropout", nn::Dropout(s.head_dropout)},
                         {"classifier.dense", nn::Linear(s.width, s.width)},
                         {"tanh", nn::Tanh()},
                         {"dropout", nn::Dropout(s.head_dropout)}}),
          .classifier_name = "classifier.out_proj",
          .width = s.width,
          .classifier_class = "RobertaForSequenceClassification",
          .tagger_dropout = s.head_dropout,
          .inputs = token_inputs({"input_ids", "attention_mask"}),
          .max_positions = s.positions - *s.padding - 1};
}

Architecture xlm_roberta(const Config& config) {
  Architecture architecture = roberta(config);
  architecture.classifier_class = "XLMRobertaForSequenceClassification";
  return architecture;
}

}  // namespace oarlock::folders
