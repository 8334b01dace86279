#include "job/bad_samples.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "oarlock/out_of_memory.h"

namespace oarlock::job {
namespace {

using Problems = std::map<std::int64_t, std::string>;

Ints samples_without(const Problems& problems, std::int64_t count) {
  Ints good;
  for (std::int64_t i = 0; i < count; ++i) {
    if (!problems.contains(i)) good.push_back(i);
  }
  if (good.empty()) fail("{}", problems.begin()->second);
  return good;
}

/// A graph's ArgMax picks a class among NaN too, so such a label must not pass for an answer.
bool has_label_without_scores(const std::vector<Tensor>& outputs) {
  const auto is_label = [](const Tensor& output) { return !is_floating(output.dtype()); };
  const auto has_nan = [&](const Tensor& output) {
    for (std::int64_t i = 0; output.shape().size() <= 2 && i < output.size(); ++i) {
      if (std::isnan(output.at(i))) return true;
    }
    return false;
  };
  return std::ranges::any_of(outputs, is_label) && std::ranges::any_of(outputs, has_nan);
}

/// Reads these samples and, given a predictor, runs them.
std::optional<std::string> problem_with(const io::Dataset& data, const Ints& indices,
                                        const inference::Predictor* predictor) {
  try {
    io::Fields fields = data.batch(indices);
    if (predictor == nullptr) return std::nullopt;
    fields.resize(std::min(fields.size(), predictor->inputs().size()));
    if (has_label_without_scores(predictor->run(fields)))
      return "its scores are NaN, so it has no label: fill in its missing values";
  } catch (const OutOfMemory&) {
    throw;
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

/// Tries each batch, and each sample of those that fail.
void find_problems(const io::Dataset& data, const inference::Predictor* predictor,
                   std::int64_t batch_size, Problems& problems) {
  const Ints good = samples_without(problems, data.size());
  for (auto first = good.begin(); first != good.end();) {
    const Ints batch(first, first + std::min(batch_size, good.end() - first));
    first += std::ssize(batch);
    if (!problem_with(data, batch, predictor)) continue;
    for (const std::int64_t sample : batch) {
      if (const auto problem = problem_with(data, {sample}, predictor)) problems[sample] = *problem;
    }
  }
}

/// Puts each row of `output` in the place of its sample.
Tensor with_gaps(const Tensor& output, const Ints& good, std::int64_t count) {
  Ints shape = output.shape();
  shape.front() = count;
  const bool is_signed = output.dtype() == int32 || output.dtype() == int64;
  const double gap = is_floating(output.dtype()) ? NAN : is_signed ? -1 : 0;
  Tensor whole = Tensor::full(shape, gap, output.dtype());
  const std::size_t row = output.bytes() / good.size();
  for (std::size_t i = 0; i < good.size() && row > 0; ++i) {
    std::memcpy(static_cast<char*>(whole.data()) + good[i] * row,
                static_cast<const char*>(output.data()) + i * row, row);
  }
  return whole;
}

}  // namespace

std::vector<Tensor> predict_good_samples(const fine_tune::Tuner& tuner, const io::Data& data,
                                         std::int64_t batch_size, Problems& problems) {
  const inference::Predictor predictor = tuner.predictor();
  const std::int64_t count = data.dataset->size();
  const auto predict = [&] {
    const io::Subset good(data.dataset, samples_without(problems, count));
    return fine_tune::predict(predictor, good, batch_size);
  };
  problems = data.bad_samples;
  std::vector<Tensor> outputs;
  try {
    outputs = predict();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {
    // Only now is it worth looking at single samples, unless the model takes no batch of one.
    const std::size_t known = problems.size();
    find_problems(*data.dataset, tuner.fixed_batch_size().value_or(1) == 1 ? &predictor : nullptr,
                  batch_size, problems);
    if (problems.size() == known) throw;
    outputs = predict();
  }
  if (problems.empty()) return outputs;
  const Ints good = samples_without(problems, count);
  for (Tensor& output : outputs) {
    // An output without a row for each sample has no place for a gap.
    if (output.shape().front() != std::ssize(good)) fail("{}", problems.begin()->second);
    output = with_gaps(output, good, count);
  }
  return outputs;
}

}  // namespace oarlock::job
