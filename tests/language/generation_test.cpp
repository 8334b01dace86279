#include <gmock/gmock.h>

#include <algorithm>

#include "folders/decoder_folder.h"
#include "language/sequences.h"
#include "oarlock/error.h"
#include "oarlock/language.h"
#include "support/checks.h"
#include "support/remote_device.h"
#include "support/tiny_decoder.h"

namespace oarlock::language {
namespace {

using checks::close;
using checks::refused;

constexpr const char* kLong = R"({"max_position_embeddings": 300})";

Ints ids_of(std::int64_t count, unsigned seed) {
  return checks::random_indices({count}, 256, seed).to_vector<std::int64_t>();
}

Ints operator+(Ints first, const Ints& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The oracle: the logits after the last token, from the whole sequence and without a cache.
Tensor logits_after(const nn::Layer& model, const Ints& ids) {
  const Program program;
  const ProgramGuard guard(program);
  const Variable logits = select(model(data("ids", {1, -1}, int64)), 1, -1);
  return Executor().run(program, {{"ids", Tensor({1, std::ssize(ids)}, ids)}}, {logits}).front();
}

Ints greedy_without_cache(const nn::Layer& model, const Ints& prompt, std::size_t count) {
  Ints made;
  while (made.size() < count) {
    const auto logits = logits_after(model, prompt + made).to_vector<float>();
    made.push_back(std::ranges::max_element(logits) - logits.begin());
  }
  return made;
}

GenerateOptions up_to(std::int64_t count) { return {.max_new_tokens = count, .stop_ids = Ints()}; }

Completion continued(const LanguageModel& model, const Ints& prompt,
                     const GenerateOptions& options) {
  return model.generate_all({prompt}, options).completions.front();
}

/// A decoder's rows, which tests extend and compare with the oracle.
struct Rows {
  explicit Rows(const std::string& family, const Place& place = CPUPlace())
      : files(family, kLong), folder(files.path()), sequences(folder.decoder(), place) {
    folder.load();
  }

  void read(const std::vector<Ints>& tokens) {
    sequences.read_chunk({tokens.begin(), tokens.end()});
  }

  Tensor step() {
    const Ints next = {7};
    return sequences.step(std::vector<Sequences::Tokens>(sequences.rows(), next));
  }

  void expect_right_step() {
    const Tensor logits = step();
    const std::int64_t width = logits.shape().back();
    for (std::int64_t row = 0; row < sequences.rows(); ++row) {
      const Tensor own = Tensor::borrow(&logits.span<float>()[row * width], {1, width}, float32);
      EXPECT_TRUE(close(own, logits_after(*folder.decoder(), sequences.row(row)), 2e-5)) << row;
    }
  }

  void go_through_every_change() {
    read({ids_of(9, 1)});
    sequences.select_rows({0, 0, 0});
    read({ids_of(20, 2), {}, ids_of(3, 3)});
    expect_right_step();
    sequences.select_rows({2, 0});
    expect_right_step();
    const Ints prefix = ids_of(9, 1) + ids_of(1, 3);
    sequences.keep_prefix(prefix);
    ASSERT_EQ(sequences.row(0), prefix);
    expect_right_step();
    // This fills the first capacity, and the next step needs more.
    read({ids_of(245, 4)});
    expect_right_step();
  }

  TinyDecoder files;
  folders::DecoderFolder folder;
  Sequences sequences;
};

TEST(Cache, GivesTheLogitsOfTheWholeSequence) {
  for (const std::string& family : TinyDecoder::families()) {
    SCOPED_TRACE(family);
    Rows(family).go_through_every_change();
  }
}

TEST(Cache, WorksOnEveryPlace) {
  Rows("mistral", remote::place()).go_through_every_change();
  Rows reference("gpt2", ReferencePlace());
  reference.read({ids_of(9, 1)});
  reference.expect_right_step();
}

TEST(Cache, IsUpdatedInPlace) {
  for (const std::string& family : TinyDecoder::families()) {
    Rows rows(family);
    rows.sequences.select_rows({0, 0});
    const auto expect_no_copy = [&] {
      for (const KernelReport& kernel : rows.sequences.report().kernels) {
        const bool is_table =
            kernel.value.ends_with("[1024, 8]") || kernel.value.ends_with("[1024, 16]") ||
            kernel.value.ends_with("[2048, 8]") || kernel.value.find(" 256, ") != std::string::npos;
        EXPECT_EQ(is_table, kernel.name == "scatter") << family << kernel.name << kernel.value;
      }
    };
    rows.read({ids_of(9, 1), ids_of(2, 2)});
    expect_no_copy();
    rows.step();
    expect_no_copy();
  }
}

TEST(Cache, StaysOnItsDevice) {
  Rows rows("llama", remote::place());
  rows.step();
  const remote::Counters& counters = remote::counters();
  const std::int64_t allocations = counters.allocations;
  const std::int64_t moved = counters.uploaded_bytes + counters.downloaded_bytes;
  const auto logits = static_cast<std::int64_t>(rows.step().bytes());
  EXPECT_EQ(counters.allocations, allocations);
  EXPECT_LT(counters.uploaded_bytes + counters.downloaded_bytes - moved, logits + 256);

  const std::int64_t downloaded = counters.downloaded_bytes;
  rows.sequences.reserve(300);
  EXPECT_LT(counters.downloaded_bytes - downloaded, 256);
}

TEST(Cache, TakesOnlyTheMemoryThatThereIs) {
  const TinyDecoder files("llama", R"({"max_position_embeddings": 1000000})");
  Sequences sequences(folders::DecoderFolder(files.path()).decoder(), remote::place());
  remote::Counters& counters = remote::counters();
  const std::int64_t usual = counters.capacity.exchange(counters.live_bytes + (20 << 20));
  // A position takes 256 bytes.
  EXPECT_EQ(sequences.rows_that_fit(8, 100), 8);
  EXPECT_EQ(sequences.rows_that_fit(8, 8000), 5);
  EXPECT_EQ(sequences.rows_that_fit(8, 100'000), 1);
  EXPECT_TRUE(refused([&] { sequences.reserve(100'000); }, {"1 x 131072", "32.0 MiB", "Shorten"}));
  counters.capacity = usual;
}

TEST(Generation, AFailureKeepsAFilesFinishedAnswers) {
  const TinyDecoder folder;
  folder.write("in.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \"longer\"}\n");
  folder.write("out.jsonl", "earlier");
  GenerateOptions options = up_to(2);
  options.batch_size = 1;
  options.on_text = [](std::int64_t prompt, const std::string&) {
    if (prompt == 0) throw Error("no more");
  };
  EXPECT_TRUE(refused(
      [&] {
        load(folder.path())
            .generate_file({folder.file("in.jsonl")}, folder.file("out.jsonl"), options);
      },
      {"out.unfinished.jsonl", "no more"}));
  EXPECT_EQ(folder.read("out.jsonl"), "earlier");
  EXPECT_THAT(folder.read("out.unfinished.jsonl"),
              ::testing::ContainsRegex("\"cancelled\".\n.*\"length\".\n$"));
}

TEST(Generation, GreedyEqualsTheModelWithoutACache) {
  const TinyDecoder folder("qwen2", kLong);
  const LanguageModel model = load(folder.path());
  for (const std::int64_t length : {1, 2, 270}) {
    const Completion made = continued(model, ids_of(length, 1), up_to(4));
    EXPECT_EQ(made.ids, greedy_without_cache(model, ids_of(length, 1), 4));
    EXPECT_EQ(made.text, model.tokenizer().decode(made.ids));
    EXPECT_EQ(made.finish, Finish::length);
  }
}

TEST(Generation, ABatchEqualsEachPromptAlone) {
  const TinyDecoder folder("gpt2", R"({"max_position_embeddings": 48})");
  const LanguageModel model = load(folder.path());
  const Ints shared = ids_of(5, 9);
  // The long ones reach the end of the context while the others go on.
  const std::vector<Ints> prompts = {shared + ids_of(40, 1), shared,
                                     shared + ids_of(42, 2), ids_of(1, 3),
                                     shared + ids_of(17, 4), shared + ids_of(39, 5)};
  for (const double temperature : {0.0, 1.5}) {
    GenerateOptions options = up_to(8);
    options.temperature = temperature;
    options.seed = 3;
    options.batch_size = 5;
    const Generation all = model.generate_all(prompts, options);
    for (std::size_t i = 0; i < prompts.size(); ++i) {
      EXPECT_EQ(all.completions[i].ids, continued(model, prompts[i], options).ids);
      EXPECT_EQ(prompts[i].size() + all.completions[i].ids.size(),
                std::min<std::size_t>(prompts[i].size() + 8, 48));
      EXPECT_EQ(all.completions[i].finish,
                prompts[i].size() > 40 ? Finish::context : Finish::length);
    }
  }
}

TEST(Generation, DrawsFollowTheFolderAndTheSeed) {
  const TinyDecoder folder;
  folder.change("generation_config.json", R"({"do_sample": true, "temperature": 9, "min_p": 0.1})");
  const LanguageModel model = load(folder.path());
  EXPECT_THAT(model.notes(), ::testing::ElementsAre(::testing::HasSubstr("'min_p'")));
  const Ints prompt = ids_of(3, 1);
  GenerateOptions options = up_to(12);
  EXPECT_NE(continued(model, prompt, options).ids, continued(model, prompt, options).ids);
  options.seed = 1;
  const std::vector<Completion> copies = model.generate_all({prompt, prompt}, options).completions;
  EXPECT_EQ(copies[0].ids, continued(model, prompt, options).ids);
  EXPECT_NE(copies[0].ids, copies[1].ids);
  options.seed = 2;
  EXPECT_NE(copies[0].ids, continued(model, prompt, options).ids);
  options.top_k = 1;
  EXPECT_EQ(continued(model, prompt, options).ids, greedy_without_cache(model, prompt, 12));
}

TEST(Generation, EndsAtTheFoldersStopTokens) {
  const TinyDecoder folder("qwen2");
  const Ints prompt = ids_of(3, 1);
  const Ints plain = continued(load(folder.path()), prompt, up_to(4)).ids;
  folder.change("generation_config.json",
                R"({"eos_token_id": [257, )" + std::to_string(plain.back()) + "]}");
  const Completion made = continued(load(folder.path()), prompt, {});
  EXPECT_EQ(made.finish, Finish::stop);
  EXPECT_EQ(made.ids, Ints(plain.begin(), std::ranges::find(plain, plain.back())));
}

TEST(Generation, StreamsAndCancels) {
  const TinyDecoder folder("qwen2");
  const LanguageModel model = load(folder.path());
  std::vector<std::string> texts(3);
  int polls = 0;
  GenerateOptions options = up_to(200);
  options.batch_size = 2;
  options.on_text = [&](std::int64_t prompt, const std::string& piece) { texts[prompt] += piece; };
  options.should_cancel = [&] { return ++polls == 20; };
  const Generation made = model.generate_all({ids_of(2, 1), ids_of(3, 2), ids_of(4, 3)}, options);
  for (std::size_t i = 0; i < texts.size(); ++i) {
    EXPECT_EQ(made.completions[i].finish, Finish::cancelled);
    EXPECT_EQ(made.completions[i].text, texts[i]);
    EXPECT_EQ(texts[i].empty(), i == 0);
  }
  options.on_text = [&](std::int64_t, const std::string&) { model.generate("again"); };
  EXPECT_TRUE(refused([&] { model.generate("row", options); }, {"another call"}));
  EXPECT_EQ(model.generate("row", up_to(2)).ids.size(), 2);
}

TEST(Generation, AKeptCacheSeesNewWeightsAndANewAdapter) {
  const TinyDecoder folder("qwen2");
  const LanguageModel model = load(folder.path());
  const Ints prompt = ids_of(30, 1);
  GenerateOptions options = up_to(5);
  options.keep_cache = true;
  Ints before = continued(model, prompt, options).ids;
  const auto expect_change_by = [&](const std::string& ending) {
    for (const auto& [name, weight] : model.named_parameters()) {
      if (name.ends_with(ending)) weight.set_value(checks::random_tensor(weight.shape(), 1));
    }
    const Ints after = continued(model, prompt, options).ids;
    EXPECT_NE(after, before);
    EXPECT_EQ(after, greedy_without_cache(model, prompt, 5));
    before = after;
  };
  expect_change_by("v_proj.weight");
  model.add_lora({.rank = 2});
  expect_change_by("v_proj.lora_B.weight");
}

TEST(Generation, RefusesPromptsThatItCannotContinue) {
  const TinyDecoder folder;
  const LanguageModel model = load(folder.path());
  EXPECT_TRUE(refused([&] { model.generate_all({{1}, {}}); }, {"prompt 2", "no tokens"}));
  EXPECT_TRUE(refused([&] { model.generate_all({Ints(256)}); }, {"256 tokens", "no room"}));
  EXPECT_TRUE(refused([&] { model.generate_all({{272}}); }, {"id 272"}));
  EXPECT_TRUE(refused([&] { model.generate("row", up_to(0)); }, {"max_new_tokens"}));
}

TEST(Chat, ReadsOnlyWhatIsNewAndDropsTheOldestTurns) {
  const TinyDecoder folder("qwen2", R"({"max_position_embeddings": 700})");
  const LanguageModel model = load(folder.path(), {.place = remote::place()});
  const LanguageModel fresh = load(folder.path());
  Chat chat(model, "Be brief.");
  const auto bytes_of_turn = [&](const std::string& turn) {
    const std::int64_t uploaded = remote::counters().uploaded_bytes;
    const Ints answer = chat.say(turn, up_to(3)).completions.front().ids;
    const std::int64_t bytes = remote::counters().uploaded_bytes - uploaded;
    const Ints prompt = model.chat_prompt({chat.messages().begin(), chat.messages().end() - 1});
    EXPECT_EQ(answer, continued(fresh, prompt, up_to(3)).ids);
    return bytes;
  };
  bytes_of_turn(std::string(300, 'x'));
  // Each token that is read takes an id and a position.
  EXPECT_LT(bytes_of_turn("and?"), 100 * 2 * 8);
  EXPECT_EQ(chat.forgotten(), 0);
  bytes_of_turn(std::string(400, 'y'));
  EXPECT_EQ(chat.forgotten(), 1);
  EXPECT_EQ(chat.messages()[0].content, "Be brief.");
  EXPECT_EQ(chat.messages()[1].content, "and?");
  EXPECT_TRUE(refused([&] { chat.say(std::string(700, 'z')); }, {"no room"}));
  EXPECT_EQ(chat.messages().size(), 5);
}

}  // namespace
}  // namespace oarlock::language
