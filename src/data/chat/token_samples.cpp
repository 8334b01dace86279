#include "data/chat/token_samples.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <set>

#include "base/error_context.h"
#include "base/parallel.h"
#include "base/printable.h"
#include "data/chat/conversation_samples.h"
#include "data/chat/example.h"
#include "data/chat/row_file.h"
#include "data/chat/sample_store.h"
#include "data/chat/text_windows.h"
#include "data/input_file.h"
#include "data/text/characters.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

void check_request(const std::string& path, const TokenReading& reading) {
  if (is_folder(path)) fail("{} is a folder, and a language model's data is one file", path);
  if (folded(path).ends_with(".parquet")) fail("{} is Parquet: save it as JSON lines", path);
  if (reading.max_length < 0 || reading.max_length == 1)
    fail("a sample needs at least 2 tokens, not {}", reading.max_length);
  if (reading.columns.size() > 2)
    fail(
        "--columns names the column of a text or a conversation, or those of a prompt and its "
        "completion, but not {} columns",
        reading.columns.size());
  if (!reading.columns.empty() && !has_rows(path))
    fail("{} is plain text, which has no columns for --columns to name", path);
}

/// Converts the rows on all threads, and gives `take` each result and its line in the file's order.
template <class Convert, class Take>
void convert_rows(const std::string& path, const ChatFormat& format, const TokenReading& reading,
                  std::vector<std::string>& notes, const Convert& convert, const Take& take) {
  const auto convert_batch = [&](const std::vector<FileRow>& rows) {
    std::vector<std::invoke_result_t<Convert, Example>> results(rows.size());
    std::vector<std::exception_ptr> errors(rows.size());
    std::atomic<std::size_t> next = 0;
    parallel(default_thread_count(), [&](int /*task*/) {
      for (std::size_t i = next++; i < rows.size(); i = next++) {
        try {
          results[i] = with_context(fmt::format("{}, line {}", path, rows[i].line), [&] {
            return convert(read_example(rows[i].value(), reading.columns));
          });
        } catch (...) {
          errors[i] = std::current_exception();
          // Every earlier row has been taken already, so the first error is still found.
          next = rows.size();
        }
      }
    });
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (errors[i]) std::rethrow_exception(errors[i]);
      take(std::move(results[i]), rows[i].line);
    }
  };
  for_each_row_batch(path, format.settings().tokenizer, reading, notes, convert_batch);
}

RowSamples samples_of(const Example& example, const ChatFormat& format, std::int64_t max_length) {
  if (!example.text) return conversation_samples(example, format, max_length);
  RowSamples row;
  TextWindows windows(format, max_length, [&](TokenSample sample, std::int64_t /*line*/) {
    row.samples.push_back(std::move(sample));
  });
  windows.add(*example.text);
  windows.finish();
  if (row.samples.empty()) row.remarks.push_back(Remark::empty_text);
  return row;
}

std::string describe(Remark remark, std::int64_t max_length) {
  switch (remark) {
    case Remark::cut:
      return fmt::format("sample(s) are cut to {} tokens, and lose the end of their answers",
                         max_length);
    case Remark::left_out:
      return fmt::format("sample(s) are left out, since their first {} tokens hold no answer",
                         max_length);
    case Remark::empty_text:
      return "row(s) are left out, since they are empty";
    case Remark::one_sample_a_turn:
      return "row(s) give one sample for each answer, since the chat template rewrites earlier "
             "turns";
    case Remark::no_end_token:
      return "row(s) get a stop token at their end, since the chat template ends an answer with "
             "none";
    case Remark::other_opening:
      return "row(s) are trained as the chat template writes an answer, which is not how it "
             "prompts for one";
    case Remark::typed_control_token:
      return "row(s) spell a control token inside a message, where it stays text";
    case Remark::unused_message:
      return "row(s) have a system, developer or tool message that the chat template leaves out";
    case Remark::unused_tools:
      return "row(s) have tools, which the chat template does not show the model";
  }
  throw_internal("a remark has no words");
}

/// Line breaks and tabs stay, and whatever else could steer a terminal is escaped.
std::string for_terminal(std::string_view text) {
  std::string shown;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.find_first_of("\n\t", begin), text.size());
    shown.append(printable(text.substr(begin, end - begin))).append(text.substr(end, 1));
    begin = end + 1;
  }
  return shown;
}

}  // namespace

OpenedSamples open_token_samples(const std::string& path, const ChatFormat& format,
                                 const TokenReading& reading) {
  check_request(path, reading);
  const auto store = std::make_shared<SampleStore>();
  OpenedSamples opened{.samples = store};
  const auto add = [&](const TokenSample& sample, std::int64_t line, bool continues = false) {
    if (const std::int64_t id = std::ranges::max(sample.ids); id >= reading.vocabulary) {
      fail("{}, line {}: the token {} has the id {}, but the model has only {} tokens", path, line,
           excerpt(format.settings().tokenizer.id_to_token(id).value_or("")), id,
           reading.vocabulary);
    }
    if (!continues) opened.group_starts.push_back(store->size());
    store->add(sample);
    opened.lines.push_back(line);
  };
  struct Tally {
    std::int64_t first_line = 0;
    std::int64_t count = 0;
  };
  std::map<Remark, Tally> tallies;
  constexpr std::size_t kMostUnreadKeys = 16;
  std::set<std::string> unread;
  if (has_rows(path)) {
    convert_rows(
        path, format, reading, opened.notes,
        [&](const Example& example) {
          RowSamples row = samples_of(example, format, reading.max_length);
          row.unread = example.unread;
          return row;
        },
        [&](const RowSamples& row, std::int64_t line) {
          const bool repeats_turns = std::ranges::count(row.remarks, Remark::one_sample_a_turn) > 0;
          for (const TokenSample& sample : row.samples)
            add(sample, line, repeats_turns && &sample != row.samples.data());
          if (unread.size() < kMostUnreadKeys) unread.insert(row.unread.begin(), row.unread.end());
          for (const Remark remark : row.remarks)
            ++tallies.try_emplace(remark, Tally{line}).first->second.count;
        });
  } else {
    TextWindows windows(format, reading.max_length, add);
    for_each_text_piece(path, reading.encoding, opened.notes,
                        [&](std::string_view piece) { windows.add(piece); });
    windows.finish();
  }
  for (const auto& [remark, tally] : tallies) {
    opened.notes.push_back(fmt::format("{}: {} {} (the first on line {})", path, tally.count,
                                       describe(remark, reading.max_length), tally.first_line));
  }
  if (!unread.empty()) {
    opened.notes.push_back(fmt::format("{}: the model is not shown {}", path,
                                       listed(std::vector(unread.begin(), unread.end()))));
  }
  if (store->size() > 0) return opened;
  if (tallies.contains(Remark::left_out))
    fail("{}: no row has an answer within its first {} tokens. Raise --max-length", path,
         reading.max_length);
  fail("{} is empty", path);
}

std::vector<Ints> read_prompts(const std::string& path, const ChatFormat& format,
                               const std::string& encoding, const std::vector<std::string>& columns,
                               const std::function<void(const Ints&)>& check) {
  const TokenReading reading{.encoding = encoding, .columns = columns};
  check_request(path, reading);
  std::vector<std::string> notes;
  if (!has_rows(path)) {
    Example whole{.text = ""};
    for_each_text_piece(path, encoding, notes,
                        [&](std::string_view piece) { *whole.text += piece; });
    return {format.prompt_of(whole)};
  }
  // A column of questions is to be answered, and only `text` is to be continued.
  const bool asks = columns.size() == 1 && columns.front() != "text";
  const auto prompt_of = [&](const Example& example) {
    return asks && example.text ? format.prompt({{"user", *example.text}})
                                : format.prompt_of(example);
  };
  std::vector<Ints> prompts;
  convert_rows(
      path, format, reading, notes,
      [&](const Example& example) {
        Ints ids = prompt_of(example);
        if (check) check(ids);
        return ids;
      },
      [&](Ints ids, std::int64_t /*line*/) { prompts.push_back(std::move(ids)); });
  if (prompts.empty()) fail("{} is empty", path);
  return prompts;
}

std::string show_sample(const TokenSample& sample, const Tokenizer& tokenizer) {
  // A decoder treats the start of a text specially, so each mark is placed by decoding all before
  // it.
  const std::string whole = tokenizer.decode(sample.ids, /*skip_special_tokens=*/false);
  std::string shown;
  std::size_t done = 0;
  bool open = false;
  for (std::size_t i = 0; i < sample.ids.size(); ++i) {
    if (sample.trained[i] == open) continue;
    const Ints earlier(sample.ids.begin(), sample.ids.begin() + static_cast<std::ptrdiff_t>(i));
    const std::string before = tokenizer.decode(earlier, /*skip_special_tokens=*/false);
    std::size_t at = std::ranges::mismatch(whole, before).in1 - whole.begin();
    while (at > done && tokenization::is_continuation(whole[at])) --at;
    at = std::max(at, done);
    shown.append(whole, done, at - done).append(open ? "⟧" : "⟦");
    done = at;
    open = !open;
  }
  return for_terminal(shown.append(whole, done).append(open ? "⟧" : ""));
}

}  // namespace oarlock::io
