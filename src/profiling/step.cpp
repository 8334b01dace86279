#include "profiling/step.h"

#include <algorithm>

#include "base/error.h"
#include "fine_tune/state.h"
#include "job/options.h"
#include "models/workloads.h"

namespace oarlock::profiling {
namespace {

constexpr std::int64_t kUsualBatchSize = 8;
constexpr std::int64_t kUsualLength = 128;

bool is_free(const Dim& size) { return !size.is_known() || size == -1; }

bool has_free_length(const InputSpec& input) {
  return input.shape.size() > 1 && std::any_of(input.shape.begin() + 1, input.shape.end(), is_free);
}

/// Calls a ready network's free sizes B and T, which keeps its drawn graph readable.
Shape with_short_names(Shape shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_free(shape[axis])) shape[axis] = axis == 0 ? "B" : "T";
  }
  return shape;
}

/// A loop over the steps of a sequence builds only with their number, which `length` then gives.
fine_tune::Tuner open_with_length(job::ModelOptions& model, std::optional<std::int64_t> length) {
  if (length && *length < 1) throw UsageError("--length must be positive");
  try {
    return job::open_model(model);
  } catch (const Error&) {
    if (!length || model.max_length) throw;
  }
  model.max_length = length;
  return job::open_model(model);
}

void pass_on_notes(const fine_tune::Tuner& tuner, const Observer& observer) {
  for (const std::string& note : tuner.take_notes()) {
    if (observer.on_note) observer.on_note(note);
  }
}

}  // namespace

Step::Step(job::ModelOptions model, const StepOptions& options, const Observer& observer)
    : tuner_(open_with_length(model, options.length)), amp_(options.amp) {
  pass_on_notes(tuner_, observer);
  const ProgramGuard guard(main_, startup_);
  const nn::AnyLayer network = tuner_.network();
  if (!options.freeze.empty()) tuner_.freeze(options.freeze);
  const bool is_ready = models::find_workload(model.name) != nullptr;
  if (is_ready) {
    // The order of the weights settles that of their updates, which published figures depend on.
    for (const auto& [name, weight] : network->named_state()) weight.variable();
  }
  add_inputs(model, options.length);
  output_ = network->call(inputs_).front();
  if (is_ready) output_.set_name("logits");
  if (amp_) job::expect_amp_applies(*network);
}

void Step::add_inputs(const job::ModelOptions& model, std::optional<std::int64_t> length) {
  // A ready network has the batch of its benchmark. Of any other, the valid ids are unknown.
  const models::Workload* workload = models::find_workload(model.name);
  const std::int64_t ids = workload != nullptr && workload->text ? workload->task.classes : 0;
  batch_size_ = tuner_.batch_size(model.batch_size.value_or(
      workload != nullptr ? workload->batch_shape.front()
                          : tuner_.fixed_batch_size().value_or(kUsualBatchSize)));
  if (std::ranges::none_of(tuner_.inputs(), has_free_length)) {
    if (length && !model.max_length)
      fail("--length: {} has no free size but its batch's", model.name);
  } else if (!length) {
    length =
        workload != nullptr ? workload->batch_shape.back() : tuner_.usable_length(kUsualLength);
  }
  // Only a small one, so that a batch too large for the memory can still be planned.
  const std::vector<Tensor> example = tuner_.example(1, 1);
  for (const InputSpec& input : tuner_.inputs()) {
    const Tensor& small = example[inputs_.size()];
    Ints shape = small.shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (is_free(input.shape[axis])) shape[axis] = axis == 0 ? batch_size_ : length.value();
    }
    fields_.push_back({input.name, shape, input.dtype, ids, small.size() > 0 ? small.at(0) : 0});
    inputs_.push_back(data(input.name,
                           workload != nullptr ? with_short_names(input.shape) : input.shape,
                           input.dtype));
  }
}

std::vector<std::string> Step::files() const {
  const std::vector<std::filesystem::path> paths = tuner_.files();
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
  if (tuner_.loss() == "cross_entropy" && shape.size() > 1) {
    const std::int64_t axis = tuner_.class_axis();
    classes = numbers[axis];
    shape.erase(shape.begin() + axis);
    numbers.erase(numbers.begin() + axis);
  }
  fields_.push_back({"label", numbers, int64, classes});
  return data("label", shape, int64);
}

Variable Step::add_loss() {
  if (packed_ == nullptr) return preparation_.loss.layers.front()(output_, add_label());
  // Each token has a label, so the step can skip nothing.
  fields_.front().choices = output_.dim(-1).value();
  fields_.push_back({"label", fields_.front().shape, int64, fields_.front().choices});
  return packed_->build();
}

Program Step::training() {
  fine_tune::TunerState::of(tuner_).settle_quantization(/*trains=*/true);
  preparation_ = tuner_.preparation();
  packed_ = train::packed_loss_of(*tuner_.network(), preparation_);
  if (packed_ != nullptr) main_ = Program();
  const ProgramGuard guard(main_, startup_);
  loss_ = add_loss();
  loss_.set_name("loss");
  const optimizer::Optimizer plain = tuner_.make_optimizer();
  if (amp_) {
    amp::decorate(plain, *amp_).minimize(loss_);
  } else {
    plain.minimize(loss_);
  }
  return main_;
}

Program Step::prediction() const {
  fine_tune::TunerState::of(tuner_).settle_quantization(/*trains=*/false);
  Program test = main_.clone(/*for_test=*/true);
  if (amp_) amp::auto_cast(test, *amp_);
  return test;
}

std::map<std::string, Ints> Step::feed_shapes() const {
  std::map<std::string, Ints> shapes;
  if (packed_ == nullptr) {
    for (const Field& field : fields_) shapes[field.name] = field.shape;
    return shapes;
  }
  std::mt19937 engine;
  for (const auto& [name, tensor] : random_feed(engine)) shapes[name] = tensor.shape();
  return shapes;
}

Feed Step::random_feed(std::mt19937& engine) const {
  Feed feed = random_fields(engine);
  if (packed_ == nullptr) return feed;
  return packed_->pack({{feed.at(fields_.front().name)}, {feed.at("label")}},
                       {.deterministic = false});
}

Feed Step::random_fields(std::mt19937& engine) const {
  Feed feed;
  for (const auto& [name, shape, dtype, choices, fill] : fields_) {
    const Tensor& tensor = feed[name] = Tensor::full(shape, fill, dtype);
    if (dtype == float32 && fill == 0) {
      std::normal_distribution<float> normal;
      for (float& value : tensor.span<float>()) value = normal(engine);
    } else if (choices > 0) {
      std::uniform_int_distribution<std::int64_t> any(0, choices - 1);
      for (std::int64_t& value : tensor.span<std::int64_t>()) value = any(engine);
    }
  }
  return feed;
}

}  // namespace oarlock::profiling
