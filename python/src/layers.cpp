#include "layers.h"

#include "module.h"
#include "oarlock/models.h"
#include "oarlock/nn.h"
#include "options.h"

namespace oarlock::python {

using nn::AnyLayer;
using nn::Layer;
using Size = std::int64_t;

AnyLayer from_python(nb::handle object, As<AnyLayer>) {
  return unwrap<AnyLayer>(object, "a Layer");
}

/// Shares the members, but has no forward.
static Layer from_python(nb::handle object, As<Layer>) { return Layer(*from<AnyLayer>(object)); }

static nn::Sizes from_python(nb::handle object, As<nn::Sizes>) { return from<Ints>(object); }

static models::ImageTask from_python(nb::handle object, As<models::ImageTask>) {
  models::ImageTask task;
  const Fields read(object);
  read("channels", task.channels)("height", task.height)("width", task.width);
  read("classes", task.classes);
  return task;
}

static models::GptOptions from_python(nb::handle object, As<models::GptOptions>) {
  models::GptOptions options;
  const Fields read(object);
  read("vocabulary", options.vocabulary)("context", options.context)("width", options.width);
  read("heads", options.heads)("blocks", options.blocks)("dropout", options.dropout);
  return options;
}

namespace {

/// A Python layer as its parent sees it: the same members, and Python's `forward`.
class PythonLayer : public Layer {
 public:
  explicit PythonLayer(nb::handle layer) : Layer(from<Layer>(layer)), layer_(layer) {}

  Variables forward_all(const Variables& inputs) const override {
    const nb::gil_scoped_acquire gil;
    return from<Variables>(layer_.function()(*to_python(inputs)));
  }

 private:
  WeakFunction layer_;
};

template <class Options>
Options with_weight_and_bias(const Fields& read, Options options = {}) {
  read("weight_attr", options.weight_attr)("bias_attr", options.bias_attr)("bias", options.bias);
  return options;
}

template <class Options>
Options norm_options(const Fields& read) {
  auto options = with_weight_and_bias<Options>(read);
  read("weight", options.weight)("epsilon", options.epsilon);
  return options;
}

AnyLayer new_conv(Size axes, bool transposed, Size in, Size out, const nn::Sizes& kernel,
                  nb::handle given) {
  const Fields read(given);
  auto options = with_weight_and_bias(read, conv_options<nn::ConvLayerOptions>(read));
  read("padding_mode", options.padding_mode);
  return nn::Conv(axes, transposed, in, out, kernel, options);
}

AnyLayer new_batch_norm(Size features, nb::handle given) {
  const Fields read(given);
  auto options = norm_options<nn::BatchNormOptions>(read);
  read("momentum", options.momentum)("use_global_stats", options.use_global_stats);
  return nn::BatchNorm(features, options);
}

AnyLayer new_attention(Size width, Size heads, nb::handle given) {
  const Fields read(given);
  nn::MultiHeadAttentionOptions options{.linear = with_weight_and_bias<nn::LinearOptions>(read)};
  read("dropout", options.dropout)("kdim", options.kdim)("vdim", options.vdim);
  read("causal", options.causal);
  return nn::MultiHeadAttention(width, heads, options);
}

AnyLayer new_encoder_layer(Size width, Size heads, Size hidden, nb::handle given) {
  const Fields read(given);
  nn::TransformerEncoderLayerOptions options{.linear =
                                                 with_weight_and_bias<nn::LinearOptions>(read)};
  read("dropout", options.dropout)("attn_dropout", options.attn_dropout);
  read("act_dropout", options.act_dropout)("normalize_before", options.normalize_before);
  read("layer_norm_eps", options.layer_norm_eps)("causal", options.causal);
  return nn::TransformerEncoderLayer(width, heads, hidden, options);
}

void bind_members(const Module& m) {
  m.def("new_layer", [](const std::string& kind) -> AnyLayer { return Layer(kind); });
  m.def("layer_call", [](const AnyLayer& layer, const Variables& in) { return layer->call(in); });
  m.def("layer_kind", &Layer::kind);
  m.def("layer_full_name", &Layer::full_name);
  m.def("layer_text", [](const Layer& layer) { return to_string(layer); });
  m.def("layer_add_parameter", [](const Layer& layer, const std::string& name,
                                  const Parameter& member) { layer.add_parameter(name, member); });
  m.def("layer_add_sublayer", [](const Layer& layer, const std::string& name, nb::handle member) {
    layer.add_sublayer(name, PythonLayer(member));
  });
  m.def("layer_remove", &Layer::remove);
  m.def("layer_parameter", &Layer::parameter);
  m.def("layer_children", [](const Layer& layer) -> nb::object {
    nb::list children;
    for (const auto& [name, child] : layer.named_children()) {
      children.append(to_tuple(name, to_handle(child)));
    }
    return children;
  });
  m.def("layer_named_parameters", &Layer::named_parameters);
  m.def("layer_named_state", &Layer::named_state);
  m.def("layer_training", &Layer::training);
  m.def("layer_train", &Layer::train);
  m.def("layer_freeze", &Layer::freeze);
  m.def("layer_set_state_dict", [](const Layer& layer, const StateDict& values, bool strict) {
    const UnmatchedKeys keys = layer.set_state_dict(values, strict);
    return to_tuple(keys.missing, keys.unexpected);
  });
}

void bind_constructors(const Module& m) {
  m.def("new_linear", [](Size in, Size out, nb::handle given) -> AnyLayer {
    return nn::Linear(in, out, with_weight_and_bias<nn::LinearOptions>(Fields(given)));
  });
  m.def("new_embedding",
        [](Size rows, Size width, std::optional<Size> padding, const ParamAttr& attr) -> AnyLayer {
          return nn::Embedding(rows, width, {.padding_idx = padding, .weight_attr = attr});
        });
  m.def("new_prelu", [](Size count, double slope, const ParamAttr& attr) -> AnyLayer {
    return nn::PReLU(count, slope, attr);
  });
  m.def("new_layer_norm", [](const nn::Sizes& shape, nb::handle given) -> AnyLayer {
    return nn::LayerNorm(shape, norm_options<nn::NormOptions>(Fields(given)));
  });
  m.def("new_rms_norm", [](Size size, double epsilon, const ParamAttr& attr) -> AnyLayer {
    return nn::RMSNorm(size, epsilon, attr);
  });
  m.def("new_group_norm", [](Size groups, Size channels, nb::handle given) -> AnyLayer {
    return nn::GroupNorm(groups, channels, norm_options<nn::NormOptions>(Fields(given)));
  });
  m.def("new_instance_norm", [](Size features, nb::handle given) -> AnyLayer {
    return nn::InstanceNorm(features, norm_options<nn::NormOptions>(Fields(given)));
  });
  m.def("new_batch_norm", new_batch_norm);
  m.def("new_conv", new_conv);
  m.def("new_attention", new_attention);
  m.def("new_encoder_layer", new_encoder_layer);
  m.def("mlp", models::mlp);
  m.def("lenet", models::lenet);
  m.def("resnet18", models::resnet18);
  m.def("mobilenetv2", models::mobilenetv2);
  m.def("gpt", models::gpt);
}

void bind_initializers(const Module& m) {
  namespace init = nn::initializer;
  using Fan = std::optional<double>;
  m.def("initialize", [](nb::handle initializer, const Ints& shape, DType dtype) {
    return unwrap<Initializer>(initializer, "an initializer")(shape, dtype);
  });
  m.def("init_constant", init::Constant);
  m.def("init_uniform", init::Uniform);
  m.def("init_normal", init::Normal);
  m.def("init_truncated_normal", init::TruncatedNormal);
  m.def("init_assign", init::Assign);
  m.def("init_xavier", [](bool uniform, Fan in, Fan out) {
    return (uniform ? init::XavierUniform : init::XavierNormal)({.fan_in = in, .fan_out = out});
  });
  m.def("init_kaiming", [](bool uniform, Fan in, double slope, const std::string& nonlinearity) {
    return (uniform ? init::KaimingUniform : init::KaimingNormal)(
        {.fan_in = in, .negative_slope = slope, .nonlinearity = nonlinearity});
  });
  m.def("calculate_gain", init::calculate_gain);
}

}  // namespace

AnyLayer python_layer(nb::handle layer) { return PythonLayer(layer); }

void bind_layers(const Module& m) {
  bind_members(m);
  bind_constructors(m);
  bind_initializers(m);
}

}  // namespace oarlock::python
