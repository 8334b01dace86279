#include "ops/trial.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/reference/array.h"
#include "oarlock/backward.h"
#include "ops/movement.h"

namespace oarlock::op_table {
namespace {

/// The axes from the outermost in memory.
Ints axis_order(Layout layout, std::int64_t rank) {
  Ints order = iota(rank);
  if (layout == Layout::transposed) std::ranges::reverse(order);
  if (layout == Layout::channels_last && rank > 2) {
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }
  return order;
}

/// The tensor to feed, so that `viewed_back` gives `values`. Its gaps hold NaN, or a wild index.
Tensor laid_out(const Tensor& values, Layout layout) {
  TensorDesc place = TensorDesc::row_major(values.dtype(), values.shape());
  const TensorDesc source = place;
  const Ints order = axis_order(layout, place.rank());
  if (layout == Layout::gapped) place.shape.back() += 3;
  place.set_order(order);
  Ints fed_shape;
  for (const std::int64_t axis : order) fed_shape.push_back(place.shape[axis]);
  const Tensor fed(fed_shape, values.dtype());
  if (values.size() == 0) return fed;

  std::memset(fed.data(), values.dtype() == boolean ? 1 : 0xFF, fed.bytes());
  place.shape = values.shape();
  std::int64_t first = layout == Layout::gapped ? 1 : 0;
  if (layout == Layout::flipped) {
    first = values.size() - 1;
    for (std::int64_t& stride : place.strides) stride = -stride;
  }
  reference::Array(place, static_cast<char*>(fed.data()) + first * size_of(fed.dtype()))
      .set({source, values.data()});
  return fed;
}

Variable viewed_back(const Variable& fed, Layout layout) {
  if (layout == Layout::flipped) return flip(fed, iota(fed.rank()));
  if (layout == Layout::gapped) return slice(fed, -1, 1, -2);
  const Ints order = axis_order(layout, fed.rank());
  Ints inverse(order.size());
  for (std::int64_t i = 0; i < fed.rank(); ++i) inverse[order[i]] = i;
  return transpose(fed, inverse);
}

bool is_differentiated(const Variable& output) {
  return is_floating(output.dtype()) && !output.stop_gradient();
}

/// The median magnitude of some elements. A sum that cancels is still as inexact as its terms, for
/// which the largest element stands in, up to a limit.
double typical_size(const Tensor& tensor) {
  std::vector<double> sizes;
  for (std::int64_t i = 0; i < tensor.size(); i += tensor.size() / 100 + 1) {
    if (std::isfinite(tensor.at(i))) sizes.push_back(std::abs(tensor.at(i)));
  }
  std::ranges::sort(sizes);
  constexpr double kLimit = 0.1;
  double largest = 0;
  for (std::int64_t i = 0; i < tensor.size() && largest < kLimit; ++i) {
    if (std::isfinite(tensor.at(i))) largest = std::max(largest, std::abs(tensor.at(i)));
  }
  // Where every element cancels, as in the gradient of a softmax's sum, only rounding is left.
  if (largest < 1e-5) return kLimit;
  return std::max(sizes.empty() ? 0 : sizes[sizes.size() / 2], std::min(largest, kLimit));
}

template <class T>
std::int64_t first_far_apart(const Tensor& actual, const Tensor& expected, double tolerance) {
  const double typical = typical_size(expected);
  const T* got = actual.span<T>().data();
  const T* want = expected.span<T>().data();
  for (std::int64_t i = 0, size = expected.size(); i < size; ++i) {
    const double a = got[i];
    const double b = want[i];
    if (std::fabs(a - b) / (std::fabs(b) + typical) <= tolerance) continue;
    if (a != b && !(std::isnan(a) && std::isnan(b))) return i;
  }
  return -1;
}

/// -1 if there is none.
std::int64_t first_mismatch(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (expected.size() == 0 || std::memcmp(actual.data(), expected.data(), actual.bytes()) == 0) {
    return -1;
  }
  if (expected.dtype() == float32) return first_far_apart<float>(actual, expected, tolerance);
  if (expected.dtype() == float64) {
    return first_far_apart<double>(actual, expected, tolerance * 1e-6);
  }
  const auto* got = static_cast<const char*>(actual.data());
  const auto* want = static_cast<const char*>(expected.data());
  return (std::mismatch(got, got + actual.bytes(), want).first - got) /
         static_cast<std::int64_t>(size_of(expected.dtype()));
}

}  // namespace

Trial::Trial(const Case& source, const Setting& setting) : setting_(setting) {
  const ProgramGuard guard(program, startup_);
  seed(7);
  Variables inputs;
  for (const Input& input : source.inputs) {
    const Leaf leaf = add_feed(input);
    inputs.push_back(leaf.variable);
    if (input.differentiated) leaves.push_back(leaf);
  }
  results = source.row.build(inputs);
}

Trial::Leaf Trial::add_feed(const Input& input) {
  const auto number = static_cast<std::uint32_t>(feed.size());
  const std::string name = "feed" + std::to_string(number);
  Layout layout = input.shape.empty() ? Layout::row_major : setting_.layout;
  if (layout == Layout::mixed) {
    layout = static_cast<Layout>((number + 1) % static_cast<std::uint32_t>(Layout::mixed));
  }
  Tensor values = input.values(input.dtype == float32 ? setting_.floats : input.dtype, number);
  if (layout != Layout::row_major) values = laid_out(values, layout);
  feed[name] = values;

  const Ints& declared = setting_.free_sizes ? input.free_shape : values.shape();
  const Variable fed = data(name, Shape(declared.begin(), declared.end()), values.dtype());
  fed.set_stop_gradient(!input.differentiated);
  for (std::int64_t axis = 0; axis < fed.rank(); ++axis) {
    if (declared[axis] < 0) symbols_[fed.dim(axis).symbol_name()] = input.shape[axis];
  }
  return {name, layout == Layout::row_major ? fed : viewed_back(fed, layout)};
}

Ints Trial::sizes_of(const Variable& variable) const {
  Ints sizes;
  for (const Dim& size : variable.shape()) {
    sizes.push_back(
        size.substitute([&](const std::string& name) { return Dim(symbols_.at(name)); }).value());
  }
  return sizes;
}

Variables Trial::gradients_by_leaves(const Variables& targets, const Variables& weights) const {
  Variables inputs;
  for (const Leaf& leaf : leaves) inputs.push_back(leaf.variable);
  Variables result(inputs.size());
  if (!targets.empty() && !inputs.empty()) result = gradients(targets, inputs, weights);
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (!result[i].defined()) result[i] = full_like(inputs[i], 0);
  }
  return result;
}

Trial::Derivative Trial::differentiate(const Variables& outputs) {
  const ProgramGuard guard(program, startup_);
  Derivative result;
  Variables targets;
  Variables weights;
  std::vector<Leaf> new_leaves;
  for (const Variable& output : outputs) {
    if (leaves.empty() || !is_differentiated(output)) continue;
    const Leaf leaf = add_feed({.shape = sizes_of(output),
                                .free_shape = Ints(output.rank(), -1),
                                .dtype = output.dtype()});
    targets.push_back(output);
    weights.push_back(ops::reshape_to(leaf.variable, output.shape()));
    result.terms.push_back({output, leaf.name});
    new_leaves.push_back(leaf);
  }
  result.gradients = gradients_by_leaves(targets, weights);
  leaves.insert(leaves.end(), new_leaves.begin(), new_leaves.end());
  return result;
}

void Trial::add_gradients() {
  for (const Variable& gradient : differentiate(results).gradients) results.push_back(gradient);
}

void Trial::add_gradients_of_sum() {
  const ProgramGuard guard(program, startup_);
  Variables sums;
  for (const Variable& output : results) {
    if (is_differentiated(output)) sums.push_back(sum(output));
  }
  // The outputs are not fetched, so the backward kernels are free to overwrite them.
  results = gradients_by_leaves(sums, {});
}

std::vector<Tensor> Trial::run(const Variables& fetch, const Place& place,
                               const BuildStrategy& strategy) const {
  const Executor executor(place);
  const Scope scope;
  if (!startup_.ops().empty()) executor.run(startup_, {}, {}, scope);
  return executor.run(CompiledProgram(program, strategy), feed,
                      FetchList(fetch.begin(), fetch.end()), scope);
}

CompileReport Trial::compile(const BuildStrategy& strategy) const {
  std::map<std::string, Ints> shapes;
  for (const auto& [name, tensor] : feed) shapes[name] = tensor.shape();
  return Executor().compile(CompiledProgram(program, strategy), shapes,
                            FetchList(results.begin(), results.end()));
}

void expect_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                  double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].shape(), expected[i].shape()) << "result " << i;
    ASSERT_EQ(actual[i].dtype(), expected[i].dtype()) << "result " << i;
    const std::int64_t at = first_mismatch(actual[i], expected[i], tolerance);
    if (at < 0) continue;
    FAIL() << "result " << i << " of " << actual.size() << " (outputs, then gradients), of shape "
           << to_string(actual[i].shape()) << ": element " << at << " is " << actual[i].at(at)
           << ", not " << expected[i].at(at);
  }
}

}  // namespace oarlock::op_table
