// What backends are asked, under mixed precision and for weights that were loaded from 16 bits.

#include <gmock/gmock.h>

#include <set>

#include "backends/cpu/backend.h"
#include "backends/host/backend.h"
#include "backends/reference/backend.h"
#include "device/cell.h"
#include "ir/slot.h"
#include "oarlock/amp.h"
#include "oarlock/data_parallel.h"
#include "oarlock/nn.h"
#include "ops/fused.h"
#include "ops/indexing.h"
#include "ops/precision.h"
#include "runtime/place.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

namespace F = nn::functional;
using testing::Contains;
using testing::Each;
using testing::IsSupersetOf;

/// Another backend's kernels. It notes each product and gather as "op(operand dtypes) precision".
class Recorder final : public HostBackend {
 public:
  enum class Takes : std::uint8_t { any_dtype, only_float32 };

  Recorder(const Backend& inner, Takes takes)
      : place(runtime::register_backend(*this)), inner_(inner), takes_(takes) {}

  std::string_view name() const override { return "recorder"; }

  bool supports(const ir::Graph& graph, const ir::Node& node) const override {
    bool is_narrow = false;
    for (const std::string& call : calls_in(graph, node)) {
      offered.insert(call);
      is_narrow |= call.find("16") < call.find(')');
    }
    return (takes_ == Takes::any_dtype || !is_narrow) && inner_.supports(graph, node);
  }

  Kernel prepare(KernelRequest& request) const override {
    prepared.merge(calls_in(request.graph, request.node));
    return inner_.prepare(request);
  }

  Place place;
  mutable std::set<std::string> offered;
  mutable std::set<std::string> prepared;

 private:
  static std::set<std::string> calls_in(const ir::Graph& graph, const ir::Node& node) {
    std::set<std::string> calls;
    for (const ir::Node& op : ops::ops_of(node)) {
      if (!ops::is_product(op) && !op.is(ops::kGather)) continue;
      std::string dtypes;
      for (const ir::ValueId input : op.inputs) {
        const DType dtype = graph.type(input).dtype;
        if (is_floating(dtype))
          dtypes += (dtypes.empty() ? "" : ", ") + std::string(to_string(dtype));
      }
      calls.insert(std::string(op.op->name) + "(" + dtypes + ") " +
                   std::string(to_string(ops::precision_of(op))));
    }
    return calls;
  }

  const Backend& inner_;
  Takes takes_;
};

using enum Recorder::Takes;

void expect_same_bits(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(same_bits(actual[i], expected[i])) << i;
}

/// A convolution, attention that is written out, and linear layers.
class OperandTypes : public InProgram {
 protected:
  OperandTypes() {
    const auto conv = [](const Variable& x) {
      return tanh(nn::Conv2D(2, 2, 3, {.padding = 1, .bias = false})(x));
    };
    const Variable image = conv(conv(data("x", {2, 2, 6, 8})));
    const Variable q = tanh(nn::Linear(8, 8)(image));
    const Variable mixed = matmul(F::softmax(matmul(q, q, false, true) * 0.25), image);
    const Variable loss = mean(square(nn::Linear(8, 3)(tanh(mixed))));
    for (const auto& entry : amp::decorate(optimizer::SGD(0.1)).minimize(loss))
      gradients.emplace_back(entry.gradient);
  }

  std::vector<Tensor> run_on(const Recorder& backend) const {
    const Scope own;
    Executor().run(startup, {}, {}, own);
    // Int16 products round their own operands.
    BuildStrategy strategy = checked_strategy();
    strategy.int16_products = false;
    return Executor(backend.place)
        .run(CompiledProgram(main, strategy), {{"x", random_tensor({2, 2, 6, 8}, 1)}}, gradients,
             own);
  }

  FetchList gradients;
};

TEST_F(OperandTypes, EveryProductIsOfferedItsNarrowOperandsAndPrecision) {
  const Recorder backend(cpu::backend(), any_dtype);
  run_on(backend);
  EXPECT_THAT(backend.offered, IsSupersetOf({"conv(bfloat16, bfloat16) bfloat16",
                                             "conv_grad_input(float32, bfloat16) bfloat16",
                                             "conv_grad_weight(bfloat16, float32) bfloat16",
                                             "attention(bfloat16, bfloat16, bfloat16) bfloat16"}));
  EXPECT_THAT(backend.offered,
              Contains(testing::ContainsRegex("attention_grad.*16, bfloat16, bfloat16\\)")));
  // The cpu backend widens within its matmul, and declines the others.
  EXPECT_THAT(
      backend.prepared,
      IsSupersetOf({"matmul(bfloat16, bfloat16) bfloat16", "matmul(float32, bfloat16) bfloat16",
                    "matmul(bfloat16, float32) bfloat16", "conv(float32, float32) bfloat16",
                    "attention(float32, float32, float32) bfloat16"}));
  EXPECT_THAT(backend.prepared, Each(testing::EndsWith(") bfloat16")));
}

TEST_F(OperandTypes, ABackendThatDeclinesThemGetsWidenedCopiesAndTheSameResults) {
  for (const Backend* inner : {&cpu::backend(), &reference::backend()}) {
    SCOPED_TRACE(inner->name());
    const Recorder taking(*inner, any_dtype);
    const Recorder declining(*inner, only_float32);
    const std::vector<Tensor> narrow = run_on(taking);
    const std::vector<Tensor> wide = run_on(declining);
    for (std::size_t i = 0; i < wide.size(); ++i) EXPECT_TRUE(close(narrow[i], wide[i], 1e-6)) << i;
    EXPECT_THAT(declining.prepared, Each(testing::ContainsRegex("\\((float32|, )*\\) bfloat16")));
    if (inner == &cpu::backend()) continue;
    EXPECT_THAT(taking.prepared, Contains("conv(bfloat16, bfloat16) bfloat16"));
  }
}

/// A frozen embedding that is also the head, a frozen layer, and a layer that trains.
struct Tuning {
  Tuning(DType file, bool widen_first) {
    StateDict values;
    unsigned draw = 0;
    for (const auto& [name, parameter] : network.named_state()) {
      const Tensor value = random_tensor(parameter.shape(), ++draw).converted(file);
      values[name] = widen_first ? value.converted(float32) : value;
    }
    network.set_state_dict(values);
    embedding.freeze();
    frozen.freeze();
  }

  void build(amp::Level level = amp::Level::O0) {
    const ProgramGuard guard(program = Program(), Program());
    const Variable ids = data("ids", {-1, 6}, int64);
    const Variable hidden = tanh(frozen(trained(embedding(ids))));
    loss = F::cross_entropy(matmul(hidden, embedding.parameter("weight"), false, true), ids);
    amp::decorate(optimizer::SGD(0.5), {.level = level}).minimize(loss);
  }

  template <class Runnable>
  std::vector<Tensor> losses(const Runnable& runnable, const Executor& executor) const {
    std::vector<Tensor> found;
    for (unsigned step = 0; step < 3; ++step)
      found.push_back(
          executor.run(runnable, {{"ids", random_indices({4, 6}, 20, step)}}, {loss})[0]);
    return found;
  }
  std::vector<Tensor> losses(const Executor& executor = Executor()) const {
    return losses(program, executor);
  }

  std::vector<DType> stored_dtypes() const {
    std::vector<DType> dtypes;
    for (const Parameter& weight : network.parameters())
      dtypes.push_back(ir::Access::slot(weight)->cell->stored().dtype());
    return dtypes;
  }

  nn::Embedding embedding{20, 8};
  nn::Linear trained{8, 8};
  nn::Linear frozen{8, 8};
  nn::Sequential network{embedding, trained, frozen};
  Program program;
  Variable loss;
};

TEST(NarrowWeights, StayNarrowUntilTheyTrainAndGiveFloat32sBits) {
  for (const DType file : {float16, bfloat16}) {
    Tuning narrow(file, false);
    Tuning wide(file, true);
    EXPECT_EQ(narrow.stored_dtypes(), (std::vector{file, file, float32, file, float32}));
    narrow.build();
    wide.build();
    const Recorder backend(cpu::backend(), any_dtype);
    expect_same_bits(narrow.losses(Executor(backend.place)), wide.losses());
    const std::string name(to_string(file));
    EXPECT_THAT(backend.prepared, IsSupersetOf({"gather(" + name + ") float32",
                                                "matmul(float32, " + name + ") float32"}));
    EXPECT_EQ(narrow.stored_dtypes(), (std::vector{file, float32, float32, file, float32}));

    for (Tuning* tuning : {&narrow, &wide}) {
      tuning->frozen.freeze(false);
      tuning->build();
    }
    expect_same_bits(narrow.losses(), wide.losses());
    EXPECT_EQ(narrow.stored_dtypes(), (std::vector{file, float32, float32, float32, float32}));
    for (const auto& [key, value] : narrow.network.state_dict())
      EXPECT_TRUE(same_bits(value, wide.network.state_dict().at(key))) << key;
  }
}

TEST(NarrowWeights, ACompiledProgramFollowsEachChangeOfWidth) {
  Tuning changing(bfloat16, false);
  Tuning wide(bfloat16, true);
  changing.build();
  wide.build();
  const CompiledProgram compiled(changing.program);
  const Executor executor;
  unsigned draw = 10;
  for (const DType dtype : {bfloat16, float32, float16, bfloat16}) {
    const Tensor table = random_tensor({20, 8}, ++draw).converted(dtype);
    changing.embedding.set_state_dict({{"weight", table}});
    wide.embedding.set_state_dict({{"weight", table.converted(float32)}});
    expect_same_bits(changing.losses(compiled, executor), wide.losses());
    EXPECT_EQ(changing.stored_dtypes().front(), dtype);
  }
}

TEST(NarrowWeights, LoadingTheirOwnValuesInFloat32LeavesThemNarrow) {
  const Tuning tuning(float16, false);
  const std::vector<DType> before = tuning.stored_dtypes();
  tuning.network.set_state_dict(tuning.network.state_dict());
  EXPECT_EQ(tuning.stored_dtypes(), before);
}

TEST(NarrowWeights, WorkUnderMixedPrecisionOfEitherDtype) {
  for (const DType file : {float16, bfloat16}) {
    for (const amp::Level level : {amp::Level::O1, amp::Level::O2}) {
      Tuning narrow(file, false);
      Tuning wide(file, true);
      narrow.build(level);
      wide.build(level);
      expect_same_bits(narrow.losses(), wide.losses());
      EXPECT_EQ(narrow.stored_dtypes(), (std::vector{file, float32, float32, file, float32}));
    }
  }
}

TEST(NarrowWeights, StayNarrowOnReplicas) {
  const auto losses = [](Tuning& tuning) {
    tuning.build();
    const CompiledProgram compiled =
        CompiledProgram(tuning.program)
            .with_data_parallel(
                {.loss_name = tuning.loss.name(), .places = {CPUPlace(1), CPUPlace(1)}});
    return tuning.losses(compiled, Executor());
  };
  Tuning narrow(bfloat16, false);
  Tuning wide(bfloat16, true);
  expect_same_bits(losses(narrow), losses(wide));
  EXPECT_EQ(narrow.stored_dtypes(), (std::vector{bfloat16, float32, float32, bfloat16, float32}));
  for (Tuning* tuning : {&narrow, &wide}) tuning->frozen.freeze(false);
  expect_same_bits(losses(narrow), losses(wide));
}

}  // namespace
}  // namespace oarlock::checks
