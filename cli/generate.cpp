// The command `generate`: one prompt, a file of them, or a chat.

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>

#include "commands.h"
#include "console.h"
#include "interrupt.h"
#include "json.h"

namespace oarlock::cli {
namespace {

using language::Finish;
using language::Generation;

void say_json(Json line, const Generation& generation) {
  line["prompt_tokens"] = generation.prompts.tokens;
  std::size_t tokens = 0;
  for (const language::Completion& completion : generation.completions)
    tokens += completion.ids.size();
  line["tokens"] = tokens;
  line["prompt_tokens_per_second"] = generation.prompts.per_second();
  line["tokens_per_second"] = generation.decoding.per_second();
  // JSON may hold the control characters above ASCII as they are, but a terminal must not get them.
  say(line.dump(-1, ' ', /*ensure_ascii=*/true) + '\n');
}

/// Prints the answer as it comes. Ctrl-C ends it, and so does a reader that has gone.
Finish answer(language::Chat& chat, const std::string& turn, const GenerateFlags& flags) {
  language::GenerateOptions options = flags.options;
  const CatchInterrupt interrupt;
  bool is_heard = true;
  options.should_cancel = [&] { return interrupt.has_come() || !is_heard; };
  if (!flags.json) {
    options.on_text = [&](std::int64_t, const std::string& piece) {
      is_heard = say(printable(piece, "\n\t"));
    };
  }
  const std::int64_t forgotten = chat.forgotten();
  const Generation generation = chat.say(turn, options);
  const auto& [ids, text, finish] = generation.completions.front();
  if (flags.json) {
    say_json({{"completion", text}, {"finish", to_string(finish)}}, generation);
  } else {
    say("\n");
  }
  if (chat.forgotten() > forgotten)
    remark({"The oldest turns were dropped, to fit the model's context."});
  if (finish == Finish::length && !flags.json)
    remark({fmt::format("The answer was cut at --max-new-tokens {}.", ids.size())});
  if (finish == Finish::context) remark({"The answer was cut at the end of the model's context."});
  return finish;
}

void chat_in_terminal(language::Chat& chat, const GenerateFlags& flags) {
  const bool is_typed = isatty(STDIN_FILENO) != 0;
  if (is_typed) remark({"Ctrl-C stops an answer, and Ctrl-D ends the chat."});
  for (std::string turn; !has_failed();) {
    if (is_typed) std::fputs("> ", stderr);
    if (!std::getline(std::cin, turn)) break;
    if (turn.ends_with('\r')) turn.pop_back();
    if (turn.empty()) continue;
    try {
      if (answer(chat, turn, flags) == Finish::cancelled && !is_typed) complain("interrupted");
    } catch (const Error& error) {
      // Whoever types can try again, and should not lose the conversation.
      if (!is_typed) throw;
      remark({error.what()});
    }
  }
  if (is_typed) std::fputs("\n", stderr);
}

void answer_file(const language::LanguageModel& model, const GenerateFlags& flags) {
  language::GenerateOptions options = flags.options;
  const CatchInterrupt interrupt;
  options.should_cancel = [&] { return interrupt.has_come(); };
  const bool shows_progress = isatty(STDERR_FILENO) != 0;
  std::int64_t done = 0;
  std::int64_t cut = 0;
  options.on_finish = [&](std::int64_t, const language::Completion& completion) {
    done += completion.finish != Finish::cancelled ? 1 : 0;
    cut += completion.finish == Finish::length || completion.finish == Finish::context ? 1 : 0;
    if (shows_progress) std::fputs(fmt::format("{} answers\r", done).c_str(), stderr);
  };
  const Generation generation = model.generate_file(
      {flags.data.path, flags.data.encoding, flags.data.columns}, flags.out, options);
  if (shows_progress) std::fputs("\x1b[K", stderr);
  const std::int64_t rows = std::ssize(generation.completions);
  if (done < rows) {
    return complain(fmt::format("interrupted after {} of {} rows, which are in {}", done, rows,
                                generation.saved));
  }
  if (cut > 0) {
    remark(
        {fmt::format("{} of {} answers were cut, at --max-new-tokens {} or at the end of the "
                     "model's context.",
                     cut, rows, options.max_new_tokens)});
  }
  if (flags.json) return say_json({{"samples", rows}}, generation);
  remark({fmt::format("The answers are in {} ({:.1f} tokens/s).", generation.saved,
                      generation.decoding.per_second())});
}

}  // namespace

void generate(const GenerateFlags& flags) {
  if (!is_first_rank()) return;
  const language::LanguageModel model =
      language::load(flags.model.name, {.adapter = flags.model.adapter,
                                        .quantize = nn::parse_quantization(flags.model.quantize),
                                        .place = flags.model.place});
  remark(model.notes());
  if (!flags.data.path.empty()) return answer_file(model, flags);
  language::Chat chat(model, flags.system);
  if (flags.prompt.empty()) return chat_in_terminal(chat, flags);
  if (answer(chat, flags.prompt, flags) == Finish::cancelled && !has_failed())
    complain("interrupted");
}

}  // namespace oarlock::cli
