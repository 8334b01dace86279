// Training a language model. The oracle is the plain computation: padded rows, and all logits.

#include <cmath>

#include "fine_tune/language/memory_estimate.h"
#include "oarlock/job.h"
#include "oarlock/profiling.h"
#include "support/remote_device.h"
#include "support/tiny_decoder.h"
#include "train/fixtures.h"

namespace oarlock::fixtures {
namespace {

using checks::refused;

// Rows that begin alike, a row twice, two answers in one row, and a text that is all trained.
constexpr const char* kRows = R"({"prompt": "Name a river.", "completion": "The Rhine."}
{"prompt": "Name a river.", "completion": "The Po."}
{"prompt": "Name a knot, any knot at all.", "completion": "Reef."}
{"prompt": "Name a river.", "completion": "The Po."}
{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "Bye"}, {"role": "assistant", "content": "No"}]}
{"text": "Oars rest in oarlocks."}
{"prompt": "?", "completion": "!"}
)";

struct Trained {
  Tensor losses;
  StateDict weights;
};

struct Way {
  bool plain = false;
  std::int64_t batch_size = 4;
  std::int64_t accumulate = 1;
  int replicas = 1;
  Place place = CPUPlace(1);
  bool recompute = false;
};

class Language : public testing::Test {
 protected:
  Language() { files.write("rows.jsonl", kRows); }

  Trained trained(const TinyDecoder& folder, const Way& way,
                  fine_tune::Options options = {}) const {
    seed(1);
    options.place = way.place;
    const fine_tune::Tuner tuner(folder.path(), options);
    const io::Data opened = tuner.open_data(data.path);
    const ScopeGuard scope{Scope()};
    const Model model(tuner.network(), tuner.inputs());
    PrepareOptions preparation = tuner.preparation(optimizer::SGD(0.05));
    if (way.plain) preparation.loss = nn::CrossEntropyLoss();
    preparation.replicas = way.replicas;
    preparation.build_strategy.recompute = way.recompute;
    model.prepare(preparation);
    std::vector<double> losses;
    const Listener record([&](callbacks::Event event, const callbacks::Run& run) {
      if (event == callbacks::Event::train_batch_end && run.update)
        losses.push_back(run.update->loss);
    });
    model.fit(opened, {},
              {.batch_size = way.batch_size,
               .epochs = 2,
               .verbose = 0,
               .shuffle = false,
               .callbacks = {record},
               .accumulate_grad_batches = way.accumulate});
    losses.push_back(model.evaluate(opened, {.batch_size = 3, .verbose = 0}).at("loss"));
    return {Tensor({std::ssize(losses)}, losses), tuner.network()->state_dict()};
  }

  static void expect_same(const Trained& actual, const Trained& expected) {
    EXPECT_TRUE(checks::close(actual.losses, expected.losses, 2e-5));
    for (const auto& [name, value] : expected.weights)
      EXPECT_TRUE(checks::close(actual.weights.at(name), value, 1e-4)) << name;
  }

  io_test::Folder files;
  const job::DataOptions data{.path = files.file("rows.jsonl")};
};

TEST_F(Language, PackedTrainingIsThePlainComputationInEachFamily) {
  for (const std::string& family : TinyDecoder::families()) {
    SCOPED_TRACE(family);
    const TinyDecoder folder(family);
    const Trained plain = trained(folder, {.plain = true});
    EXPECT_LT(plain.losses.at(4), plain.losses.at(0));
    expect_same(trained(folder, {}), plain);
  }
}

TEST_F(Language, AnUpdateIsTheMeanOverItsTokensHoweverItIsDivided) {
  const TinyDecoder folder;
  const fine_tune::Options lora{.lora = nn::LoraOptions{.rank = 2}};
  for (const fine_tune::Options& options : {fine_tune::Options(), lora}) {
    const Trained plain = trained(folder, {.plain = true}, options);
    expect_same(trained(folder, {.batch_size = 2, .accumulate = 2}, options), plain);
    expect_same(trained(folder, {.replicas = 3}, options), plain);
    expect_same(trained(folder, {.batch_size = 1, .accumulate = 4, .replicas = 2}, options), plain);
    expect_same(trained(folder, {.recompute = true}, options), plain);
    expect_same(trained(folder, {.place = remote::place()}, options), plain);
  }
}

TEST_F(Language, SamplesShareNoTokensUnderDropout) {
  // A shared token has one mask for all its samples, so the mean of many copies would be one's.
  std::string copies;
  for (int i = 0; i < 8; ++i) copies += "{\"text\": \"Oars rest in oarlocks.\"}\n";
  files.write("copies.jsonl", copies);
  const auto flops = [&](const char* changes) {
    const TinyDecoder folder("llama", changes);
    const fine_tune::Tuner tuner(folder.path());
    const Model model(tuner.network(), tuner.inputs());
    model.prepare(tuner.preparation(optimizer::SGD(0.1)));
    model.fit(tuner.open_data(files.file("copies.jsonl")), {}, {.batch_size = 8, .verbose = 0});
    double total = 0;
    for (const KernelReport& kernel : model.train_report().kernels) total += kernel.flops;
    return total;
  };
  EXPECT_GT(flops(R"({"attention_dropout": 0.1})"), 1.3 * flops("{}"));
}

TEST_F(Language, AJobEvaluatesTrainsAndExports) {
  const TinyDecoder folder;
  const job::ModelOptions base{.name = folder.path(), .place = CPUPlace(1)};
  const job::Evaluation before = job::evaluate(base, data);
  EXPECT_EQ(before.samples, 7);
  EXPECT_DOUBLE_EQ(before.results.at("perplexity"), std::exp(before.results.at("loss")));
  EXPECT_NE(
      profiling::inspect_data(base, data).find(std::to_string(before.tokens) + " are trained"),
      std::string::npos);

  job::ModelOptions tuned = base;
  tuned.lora = 4;
  const job::TrainResult result =
      job::train(tuned, data,
                 {.epochs = 5, .optimizer = {.learning_rate = 0.01}, .out = files.file("adapter")});
  EXPECT_EQ(result.scorecard.scores.at(0).name, "perplexity");
  tuned.lora = 0;
  tuned.adapter = result.saved;
  const double after = job::evaluate(tuned, data).results.at("loss");
  EXPECT_LT(after, 0.9 * before.results.at("loss"));

  job::export_model(tuned, files.file("merged"));
  EXPECT_NEAR(job::evaluate({files.file("merged")}, data).results.at("loss"), after, 1e-4);
  for (const std::string& input : {tuned.name, tuned.adapter})
    EXPECT_TRUE(refused([&] { job::export_model(tuned, input); }, {input}));
  EXPECT_TRUE(
      refused([&] { job::export_model(tuned, files.file("a.onnx"), "q8_0"); }, {"--dtype"}));
  EXPECT_TRUE(refused([&] { job::predict(tuned, data); }, {"generate"}));
  EXPECT_TRUE(refused([&] { job::train(base, data, {.out = files.file("a.gguf")}); }, {"export"}));
}

TEST_F(Language, AResumedRunEndsOnTheSameBits) {
  const TinyDecoder folder;
  const job::ModelOptions model{
      .name = folder.path(), .batch_size = 3, .place = CPUPlace(1), .lora = 2, .lora_dropout = 0.1};
  job::TrainOptions options{.epochs = 3, .out = files.file("whole.safetensors")};
  job::train(model, data, options);
  options.checkpoint_dir = files.file("run");
  options.resume = true;
  options.out = files.file("resumed.safetensors");
  const Listener stop([](callbacks::Event event, const callbacks::Run& run) {
    if (event == callbacks::Event::train_batch_end && run.updates == 4) run.model->save_and_stop();
  });
  EXPECT_TRUE(job::train(model, data, options, {.callbacks = {stop}}).interrupted);
  job::train(model, data, options);
  EXPECT_TRUE(same_state(load(options.out), load(files.file("whole.safetensors"))));
}

TEST_F(Language, TheRecipeHoldsOutRowsAndKeepsTheBest) {
  std::string rows;
  for (int i = 0; i < 60; ++i)
    rows += R"({"prompt": ")" + std::to_string(i) + R"(", "completion": "Aye."})" + "\n";
  files.write("many.jsonl", rows);
  const TinyDecoder folder;
  const job::TrainResult result =
      job::train({.name = folder.path(), .lora = 4}, {files.file("many.jsonl")});
  EXPECT_EQ(result.scorecard.split, "held-out");
  EXPECT_EQ(result.scorecard.samples, 9);
  EXPECT_EQ(result.scorecard.baseline, "the model before training");
  EXPECT_LT(result.scorecard.scores.at(0).value, result.scorecard.scores.at(0).baseline);
  EXPECT_GT(result.best_epoch.value_or(0), 0);
}

TEST_F(Language, AConversationIsHeldOutWhole) {
  const TinyDecoder folder;
  // It leaves out earlier answers' text, so each answer is a sample of its own.
  folder.write("chat_template.jinja",
               "{% for m in messages %}<|turn|>{{ m.role }}:"
               "{{ m.content if m.role == 'user' or loop.last }}<|end|>{% endfor %}"
               "{% if add_generation_prompt %}<|turn|>assistant:{% endif %}");
  const std::string turn =
      R"({"role": "user", "content": "a"}, {"role": "assistant", "content": "b"})";
  std::string rows;
  for (int i = 0; i < 5; ++i) rows += R"({"messages": [)" + turn + "," + turn + "," + turn + "]}\n";
  const job::TrainResult result = job::train({folder.path()}, {files.write("turns.jsonl", rows)},
                                             {.epochs = 1, .eval_split = 0.3});
  EXPECT_EQ(result.scorecard.samples, 6);
}

TEST_F(Language, ATokenWithoutARowIsNamedByItsLine) {
  const TinyDecoder folder("llama", R"({"vocab_size": 258})");
  EXPECT_TRUE(refused([&] { job::evaluate({folder.path()}, data); }, {"line 1", "only 258"}));
}

TEST_F(Language, WhatCannotFitIsRefusedWithTheFlagsThatWouldHelp) {
  const TinyDecoder files_of_model;
  const folders::DecoderFolder folder(files_of_model.path());
  const fine_tune::MemoryUse all{
      .optimizer_slots = 2, .step_tokens = 64, .sample_tokens = 16, .batch_size = 4};
  const fine_tune::MemoryEstimate need = fine_tune::estimate_memory(folder, all);
  EXPECT_EQ(need.optimizer, 2 * need.weights);
  const auto with = [&](std::int64_t bytes) {
    return [&, bytes] { fine_tune::expect_to_fit(folder, all, {bytes, "here"}); };
  };
  with(need.total())();
  EXPECT_TRUE(refused(with(need.total() - 1),
                      {"for the optimizer", "With --batch-size 1 --accumulate 4, "}));
  EXPECT_TRUE(refused(with(2 * need.weights), {"--recompute --lora 16, "}));
  EXPECT_TRUE(refused(with(need.weights / 2), {"--lora 16 --quantize int8, "}));
  EXPECT_TRUE(refused(with(1000), {"--quantize int4", "smaller model"}));
  EXPECT_FALSE(folder.decoder()->head().is_initialized());
}

}  // namespace
}  // namespace oarlock::fixtures
