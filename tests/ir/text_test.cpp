#include "ir/text.h"
#include "ir/verify.h"
#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

using Text = InProgram;

TEST_F(Text, ShowsOneOpALine) {
  const Variable x = data("x", {"B", 4});
  sum(x, {0}, true).set_name("column sums");
  EXPECT_EQ(to_string(main),
            "%x = input() {dtype=\"float32\", name=\"x\", shape=[B, 4]} : float32[B, 4]\n"
            "%'column sums' = sum(%x) {axes=[0]} : float32[1, 4]\n");
}

TEST_F(Text, ATrainingProgramSurvivesPrintingAndParsing) {
  const Variable image = data("an \"image\"\n", {-1, 2, "H", 6});
  const nn::Sequential network{nn::Conv2D(2, 3, {3}), nn::BatchNorm2D(3), nn::ReLU(),
                               nn::Dropout(0.25)};
  const Variable features =
      mean(slice(network(image), 2, 1, {}, 2), {2, 3}) * constant(Tensor({3}, Floats{1, 0.1F, -2}));
  optimizer::Adam().minimize(nn::functional::cross_entropy(features, data("label", {-1}, int64)));
  EXPECT_EQ(to_string(parse_program(to_string(main))), to_string(main));
  EXPECT_EQ(to_string(parse_program(to_string(startup))), to_string(startup));

  apply_build_strategy(main, startup, {});
  ASSERT_GT(count_ops(main, "fused_loop"), 0);
  EXPECT_EQ(to_string(parse_program(to_string(main))), to_string(main));
}

TEST_F(Text, TheParserNamesTheLineAndTheFault) {
  const auto parsing = [](const std::string& line) {
    return [line] { parse_program("%x = input() : float32[2]  # a comment\n" + line); };
  };
  EXPECT_TRUE(refused(parsing("%y = frobnicate(%x)"), {"line 2", "no op 'frobnicate'"}));
  EXPECT_TRUE(refused(parsing("%y = exp(%z)"), {"line 2", "%z is not defined"}));
  EXPECT_TRUE(refused(parsing("%x = exp(%x)"), {"defined twice"}));
  EXPECT_TRUE(refused(parsing("%y = exp(%x, %x)"), {"cannot take 2 operands"}));
  EXPECT_TRUE(refused(parsing("%y = sum(%x)"), {"attribute 'axes'"}));
  EXPECT_TRUE(refused(parsing("%y = exp(%x) : float32[3]"), {"types that the op gives"}));
  EXPECT_TRUE(refused(parsing("%y = iota() {size=" + std::string(100, '(')), {"nested"}));
}

TEST_F(Text, TheVerifierFindsAUseBeforeItsDefinition) {
  exp(log(data("x", {2})));
  ir::Graph& graph = ir::Access::graph(main);
  ir::verify(graph);
  std::swap(graph.nodes[1], graph.nodes[2]);
  graph.reindex();
  EXPECT_TRUE(refused([&] { ir::verify(graph); }, {"used before it is defined", "exp"}));
}

TEST_F(Text, NamesStayTextInGraphviz) {
  data("a\"]; b [label=\"&lt;", {2});
  EXPECT_NE(ir::to_dot(ir::Access::graph(main)).find(R"(a\"]; b [label=\"&amp;lt;)"),
            std::string::npos);
}

}  // namespace
}  // namespace oarlock::checks
