#include "models/workloads.h"

#include <algorithm>

#include "models/tabular.h"

namespace oarlock::models {

const std::vector<Workload>& workloads() {
  constexpr ImageTask kColour{.channels = 3, .height = 32, .width = 32};
  const auto plain_gpt = [](const ImageTask&) { return gpt(); };
  const auto dropout_gpt = [](const ImageTask&) { return gpt({.dropout = 0.1}); };
  static const std::vector<Workload> kWorkloads = {
      {"mlp", mlp, {}, {64, 784}, false, "adam", 1e-3},
      {"tabular", tabular, {1, 1, 32, 2}, {256, 32}, false, "adamw", 3e-3},
      {"lenet", lenet, {}, {64, 1, 28, 28}, false, "adam", 1e-3},
      {"resnet18", resnet18, kColour, {32, 3, 32, 32}, false, "momentum", 0.01},
      {"mobilenetv2", mobilenetv2, kColour, {32, 3, 32, 32}, false, "momentum", 0.01},
      {"gpt", plain_gpt, {.classes = 256}, {4, 256}, true, "adamw", 3e-4},
      {"gpt-dropout", dropout_gpt, {.classes = 256}, {4, 256}, true, "adamw", 3e-4},
  };
  return kWorkloads;
}

const Workload* find_workload(const std::string& name) {
  const auto found = std::ranges::find(workloads(), name, &Workload::name);
  return found == workloads().end() ? nullptr : &*found;
}

}  // namespace oarlock::models
