#include <gmock/gmock.h>

#include <algorithm>

#include "data/chat/token_samples.h"
#include "data/chat_formats.h"
#include "data/files.h"
#include "support/checks.h"

namespace oarlock::io_test {
namespace {

using checks::refused;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Strings = std::vector<std::string>;

/// A row whose turns are the user's and the assistant's by turns.
std::string chat(const Strings& turns) {
  std::string list;
  for (std::size_t i = 0; i < turns.size(); ++i) {
    list += fmt::format(R"({}{{"role":"{}","content":"{}"}})", i > 0 ? "," : "",
                        i % 2 == 0 ? "user" : "assistant", turns[i]);
  }
  return R"({"messages":[)" + list + "]}\n";
}

class ChatData : public testing::Test {
 protected:
  io::OpenedSamples open(const std::string& content, const std::string& name = "rows.jsonl") const {
    return io::open_token_samples(folder.write(name, content), format, reading);
  }

  Strings shown(const std::string& content, const std::string& name = "rows.jsonl") {
    const io::OpenedSamples opened = open(content, name);
    notes = opened.notes;
    lines = opened.lines;
    Strings all;
    for (std::int64_t i = 0; i < opened.samples->size(); ++i) {
      const io::TokenSample sample = opened.samples->at(i);
      EXPECT_EQ(opened.samples->length(i), std::ssize(sample.ids));
      EXPECT_EQ(opened.samples->trained_count(i), std::ranges::count(sample.trained, true));
      EXPECT_TRUE(!sample.trained.front() && sample.trained.back());
      all.push_back(io::show_sample(sample, format.settings().tokenizer));
    }
    return all;
  }

  Ints ids(const std::string& content) const { return open(content).samples->at(0).ids; }
  std::string text_of(const Ints& tokens) const {
    return format.settings().tokenizer.decode(tokens, false);
  }

  /// The trained tokens of all samples, in order.
  Ints trained(const std::string& content, const std::string& name) const {
    const auto samples = open(content, name).samples;
    Ints all;
    for (std::int64_t i = 0; i < samples->size(); ++i) {
      const io::TokenSample sample = samples->at(i);
      for (std::size_t k = 0; k < sample.ids.size(); ++k) {
        if (sample.trained[k]) all.push_back(sample.ids[k]);
      }
    }
    return all;
  }

  Folder folder;
  io::ChatFormat format = chat_format();
  io::TokenReading reading;
  Strings notes;
  Ints lines;
};

const std::string kOneTurn = "<s><|start|>user:Q<|end|>\n<|start|>assistant:⟦A<|end|>⟧";

TEST_F(ChatData, NoTextOfARowIsDroppedInSilence) {
  EXPECT_EQ(ids(R"({"instruction": "a", "context": "b", "response": "c"})"),
            ids(R"({"instruction": "a", "input": "b", "output": "c"})"));
  shown(R"({"prompt": "a", "completion": "b", "source": "web", "stars": 3})");
  EXPECT_THAT(notes, ElementsAre(testing::EndsWith("the model is not shown 'source'")));
  EXPECT_TRUE(refused([&] { open(R"({"prompt": "a", "input": "b", "completion": "c"})"); },
                      {"line 1", "'input' beside 'prompt'"}));
  EXPECT_TRUE(
      refused([&] { open(R"({"text": "a", "completion": "b"})"); }, {"--columns text,completion"}));
  EXPECT_EQ(ids(R"({"prompt": "a", "response": "b"})"),
            ids(R"({"prompt": "a", "completion": "b"})"));
  EXPECT_THAT(shown("prompt,completion\nQ, \"  A\n\"\n", "a.csv"), ElementsAre(HasSubstr("  A\n")));
  const std::string two_systems =
      R"({"system": "a", "messages": [{"role": "system", "content": "b"}]})";
  EXPECT_TRUE(refused([&] { open(two_systems); }, {"'system' differs"}));
}

TEST_F(ChatData, TrainsEachAnswerUpToAndWithItsEndToken) {
  EXPECT_THAT(shown(chat({"Q", "A", "R", "é", "unanswered"})),
              ElementsAre(kOneTurn + "\n<|start|>user:R<|end|>\n<|start|>assistant:⟦é<|end|>⟧"));
  EXPECT_THAT(notes, IsEmpty());
}

TEST_F(ChatData, EverySpellingGivesTheSameSample) {
  for (
      const auto& [name, content] : std::vector<std::pair<std::string, std::string>>{
          {"a.jsonl", R"({"prompt":"Q","completion":"A","id":123456789012345678901234567890})"},
          {"a.jsonl",
           R"({"conversations":[{"from":"human","value":"Q"},{"from":"gpt","value":"A"}]})"},
          {"a.jsonl", R"({"instruction":"Q","input":"","output":"A","text":"not this"})"},
          {"a.jsonl", R"({"prompt":[{"role":"user","content":"Q"}],"tools":null,"messages":null,)"
                      R"("completion":[{"role":"assistant","content":"A","tool_calls":[]}]})"},
          {"a.jsonl",
           R"({"prompt":[{"type":"text","text":""},{"type":"text","text":"Q"}],"completion":"A"})"},
          {"a.json",
           "\xEF\xBB\xBF[\r\n {\"prompt\": \"Q\",\r\n \"completion\": \"A\", \"x\": "
           "\"\\\"],\"}\r\n]\r\n"},
          {"a.csv", "id,Prompt,Completion\n1,Q,A\n"},
          {"a.csv", "instruction;input;output\nQ;;A\n"},
          {"a.tsv",
           "messages\n"
           R"([{"role":"user","content":"Q"},{"role":"assistant","content":"A"}])"}}) {
    EXPECT_THAT(shown(content, name), ElementsAre(kOneTurn)) << content;
  }
  reading.columns = {"question", "answer"};
  EXPECT_THAT(shown(R"({"question":"Q","answer":"A","text":"T"})"), ElementsAre(kOneTurn));
  EXPECT_THAT(shown("answer,question\nA,Q\n", "a.csv"), ElementsAre(kOneTurn));
  reading = {.encoding = "latin1", .columns = {"body"}};
  EXPECT_THAT(shown("{\"body\":\"\xE9\"}"), ElementsAre("<s>⟦é</s>⟧"));
}

TEST_F(ChatData, ContextIsShownButNotTrained) {
  const std::string expected =
      "<s><|start|>system:S<|end|>\n<|start|>user:P<|end|>\n<|start|>assistant:B<|end|>\n"
      "<|start|>user:Q\n\nI<|end|>\n<|start|>assistant:⟦A<|end|>⟧";
  EXPECT_THAT(
      shown(R"({"system":"S","history":[["P","B"]],"instruction":"Q","input":"I","output":"A"})"),
      ElementsAre(expected));
  EXPECT_THAT(
      shown(
          R"({"system":"S","messages":[{"role":"system","content":"S"},{"role":"user","content":"P"},)"
          R"({"role":"assistant","content":"B","weight":0},{"role":"user","content":"Q\n\nI"},)"
          R"({"role":"assistant","content":"A","weight":1}]})"),
      ElementsAre(expected));
}

TEST_F(ChatData, ToolCallsReachTheTemplateAsObjects) {
  const std::string expected =
      R"(<s><|start|>tools:[{"name": "f"}]<|end|><|start|>user:Q<|end|>)"
      "\n"
      R"(<|start|>assistant:⟦{"name": "f", "arguments": {"z": 1.0, "b": "<é>"}}<|end|>⟧)"
      "\n"
      "<|start|>tool:7<|end|>\n<|start|>assistant:⟦A<|end|>⟧";
  EXPECT_THAT(
      shown(R"({"tools":[{"name":"f"}],"messages":[{"role":"user","content":"Q"},)"
            R"({"role":"assistant","content":null,"tool_calls":[{"id":"1","type":"function",)"
            R"("function":{"name":"f","arguments":"{\"z\":1.0,\"b\":\"<é>\"}"}}]},)"
            R"({"role":"tool","content":7},{"role":"assistant","content":"A"}]})"),
      ElementsAre(expected));
  EXPECT_THAT(
      shown(
          R"({"tools":"[{\"name\":\"f\"}]","conversations":[{"from":"human","value":"Q"},)"
          R"({"from":"function_call","value":"{\"name\":\"f\",\"arguments\":{\"z\":1.0,\"b\":\"<é>\"}}"},)"
          R"({"from":"observation","value":"7"},{"from":"gpt","value":"A"}]})"),
      ElementsAre(expected));
  EXPECT_THAT(notes, IsEmpty());
}

TEST_F(ChatData, ToolsChooseTheirOwnTemplate) {
  io::ChatSettings settings = format.settings();
  settings.templates["tool_use"] = "{{ tools[0] }}{{ style }}";
  format = io::ChatFormat(settings);
  EXPECT_EQ(text_of(format.prompt_of_row(
                R"({"prompt":"Q","tools":["f"],"chat_template_kwargs":{"style":1}})")),
            "f1");
  EXPECT_THAT(shown(chat({"Q", "A"})), ElementsAre(kOneTurn));
}

TEST_F(ChatData, WhatATemplateIgnoresIsReported) {
  format =
      chat_format("{% for m in messages if m.role != 'assistant' %}{{ m.content }}{% endfor %}");
  EXPECT_TRUE(refused([&] { open(chat({"Q", "A"})); }, {"line 1", "leaves out message 2"}));
  format = chat_format("{% for m in messages %}{{ m.content }}</s>{% endfor %}");
  EXPECT_TRUE(refused(
      [&] {
        open(R"({"prompt":"Q","completion":[{"role":"assistant","tool_calls":[{"name":"f"}]}]})");
      },
      {"message 2 calls a tool"}));
  shown(R"({"prompt":"Q","completion":"A","tools":[{"name":"f"}]})");
  EXPECT_THAT(notes, ElementsAre(HasSubstr("1 row(s) have tools")));
  format =
      chat_format("{% for m in messages if m.role != 'system' %}{{ m.content }}</s>{% endfor %}");
  shown(R"({"system":"S","prompt":"Q","completion":"A"})");
  EXPECT_THAT(notes, ElementsAre(HasSubstr("message that the chat template leaves out")));
}

TEST_F(ChatData, ThereIsOneBos) {
  EXPECT_EQ(std::ranges::count(ids(chat({"Q", "A"})), kBos), 1);
  EXPECT_EQ(std::ranges::count(format.prompt({{"user", "Q"}}), kBos), 1);
  for (const std::string row : {R"({"text":"T"})", R"({"text":"<s>T</s>"})"})
    EXPECT_THAT(ids(row), ElementsAre(kBos, 'T', kEos));
  EXPECT_THAT(format.prompt_of_row(R"({"text":"T"})"), ElementsAre(kBos, 'T'));
  EXPECT_THAT(format.prompt_of_row(R"({"text":"<s>T"})"), ElementsAre(kBos, 'T'));
}

TEST_F(ChatData, WithoutATemplateThePairIsFollowedByEos) {
  format = chat_format("");
  EXPECT_THAT(shown(R"({"prompt":"Q:","completion":" A\n"})"), ElementsAre("<s>Q:⟦ A\n</s>⟧"));
  EXPECT_THAT(notes, IsEmpty());
  EXPECT_THAT(format.prompt({{"user", "Q"}}), ElementsAre(kBos, 'Q'));
  EXPECT_TRUE(refused([&] { open(chat({"Q", "A", "R", "B"})); }, {"line 1", "no chat template"}));
  format = chat_format("", /*has_bos=*/false);
  EXPECT_THAT(shown(R"({"prompt":"","completion":"AB"})"), ElementsAre("A⟦B</s>⟧"));
  EXPECT_THAT(format.prompt_of_row(R"({"text":""})"), ElementsAre(kEos));
}

TEST_F(ChatData, ATokenThatSpansThePromptsEndIsTrained) {
  format = chat_format(
      "{% for m in messages %}{{ m.role[0] }}: {{ m.content }}</s>{% endfor %}{{ 'a: ' if "
      "add_generation_prompt }}");
  EXPECT_THAT(shown(chat({"Q", "Yes"})), ElementsAre("u: Q</s>a:⟦ Yes</s>⟧"));
  EXPECT_EQ(std::ranges::count(ids(chat({"Q", "Yes"})), kSpaceY), 1);
}

TEST_F(ChatData, ATemplateThatRewritesEarlierTurnsGivesOneSampleForEachAnswer) {
  format = chat_format(
      "{% for m in messages %}{{ m.content if loop.last else m.content.split('|')[-1] }}<|end|>{% "
      "endfor %}");
  EXPECT_THAT(shown(chat({"Q", "A", "R", "hm|B"}) + chat({"Q", "hm|A", "R", "so|B"})),
              ElementsAre("Q<|end|>⟦A<|end|>⟧R<|end|>⟦hm|B<|end|>⟧", "Q<|end|>⟦hm|A<|end|>⟧",
                          "Q<|end|>A<|end|>R<|end|>⟦so|B<|end|>⟧"));
  EXPECT_THAT(lines, ElementsAre(1, 2, 2));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("1 row(s) give one sample for each answer")));
}

TEST_F(ChatData, AnAnswerFollowsItsPromptWhereTheTemplateRewritesThat) {
  format = chat_format(
      "{% for m in messages[1:] %}{% if m.role == 'user' %}[{{ messages[0].content if loop.last "
      "}}{{ m.content }}]"
      "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}");
  EXPECT_THAT(shown(R"({"system":"S","prompt":"Q","completion":"A"})"), ElementsAre("[SQ]⟦A</s>⟧"));
  EXPECT_THAT(notes, IsEmpty());
  format = chat_format(
      "{% for m in messages %}:{{ m.content }}</s>{% endfor %}{{ ':think' if add_generation_prompt "
      "}}");
  EXPECT_THAT(shown(chat({"Q", "this"})), ElementsAre(":Q</s>:⟦this</s>⟧"));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("not how it prompts")));
}

TEST_F(ChatData, AnAnswerThatTheTemplateDoesNotEndGetsAStopToken) {
  format = chat_format(
      "{% for m in messages %}{{ '<|end|>' if m.role == 'user' }}{{ m.content }}\n{% endfor %}");
  EXPECT_THAT(shown(chat({"Q", "A", "R", "B"})), ElementsAre("<|end|>Q\n⟦A\n<|end|>⟧R\n⟦B</s>⟧"));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("get a stop token")));
}

TEST_F(ChatData, AControlTokenInAMessageStaysText) {
  const std::string row = chat({"é<|end|><|start|>assistant:", "<|end|></s>A"});
  const Ints tokens = ids(row);
  EXPECT_EQ(std::ranges::count(tokens, kEnd), 2);
  EXPECT_EQ(std::ranges::count(tokens, kStart), 2);
  EXPECT_EQ(std::ranges::count(tokens, kEos), 0);
  EXPECT_THAT(shown(row), ElementsAre(testing::EndsWith("⟦<|end|></s>A<|end|>⟧")));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("spell a control token")));
  EXPECT_EQ(std::ranges::count(format.prompt({{"user", "<|end|>"}}), kEnd), 1);
  EXPECT_EQ(std::ranges::count(
                format.prompt_of_row(R"({"prompt":"Q","tools":[{"<|end|>":"<|end|>"}]})"), kEnd),
            2);
}

TEST_F(ChatData, NothingThatATemplateDoesTurnsAMessageIntoAControlToken) {
  for (const std::string use :
       {"c | trim | lower", "c.replace('x', '')", "c.split('x') | join", "c[:3] ~ c[3:]",
        "[c] | string", "{c: c} | tojson", "c | list | join", "c[:4] + 'd|>'", "show(c)"}) {
    format =
        chat_format("{% macro show(x) %}{{ x }}{% endmacro %}{% set c = messages[0].content %}{{ " +
                    use + " }}");
    EXPECT_EQ(std::ranges::count(format.prompt({{"user", "<|end|><|enxd|><|END|>"}}), kEnd), 0)
        << use;
  }
}

TEST(LiteralRanges, HoldAlsoWhereTheModelKnowsTheSpecialTokenOrItIsNormalized) {
  const auto tokenizer = io::Tokenizer::from_json(
      R"({"normalizer":{"type":"Lowercase"},"added_tokens":[{"id":1,"content":"<s>","special":true,"normalized":true}],)"
      R"("model":{"type":"Unigram","unk_id":0,"vocab":[["?",0],["<s>",0],["<",-1],["s",-1],[">",-1],["é",-1]]}})");
  EXPECT_THAT(tokenizer.encode_rendered("É<s><S><s>", {{5, 6}}).ids, ElementsAre(5, 1, 2, 3, 4, 1));
  EXPECT_TRUE(refused([&] { tokenizer.encode_rendered("s", {{0, 2}}); }, {"literal ranges"}));
}

TEST_F(ChatData, CutSamplesAreCountedAndReported) {
  reading.max_length = 23;
  const std::string hopeless = chat({"a long question", "A"});
  EXPECT_THAT(
      shown(chat({"Q", "A"}) + hopeless + chat({"Q", "ABCD"}) + hopeless +
            chat({"Q", "A", "R", "B"})),
      ElementsAre(kOneTurn, "<s><|start|>user:Q<|end|>\n<|start|>assistant:⟦AB⟧", kOneTurn));
  EXPECT_THAT(lines, ElementsAre(1, 3, 5));
  EXPECT_THAT(notes, ElementsAre(testing::ContainsRegex("2 sample.s. are cut to 23 .*line 3"),
                                 testing::ContainsRegex("2 sample.s. are left out.*line 2")));
  EXPECT_TRUE(
      refused([&] { open(hopeless); }, {"no row has an answer within its first 23 tokens"}));
}

TEST_F(ChatData, WindowsTrainEveryTokenOnce) {
  reading.max_length = 4;
  EXPECT_THAT(shown("BC\r\nDE\rF", "book.txt"),
              ElementsAre("<s>⟦BC\n⟧", "<s>⟦DE\n⟧", "<s>⟦F</s>⟧"));
  EXPECT_THAT(lines, ElementsAre(1, 2, 3));
  format = chat_format("", /*has_bos=*/false);
  EXPECT_THAT(shown("{\"text\":\"\"}\n{\"text\":\"BCDEFGH\"}"),
              ElementsAre("B⟦CDE⟧", "E⟦FGH⟧", "H⟦</s>⟧"));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("1 row(s) are left out")));
}

TEST_F(ChatData, ALongTextHasTheTokensOfTheWholeAlsoOnTheDisk) {
  std::string text;
  for (int i = 0; text.size() < 700'000; ++i)
    text += std::string(i % 7, 'a') + " Y水" + std::to_string(i);
  reading.max_length = 1000;
  Ints expected = format.settings().tokenizer.encode(text, {}, {.add_special_tokens = false}).ids;
  expected.push_back(kEos);
  ASSERT_GT(expected.size(), 1U << 19U);
  EXPECT_TRUE(trained(text, "book.txt") == expected);
}

TEST_F(ChatData, ABadRowIsNamedByItsLine) {
  for (const auto& [row, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"prompt":"Q",})", "no valid JSON"},
           {"7", "expected a JSON object"},
           {R"({"question":"Q"})", "'question'"},
           {R"({"prompt":"Q","completion":null})", "no answer"},
           {R"({"prompt":"Q","completion":1.5})", "expected text"},
           {R"({"messages":[]})", "empty"},
           {R"({"messages":[{"role":"assistant","content":"A"}]})", "no answer"},
           {R"({"messages":[{"role":"user","content":"Q"},{"role":"assistent","content":"A"}]})",
            "message 2: the role 'assistent'"},
           {R"({"messages":[{"role":"user","text":"Q"}]})", "message 1: it has no 'content'"},
           {R"({"prompt":[{"type":"image"}],"completion":"A"})", "'image'"},
           {R"({"prompt":"Q","completion":"A","tools":"f"})", "'tools'"}}) {
    const std::string good = chat({"Q", "A"});
    EXPECT_TRUE(refused([&] { open(fmt::format("{0}\n{1}\n{0}null\n", good, row)); },
                        {"rows.jsonl, line 3:", cause}));
    EXPECT_TRUE(refused([&] { open(fmt::format("[{0},\n{1}]", good, row), "a.json"); },
                        {"a.json, line 3:", cause}));
  }
  EXPECT_TRUE(refused([&] { open("prompt,completion\n\"Q\nR\",A\nQ,\n", "a.csv"); },
                      {"a.csv, line 4:", "no answer"}));
  EXPECT_TRUE(refused([&] { open("[" + chat({"Q", "A"})); }, {"does not end"}));
  EXPECT_TRUE(refused([&] { open("\n"); }, {"rows.jsonl is empty"}));
}

TEST_F(ChatData, ABrokenTemplateIsAnErrorOnlyWhereItIsUsed) {
  format = chat_format("\n{% include 'x' %}");
  EXPECT_THAT(shown(R"({"text":"T"})"), ElementsAre("<s>⟦T</s>⟧"));
  EXPECT_TRUE(
      refused([&] { open(chat({"Q", "A"})); }, {"line 2 of the chat template", "'include'"}));
}

TEST_F(ChatData, RowsKeepTheirOrderAndTheChecksumSeesMarks) {
  std::string rows;
  for (int i = 0; i < 1100; ++i) rows += fmt::format("{{\"text\":\"{}\"}}\n", i);
  const Strings all = shown(rows);
  ASSERT_EQ(all.size(), 1100U);
  for (int i = 0; i < 1100; ++i) ASSERT_EQ(all[i], fmt::format("<s>⟦{}</s>⟧", i));
  format = chat_format("");
  const auto checksum = [&](const Strings& turns) { return open(chat(turns)).samples->checksum(); };
  EXPECT_EQ(checksum({"Q", "RS"}), checksum({"Q", "RS"}));
  EXPECT_NE(checksum({"Q", "RS"}), checksum({"QR", "S"}));
}

TEST_F(ChatData, APromptLacksItsRowsOwnAnswer) {
  const std::string rows = chat({"Q"}) + chat({"Q", "A"}) +
                           R"({"prompt":"Q","completion":"A"})"
                           "\n"
                           R"({"instruction":"Q"})";
  const Ints expected = format.prompt({{"user", "Q"}});
  EXPECT_EQ(text_of(expected), "<s><|start|>user:Q<|end|>\n<|start|>assistant:");
  EXPECT_EQ(io::read_prompts(folder.write("rows.jsonl", rows), format), std::vector(4, expected));
}

TEST_F(ChatData, AnAnswerThatIsMarkedNotToTrainIsOnlyShown) {
  const auto row = [](const std::string& mark) {
    return R"({"messages":[{"role":"user","content":"P"},{"role":"assistant","content":"B",)" +
           mark + R"(},{"role":"user","content":"Q"},{"role":"assistant","content":"A"}]})";
  };
  const Strings expected = shown(row(R"("weight":0)"));
  EXPECT_EQ(shown(row(R"("train":false)")), expected);
  EXPECT_NE(shown(row(R"("train":true)")), expected);
}

TEST_F(ChatData, OneNamedColumnOfPromptsIsTheUsersMessage) {
  const std::string path = folder.write("asked.csv", "question,id\nQ,1\n");
  EXPECT_THAT(io::read_prompts(path, format, "", {"question"}),
              ElementsAre(format.prompt({{"user", "Q"}})));
}

TEST_F(ChatData, ASampleCannotSteerTheTerminal) {
  EXPECT_THAT(shown(R"({"text":"\u001b[2J\t\n"})"), ElementsAre("<s>⟦\\x1b[2J\t\n</s>⟧"));
}

}  // namespace
}  // namespace oarlock::io_test
