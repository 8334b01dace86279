// DistilBERT (Sanh et al., 2019): BERT without token types and without its pooler.

#include "folders/families/parts.h"

namespace oarlock::folders {
namespace {

constexpr double kEpsilon = 1e-12;

struct Settings {
  const Config& config;
  std::int64_t vocabulary = config.size("vocab_size", 30522);
  std::int64_t positions = config.size("max_position_embeddings", 512);
  std::int64_t layers = config.size("n_layers", 6, kMostLayers);
  std::int64_t width = config.size("dim", 768);
  std::int64_t heads = head_count(config, "n_heads", 12, width);
  std::int64_t inner_width = config.size("hidden_dim", 3072);
  double dropout = config.probability("dropout", 0.1);
  double attention_dropout = config.probability("attention_dropout", 0.1);
  double head_dropout = config.probability("seq_classif_dropout", 0.2);
};

class Embeddings : public nn::Layer {
 public:
  explicit Embeddings(const Settings& s) : Layer("DistilBertEmbeddings") {
    add_sublayer("word_embeddings",
                 TokenEmbedding(s.vocabulary, s.width, padding_id(s.config, 0, s.vocabulary)));
    add_sublayer("position_embeddings", nn::Embedding(s.positions, s.width));
    add_sublayer("LayerNorm", nn::LayerNorm(s.width, {.epsilon = kEpsilon}));
    add_sublayer("dropout", nn::Dropout(s.dropout));
  }

  Variable forward(const Variable& ids) const override {
    const Variable words = sublayer("word_embeddings")(ids);
    const Variable x = words + sublayer("position_embeddings")(arange(ids.dim(1)));
    return sublayer("dropout")(sublayer("LayerNorm")(x));
  }
};

class Block : public nn::Layer {
 public:
  explicit Block(const Settings& s) : Layer("DistilBertLayer") {
    for (const char* name : {"q_lin", "k_lin", "v_lin", "out_lin"}) {
      add_sublayer(std::string("attention.") + name, nn::Linear(s.width, s.width));
    }
    add_sublayer("attend", Attention(s.heads, s.attention_dropout));
    add_sublayer("sa_layer_norm", nn::LayerNorm(s.width, {.epsilon = kEpsilon}));
    add_sublayer("ffn", Chain({{"lin1", nn::Linear(s.width, s.inner_width)},
                               {"activation", activation(s.config, "activation", "gelu")},
                               {"lin2", nn::Linear(s.inner_width, s.width)},
                               {"dropout", nn::Dropout(s.dropout)}}));
    add_sublayer("output_layer_norm", nn::LayerNorm(s.width, {.epsilon = kEpsilon}));
  }

  /// Takes the hidden states and the mask.
  Variables forward_all(const Variables& inputs) const override {
    Variable x = inputs[0];
    const Variable query = sublayer("attention.q_lin")(x);
    const Variable key = sublayer("attention.k_lin")(x);
    const Variable value = sublayer("attention.v_lin")(x);
    const Variable attended = sublayer("attend")(query, key, value, inputs[1]);
    x = sublayer("sa_layer_norm")(sublayer("attention.out_lin")(attended) + x);
    return {sublayer("output_layer_norm")(sublayer("ffn")(x) + x)};
  }
};

class Encoder : public nn::Layer {
 public:
  explicit Encoder(const Settings& s)
      : Layer("DistilBert"),
        embeddings_(add_sublayer("embeddings", Embeddings(s))),
        blocks_(add_sublayer("transformer.layer", nn::LayerList(repeated<Block>(s.layers, s)))) {}

  /// Takes `input_ids` and `attention_mask`.
  Variables forward_all(const Variables& inputs) const override {
    const Variables given = expect_inputs(inputs, 2, 2);
    const Variable mask = key_mask(given[1]);
    Variable x = embeddings_(given[0]);
    for (const nn::AnyLayer& block : blocks_.layers()) x = block(x, mask);
    return {x};
  }

 private:
  Embeddings embeddings_;
  nn::LayerList blocks_;
};

}  // namespace

Architecture distilbert(const Config& config) {
  config.expect_off({"is_decoder", "is_causal", "sinusoidal_pos_embds"});
  const Settings s{config};
  return {.body = Encoder(s),
          .body_name = "distilbert",
          .embedding = FirstToken(),
          .neck = Chain({{"first_token", FirstToken()},
                         {"pre_classifier", nn::Linear(s.width, s.width)},
                         {"relu", nn::ReLU()},
                         {"dropout", nn::Dropout(s.head_dropout)}}),
          .width = s.width,
          .classifier_class = "DistilBertForSequenceClassification",
          .tagger_dropout = s.dropout,
          .inputs = token_inputs({"input_ids", "attention_mask"}),
          .max_positions = s.positions};
}

}  // namespace oarlock::folders
