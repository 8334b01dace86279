// Predicts a whole data set, and joins the batches of each output.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "data/batching.h"
#include "oarlock/fine_tune.h"

namespace oarlock::fine_tune {
namespace {

/// Copies `part` into `whole` from position `first` of the axis `along` on.
void place(const Tensor& part, const Tensor& whole, std::int64_t along, std::int64_t first) {
  if (part.size() == 0) return;
  const Ints& shape = part.shape();
  const std::size_t element = part.bytes() / part.size();
  for (std::int64_t start = 0; start < part.size(); start += shape.back()) {
    std::int64_t target = 0;
    std::int64_t stride = 1;
    for (std::int64_t rest = start, axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      target += (rest % shape[axis] + (axis == along ? first : 0)) * stride;
      rest /= shape[axis];
      stride *= whole.shape()[axis];
    }
    std::memcpy(static_cast<char*>(whole.data()) + target * element,
                static_cast<const char*>(part.data()) + start * element, shape.back() * element);
  }
}

/// A recurrent layer has the samples on axis 1. `declared` has -1 for each free size.
std::int64_t axis_of_samples(const std::vector<Tensor>& batches, const Ints& counts,
                             const Ints& declared) {
  for (std::int64_t axis = 0; axis < std::ssize(declared); ++axis) {
    const auto size = [&](const Tensor& batch) { return batch.shape()[axis]; };
    if (declared[axis] == -1 && std::ranges::equal(batches, counts, {}, size)) return axis;
  }
  return 0;
}

Tensor joined(std::vector<Tensor> batches, std::int64_t axis) {
  Ints shape(std::max<std::size_t>(batches.front().shape().size(), 1));
  for (Tensor& batch : batches) {
    if (batch.shape().empty()) batch = batch.reshaped({1});
    for (std::int64_t i = 0; i < std::ssize(shape); ++i)
      shape[i] = i == axis ? shape[i] + batch.shape()[i] : std::max(shape[i], batch.shape()[i]);
  }
  Tensor whole(shape, batches.front().dtype());
  std::int64_t first = 0;
  for (const Tensor& batch : batches) {
    place(batch, whole, axis, first);
    first += batch.shape()[axis];
  }
  return whole;
}

/// A graph's ArgMax picks a class among NaN too, and an array of labels has no way to say "none".
void expect_labels_have_scores(const std::vector<Tensor>& outputs,
                               const std::vector<std::string>& names) {
  const auto is_label = [](const Tensor& output) { return !is_floating(output.dtype()); };
  const auto labels = std::ranges::find_if(outputs, is_label);
  if (labels == outputs.end()) return;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& scores = outputs[i];
    // With more axes, NaN may be mere padding.
    const bool judged = !is_label(scores) && scores.shape().size() <= 2;
    for (std::int64_t at = 0; judged && at < scores.size(); ++at) {
      if (!std::isnan(scores.at(at))) continue;
      fail(
          "sample {} (counting from 0) has NaN in '{}', so it has no '{}': fill in its missing "
          "values, or leave it out",
          at / (scores.size() / scores.shape()[0]), names[i], names[labels - outputs.begin()]);
    }
  }
}

}  // namespace

std::vector<Tensor> predict(const inference::Predictor& predictor, const io::Dataset& data,
                            std::int64_t batch_size) {
  if (data.size() == 0) fail("there are no samples to predict");
  std::vector<std::vector<Tensor>> batches(predictor.get_output_names().size());
  Ints counts;
  for (const Ints& indices : io::epoch_batches(data.size(), {.batch_size = batch_size})) {
    counts.push_back(std::ssize(indices));
    io::Fields fields = data.batch(indices);
    fields.resize(std::min(fields.size(), predictor.inputs().size()));
    const std::vector<Tensor> outputs = predictor.run(fields);
    for (std::size_t i = 0; i < outputs.size(); ++i) batches[i].push_back(outputs[i]);
  }
  std::vector<Tensor> outputs;
  for (const std::string& name : predictor.get_output_names()) {
    std::vector<Tensor>& parts = batches[outputs.size()];
    // A clone's handles hold no value, so they give the declared shape.
    const Ints declared = predictor.clone().get_output_handle(name).shape();
    const std::int64_t axis = axis_of_samples(parts, counts, declared);
    outputs.push_back(joined(std::move(parts), axis));
  }
  expect_labels_have_scores(outputs, predictor.get_output_names());
  return outputs;
}

}  // namespace oarlock::fine_tune
