#include "data/chat/chat_format.h"

#include <algorithm>
#include <exception>
#include <optional>

#include "base/error.h"
#include "data/chat/example.h"
#include "data/jinja/parse_json.h"
#include "data/jinja/template.h"

namespace oarlock::io {
namespace {

using jinja::Source;

/// In bytes. Tokenizing takes some tens of times that in memory.
constexpr std::size_t kLongestConversation = 16U << 20U;

struct ParsedTemplate {
  std::optional<jinja::Template> parsed{};
  std::exception_ptr error{};
};

jinja::Text without_template(const Example& example, std::size_t count) {
  const jinja::Values& messages = example.messages;
  if (messages.size() > 2 || role_of(messages.front()) != "user" ||
      (messages.size() == 2 && role_of(messages.back()) != "assistant")) {
    fail(
        "the model has no chat template, so it takes only a text, or one prompt and its "
        "completion. "
        "Use the model's instruction-tuned version, or put a chat_template.jinja into its folder");
  }
  jinja::Text text;
  for (std::size_t i = 0; i < count; ++i)
    text.append(messages[i].entries().find("content")->text());
  return text;
}

}  // namespace

struct ChatFormat::Parts {
  ChatSettings settings;
  std::map<std::string, ParsedTemplate> templates;
  jinja::Dict variables;
  Ints prefix;
  Ints suffix;

  explicit Parts(ChatSettings given) : settings(std::move(given)) {
    ensure(!settings.stop_ids.empty(), "a chat format has no stop token");
    for (const auto& [name, source] : settings.templates) {
      try {
        templates[name].parsed.emplace(source);
      } catch (const Error&) {
        templates[name].error = std::current_exception();
      }
    }
    for (const auto& [name, token] : settings.special_tokens)
      variables.set(name, jinja::Value::string(token));
    variables.set("tools", {});
    variables.set("documents", {});
    find_wrapping();
  }

  void find_wrapping() {
    const Ints wrapped = settings.tokenizer.encode("a", {}, {.max_length = 0}).ids;
    const auto text = std::ranges::search(wrapped, settings.tokenizer.encode_rendered("a").ids);
    // A tokenizer that cannot spell the probe does not show on which side its tokens go.
    if (text.empty()) return;
    prefix.assign(wrapped.begin(), text.begin());
    suffix.assign(text.end(), wrapped.end());
  }

  /// As Transformers chooses it.
  const ParsedTemplate* choose(const Example& example) const {
    if (templates.empty()) return nullptr;
    const bool tools = example.variables.find("tools") != nullptr && templates.contains("tool_use");
    const auto found = templates.find(tools ? "tool_use" : "default");
    if (found == templates.end()) fail("none of the model's chat templates is named 'default'");
    return &found->second;
  }
};

ChatFormat::ChatFormat(ChatSettings settings)
    : parts_(std::make_shared<const Parts>(std::move(settings))) {}

const ChatSettings& ChatFormat::settings() const { return parts_->settings; }
const Ints& ChatFormat::text_prefix() const { return parts_->prefix; }
const Ints& ChatFormat::text_suffix() const { return parts_->suffix; }

jinja::Text ChatFormat::render(const Example& example, std::size_t count, bool asking) const {
  if (count == 0) fail("there is no message to answer");
  const ParsedTemplate* chosen = parts_->choose(example);
  if (chosen == nullptr) return without_template(example, count);
  if (chosen->error) std::rethrow_exception(chosen->error);
  jinja::Dict variables = parts_->variables;
  for (const auto& [name, value] : example.variables) variables.set(name, value);
  const auto first = example.messages.begin();
  variables.set("messages", jinja::Values(first, first + static_cast<std::ptrdiff_t>(count)));
  variables.set("add_generation_prompt", asking);
  return chosen->parsed->render(variables);
}

Encoding ChatFormat::encode(const jinja::Text& rendered) const {
  if (rendered.size() > kLongestConversation)
    fail("the conversation is longer than the limit of {} MiB", kLongestConversation >> 20U);
  std::vector<Offsets> literal;
  for (std::size_t begin = rendered.next(Source::data, 0); begin < rendered.size();) {
    const std::size_t end = rendered.next(Source::markup, begin);
    literal.push_back({static_cast<std::int64_t>(begin), static_cast<std::int64_t>(end)});
    begin = rendered.next(Source::data, end);
  }
  Encoding encoding = settings().tokenizer.encode_rendered(rendered.view(), literal);
  // A template writes its own BOS.
  if (parts_->templates.empty()) {
    const Ints& prefix = text_prefix();
    encoding.ids.insert(encoding.ids.begin(), prefix.begin(), prefix.end());
    encoding.type_ids.insert(encoding.type_ids.begin(), prefix.size(), 0);
    encoding.offsets.insert(encoding.offsets.begin(), prefix.size(), {});
  }
  return encoding;
}

Ints ChatFormat::prompt_of(const Example& example) const {
  const Tokenizer& tokenizer = settings().tokenizer;
  Ints ids;
  if (example.text) {
    ids = tokenizer.encode_rendered(*example.text).ids;
    const Ints& prefix = text_prefix();
    if (std::ranges::mismatch(prefix, ids).in1 != prefix.end())
      ids.insert(ids.begin(), prefix.begin(), prefix.end());
  } else {
    ids = encode(render(example, example.prompt_size, /*asking=*/true)).ids;
  }
  // A model without BOS has learnt that a new text follows the end of another.
  if (ids.empty()) ids.push_back(settings().stop_ids.front());
  return ids;
}

Ints ChatFormat::prompt(const std::vector<Message>& messages) const {
  return prompt_of(example_of(messages));
}

Ints ChatFormat::prompt_of_row(std::string_view row) const {
  return prompt_of(read_example(jinja::parse_json(row), {}));
}

}  // namespace oarlock::io
