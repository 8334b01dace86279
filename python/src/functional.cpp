#include "module.h"
#include "oarlock/nn.h"
#include "options.h"

namespace oarlock::python {

namespace fn = nn::functional;

static fn::Reduction from_python(nb::handle object, As<fn::Reduction>) {
  return choice<fn::Reduction>(object, "reduction", {"none", "mean", "sum"});
}

static nn::Interpolation from_python(nb::handle object, As<nn::Interpolation>) {
  return choice<nn::Interpolation>(object, "the interpolation mode",
                                   {"nearest", "linear", "bilinear"});
}

static fn::ConvOptions from_python(nb::handle object, As<fn::ConvOptions>) {
  return conv_options<fn::ConvOptions>(Fields(object));
}

static fn::PoolOptions from_python(nb::handle object, As<fn::PoolOptions>) {
  fn::PoolOptions options;
  const Fields read(object);
  read("kernel_size", options.kernel_size)("stride", options.stride)("padding", options.padding);
  read("same_padding", options.same_padding)("ceil_mode", options.ceil_mode);
  read("exclusive", options.exclusive);
  return options;
}

static nn::InterpolateOptions from_python(nb::handle object, As<nn::InterpolateOptions>) {
  nn::InterpolateOptions options;
  const Fields read(object);
  read("size", options.size)("scale_factor", options.scale_factor)("mode", options.mode);
  read("align_corners", options.align_corners)("align_mode", options.align_mode);
  return options;
}

static fn::BatchNormOptions from_python(nb::handle object, As<fn::BatchNormOptions>) {
  fn::BatchNormOptions options;
  const Fields read(object);
  read("training", options.training)("momentum", options.momentum)("epsilon", options.epsilon);
  read("use_global_stats", options.use_global_stats);
  return options;
}

static fn::AttentionOptions from_python(nb::handle object, As<fn::AttentionOptions>) {
  fn::AttentionOptions options;
  const Fields read(object);
  read("causal", options.causal)("dropout", options.dropout)("training", options.training);
  return options;
}

static fn::CausalOptions from_python(nb::handle object, As<fn::CausalOptions>) {
  fn::CausalOptions options;
  const Fields read(object);
  read("query_indices", options.query_indices)("key_ends", options.key_ends);
  read("positions", options.positions)("window", options.window)("scale", options.scale);
  read("dropout", options.dropout)("training", options.training);
  return options;
}

static fn::CrossEntropyOptions from_python(nb::handle object, As<fn::CrossEntropyOptions>) {
  fn::CrossEntropyOptions options;
  const Fields read(object);
  read("ignore_index", options.ignore_index)("reduction", options.reduction);
  read("axis", options.axis)("label_smoothing", options.label_smoothing);
  return options;
}

void bind_functional(const Module& m) {
  m.def("relu", fn::relu);
  m.def("relu6", fn::relu6);
  m.def("gelu", fn::gelu);
  m.def("softmax", fn::softmax);
  m.def("log_softmax", fn::log_softmax);
  m.def("leaky_relu", fn::leaky_relu);
  m.def("prelu", fn::prelu);
  m.def("elu", fn::elu);
  m.def("selu", fn::selu);
  m.def("silu", fn::silu);
  m.def("mish", fn::mish);
  m.def("softplus", fn::softplus);
  m.def("softsign", fn::softsign);
  m.def("hardtanh", fn::hardtanh);
  m.def("hardsigmoid", fn::hardsigmoid);
  m.def("hardswish", fn::hardswish);
  m.def("log_sigmoid", fn::log_sigmoid);
  m.def("glu", fn::glu);
  m.def("linear", fn::linear);
  m.def("embedding", fn::embedding);
  m.def("one_hot", fn::one_hot);
  m.def("normalize", fn::normalize);
  m.def("dropout", fn::dropout);
  m.def("attention", fn::attention);
  m.def("causal_attention", fn::causal_attention);
  m.def("rotary", fn::rotary);
  m.def("conv", fn::conv);
  m.def("conv_transpose", fn::conv_transpose);
  m.def("max_pool", fn::max_pool);
  m.def("avg_pool", fn::avg_pool);
  m.def("adaptive_max_pool", fn::adaptive_max_pool);
  m.def("adaptive_avg_pool", fn::adaptive_avg_pool);
  m.def("interpolate", fn::interpolate);
  m.def("pad", fn::pad);
  m.def("batch_norm", fn::batch_norm);
  m.def("layer_norm", fn::layer_norm);
  m.def("rms_norm", fn::rms_norm);
  m.def("group_norm", fn::group_norm);
  m.def("instance_norm", fn::instance_norm);
  m.def("cross_entropy", fn::cross_entropy);
  m.def("linear_cross_entropy", fn::linear_cross_entropy);
  m.def("nll_loss", fn::nll_loss);
  m.def("mse_loss", fn::mse_loss);
  m.def("l1_loss", fn::l1_loss);
  m.def("smooth_l1_loss", fn::smooth_l1_loss);
  m.def("binary_cross_entropy_with_logits", fn::binary_cross_entropy_with_logits);
}

}  // namespace oarlock::python
