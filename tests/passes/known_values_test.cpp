#include "passes/recognition/known_values.h"

#include "support/checks.h"

namespace oarlock::checks {
namespace {

using KnownValues = InProgram;

TEST_F(KnownValues, AreRoundedAsTheirDtypeRoundsThem) {
  const auto known = [&](double number, DType dtype) {
    const Variable value = cast(full({}, number, float64), dtype);
    return passes::known_number(ir::Access::graph(main), ir::Access::id(value));
  };
  EXPECT_EQ(known(5.7, float64), 5.7);
  EXPECT_EQ(known(5.7, float32), double{5.7F});
  EXPECT_EQ(known(5.7, float16), 5.69921875);
  EXPECT_EQ(known(5.7, bfloat16), 5.6875);
  EXPECT_EQ(known(5.7, int32), 5);
}

}  // namespace
}  // namespace oarlock::checks
