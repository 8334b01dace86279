// Trains a small causal transformer whose attention, GELU and layer norm are written out of
// primitives, and shows what the compiler makes of them.
//
//     handwritten_transformer [--steps N] [--length N] [SWITCH...]
//
// Each SWITCH is a BuildStrategy switch to turn off, such as fuse_dot_product_attention.

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <iostream>
#include <limits>
#include <numbers>
#include <stdexcept>

#include "oarlock/oarlock.h"

namespace {

using namespace oarlock;
namespace F = nn::functional;

constexpr std::int64_t kBatch = 8;
constexpr std::int64_t kVocabulary = 256;
constexpr std::int64_t kWidth = 128;
constexpr std::int64_t kHeads = 4;
constexpr std::int64_t kBlocks = 4;

Variable gelu(const Variable& x) {
  return 0.5 * x * (1 + tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * pow(x, 3))));
}

Variable causal_attention(const Variable& q, const Variable& k, const Variable& v) {
  const Dim length = q.dim(2);
  const Variable scores = matmul(q, k, false, true) / sqrt(q.dim(3));
  const Variable masked = where(tril(ones({length, length}, boolean)), scores,
                                -std::numeric_limits<double>::infinity());
  return matmul(F::dropout(F::softmax(masked), 0.1), v);
}

struct Norm : nn::Layer {
  Parameter scale = add_parameter("scale", {kWidth}, nn::initializer::Constant(1));
  Parameter bias = add_parameter("bias", {kWidth}, nn::initializer::Constant(0));

  Variable forward(const Variable& x) const override {
    const Variable deviation = x - mean(x, {-1}, true);
    return deviation / sqrt(mean(square(deviation), {-1}, true) + 1e-5) * scale + bias;
  }
};

struct Block : nn::Layer {
  Norm norm1 = add_sublayer("norm1", Norm());
  nn::Linear qkv = add_sublayer("qkv", nn::Linear(kWidth, 3 * kWidth));
  nn::Linear out = add_sublayer("out", nn::Linear(kWidth, kWidth));
  Norm norm2 = add_sublayer("norm2", Norm());
  nn::Linear up = add_sublayer("up", nn::Linear(kWidth, 4 * kWidth));
  nn::Linear down = add_sublayer("down", nn::Linear(4 * kWidth, kWidth));

  Variable forward(const Variable& x) const override {
    Variables parts = chunk(qkv(norm1(x)), 3, -1);
    for (Variable& part : parts) part = F::split_heads(part, kHeads);
    const Variable h = x + out(F::merge_heads(causal_attention(parts[0], parts[1], parts[2])));
    return h + down(gelu(up(norm2(h))));
  }
};

struct Settings {
  std::int64_t steps = 20;
  std::int64_t length = 256;
  BuildStrategy strategy;
};

void turn_off(const std::string& name, BuildStrategy& strategy) {
  for (const BuildStrategy::Switch& item : BuildStrategy::switches()) {
    if (name != item.name) continue;
    strategy.*item.member = false;
    return;
  }
  throw std::invalid_argument("'" + name + "' is not --steps N, --length N or a switch");
}

Settings parse(const std::vector<std::string>& words) {
  Settings settings;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const bool is_steps = words[i] == "--steps";
    if ((!is_steps && words[i] != "--length") || i + 1 == words.size()) {
      turn_off(words[i], settings.strategy);
      continue;
    }
    std::int64_t number = 0;
    const std::string& digits = words[++i];
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, number).ptr != end || number < 1)
      throw std::invalid_argument("'" + digits + "' is not a positive whole number");
    (is_steps ? settings.steps : settings.length) = number;
  }
  return settings;
}

Variable build_loss(std::int64_t length) {
  const Variable tokens = data("tokens", {"B", "T"}, int64);
  const Variable next = data("next", {"B", "T"}, int64);
  Variable h = nn::Embedding(kVocabulary, kWidth)(tokens);
  h = h + nn::Embedding(length, kWidth)(arange(tokens.dim(1)));
  for (std::int64_t i = 0; i < kBlocks; ++i) h = Block()(h);
  h = Norm()(h);
  return F::cross_entropy(nn::Linear(kWidth, kVocabulary)(h), next);
}

// Each sequence counts upwards with a stride of its own.
Tensor sequences(std::int64_t length, std::int64_t first) {
  std::vector<std::int64_t> tokens;
  for (std::int64_t row = 0; row < kBatch; ++row) {
    for (std::int64_t i = first; i < first + length; ++i)
      tokens.push_back(i * (2 * row + 1) % kVocabulary);
  }
  return {{kBatch, length}, tokens};
}

void run(const Settings& settings) {
  const Program main;
  const Program startup;
  const ProgramGuard guard(main, startup);
  const Variable loss = build_loss(settings.length);
  optimizer::AdamW(1e-3).minimize(loss);

  const Executor executor;
  executor.run(startup);
  const CompiledProgram compiled(main, settings.strategy);
  const Feed feed = {{"tokens", sequences(settings.length, 0)},
                     {"next", sequences(settings.length, 1)}};
  const double first_loss = executor.run(compiled, feed, {loss})[0].item();
  double last_loss = first_loss;
  std::vector<double> times;
  for (std::int64_t step = 0; step < settings.steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    last_loss = executor.run(compiled, feed, {loss})[0].item();
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    times.push_back(time.count());
  }
  std::ranges::sort(times);

  const CompileReport report = compiled.report();
  std::cout << to_string(report) << "\nloss " << first_loss << " -> " << last_loss
            << "\nmedian_step_ms " << times[times.size() / 2] << "\narena_bytes "
            << report.arena_bytes << '\n';
  if (!(last_loss < first_loss)) throw std::runtime_error("the loss did not fall");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(parse({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "handwritten_transformer: " << error.what() << '\n';
    return 1;
  }
}
