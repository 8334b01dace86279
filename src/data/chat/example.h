#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/jinja/value.h"

namespace oarlock::io {

struct Message;

/// Each answer is rendered with all that precedes it, so a row takes time by the square of this.
inline constexpr std::size_t kMostMessages = 1024;

/// A row of data in any of its spellings: a text, or else a conversation.
struct Example {
  std::optional<std::string> text{};
  /// Dicts, as a chat template expects them.
  jinja::Values messages{};
  /// What else the template is given, such as `tools`.
  jinja::Dict variables{};
  /// The positions of the assistant's messages that are trained on.
  std::vector<std::size_t> answers{};
  /// The messages before the row's own answer, or all of them if it has none.
  std::size_t prompt_size = 0;
  /// The keys of the row's texts that the model is not shown, such as an id.
  std::vector<std::string> unread{};
};

/// The keys of a row that `read_example` looks at, unless it is given `columns`.
const std::vector<std::string>& usual_keys();

/// `columns` are as in `TokenReading`.
Example read_example(const jinja::Value& row, const std::vector<std::string>& columns);
Example example_of(const std::vector<Message>& messages);

std::string_view role_of(const jinja::Value& message);

}  // namespace oarlock::io
