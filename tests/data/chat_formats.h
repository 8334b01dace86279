#pragma once

#include <fmt/core.h>

#include <string>

#include "data/chat/chat_format.h"

namespace oarlock::io_test {

// A byte's id is its value. These follow.
inline constexpr std::int64_t kBos = 256;
inline constexpr std::int64_t kEos = 257;
inline constexpr std::int64_t kStart = 258;
inline constexpr std::int64_t kEnd = 259;
inline constexpr std::int64_t kSpaceY = 262;

/// Bytes, four special tokens, and merges for " Y" and runs of "a". It puts `<s>` before a text if
/// it `has_bos`.
inline io::Tokenizer chat_tokenizer(bool has_bos = true) {
  std::string vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary += fmt::format(R"("<0x{0:02X}>":{0},)", byte);
  std::string added;
  std::int64_t id = kBos;
  for (const char* token : {"<s>", "</s>", "<|start|>", "<|end|>"}) {
    vocabulary += fmt::format(R"("{}":{},)", token, id);
    added += fmt::format(R"({}{{"id":{},"content":"{}","special":true}})", id > kBos ? "," : "", id,
                         token);
    ++id;
  }
  const std::string wrapping =
      R"("post_processor":{"type":"TemplateProcessing","special_tokens":{"<s>":{"ids":[256]}},)"
      R"("single":[{"SpecialToken":{"id":"<s>","type_id":0}},{"Sequence":{"id":"A","type_id":0}}],)"
      R"("pair":[{"Sequence":{"id":"A","type_id":0}},{"Sequence":{"id":"B","type_id":1}}]},)";
  return io::Tokenizer::from_json(
      R"({"added_tokens":[)" + added + "]," + (has_bos ? wrapping : "") +
      R"("decoder":{"type":"ByteFallback"},"model":{"type":"BPE","byte_fallback":true,"vocab":{)" +
      vocabulary +
      R"(" ":260,"Y":261," Y":262,"a":263,"aa":264},"merges":[[" ","Y"],["a","a"]]}})");
}

inline constexpr const char* kChatTemplate = R"({{ bos_token }}
{%- if tools %}<|start|>tools:{{ tools | tojson }}<|end|>{% endif %}
{%- for message in messages %}
<|start|>{{ message.role }}:{{ message.content }}
  {%- for call in message.tool_calls %}{{ call.function | tojson }}{% endfor %}<|end|>
{% endfor %}
{%- if add_generation_prompt %}<|start|>assistant:{% endif %})";

/// An empty `source` is a model without a template.
inline io::ChatFormat chat_format(const std::string& source = kChatTemplate, bool has_bos = true) {
  io::ChatSettings settings{.tokenizer = chat_tokenizer(has_bos),
                            .special_tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}},
                            .stop_ids = {kEos, kEnd}};
  if (!source.empty()) settings.templates["default"] = source;
  return io::ChatFormat(settings);
}

}  // namespace oarlock::io_test
