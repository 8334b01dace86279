#include "data/chat/conversation_samples.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "data/chat/example.h"

namespace oarlock::io {
namespace {

using jinja::Kind;
using jinja::Source;
using jinja::Text;
using jinja::Value;

/// A conversation up to the end of one answer.
struct Turn {
  Text text;
  /// Where the prompt ends.
  std::size_t start = 0;
};

/// The tokens of an answer.
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;
  bool has_end_token = false;
};

Value as_markup(const Value& value) {
  if (value.is(Kind::string)) return Value::string(value.view());
  if (value.is(Kind::list)) {
    jinja::Values items;
    for (const Value& item : value.items()) items.push_back(as_markup(item));
    return items;
  }
  if (!value.is(Kind::dict)) return value;
  jinja::Dict entries;
  for (const auto& [key, item] : value.entries()) entries.set(as_markup(key), as_markup(item));
  return entries;
}

bool calls_tools(const Value& message) { return message.entries().find("tool_calls") != nullptr; }

bool has_text(const Value& message) {
  const Value& content = *message.entries().find("content");
  return content.is(Kind::string) && !jinja::without_leading_spaces(content.view()).empty();
}

class Sampler {
 public:
  Sampler(const Example& example, const ChatFormat& format, std::int64_t max_length)
      : example_(example), format_(format), max_length_(max_length) {}

  RowSamples run() {
    const Turn last = render_turn(example_.answers.back());
    check_what_is_shown();
    if (spells_control_token(last.text)) remark_once(Remark::typed_control_token);
    if (!add_sample(last, example_.answers)) {
      remark_once(Remark::one_sample_a_turn);
      for (const std::size_t answer : example_.answers) add_sample(render_turn(answer), {answer});
    }
    return std::move(result_);
  }

 private:
  void remark_once(Remark remark) {
    if (std::ranges::count(result_.remarks, remark) == 0) result_.remarks.push_back(remark);
  }

  /// A template passes over what it does not know without a word. It shows a part of the row if
  /// fewer bytes of data come out once that part counts as markup.
  bool shows(const Example& with_part_as_markup, std::size_t count, bool asking) const {
    return format_.render(with_part_as_markup, count, asking).count(Source::data) <
           format_.render(example_, count, asking).count(Source::data);
  }

  bool shows_key(std::size_t message, std::string_view key, std::size_t count, bool asking) const {
    jinja::Dict entries = example_.messages[message].entries();
    entries.set(key, as_markup(*entries.find(key)));
    Example changed = example_;
    changed.messages[message] = std::move(entries);
    return shows(changed, count, asking);
  }

  /// Tries the tools, the first tool call, and the first message of each role that not every
  /// template knows.
  void check_what_is_shown() {
    const jinja::Values& messages = example_.messages;
    const std::size_t last = example_.answers.back();
    const std::size_t call = std::ranges::find_if(messages, calls_tools) - messages.begin();
    if (call <= last && !shows_key(call, "tool_calls", call + 1, /*asking=*/false))
      fail("message {} calls a tool, and the model has no chat template that writes that",
           call + 1);
    if (const Value* tools = example_.variables.find("tools")) {
      Example changed = example_;
      changed.variables.set("tools", as_markup(*tools));
      if (!shows(changed, last, /*asking=*/true)) remark_once(Remark::unused_tools);
    }
    for (const std::string_view role : {"system", "developer", "tool"}) {
      const std::size_t first = std::ranges::find(messages, role, role_of) - messages.begin();
      if (first >= last || !has_text(messages[first])) continue;
      const std::size_t answer = *std::ranges::upper_bound(example_.answers, first);
      if (!shows_key(first, "content", answer, /*asking=*/true))
        remark_once(Remark::unused_message);
    }
  }

  bool spells_control_token(const Text& text) const {
    const auto is_spelt = [&](const std::string& token) {
      if (token.empty()) return false;
      std::size_t at = jinja::find(text.view(), token);
      while (at != std::string::npos && text.source(at) == Source::markup)
        at = jinja::find(text.view(), token, at + token.size());
      return at != std::string::npos;
    };
    const ChatSettings& settings = format_.settings();
    return std::ranges::any_of(settings.special_tokens,
                               [&](const auto& entry) { return is_spelt(entry.second); }) ||
           std::ranges::any_of(settings.stop_ids, [&](std::int64_t id) {
             return is_spelt(settings.tokenizer.id_to_token(id).value_or(""));
           });
  }

  Turn render_turn(std::size_t answer) {
    const Text prompt = format_.render(example_, answer, /*asking=*/true);
    Turn turn{format_.render(example_, answer + 1, /*asking=*/false), prompt.size()};
    if (!turn.text.view().starts_with(prompt.view())) turn = spliced(prompt, turn.text, answer);
    if (has_text(example_.messages[answer]) && turn.text.end_of_data() <= turn.start)
      fail("the chat template leaves out message {}", answer + 1);
    return turn;
  }

  /// Some templates write the prompt otherwise once its answer follows: Mistral's drops the system
  /// message. So the prompt is kept up to the last byte of its messages, and the answered
  /// conversation goes on from the same place. The answer starts where the two then differ.
  Turn spliced(const Text& prompt, const Text& answered, std::size_t answer) {
    Example context = example_;
    context.messages[answer] = as_markup(context.messages[answer]);
    const std::size_t context_end =
        format_.render(context, answer + 1, /*asking=*/false).end_of_data();
    Turn turn{prompt.slice(0, prompt.end_of_data()), prompt.end_of_data()};
    turn.text.append(answered, context_end, answered.size());
    const std::size_t most = std::min(prompt.size(), turn.text.next(Source::data, turn.start));
    while (turn.start < most && turn.text.view()[turn.start] == prompt.view()[turn.start])
      ++turn.start;
    if (turn.start < prompt.size()) remark_once(Remark::other_opening);
    return turn;
  }

  /// Where the turn's answer lies among the tokens of `whole`, if `whole` has the turn unchanged. A
  /// token that spans the end of the prompt belongs to the answer.
  std::optional<Span> find_answer(const Turn& turn, const Text& whole,
                                  const Encoding& tokens) const {
    const auto start = static_cast<std::int64_t>(turn.start);
    const auto size = std::ssize(turn.text);
    Span span;
    while (span.begin < tokens.ids.size() && tokens.offsets[span.begin].end <= start) ++span.begin;
    // The token that opens the next turn may be what ends this one.
    for (span.end = span.begin; !span.has_end_token && span.end < tokens.ids.size() &&
                                tokens.offsets[span.end].begin <= size;
         ++span.end) {
      const auto [begin, end] = tokens.offsets[span.end];
      span.has_end_token =
          begin >= start &&
          std::ranges::count(format_.settings().stop_ids, tokens.ids[span.end]) > 0 &&
          whole.slice(begin, end).next(Source::markup, 0) < static_cast<std::size_t>(end - begin);
    }
    std::size_t end = std::max({jinja::without_trailing_spaces(turn.text.view()).size(),
                                turn.text.end_of_data(), turn.start});
    if (span.has_end_token) {
      end = std::min(tokens.offsets[span.end - 1].end, size);
    } else {
      while (span.end > span.begin &&
             std::cmp_greater_equal(tokens.offsets[span.end - 1].begin, end))
        --span.end;
    }
    if (!whole.view().starts_with(turn.text.view().substr(0, end))) return std::nullopt;
    return span;
  }

  /// False if the last turn has one of the other answers, or what precedes it, rewritten.
  bool add_sample(const Turn& last, const std::vector<std::size_t>& answers) {
    const Encoding tokens = format_.encode(last.text);
    TokenSample sample{tokens.ids, std::vector<bool>(tokens.ids.size())};
    std::optional<Span> span;
    for (const std::size_t answer : answers) {
      span = find_answer(answer == answers.back() ? last : render_turn(answer), last.text, tokens);
      if (!span) return false;
      for (std::size_t i = span->begin; i < span->end; ++i) sample.trained[i] = true;
    }
    sample.ids.resize(span->end);
    sample.trained.resize(span->end);
    // Otherwise the model would never learn to stop.
    if (!span->has_end_token) {
      sample.ids.push_back(format_.settings().stop_ids.front());
      sample.trained.push_back(true);
      if (!format_.settings().templates.empty()) remark_once(Remark::no_end_token);
    }
    add_cut(std::move(sample));
    return true;
  }

  void add_cut(TokenSample sample) {
    sample.trained.front() = false;
    const bool too_long = max_length_ > 0 && std::ssize(sample.ids) > max_length_;
    std::size_t size = too_long ? max_length_ : sample.ids.size();
    while (size > 0 && !sample.trained[size - 1]) --size;
    if (size == 0)
      return result_.remarks.push_back(too_long ? Remark::left_out : Remark::empty_text);
    if (too_long) result_.remarks.push_back(Remark::cut);
    sample.ids.resize(size);
    sample.ids.shrink_to_fit();
    sample.trained.resize(size);
    result_.samples.push_back(std::move(sample));
  }

  const Example& example_;
  const ChatFormat& format_;
  std::int64_t max_length_;
  RowSamples result_;
};

}  // namespace

RowSamples conversation_samples(const Example& example, const ChatFormat& format,
                                std::int64_t max_length) {
  if (example.answers.empty())
    fail(
        "the row has no answer to train on: a 'completion', an 'output', or a message of the "
        "assistant that follows another. Name other keys with --columns");
  return Sampler(example, format, max_length).run();
}

}  // namespace oarlock::io
