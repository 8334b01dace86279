#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "oarlock/io/text.h"

namespace oarlock::io {

namespace jinja {
class Text;
}  // namespace jinja
struct Example;

struct Message {
  std::string role;
  std::string content;
};

/// What a model's folder says about turning text into its tokens.
struct ChatSettings {
  Tokenizer tokenizer;
  /// Jinja source by name, such as "default" and "tool_use". Empty if the model has no template.
  std::map<std::string, std::string> templates{};
  /// What a template calls `bos_token`, `eos_token` and so on.
  std::map<std::string, std::string> special_tokens{};
  /// The ids that end an answer. The first follows a plain text. Never empty.
  Ints stop_ids{};
};

/// Gives a conversation the tokens that the model expects. Copies share their parsed templates, and
/// any number of threads may use one at once.
class ChatFormat {
 public:
  /// A template that cannot be parsed is an error only once it is used.
  explicit ChatFormat(ChatSettings settings);

  const ChatSettings& settings() const;

  /// The conversation, up to and with the opening of the assistant's next turn. Without a template
  /// it must be one message of the user, whose text is continued. No prompt is empty.
  Ints prompt(const std::vector<Message>& messages) const;
  /// The same for the JSON of a row of data, without its own answer. A `text` is continued.
  Ints prompt_of_row(std::string_view row) const;
  Ints prompt_of(const Example& example) const;

  /// The first `count` messages through the template, and with `asking` the opening of the next
  /// turn.
  jinja::Text render(const Example& example, std::size_t count, bool asking) const;
  /// Of what `render` gave. A special token that is spelt in a message stays text.
  Encoding encode(const jinja::Text& rendered) const;

  // The ids that the tokenizer's file puts around a text, such as BOS.
  const Ints& text_prefix() const;
  const Ints& text_suffix() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace oarlock::io
