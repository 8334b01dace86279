// Generates with a language model.

#include "oarlock/language.h"

#include <algorithm>

#include "base/error.h"
#include "c_api/handles.h"
#include "c_api/tokenizer.h"

namespace ol = oarlock;
namespace language = oarlock::language;
using namespace oarlock::c_api;

struct oarlock_language {  // NOLINT(readability-identifier-naming)
  language::LanguageModel model;
  std::string notes{};
  std::atomic<bool> busy = false;
  std::atomic<bool> cancel_waits = false;
};

namespace {

/// Owns what the caller's view of it points to.
struct OwnedCompletion : oarlock_completion {
  explicit OwnedCompletion(language::Completion made)
      : oarlock_completion{}, completion(std::move(made)), reason(to_string(completion.finish)) {
    text = completion.text.c_str();
    bytes = std::ssize(completion.text);
    ids = completion.ids.data();
    id_count = std::ssize(completion.ids);
    finish = reason.c_str();
  }
  language::Completion completion;
  std::string reason;
};

ol::Ints ids_of(const language::LanguageModel& model, const oarlock_prompt& prompt) {
  const std::initializer_list<const void*> forms = {prompt.text, prompt.messages, prompt.row,
                                                    prompt.ids};
  require(std::ranges::count(forms, nullptr) == std::ssize(forms) - 1,
          "a prompt has exactly one of text, messages, row and ids");
  if (prompt.text != nullptr) return model.chat_prompt({{"user", prompt.text}});
  if (prompt.row != nullptr) return model.row_prompt(prompt.row);
  if (prompt.ids != nullptr) return ol::c_api::ids_of(prompt.ids, prompt.id_count);
  std::vector<language::Message> messages;
  for (int64_t i = 0; i < count_or(prompt.message_count, 0, "message_count"); ++i) {
    const auto& [role, content] = prompt.messages[i];
    messages.push_back({given(role, "a role"), given(content, "a message's content")});
  }
  return model.chat_prompt(messages);
}

language::GenerateOptions generation_of(const oarlock_generate_options& given) {
  language::GenerateOptions options;
  options.max_new_tokens = count_or(given.max_new_tokens, options.max_new_tokens, "max_new_tokens");
  options.temperature = given.temperature == -1 ? 0 : unless_zero(given.temperature, "temperature");
  if (given.top_k != 0) options.top_k = given.top_k == -1 ? 0 : given.top_k;
  options.top_p = unless_zero(given.top_p, "top_p");
  options.repetition_penalty = unless_zero(given.repetition_penalty, "repetition_penalty");
  if (given.seed != nullptr) options.seed = *given.seed;
  options.batch_size = count_or(given.batch_size, options.batch_size, "batch_size");
  options.keep_cache = given.keep_cache != 0;
  return options;
}

/// Runs `work` with the model to itself, and with the caller's callback and cancellation. `work`
/// returns what to say if it was cancelled.
oarlock_status* generating(oarlock_language* model, const oarlock_generate_options* wanted,
                           ol::FunctionRef<std::string(const language::GenerateOptions&)> work) {
  bool entered = false;
  oarlock_status* status = guarded([&] {
    entered = !given(model, "model")->busy.exchange(true);
    if (!entered) throw Refusal(OARLOCK_BUSY, "another call is using this model");
    const oarlock_generate_options settings = options_of(wanted);
    language::GenerateOptions options = generation_of(settings);
    bool cancelled = false;
    options.should_cancel = [&] {
      cancelled = model->cancel_waits.exchange(false) || cancelled;
      return cancelled;
    };
    if (settings.on_text != nullptr) {
      options.on_text = [&](int64_t prompt, const std::string& piece) {
        if (settings.on_text(prompt, piece.c_str(), std::ssize(piece), settings.context) != 0)
          cancelled = true;
      };
    }
    const std::string cancellation = work(options);
    // A request during the last step belongs to this call too, and must not end the next.
    if (options.should_cancel()) throw Refusal(OARLOCK_CANCELLED, cancellation);
  });
  if (entered) model->busy = false;
  return status;
}

}  // namespace

oarlock_status* oarlock_language_load(const char* folder, const oarlock_language_options* options,
                                      oarlock_language** model) {
  return guarded([&] {
    constexpr int64_t kMostThreads = 1024;
    oarlock_language*& result = cleared(model, "model");
    const oarlock_language_options wanted = options_of(options);
    require(wanted.threads >= 0 && wanted.threads <= kMostThreads,
            fmt::format("threads cannot be {}", wanted.threads));
    const ol::Place place = ol::CPUPlace(static_cast<int>(wanted.threads));
    result = new oarlock_language{language::load(
        given(folder, "folder"), {.adapter = text_of(wanted.adapter),
                                  .quantize = ol::nn::parse_quantization(text_of(wanted.quantize)),
                                  .place = place})};
    for (const std::string& note : result->model.notes()) result->notes += note + '\n';
  });
}

void oarlock_language_free(oarlock_language* model) { delete model; }

const char* oarlock_language_notes(const oarlock_language* model) {
  return model == nullptr ? "" : model->notes.c_str();
}

oarlock_status* oarlock_language_tokenizer(const oarlock_language* model,
                                           oarlock_tokenizer** tokenizer) {
  return guarded([&] {
    oarlock_tokenizer*& result = cleared(tokenizer, "tokenizer");
    result = new oarlock_tokenizer{given(model, "model")->model.tokenizer()};
  });
}

oarlock_status* oarlock_language_generate(oarlock_language* model, const oarlock_prompt* prompt,
                                          const oarlock_generate_options* options,
                                          oarlock_completion** completion) {
  if (completion != nullptr) *completion = nullptr;
  return generating(model, options, [&](const language::GenerateOptions& wanted) {
    const ol::Ints ids = ids_of(model->model, options_of(given(prompt, "prompt")));
    language::Generation made = model->model.generate_all({ids}, wanted);
    if (completion != nullptr) *completion = new OwnedCompletion(std::move(made.completions[0]));
    return std::string("the generation was cancelled");
  });
}

void oarlock_completion_free(oarlock_completion* completion) {
  delete static_cast<OwnedCompletion*>(completion);
}

oarlock_status* oarlock_language_generate_file(oarlock_language* model,
                                               const oarlock_prompt_file* data, const char* out,
                                               const oarlock_generate_options* options) {
  return generating(model, options, [&](const language::GenerateOptions& wanted) {
    const oarlock_prompt_file named = options_of(given(data, "data"));
    language::PromptFile file{given(named.path, "path"), text_of(named.encoding)};
    for (int64_t i = 0; i < count_or(named.column_count, 0, "column_count"); ++i)
      file.columns.emplace_back(given(given(named.columns, "columns")[i], "a column"));
    return "the generation was cancelled, and its answers so far are in " +
           model->model.generate_file(file, given(out, "out"), wanted).saved;
  });
}

void oarlock_language_cancel(oarlock_language* model) {
  if (model != nullptr) model->cancel_waits = true;
}
