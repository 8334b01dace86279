// The interpreter's walk over memory. The table of ops checks each instruction's arithmetic.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "backends/cpu/guarded_floats.h"
#include "backends/cpu/loop_plan.h"
#include "base/memory.h"
#include "support/simd_targets.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

int64_t offset_of(const TensorDesc& desc, const Ints& shape, int64_t position) {
  int64_t offset = 0;
  for (int64_t axis = desc.rank() - 1; axis >= 0; position /= shape[axis--]) {
    if (desc.shape[axis] > 1) offset += position % shape[axis] * desc.strides[axis];
  }
  return offset;
}

/// Small whole numbers, so that every sum is exact, with axes shuffled, flipped and left out.
struct Scrambled {
  Scrambled(Ints shape, bool broadcast, std::mt19937& random) {
    for (int64_t& size : shape) size = broadcast && random() % 2 == 0 ? 1 : size;
    desc = TensorDesc::row_major(float32, shape);
    Ints order = iota(desc.rank());
    if (random() % 2 == 0) std::ranges::shuffle(order, random);
    desc.set_order(order);
    floats = std::make_unique<GuardedFloats>(desc.size());
    std::generate_n(floats->data(), desc.size(),
                    [&] { return static_cast<float>(random() % 9) - 4; });
    first = floats->data();
    for (int64_t axis = 0; axis < desc.rank(); ++axis) {
      if (random() % 8 != 0) continue;
      first += (shape[axis] - 1) * desc.strides[axis];
      desc.strides[axis] *= -1;
    }
  }

  float at(const Ints& shape, int64_t position) const {
    return first[offset_of(desc, shape, position)];
  }

  TensorDesc desc;
  std::unique_ptr<GuardedFloats> floats;
  float* first;
};

void run(const Loop& loop, const std::vector<void*>& inputs, const std::vector<void*>& outputs) {
  const auto scratch = allocate_host(loop.scratch_bytes());
  std::memset(scratch.get(), 0xff, loop.scratch_bytes());
  loop.run({inputs.data(), outputs.data(), scratch.get()});
}

// y = a * b + c, with its sum, and the maximum of a.
LoopProgram multiply_add_and_reduce() {
  return {.code = {{.input = 0},
                   {.input = 1},
                   {.op = LoopOp::mul, .arguments = {0, 1}},
                   {.input = 2},
                   {.op = LoopOp::add, .arguments = {2, 3}}},
          .stores = {{4, 0}},
          .reductions = {{LoopReduce::sum, 4, 1}, {LoopReduce::max, 0, 2}}};
}

void check_walk(const Ints& shape, std::mt19937& random) {
  const Scrambled a(shape, false, random);
  const Scrambled b(shape, true, random);
  const Scrambled c(shape, true, random);
  Ints kept = shape;
  for (int64_t& size : kept) size = random() % 2 == 0 ? 1 : size;
  const int threads = 1 + static_cast<int>(random() % 3);
  SCOPED_TRACE(to_string(shape) + " reduced to " + to_string(kept));

  LoopOperands operands{
      shape, {a.desc, b.desc, c.desc}, {{float32, shape}, {float32, kept}, {float32, kept}}};
  const Ints order = dominant_order(shape, operands.inputs);
  for (TensorDesc& output : operands.outputs) output.set_order(order);
  const GuardedFloats y(element_count(shape));
  const GuardedFloats sum(element_count(kept));
  const GuardedFloats max(element_count(kept));
  run(plan_loop(multiply_add_and_reduce(), operands, order, threads), {a.first, b.first, c.first},
      {y.data(), sum.data(), max.data()});

  std::vector<double> expected_y(y.size());
  std::vector<double> expected_sum(sum.size());
  std::vector<double> expected_max(max.size(), -100);
  for (int64_t i = 0; i < y.size(); ++i) {
    const double value = a.at(shape, i) * b.at(shape, i) + c.at(shape, i);
    const int64_t place = offset_of(operands.outputs[1], shape, i);
    expected_y[offset_of(operands.outputs[0], shape, i)] = value;
    expected_sum[place] += value;
    expected_max[place] = std::max<double>(expected_max[place], a.at(shape, i));
  }
  EXPECT_TRUE(all_near(y.data(), expected_y, 0));
  EXPECT_TRUE(all_near(sum.data(), expected_sum, 0));
  EXPECT_TRUE(all_near(max.data(), expected_max, 0));
}

TEST(Loop, WalksAnyLayout) {
  const std::vector<Ints> shapes = {
      {},        {1, 1},    {7},          {64, 10},    {5, 131},      {3, 1100},      {700, 2, 2},
      {2, 4501}, {4300, 3}, {3, 6, 5, 7}, {37, 3, 70}, {2, 40, 9, 9}, {3, 2, 2, 900}, {70, 2, 71}};
  std::mt19937 random(1);
  for_each_simd_target([&] {
    for (const Ints& shape : shapes) {
      for (int i = 0; i < 4; ++i) check_walk(shape, random);
    }
  });
}

TEST(Loop, CopiesBetweenAnyLayouts) {
  std::mt19937 random(2);
  for (const Ints& shape : std::vector<Ints>{{5}, {3, 3, 11, 13}, {2, 70, 6, 7}, {131, 67}}) {
    for (int i = 0; i < 10; ++i) {
      const Scrambled from(shape, i % 3 == 0, random);
      const Scrambled to(shape, false, random);
      run(plan_loop(LoopProgram::copy(float32), {shape, {from.desc}, {to.desc}},
                    to.desc.axis_order(), 2),
          {from.first}, {to.first});
      for (int64_t k = 0; k < to.desc.size(); ++k) ASSERT_EQ(to.at(shape, k), from.at(shape, k));
    }
  }
}

Loop sum_loop(const TensorDesc& x, const Ints& kept) {
  return plan_loop({.code = {{}}, .reductions = {{}}},
                   {x.shape, {x}, {TensorDesc::row_major(float32, kept)}}, iota(x.rank()), 2);
}

TEST(Loop, LongSumsStayAccurate) {
  constexpr int64_t kRows = 1 << 21;
  float tenths[] = {0.1F, 0.1F, 0.1F};
  float sums[3];
  run(sum_loop({float32, {kRows, 3}, {0, 1}}, {1, 3}), {tenths}, {sums});
  for (const float sum : sums) EXPECT_NEAR(sum / kRows, 0.1F, 2e-8);
  run(sum_loop({float32, {kRows}, {0}}, {1}), {tenths}, {sums});
  EXPECT_NEAR(sums[0] / kRows, 0.1F, 2e-7);
}

TEST(Loop, ScratchDoesNotGrowWithAReductionsOutput) {
  const Loop loop = sum_loop(TensorDesc::row_major(float32, {2, 50'000'000}), {1, 50'000'000});
  EXPECT_LT(loop.scratch_bytes(), 1 << 17);
}

TEST(Loop, AnInputSharesOnlyWithOutputsWrittenAfterItsLastRead) {
  // first = exp(x), then second = first * x.
  const LoopProgram program{
      .code = {{}, {.op = LoopOp::exp, .arguments = {0}}, {.op = LoopOp::mul, .arguments = {1, 0}}},
      .stores = {{1, 0}, {2, 1}}};
  const TensorDesc desc = TensorDesc::row_major(float32, {1000});
  const Loop loop = plan_loop(program, {desc.shape, {desc}, {desc, desc}}, {0}, 1);
  ASSERT_EQ(loop.in_place.size(), 1);
  EXPECT_EQ(loop.in_place[0].output, 1);
}

TEST(Loop, ChannelsLastFlowsThrough) {
  const Ints shape = {2, 6, 5, 5};
  const TensorDesc plain = TensorDesc::row_major(float32, shape);
  const TensorDesc bias = TensorDesc::row_major(float32, {6, 1, 1});
  TensorDesc channels_last = plain;
  channels_last.set_channels_last();
  EXPECT_EQ(dominant_order(shape, {bias, channels_last}), (Ints{0, 2, 3, 1}));
  EXPECT_EQ(dominant_order(shape, {plain, channels_last}), (Ints{0, 2, 3, 1}));
  EXPECT_EQ(dominant_order(shape, {plain, bias}), (Ints{0, 1, 2, 3}));
}

}  // namespace
}  // namespace oarlock::cpu
