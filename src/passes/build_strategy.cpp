#include "oarlock/build_strategy.h"

namespace oarlock {

const std::vector<BuildStrategy::Switch>& BuildStrategy::switches() {
  static const std::vector<Switch> all = {
      {"fuse_relu_depthwise_conv", &BuildStrategy::fuse_relu_depthwise_conv},
      {"fuse_resunit", &BuildStrategy::fuse_resunit},
      {"fuse_bn_act_ops", &BuildStrategy::fuse_bn_act_ops},
      {"fuse_bn_add_act_ops", &BuildStrategy::fuse_bn_add_act_ops},
      {"enable_auto_fusion", &BuildStrategy::enable_auto_fusion},
      {"fuse_gemm_epilogue", &BuildStrategy::fuse_gemm_epilogue},
      {"fuse_dot_product_attention", &BuildStrategy::fuse_dot_product_attention},
      {"fuse_elewise_add_act_ops", &BuildStrategy::fuse_elewise_add_act_ops},
      {"fuse_all_optimizer_ops", &BuildStrategy::fuse_all_optimizer_ops},
      {"cache_runtime_context", &BuildStrategy::cache_runtime_context},
      {"enable_inplace", &BuildStrategy::enable_inplace},
      {"memory_optimize", &BuildStrategy::memory_optimize},
      {"recognize_composites", &BuildStrategy::recognize_composites},
      {"recompute_cheap_activations", &BuildStrategy::recompute_cheap_activations},
      {"recompute", &BuildStrategy::recompute},
      {"winograd", &BuildStrategy::winograd},
      {"prepack_weights", &BuildStrategy::prepack_weights},
      {"int16_products", &BuildStrategy::int16_products},
  };
  return all;
}

BuildStrategy BuildStrategy::none() {
  BuildStrategy strategy;
  for (const Switch& item : switches()) strategy.*item.member = false;
  return strategy;
}

}  // namespace oarlock
