// The decoding loop. Prompts of like length form a batch. What they all begin with is read once,
// then the rest of each, and then every step gives each unfinished row one token.

#include "language/generation.h"

#include <algorithm>
#include <array>
#include <map>
#include <random>

#include "base/error.h"
#include "base/ints.h"
#include "data/checksum.h"
#include "language/sampler.h"
#include "language/text_stream.h"
#include "oarlock/usage_error.h"
#include "runtime/stopwatch.h"

namespace oarlock::language {
namespace {

using Tokens = Sequences::Tokens;

folders::SamplingDefaults sampling_of(const folders::SamplingDefaults& defaults,
                                      const GenerateOptions& options) {
  // Whoever sets a limit on the draws wants draws, although the folder may ask for none.
  const bool asks_for_draws = defaults.temperature == 0 && (options.top_k || options.top_p);
  return {.temperature = options.temperature.value_or(asks_for_draws ? 1 : defaults.temperature),
          .top_k = options.top_k.value_or(defaults.top_k),
          .top_p = options.top_p.value_or(defaults.top_p),
          .repetition_penalty = options.repetition_penalty.value_or(defaults.repetition_penalty)};
}

void expect_positive(const char* name, std::int64_t value) {
  if (value < 1) throw UsageError(fmt::format("{} must be at least 1, not {}", name, value));
}

/// A prompt's draws must not depend on its place among the others, but its copies need their own.
std::vector<RandomKey> keys_for(const std::vector<Ints>& prompts,
                                std::optional<std::uint64_t> seed) {
  if (!seed) seed = std::random_device()();
  std::map<std::uint32_t, std::uint32_t> copies;
  std::vector<RandomKey> keys;
  for (const Ints& prompt : prompts) {
    const std::uint32_t stream = io::Checksum().add(prompt).value();
    keys.push_back({.seed = *seed, .stream = stream, .step = copies[stream]++});
  }
  return keys;
}

class Generator {
 public:
  Generator(const folders::DecoderFolder& folder, Sequences& sequences,
            const std::vector<Ints>& prompts, const GenerateOptions& options)
      : sequences_(sequences),
        prompts_(prompts),
        options_(options),
        tokenizer_(folder.chat().settings().tokenizer),
        stop_ids_(options.stop_ids.value_or(folder.chat().settings().stop_ids)),
        sizes_(folder.decoder()->sizes()),
        sampler_(sampling_of(folder.sampling(), options)),
        keys_(keys_for(prompts, options.seed)),
        result_{.completions = std::vector<Completion>(prompts.size())} {}

  Generation run() {
    // The longest come first, so that a lack of memory shows before much work is done.
    Ints order = iota(std::ssize(prompts_));
    std::ranges::stable_sort(order, std::greater(),
                             [&](std::int64_t prompt) { return prompts_[prompt].size(); });
    for (std::span<const std::int64_t> left = order; !left.empty() && !is_cancelled();) {
      const std::int64_t longest = std::ssize(prompts_[left.front()]) +
                                   std::min(options_.max_new_tokens, sizes_.max_positions);
      const std::int64_t count =
          sequences_.rows_that_fit(std::min(options_.batch_size, std::ssize(left)), longest);
      run_batch(left.first(count));
      left = left.subspan(count);
    }
    return std::move(result_);
  }

 private:
  struct Row {
    std::int64_t prompt;
    /// The prompt and its completion so far.
    Ints tokens;
    TextStream stream;
    bool is_finished = false;
  };

  bool is_cancelled() {
    cancelled_ = cancelled_ || (options_.should_cancel && options_.should_cancel());
    return cancelled_;
  }

  void run_batch(std::span<const std::int64_t> prompts) {
    rows_.clear();
    for (const std::int64_t prompt : prompts)
      rows_.push_back({prompt, prompts_[prompt], TextStream(tokenizer_)});
    const runtime::Stopwatch prompting;
    read_prompts();
    if (!is_cancelled()) {
      step();
      for (const std::int64_t prompt : prompts)
        result_.prompts.tokens += std::ssize(prompts_[prompt]);
      result_.prompts.seconds += prompting.seconds();
    }
    const runtime::Stopwatch decoding;
    while (unfinished() > 0 && !is_cancelled()) {
      // Another number of rows takes another program, which pays only if many rows go.
      if (2 * unfinished() <= std::ssize(rows_)) drop_finished_rows();
      result_.decoding.tokens += unfinished();
      step();
    }
    result_.decoding.seconds += decoding.seconds();
    for (Row& row : rows_) {
      if (!row.is_finished) finish(row, Finish::cancelled);
    }
  }

  /// Reads each prompt but for its last token, which the first step reads.
  void read_prompts() {
    std::vector<Tokens> heads;
    for (const Row& row : rows_) heads.push_back(Tokens(row.tokens).first(row.tokens.size() - 1));
    Tokens shared = heads.front();
    for (const Tokens head : heads)
      shared = {shared.begin(), std::ranges::mismatch(shared, head).in1};
    sequences_.keep_prefix(shared);
    sequences_.reserve(std::ssize(rows_.front().tokens));
    read_up_to({shared});
    if (rows_.size() == 1 || is_cancelled()) return;
    sequences_.select_rows(Ints(rows_.size(), 0));
    read_up_to(heads);
  }

  void read_up_to(const std::vector<Tokens>& goals) {
    while (!is_cancelled()) {
      std::vector<Tokens> unread;
      for (const Tokens goal : goals)
        unread.push_back(goal.subspan(sequences_.row(std::ssize(unread)).size()));
      if (std::ranges::all_of(unread, &Tokens::empty)) return;
      sequences_.read_chunk(unread);
    }
  }

  void step() {
    std::vector<Tokens> latest;
    for (const Row& row : rows_) latest.push_back(Tokens(row.tokens).last(row.is_finished ? 0 : 1));
    const Tensor logits = sequences_.step(latest);
    for (std::int64_t i = 0; i < std::ssize(rows_); ++i) {
      Row& row = rows_[i];
      if (row.is_finished) continue;
      const std::span own = logits.span<float>().subspan(i * sizes_.vocabulary, sizes_.vocabulary);
      append(row, sampler_.choose(own, row.tokens, keys_[row.prompt]));
    }
  }

  void append(Row& row, std::int64_t id) {
    if (std::ranges::count(stop_ids_, id) > 0) return finish(row, Finish::stop);
    Ints& completion = result_.completions[row.prompt].ids;
    completion.push_back(id);
    row.tokens.push_back(id);
    if (options_.on_text) give_out(row, row.stream.add(id));
    if (std::ssize(completion) == options_.max_new_tokens) return finish(row, Finish::length);
    if (std::ssize(row.tokens) == sizes_.max_positions) finish(row, Finish::context);
  }

  void finish(Row& row, Finish reason) {
    row.is_finished = true;
    Completion& completion = result_.completions[row.prompt];
    completion.finish = reason;
    completion.text = tokenizer_.decode(completion.ids);
    if (options_.on_text) give_out(row, row.stream.finish());
    if (options_.on_finish) options_.on_finish(row.prompt, completion);
  }

  void give_out(const Row& row, const std::string& piece) const {
    if (!piece.empty()) options_.on_text(row.prompt, piece);
  }

  std::int64_t unfinished() const { return std::ranges::count(rows_, false, &Row::is_finished); }

  void drop_finished_rows() {
    Ints kept = iota(std::ssize(rows_));
    std::erase_if(kept, [&](std::int64_t row) { return rows_[row].is_finished; });
    sequences_.select_rows(kept);
    std::erase_if(rows_, [](const Row& row) { return row.is_finished; });
  }

  Sequences& sequences_;
  const std::vector<Ints>& prompts_;
  const GenerateOptions& options_;
  io::Tokenizer tokenizer_;
  Ints stop_ids_;
  folders::DecoderSizes sizes_;
  Sampler sampler_;
  std::vector<RandomKey> keys_;
  Generation result_;
  std::vector<Row> rows_;
  bool cancelled_ = false;
};

}  // namespace

void check_prompt(const Ints& prompt, const folders::DecoderSizes& sizes, const std::string& name) {
  if (prompt.empty()) fail("{} has no tokens", name);
  if (std::ssize(prompt) >= sizes.max_positions) {
    fail("{} has {} tokens, which leaves no room for an answer in the model's {} positions", name,
         prompt.size(), sizes.max_positions);
  }
  for (const std::int64_t id : prompt) {
    if (id < 0 || id >= sizes.vocabulary)
      fail("{} has the id {}, but the model has {} tokens", name, id, sizes.vocabulary);
  }
}

Generation generate(const folders::DecoderFolder& folder, Sequences& sequences,
                    const std::vector<Ints>& prompts, const GenerateOptions& options) {
  expect_positive("max_new_tokens", options.max_new_tokens);
  expect_positive("batch_size", options.batch_size);
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    check_prompt(
        prompts[i], folder.decoder()->sizes(),
        prompts.size() == 1 ? "the prompt" : fmt::format("prompt {} (counting from 1)", i + 1));
  }
  sequences.clear_if_stale();
  // Keys that were computed in other chunks differ by rounding, so a call that did not ask for them
  // starts afresh. Its result then depends on nothing that came before.
  if (!options.keep_cache) sequences.clear();
  try {
    Generation result = Generator(folder, sequences, prompts, options).run();
    if (!options.keep_cache) sequences.clear();
    return result;
  } catch (...) {
    sequences.clear();
    throw;
  }
}

std::string_view to_string(Finish finish) {
  constexpr std::array<std::string_view, 4> kNames = {"stop", "length", "context", "cancelled"};
  return kNames.at(static_cast<std::size_t>(finish));
}

}  // namespace oarlock::language
