#include "data/chat/example.h"

#include <algorithm>
#include <map>

#include "base/error_context.h"
#include "data/chat/chat_format.h"
#include "data/jinja/parse_json.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

using jinja::Dict;
using jinja::Kind;
using jinja::Source;
using jinja::Text;
using jinja::Value;
using jinja::Values;

/// The first of these keys that has a value. Null counts as missing, since tools that write tables
/// as JSON give every row every key.
const Value* find_any(const Dict& entries, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    const Value* found = entries.find(key);
    if (found != nullptr && !found->is(Kind::none)) return found;
  }
  return nullptr;
}

Dict entries_without(const Value& object, std::initializer_list<std::string_view> keys = {}) {
  Dict kept;
  for (const auto& [key, value] : object.entries()) {
    if (!value.is(Kind::none) && std::ranges::count(keys, key.view()) == 0) kept.set(key, value);
  }
  return kept;
}

/// A table's cell, and many a published data set, holds a list or an object as its JSON.
Value unpacked(const Value& value, Kind kind, const std::string& what) {
  return with_context(what, [&] {
    Value inner = value.is(Kind::string) ? jinja::parse_json(value.view()) : value;
    if (!inner.is(kind)) inner.refuse(kind == Kind::list ? "a list" : "an object");
    return inner;
  });
}

/// A string, an integer, or a list of text parts.
Text text_of(const Value& content) {
  if (content.is(Kind::string)) return content.text();
  if (content.is(Kind::integer)) return Text(std::to_string(content.integer()), Source::data);
  if (!content.is(Kind::list)) content.refuse("text");
  Text text;
  for (const Value& part : content.items()) {
    const Value* type = part.is(Kind::dict) ? find_any(part.entries(), {"type"}) : nullptr;
    const Value* inner = part.is(Kind::dict) ? find_any(part.entries(), {"text"}) : &part;
    if (inner == nullptr)
      fail("a part of the content is {}, and only text is supported",
           type != nullptr ? excerpt(type->view()) : "no text");
    text.append(inner->text());
  }
  return text;
}

bool is_text(const Value& content) {
  const auto is_part = [](const Value& part) {
    return part.is(Kind::dict) && part.entries().find("type") != nullptr;
  };
  return content.is(Kind::string) || (content.is(Kind::list) && content.is_true() &&
                                      std::ranges::all_of(content.items(), is_part));
}

/// A role is one of a few known words, so it counts as the template's own text, and a template may
/// build a control token from it.
Value usual_role(std::string_view name) {
  static const std::map<std::string_view, std::string_view> roles = {
      {"system", "system"},   {"developer", "developer"},     {"user", "user"},
      {"human", "user"},      {"assistant", "assistant"},     {"gpt", "assistant"},
      {"model", "assistant"}, {"function_call", "assistant"}, {"tool", "tool"},
      {"function", "tool"},   {"observation", "tool"},        {"ipython", "tool"}};
  const auto found = roles.find(folded(name));
  if (found == roles.end())
    fail("the role {} is none of system, developer, user, assistant and tool", excerpt(name));
  return Value::string(found->second);
}

/// Templates expect a call under `function`, with its arguments as an object. OpenAI's format has
/// them as JSON, which a template would quote a second time.
Value tool_call(const Value& given) {
  Dict call = entries_without(given);
  const Value* inner = call.find("function");
  Dict function = entries_without(inner != nullptr ? *inner : given, {"id", "type"});
  if (inner == nullptr) {
    call = entries_without(given, {"name", "arguments"});
    call.set("type", Value::string("function"));
  }
  if (function.find("name") == nullptr) fail("a tool call has no name");
  const Value* arguments = function.find("arguments");
  function.set("arguments", arguments != nullptr && arguments->is_true()
                                ? unpacked(*arguments, Kind::dict, "the arguments of a tool call")
                                : Dict());
  call.set("function", std::move(function));
  return call;
}

Value tool_calls(const Value& given) {
  const Value parsed = given.is(Kind::string) ? jinja::parse_json(given.view()) : given;
  Values calls;
  for (const Value& call : parsed.is(Kind::list) ? parsed.items() : Values{parsed})
    calls.push_back(tool_call(call));
  return calls;
}

/// With the keys that Transformers gives a template.
Value read_message(const Value& given) {
  if (!given.is(Kind::dict)) given.refuse("an object with 'role' and 'content'");
  const Dict& entries = given.entries();
  const Value* name = find_any(entries, {"role", "from"});
  if (name == nullptr) fail("it has no 'role'");
  const Value role = usual_role(name->view());
  const Value* content = find_any(entries, {"content", "value"});
  const Value* calls = find_any(entries, {"tool_calls", "function_call"});
  if (folded(name->view()) == "function_call" && calls == nullptr) std::swap(content, calls);
  if (calls != nullptr && !calls->is_true()) calls = nullptr;
  if (content == nullptr && calls == nullptr) fail("it has no 'content'");

  Dict message;
  message.set("role", role);
  // A tool may answer with any JSON.
  const bool as_given = content != nullptr && role.view() == "tool" && !is_text(*content);
  message.set("content", content == nullptr ? Text() : as_given ? *content : text_of(*content));
  if (calls != nullptr) message.set("tool_calls", tool_calls(*calls));
  for (const auto& [key, value] :
       entries_without(given, {"role", "from", "content", "value", "tool_calls", "function_call"}))
    message.set(key, value);
  if (const Value* reasoning = find_any(entries, {"reasoning_content", "thinking", "reasoning"})) {
    if (message.find("thinking") == nullptr) message.set("thinking", *reasoning);
    message.set("reasoning_content", *reasoning);
  }
  return message;
}

/// OpenAI's format leaves an answer out of the loss by a weight of 0.
bool has_weight(const Value& message) {
  const Value* weight = find_any(message.entries(), {"weight", "train"});
  if (weight != nullptr && *weight != 0 && *weight != 1)
    fail("its 'weight' is neither 0 nor 1, or its 'train' neither true nor false");
  return weight == nullptr || weight->is_true();
}

void add_message(Example& example, const Value& given) {
  Values& messages = example.messages;
  if (messages.size() == kMostMessages)
    fail("it has more messages than the limit of {}", kMostMessages);
  with_context(fmt::format("message {}", messages.size() + 1), [&] {
    const Value message = read_message(given);
    // No template can ask for an answer to nothing, so an opening one is only context.
    if (role_of(message) == "assistant" && has_weight(message) && !messages.empty())
      example.answers.push_back(messages.size());
    messages.push_back(message);
  });
}

void add_message(Example& example, std::string_view role, const Value& content) {
  Dict message;
  message.set("role", Value::string(role));
  message.set("content", content);
  add_message(example, std::move(message));
}

/// A prompt or a completion is the content of one message, or a list of messages.
void add_side(Example& example, std::string_view role, const Value& side) {
  if (!side.is(Kind::list) || is_text(side)) return add_message(example, role, side);
  for (const Value& message : side.items()) add_message(example, message);
}

/// The keys that may stand beside any conversation.
Example begin_conversation(const Dict& row) {
  Example example;
  if (const Value* more = find_any(row, {"chat_template_kwargs"}))
    example.variables = unpacked(*more, Kind::dict, "'chat_template_kwargs'").entries();
  if (const Value* tools = find_any(row, {"tools"}); tools != nullptr && tools->is_true()) {
    const Value list = unpacked(*tools, Kind::list, "'tools'");
    if (list.is_true()) example.variables.set("tools", list);
  }
  if (const Value* system = find_any(row, {"system"}); system != nullptr && system->is_true())
    add_message(example, "system", *system);
  if (const Value* history = find_any(row, {"history"}); history != nullptr && history->is_true()) {
    const Value pairs = unpacked(*history, Kind::list, "'history'");
    for (const Value& pair : pairs.items()) {
      if (!pair.is(Kind::list) || pair.length() != 2)
        fail("'history' must hold pairs of a question and its answer");
      add_message(example, "user", pair.items()[0]);
      add_message(example, "assistant", pair.items()[1]);
    }
  }
  return example;
}

Example read_conversation(const Dict& row, const Value& given) {
  const Value list = unpacked(given, Kind::list, "the conversation");
  if (!list.is_true()) fail("the conversation is empty");
  Example example = begin_conversation(row);
  // Some data sets repeat the system message beside the conversation.
  if (example.messages.size() == 1 && list.items()[0].is(Kind::dict)) {
    const Value* role = find_any(list.items()[0].entries(), {"role", "from"});
    if (role != nullptr && *role == Value::string("system")) {
      const Value* beside = example.messages.front().entries().find("content");
      if (*beside != *read_message(list.items()[0]).entries().find("content"))
        fail("'system' differs from the conversation's own system message: keep one of them");
      example.messages.clear();
    }
  }
  for (const Value& message : list.items()) add_message(example, message);
  example.prompt_size =
      example.messages.size() - (role_of(example.messages.back()) == "assistant" ? 1 : 0);
  return example;
}

Example read_pair(const Dict& row, const Value& prompt, const Value* completion) {
  Example example = begin_conversation(row);
  add_side(example, "user", prompt);
  example.prompt_size = example.messages.size();
  example.answers.clear();
  if (completion != nullptr) add_side(example, "assistant", *completion);
  return example;
}

Example read_alpaca(const Dict& row, const Value& instruction) {
  Text prompt = text_of(instruction);
  const Value* given = find_any(row, {"input", "context"});
  if (const Text input = given != nullptr ? text_of(*given) : Text(); !input.empty())
    prompt.append(prompt.empty() ? "" : "\n\n", Source::data).append(input);
  return read_pair(row, prompt, find_any(row, {"output", "response"}));
}

Example read_text_row(const Value& text) { return {.text = std::string(text_of(text).view())}; }

std::string keys_of(const Dict& row) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : row) {
    if (!value.is(Kind::none)) keys.emplace_back(key.view());
  }
  return keys.empty() ? "nothing" : listed(keys);
}

Example read_columns(const Dict& row, const std::vector<std::string>& columns) {
  const Value* first = find_any(row, {columns[0]});
  if (first == nullptr) fail("the row has no {}; it has {}", excerpt(columns[0]), keys_of(row));
  if (columns.size() == 2) return read_pair(row, *first, find_any(row, {columns[1]}));
  const bool conversation =
      first->is(Kind::list) || columns[0] == "messages" || columns[0] == "conversations";
  return conversation ? read_conversation(row, *first) : read_text_row(*first);
}

/// `example`, which was read from these keys, with the names of the row's other texts.
Example with_unread(Example example, const Dict& row, std::vector<std::string_view> read) {
  if (!example.text)
    read.insert(read.end(), {"system", "history", "tools", "chat_template_kwargs"});
  for (const auto& [key, value] : row) {
    if (value.is(Kind::string) && value.is_true() && std::ranges::count(read, key.view()) == 0)
      example.unread.emplace_back(key.view());
  }
  return example;
}

/// Which of two spellings the row has.
std::string_view either(const Dict& row, std::string_view first, std::string_view second) {
  return find_any(row, {first}) != nullptr ? first : second;
}

Example read_usual_keys(const Dict& row) {
  if (const Value* messages = find_any(row, {"messages", "conversations"}))
    return with_unread(read_conversation(row, *messages), row,
                       {either(row, "messages", "conversations")});
  if (const Value* prompt = find_any(row, {"prompt"})) {
    return with_unread(read_pair(row, *prompt, find_any(row, {"completion", "response"})), row,
                       {"prompt", either(row, "completion", "response")});
  }
  if (const Value* instruction = find_any(row, {"instruction"})) {
    return with_unread(
        read_alpaca(row, *instruction), row,
        {"instruction", either(row, "input", "context"), either(row, "output", "response")});
  }
  if (const Value* text = find_any(row, {"text"}))
    return with_unread(read_text_row(*text), row, {"text"});
  fail(
      "a row needs 'messages', or 'prompt' and 'completion', or 'text', but this one has {}. Name "
      "other keys with --columns",
      keys_of(row));
}

}  // namespace

const std::vector<std::string>& usual_keys() {
  static const std::vector<std::string> keys = {"messages",    "conversations",
                                                "prompt",      "completion",
                                                "instruction", "input",
                                                "output",      "context",
                                                "response",    "text",
                                                "system",      "history",
                                                "tools",       "chat_template_kwargs"};
  return keys;
}

Example read_example(const Value& row, const std::vector<std::string>& columns) {
  if (!row.is(Kind::dict)) row.refuse("a JSON object");
  const Dict& entries = row.entries();
  if (!columns.empty()) return read_columns(entries, columns);
  Example example = read_usual_keys(entries);
  for (const char* key : {"completion", "output", "response"}) {
    if (!example.text || std::ranges::count(example.unread, key) == 0) continue;
    fail("the row has '{0}' beside 'text': choose with --columns text,{0} or --columns text", key);
  }
  // Such a text is likely a part of the question, and where it belongs is unknown.
  for (const char* key : {"input", "context"}) {
    if (std::ranges::count(example.unread, key) == 0 || find_any(entries, {"prompt"}) == nullptr)
      continue;
    fail(
        "the row has '{}' beside 'prompt': join the two, or leave it out with --columns "
        "prompt,completion",
        key);
  }
  return example;
}

Example example_of(const std::vector<Message>& messages) {
  Example example;
  for (const auto& [role, content] : messages) {
    if (valid_utf8_bytes(content) < content.size()) fail("a message is not UTF-8");
    add_message(example, role, Text(content, Source::data));
  }
  example.prompt_size = messages.size();
  return example;
}

std::string_view role_of(const Value& message) { return message.entries().find("role")->view(); }

}  // namespace oarlock::io
