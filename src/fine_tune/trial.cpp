// Finds the longest sequence that a model takes, by running it.

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "fine_tune/inputs.h"
#include "fine_tune/state.h"
#include "oarlock/out_of_memory.h"

namespace oarlock::fine_tune {
namespace {

/// What most text models take. A longer trial costs much, so it comes only after this one.
constexpr std::int64_t kUsualLength = 512;

}  // namespace

std::vector<Tensor> Tuner::example(std::int64_t batch_size, std::int64_t length) const {
  // Some models give padding no position, so it would show nothing of their limit.
  const auto& tokenizer = state_->options.tokenizer;
  const double id = tokenizer && tokenizer->pad_id() == 0 ? 1 : 0;
  std::vector<Tensor> tensors;
  for (const InputSpec& input : inputs()) {
    Ints shape;
    for (const Dim& size : input.shape) {
      shape.push_back(fixed_size(size).value_or(shape.empty() ? batch_size : length));
    }
    const io::TokenField field = field_of(input.name);
    const double value = field == io::TokenField::input_ids        ? id
                         : field == io::TokenField::attention_mask ? 1
                                                                   : 0;
    tensors.push_back(Tensor::full(shape, value, input.dtype));
  }
  return tensors;
}

std::int64_t Tuner::usable_length(std::int64_t wanted) const {
  TunerState& tuner = *state_;
  const auto is_settled = [&] {
    return wanted <= tuner.good_length || tuner.bad_length == tuner.good_length + 1;
  };
  if (is_settled()) return std::min(wanted, tuner.good_length);
  const Program program;
  const ProgramGuard guard(program, Program());
  const Variables feeds = declare(inputs());
  const Variable output = network()->call(feeds).front();
  std::vector<Target> kept(feeds.begin(), feeds.end());
  kept.emplace_back(output);
  const Program trial = program.clone(true).prune(kept);
  const Executor executor(CPUPlace(tuner.options.threads));
  std::string problem;
  // A limit is mostly a round number, so the length just above a good one is tried at once.
  for (bool tried_next = tuner.bad_length.has_value(); !is_settled();) {
    std::int64_t length = std::min(wanted, std::max(kUsualLength, 2 * tuner.good_length));
    if (tuner.bad_length) {
      length = std::exchange(tried_next, true)
                   ? std::min(wanted, (tuner.good_length + *tuner.bad_length) / 2)
                   : tuner.good_length + 1;
      if (tuner.good_length == 0) length = *tuner.bad_length / 2;
    }
    Feed feed;
    for (const Tensor& tensor : example(1, length))
      feed.emplace(inputs()[feed.size()].name, tensor);
    try {
      executor.run(trial, feed, {output});
      tuner.good_length = length;
    } catch (const InternalError&) {
      throw;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      problem = error.what();
      tuner.bad_length = length;
    }
  }
  if (tuner.good_length > 0) return std::min(wanted, tuner.good_length);
  tuner.bad_length.reset();
  fail("the model does not run with free sizes of up to {}: {}", wanted, problem);
}

}  // namespace oarlock::fine_tune
