#include "base/error.h"
#include "oarlock/nn/layer.h"

namespace oarlock::nn {

LayerList::LayerList(const std::string& kind, const std::vector<AnyLayer>& layers) : Layer(kind) {
  for (const AnyLayer& layer : layers) append(layer);
}

void LayerList::append(const AnyLayer& layer) const {
  // After a removal, the count can be the name of a layer that is still there.
  std::size_t number = size();
  while (sublayer(std::to_string(number)).defined()) ++number;
  add_sublayer(std::to_string(number), layer);
}

AnyLayer LayerList::operator[](std::int64_t index) const {
  const auto count = std::ssize(named_children());
  if (index < -count || index >= count) {
    fail("{}: index {} is outside its {} layers", kind(), index, count);
  }
  return named_children()[index < 0 ? index + count : index].second;
}

std::vector<AnyLayer> LayerList::layers() const {
  std::vector<AnyLayer> list;
  for (const auto& entry : named_children()) list.push_back(entry.second);
  return list;
}

Variables Sequential::forward_all(const Variables& inputs) const {
  Variables values = inputs;
  for (const AnyLayer& layer : layers()) values = layer->call(values);
  return values;
}

Lambda::Lambda(const std::string& kind, Unary function) : Layer(kind), unary_(std::move(function)) {
  if (!unary_) fail("{}: the function is empty", kind);
}

Lambda::Lambda(const std::string& kind, Binary function)
    : Layer(kind), binary_(std::move(function)) {
  if (!binary_) fail("{}: the function is empty", kind);
}

Variables Lambda::forward_all(const Variables& inputs) const {
  if (unary_) return {unary_(expect_inputs(inputs, 1, 1).front())};
  const Variables pair = expect_inputs(inputs, 2, 2);
  return {binary_(pair[0], pair[1])};
}

}  // namespace oarlock::nn
