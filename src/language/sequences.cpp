#include "language/sequences.h"

#include <algorithm>
#include <bit>

#include "base/ints.h"
#include "device/cell.h"
#include "ir/graph.h"
#include "nn/eval_mode.h"
#include "oarlock/ops.h"
#include "runtime/state_table.h"

namespace oarlock::language {
namespace {

// Each shape of the cache takes a program, and each length of a chunk a plan. So the capacity
// doubles, and lengths are rounded up.
constexpr std::size_t kMostPrograms = 16;
constexpr std::int64_t kLeastCapacity = 256;
constexpr std::int64_t kChunkStep = 16;
/// Over all rows. Longer chunks are no faster, and would delay a cancellation.
constexpr std::int64_t kChunkTokens = 256;

}  // namespace

Sequences::Sequences(std::shared_ptr<folders::Decoder> decoder, const Place& place)
    : decoder_(std::move(decoder)),
      executor_(place),
      cache_(decoder_->sizes(), executor_),
      steps_(kMostPrograms) {
  clear();
}

void Sequences::clear() {
  rows_.assign(1, {});
  cache_.reset({.rows = 1});
}

void Sequences::clear_if_stale() {
  NamedParameters weights = decoder_->named_state();
  std::vector<std::uint64_t> versions;
  for (const auto& [name, weight] : weights)
    versions.push_back(runtime::Access::table(scope_)->bind(*ir::Access::slot(weight))->version());
  if (weights != weights_) steps_.forget([](const Step&) { return true; });
  if (versions != versions_) clear();
  weights_ = std::move(weights);
  versions_ = std::move(versions);
}

void Sequences::keep_prefix(Tokens prefix) {
  Ints& first = rows_.front();
  first.erase(std::ranges::mismatch(first, prefix).in1, first.end());
  if (first.empty()) return clear();
  if (rows() > 1) select_rows({0});
}

void Sequences::select_rows(const Ints& sources) {
  std::vector<Ints> selected;
  for (const std::int64_t source : sources) selected.push_back(rows_[source]);
  if (std::ranges::all_of(selected, &Ints::empty)) {
    cache_.reset({std::ssize(sources), cache_.shape().capacity});
  } else {
    cache_.select_rows(sources);
  }
  rows_ = std::move(selected);
}

std::int64_t Sequences::capacity_for(std::int64_t length) const {
  const auto doubled = std::bit_ceil<std::uint64_t>(std::max(length, kLeastCapacity));
  return std::min<std::int64_t>(doubled, decoder_->sizes().max_positions);
}

std::int64_t Sequences::rows_that_fit(std::int64_t most, std::int64_t length) const {
  if (most == 1) return 1;
  const std::int64_t row = cache_.bytes({1, capacity_for(length)});
  const std::int64_t rows = cache_.available().bytes / row + cache_.bytes(cache_.shape()) / row;
  // The other half is for the old cache while it grows, and for the step's arena.
  return std::clamp<std::int64_t>(rows / 2, 1, most);
}

void Sequences::reserve(std::int64_t length) {
  if (length <= cache_.shape().capacity) return;
  const std::int64_t capacity = capacity_for(length);
  if (std::ranges::all_of(rows_, &Ints::empty)) {
    cache_.reset({rows(), capacity});
  } else {
    cache_.grow(capacity);
  }
}

void Sequences::read_chunk(const std::vector<Tokens>& tokens) {
  const auto longest = std::ssize(std::ranges::max(tokens, {}, &Tokens::size));
  run(tokens, round_up(std::clamp<std::int64_t>(kChunkTokens / rows(), 1, longest), kChunkStep),
      false);
}

Tensor Sequences::step(const std::vector<Tokens>& tokens) { return run(tokens, 1, true).front(); }

// Padding has the position after its row's last token, where the next token will replace it.
std::vector<Tensor> Sequences::run(const std::vector<Tokens>& tokens, std::int64_t length,
                                   bool with_logits) {
  const Tensor ids({rows(), length}, int64);
  const Tensor positions({rows(), length}, int64);
  const auto count = [&](std::int64_t row) { return std::min(std::ssize(tokens[row]), length); };
  for (std::int64_t row = 0; row < rows(); ++row) {
    std::ranges::copy(tokens[row].first(count(row)), &ids.span<std::int64_t>()[row * length]);
    for (std::int64_t i = 0; i < length; ++i) {
      positions.span<std::int64_t>()[row * length + i] =
          std::ssize(rows_[row]) + std::min(i, count(row));
    }
  }
  reserve(std::ranges::max(positions.span<std::int64_t>()) + 1);
  const Step& step = current_step();
  std::vector<Tensor> results =
      executor_.run(step.program, {{"ids", ids}, {"positions", positions}},
                    with_logits ? FetchList{step.logits} : FetchList{}, scope_);
  for (std::int64_t row = 0; row < rows(); ++row)
    rows_[row].insert(rows_[row].end(), tokens[row].begin(), tokens[row].begin() + count(row));
  return results;
}

Sequences::Step& Sequences::current_step() {
  const auto build = [&] {
    const Program program;
    const ProgramGuard guard(program);
    const nn::EvalMode eval(decoder_);
    const Variable ids = data("ids", {rows(), "T"}, int64);
    const Variable positions = data("positions", {rows(), "T"}, int64);
    const auto cache = cache_.in_program(positions);
    const Variable states =
        decoder_->states({.ids = ids, .positions = positions, .cache = cache.get()});
    const Variable logits = matmul(states, decoder_->head(), false, true);
    return Step{cache_.shape(), CompiledProgram(program), logits};
  };
  return steps_.find_or_make([&](const Step& step) { return step.shape == cache_.shape(); }, build);
}

CompileReport Sequences::report() { return current_step().program.report(); }

}  // namespace oarlock::language
