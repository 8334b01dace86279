#include <algorithm>

#include "oarlock/language.h"

namespace oarlock::language {

Chat::Chat(const LanguageModel& model, const std::string& system) : model_(model) {
  if (!system.empty()) messages_.push_back({"system", system});
}

Generation Chat::say(const std::string& user_turn, GenerateOptions options) {
  std::vector<Message> messages = messages_;
  messages.push_back({"user", user_turn});
  const std::int64_t first_turn = messages.front().role == "system" ? 1 : 0;
  // A large `max_new_tokens` must not cost the whole conversation.
  const std::int64_t room = std::min(options.max_new_tokens, model_.max_positions() / 4);
  std::int64_t dropped = 0;
  Ints prompt = model_.chat_prompt(messages);
  while (std::ssize(prompt) + room > model_.max_positions() &&
         std::ssize(messages) > first_turn + 1) {
    messages.erase(messages.begin() + first_turn, messages.begin() + first_turn + 2);
    prompt = model_.chat_prompt(messages);
    ++dropped;
  }

  options.keep_cache = true;
  Generation answer = model_.generate_all({prompt}, options);
  messages.push_back({"assistant", answer.completions.front().text});
  messages_ = std::move(messages);
  forgotten_ += dropped;
  return answer;
}

}  // namespace oarlock::language
