// The oracle of a quantised network is a float32 one that holds the same rounded values.

#include "oarlock/nn/quantize.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "device/cell.h"
#include "formats/safetensors.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "nn/state.h"
#include "oarlock/amp.h"
#include "oarlock/data_parallel.h"
#include "oarlock/inference.h"
#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "support/checks.h"
#include "support/remote_device.h"

namespace oarlock::checks {
namespace {

namespace F = nn::functional;
using nn::Quantization;

Parameter matrix(const Ints& shape, unsigned seed, bool trainable = false) {
  const Parameter weight = create_parameter(shape, float32, {.trainable = trainable});
  const Tensor value = random_tensor(shape, seed);
  for (float& number : value.span<float>()) number /= 8;
  weight.set_value(value);
  return weight;
}

bool is_quantized(const Parameter& weight) {
  return ir::Access::slot(weight)->cell->format().is_quantized();
}

/// A tied embedding, and a frozen matrix in each layout. No size is a multiple of a block.
struct Network {
  Network(Quantization format, bool widened) {
    for (const auto& [weight, axis] : {std::pair{table, 1}, {out_in, -1}, {in_out, 0}}) {
      nn::quantize(weight, format, axis);
      if (widened) weight.set_value(weight.value());
    }
  }

  Variable states(const Variable& ids) const {
    const Variable x = gather(table, ids, 0) * trained;
    return matmul(tanh(matmul(x, out_in, false, true)), in_out);
  }

  void build(amp::Level level = amp::Level::O0) {
    const ProgramGuard guard(program = Program(), Program());
    const Variable ids = data("ids", {-1, 3}, int64);
    loss = F::linear_cross_entropy(states(ids), table, ids);
    amp::decorate(optimizer::SGD(2), {.level = level}).minimize(loss);
  }

  /// The last loss, and what was learnt.
  std::vector<Tensor> train(const CompiledProgram& compiled, const Place& place) const {
    std::vector<Tensor> results;
    for (const std::int64_t rows : {2, 5}) {
      results = Executor(place).run(compiled, {{"ids", random_indices({rows, 3}, 21, 1)}}, {loss});
    }
    return {results[0], trained.value()};
  }
  std::vector<Tensor> train(const Place& place = CPUPlace()) const {
    return train(CompiledProgram(program, checked_strategy()), place);
  }

  Parameter table = matrix({21, 133}, 1);
  Parameter out_in = matrix({45, 133}, 2);
  Parameter in_out = matrix({45, 133}, 3);
  Parameter trained = matrix({133}, 4, true);
  Program program;
  Variable loss;
};

void expect_close(const std::vector<Tensor>& found, const std::vector<Tensor>& wanted,
                  double tolerance = 1e-5) {
  for (std::size_t i = 0; i < wanted.size(); ++i)
    EXPECT_TRUE(close(found[i], wanted[i], tolerance));
}

std::vector<Tensor> plain_results(Quantization format) {
  Network plain(format, true);
  plain.build();
  return plain.train(ReferencePlace());
}

TEST(Quantize, GivesTheResultsOfTheRoundedValuesOnEveryBackend) {
  for (const Quantization format : {Quantization::int8, Quantization::int4}) {
    const std::vector<Tensor> expected = plain_results(format);
    for (const Place& place : {CPUPlace(3), ReferencePlace(), remote::place()}) {
      Network network(format, false);
      const Tensor before = network.in_out.value();
      network.build();
      expect_close(network.train(place), expected);
      EXPECT_TRUE(is_quantized(network.table) && is_quantized(network.in_out));
      EXPECT_TRUE(same_bits(network.in_out.value(), before));
    }
  }
}

TEST(Quantize, NoStepDecodesAWholeWeight) {
  for (const amp::Level level : {amp::Level::O0, amp::Level::O1, amp::Level::O2}) {
    Network network(Quantization::int4, false);
    network.build(level);
    const CompileReport report =
        Executor().compile(CompiledProgram(network.program), {{"ids", {2, 3}}}, {network.loss});
    std::vector<std::string> decoded;
    for (const KernelReport& kernel : report.kernels) {
      if (kernel.name == "dequantize") decoded.push_back(kernel.value);
    }
    ASSERT_EQ(decoded.size(), 1);
    EXPECT_TRUE(decoded[0].ends_with("float32[2, 3, 133]")) << decoded[0];
    EXPECT_LT(report.state_bytes, (21 + 45 + 45) * 133);
    expect_close(network.train(), plain_results(Quantization::int4), 2e-2);
  }
}

TEST(Quantize, ReplicasShareTheBlocks) {
  Network network(Quantization::int8, false);
  const void* blocks = ir::Access::slot(network.table)->cell->stored().data();
  network.build();
  const CompiledProgram compiled =
      CompiledProgram(network.program)
          .with_data_parallel({.loss_name = network.loss.name(), .places = cpu_places(2)});
  expect_close(network.train(compiled, CPUPlace()), plain_results(Quantization::int8));
  EXPECT_EQ(ir::Access::slot(network.table)->cell->stored().data(), blocks);
}

TEST(Quantize, InferenceKeepsTheBlocks) {
  const Network network(Quantization::int8, false);
  const Program program;
  const ProgramGuard guard(program, Program());
  const Variable y = network.states(data("ids", {-1, 3}, int64));
  const Feed feed = {{"ids", random_indices({4, 3}, 21, 1)}};
  const CompiledProgram compiled(program, checked_strategy());
  compiled.with_inference_optimize({});
  expect_close(Executor().run(compiled, feed, {y}),
               Executor(ReferencePlace()).run(program, feed, {y}));
  EXPECT_EQ(pass_named(compiled.report(), "narrow_operands_pass").rewrites, 3);
  EXPECT_EQ(pass_named(compiled.report(), "prepack_weights_pass").rewrites, 0);
}

TEST(Quantize, AWeightThatTrainsIsWidened) {
  Network network(Quantization::int4, false);
  Network plain(Quantization::int4, true);
  for (Network* each : {&network, &plain}) {
    each->in_out.attr().trainable = true;
    each->build();
    each->train();
  }
  EXPECT_FALSE(is_quantized(network.in_out));
  EXPECT_TRUE(close(network.in_out.value(), plain.in_out.value(), 1e-5));
}

TEST(Quantize, AnyOpReadsTheCurrentValue) {
  // Both axes give blocks of one shape, so only the format tells them apart.
  const Parameter weight = matrix({40, 40}, 1);
  const Program program;
  Variables results;
  {
    const ProgramGuard guard(program, Program());
    const Variable x = data("x", {2, 40});
    results = {matmul(x, weight),
               matmul(weight, x, false, true),
               matmul(weight, weight),
               gather(weight, arange(3), 1),
               matmul(x, reshape(weight, {2, 40, 20})),
               weight * 2};
  }
  const FetchList fetches(results.begin(), results.end());
  const CompiledProgram compiled(program, checked_strategy());
  const Feed feed = {{"x", random_tensor({2, 40}, 2)}};
  const Executor executor;
  for (const std::int64_t axis : {0, 1}) {
    nn::quantize(weight, Quantization::int4, axis);
    const std::vector<Tensor> found = executor.run(compiled, feed, fetches);
    EXPECT_TRUE(is_quantized(weight));
    weight.set_value(weight.value());
    expect_close(found, executor.run(compiled, feed, fetches));
  }
}

/// How many of the tensor's pages are in the resident set.
int resident_pages(const Tensor& tensor) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::vector<std::uint64_t> entries(tensor.bytes() / page);
  const auto first = static_cast<off_t>(reinterpret_cast<std::uintptr_t>(tensor.data()) / page);
  const int map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  entries.resize(std::max<ssize_t>(pread(map, entries.data(), entries.size() * 8, first * 8), 0) /
                 8);
  ::close(map);
  return static_cast<int>(std::ranges::count_if(entries, [](auto entry) { return entry >> 63U; }));
}

TEST(Quantize, QuantisingOrWideningGivesTheFilesPagesBack) {
  const std::filesystem::path path = testing::TempDir() + "weights" + std::to_string(getpid());
  formats::write_safetensors({{{"w", random_tensor({512, 256}, 1).converted(bfloat16)}}, {}}, path);
  const Tensor mapped = formats::read_safetensors(path).tensors.at("w");
  std::filesystem::remove(path);
  const Parameter weight = matrix({512, 256}, 1);
  const Program doubling;
  const ProgramGuard guard(doubling, Program());
  assign(weight * 2, weight);
  for (const bool widens : {false, true}) {
    adopt_loaded_value(weight, mapped);
    mapped.clone();
    if (resident_pages(mapped) == 0) GTEST_SKIP() << "this system has no page map";
    if (widens) Executor().run(doubling);
    if (!widens) nn::quantize(weight, Quantization::int8, 1);
    // The first page holds the header too.
    EXPECT_LE(resident_pages(mapped), 1);
  }
}

TEST(Quantize, RefusesWhatItCannotStore) {
  const Parameter weight = matrix({2, 3}, 1);
  const auto quantizing = [](const Parameter& parameter, std::int64_t axis) {
    return [=] { nn::quantize(parameter, Quantization::int8, axis); };
  };
  EXPECT_TRUE(refused(quantizing(weight, 2), {weight.name(), "axis 2"}));
  EXPECT_TRUE(refused(quantizing(matrix({3}, 1), 0), {"not a float32 matrix"}));
  nn::quantize(weight, Quantization::int8, 1);
  EXPECT_NO_THROW(quantizing(weight, -1)());
  EXPECT_TRUE(refused(quantizing(weight, 0), {weight.name(), "another way"}));
  weight.set_value(Tensor::full({2, 3}, std::numeric_limits<double>::infinity()));
  EXPECT_TRUE(refused(quantizing(weight, 1), {weight.name(), "infinity"}));
  EXPECT_FALSE(is_quantized(weight));
  EXPECT_TRUE(refused([] { nn::parse_quantization("nf4"); }, {"nf4", "int8 or int4"}));
}

}  // namespace
}  // namespace oarlock::checks
