#include "step.h"

#include <fmt/core.h>

#include <algorithm>

#include "console.h"
#include "oarlock/error.h"
#include "options.h"

namespace oarlock::cli {
namespace {

constexpr std::int64_t kUsualBatchSize = 8;
constexpr std::int64_t kUsualLength = 128;

bool is_free(const Dim& size) { return !size.is_known() || size == -1; }

bool has_free_length(const InputSpec& input) {
  return input.shape.size() > 1 && std::any_of(input.shape.begin() + 1, input.shape.end(), is_free);
}

fine_tune::Tuner open_tuner(const job::ModelOptions& model) {
  fine_tune::Tuner tuner = job::open_model(model);
  remark(tuner.take_notes());
  return tuner;
}

/// A loop over the steps of a sequence builds only with their number, which `--length` then gives.
fine_tune::Tuner open_with_length(job::ModelOptions& model, std::optional<std::int64_t> length) {
  try {
    return open_tuner(model);
  } catch (const Error&) {
    if (!length) throw;
  }
  model.max_length = length;
  return open_tuner(model);
}

}  // namespace

Step::Step(const CompileFlags& flags) : model_(flags.model) {
  if (const Workload* workload = find_workload(model_.name)) {
    build_ready(*workload, flags);
  } else {
    build_loaded(flags);
  }
  amp_ = amp_config(flags.amp);
  const std::vector<Parameter> weights = network_->parameters();
  if (amp_ && !weights.empty() && std::ranges::count(weights, float32, &Parameter::dtype) == 0) {
    throw Error("--amp has no effect, since the model computes in float64");
  }
}

void Step::build_ready(const Workload& workload, const CompileFlags& flags) {
  const ProgramGuard guard(main_, startup_);
  network_ = workload.network(workload.task);
  if (!flags.freeze.empty()) fine_tune::freeze(*network_, flags.freeze);
  Ints sizes = workload.batch_shape;
  sizes.front() = batch_size_ = model_.batch_size.value_or(sizes.front());
  Shape shape(sizes.begin(), sizes.end());
  shape.front() = "B";
  inputs_ = {workload.text ? data("ids", {"B", "T"}, int64) : data("image", shape)};
  fields_ = {{inputs_[0].name(), sizes, inputs_[0].dtype(), workload.task.classes}};
  output_ = network_(inputs_[0]);
  output_.set_name("logits");
}

void Step::build_loaded(const CompileFlags& flags) {
  const fine_tune::Tuner& tuner = tuner_.emplace(open_with_length(model_, flags.length));
  network_ = tuner.network();
  if (!flags.freeze.empty()) tuner.freeze(flags.freeze);
  batch_size_ = tuner.batch_size(
      model_.batch_size.value_or(tuner.fixed_batch_size().value_or(kUsualBatchSize)));
  std::optional<std::int64_t> length = flags.length;
  if (std::ranges::any_of(tuner.inputs(), has_free_length)) {
    if (!length) length = tuner.usable_length(kUsualLength);
  } else if (length && !model_.max_length) {
    throw Error(fmt::format("--length: {} has no free size but its batch's", model_.name));
  }
  // Only a small one, so that a batch too large for the memory can still be planned.
  const std::vector<Tensor> example = tuner.example(1, 1);
  const ProgramGuard guard(main_, startup_);
  for (const InputSpec& input : tuner.inputs()) {
    const Tensor& small = example[inputs_.size()];
    Ints shape = small.shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (is_free(input.shape[axis])) shape[axis] = axis == 0 ? batch_size_ : length.value();
    }
    fields_.push_back({input.name, shape, input.dtype, 0, small.size() > 0 ? small.at(0) : 0});
    inputs_.push_back(data(input.name, input.shape, input.dtype));
  }
  output_ = network_->call(inputs_).front();
}

std::vector<std::string> Step::files() const {
  if (!tuner_) return {};
  const std::vector<std::filesystem::path> paths = tuner_->files();
  return {paths.begin(), paths.end()};
}

Variable Step::add_label() {
  std::map<std::string, Dim> sizes;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    for (std::int64_t axis = 0; axis < inputs_[i].rank(); ++axis) {
      sizes[inputs_[i].dim(axis).symbol_name()] = fields_[i].shape[axis];
    }
  }
  Shape shape;
  Ints numbers;
  for (const Dim& size : output_.shape()) {
    shape.push_back(size.is_known() || !size.symbol_name().empty() ? size : -1);
    numbers.push_back(
        size.substitute([&](const std::string& name) { return sizes[name]; }).value());
  }
  std::int64_t classes = 2;
  if ((!tuner_ || tuner_->loss() == "cross_entropy") && shape.size() > 1) {
    const std::int64_t axis = tuner_ ? tuner_->class_axis() : std::ssize(shape) - 1;
    classes = numbers[axis];
    shape.erase(shape.begin() + axis);
    numbers.erase(numbers.begin() + axis);
  }
  fields_.push_back({"label", numbers, int64, classes});
  return data("label", shape, int64);
}

Program Step::training() {
  const ProgramGuard guard(main_, startup_);
  const Losses losses =
      (tuner_ ? tuner_->preparation() : fine_tune::preparation("cross_entropy")).loss;
  loss_ = losses.layers.front()(output_, add_label());
  loss_.set_name("loss");
  const optimizer::Optimizer plain = (tuner_ ? *tuner_ : job::open_model(model_)).make_optimizer();
  if (amp_) {
    amp::decorate(plain, *amp_).minimize(loss_);
  } else {
    plain.minimize(loss_);
  }
  return main_;
}

Program Step::prediction() const {
  Program test = main_.clone(true);
  if (amp_) amp::auto_cast(test, *amp_);
  return test;
}

void Step::initialize(const Place& place) const { Executor(place).run(startup_); }

std::map<std::string, Ints> Step::feed_shapes() const {
  std::map<std::string, Ints> shapes;
  for (const Field& field : fields_) shapes[field.name] = field.shape;
  return shapes;
}

Feed Step::random_feed(std::mt19937& engine) const {
  Feed feed;
  for (const auto& [name, shape, dtype, choices, fixed] : fields_) {
    const Tensor& tensor = feed[name] = Tensor::full(shape, fixed, dtype);
    if (dtype == float32 && fixed == 0) {
      std::normal_distribution<float> normal;
      for (float& value : tensor.span<float>()) value = normal(engine);
    } else if (choices > 0) {
      std::uniform_int_distribution<std::int64_t> any(0, choices - 1);
      for (std::int64_t& value : tensor.span<std::int64_t>()) value = any(engine);
    }
  }
  return feed;
}

}  // namespace oarlock::cli
