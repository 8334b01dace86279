// Chat templates, and rows of conversations as JSON lines and as a JSON array.

#include <algorithm>

#include "base/error_context.h"
#include "data/chat/token_samples.h"
#include "data/chat_formats.h"
#include "data/unicode.h"
#include "fuzz/target.h"

namespace oarlock::fuzz {
namespace {

constexpr std::int64_t kMaxLength = 200;

const std::string kToolRow =
    R"({"tools":[{"name":"f","parameters":{"n":[1,2.5,null,true]}}],"messages":[)"
    R"({"role":"user","content":"Q <|end|>"},{"role":"assistant","tool_calls":[{"id":"1",)"
    R"("function":{"name":"f","arguments":"{\"n\":\"é\"}"}}]},{"role":"tool","content":[7]},)"
    R"({"role":"assistant","content":" Yes","thinking":"hm"}]})";

void read_samples(const std::string& path, const io::ChatFormat& format) {
  const io::OpenedSamples opened = io::open_token_samples(path, format, {.max_length = kMaxLength});
  expect(std::ssize(opened.lines) == opened.samples->size(), "a sample has no line");
  for (std::int64_t i = 0; i < opened.samples->size(); ++i) {
    const io::TokenSample sample = opened.samples->at(i);
    expect(std::ssize(sample.ids) <= kMaxLength, "a sample is too long");
    expect(!sample.trained.front() && sample.trained.back(), "a sample's marks are out of place");
    const std::string shown = io::show_sample(sample, format.settings().tokenizer);
    expect(io::valid_utf8_bytes(shown) == shown.size(), "a sample is not shown as UTF-8");
  }
}

void read_rows(const std::string& path) {
  static const io::ChatFormat format = io_test::chat_format();
  static const io::ChatFormat bare = io_test::chat_format("", /*has_bos=*/false);
  succeeds([&] { io::read_prompts(path, format); }, path);
  succeeds([&] { read_samples(path, bare); }, path);
  read_samples(path, format);
}

void read_template(const std::string& path) {
  static const io::ChatSettings usual = io_test::chat_format().settings();
  static const std::string rows = write_scratch("tools.jsonl", kToolRow);
  io::ChatSettings settings = usual;
  settings.templates["default"] = bytes_of(path);
  const io::ChatFormat format(settings);
  with_context(path, [&] { format.prompt_of_row(kToolRow); });
  succeeds([&] { read_samples(rows, format); }, rows);
}

Files template_seeds() {
  return {io_test::kChatTemplate,
          R"({%- macro show(value, depth=0) %}
{%- if value is mapping %}{% for key, part in value | dictsort %}{{ key }}={{ show(part, depth + 1) }}{% endfor %}
{%- elif value is iterable and value is not string %}{{ value | map('string') | join(', ') }}
{%- else %}{{ ' ' * depth ~ value | default("\u00e9\n", true) }}{% endif %}
{%- endmacro %}{# tool_calls #}
{{ show(tools[0]) }}{{ tools | tojson(indent=2, sort_keys=true) }}{{ messages[-1:] }}<|end|>)",
          R"({% set ns = namespace(last=-1, seen=[]) %}
{% for m in messages[::-1] if m.role != 'tool' %}
  {% if 'tool_calls' in m %}{% continue %}{% elif loop.index0 > 2 %}{% break %}{% endif %}
  {% set ns.seen = ns.seen + [m['content'].split('<')[0].strip().replace(' ', '_') | upper] %}
{% else %}{{ raise_exception('empty') }}{% endfor %}
{% set head %}{{ strftime_now('%d %b') }}{{ 7 // 2 % 3 - 1.5e1 / 4 }}{% endset %}
{% generation %}{{ head | trim | safe + '<' }}{{ ns.seen | unique | sort | reverse | first }}{% endgeneration %}
{{ messages | selectattr('role', 'equalto', 'user') | list | length if tools else dict(a=(1, 2), **{'b': none}).get('a') }}
{% for i in range(1, 5, 2) %}{{ '12' | int + i }}{{ loop.nextitem }}{% endfor %}{{ eos_token }})"};
}

Files row_seeds() {
  const char* share_gpt =
      R"({"system":"S","conversations":[{"from":"human","value":"Q"},{"from":"gpt","value":"A"},)"
      R"({"from":"function_call","value":"{\"name\":\"f\"}","weight":0}]})";
  return {
      kToolRow,
      R"({"prompt":[{"type":"text","text":"Q"}],"completion":"A","chat_template_kwargs":{"a":1}})",
      share_gpt, R"({"instruction":"I","input":"水","output":7,"history":[["P","B"]]})",
      R"({"text":"<s>aaa Y</s>"})"};
}

Files array_seeds() {
  Files seeds = row_seeds();
  for (std::string& row : seeds) row = "[\n" + row + ",\r\n" + R"({"text":"\"],"}])";
  return seeds;
}

std::string mutate_template(const std::string& file, Mutator& mutator) {
  return mutator.text(file);
}
std::string mutate_rows(const std::string& file, Mutator& mutator) { return mutator.json(file); }

}  // namespace

const Target kChat{"chat", "chats.jsonl", read_rows, row_seeds, mutate_rows};
const Target kChatArray{"chat_array", "chats.json", read_rows, array_seeds, mutate_rows};
const Target kTemplate{"template", "chat_template.jinja", read_template, template_seeds,
                       mutate_template};

}  // namespace oarlock::fuzz
