#include "device/tensor_desc.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

TEST(Tensor, ConvertsOnlyWhatKeepsItsValue) {
  EXPECT_EQ(Tensor({2}, Floats{3, -4}).converted(int64).to_vector<std::int64_t>(), (Ints{3, -4}));
  EXPECT_EQ(Tensor({}, std::vector{0.1}).converted(float32).item(), 0.1F);
  EXPECT_TRUE(refused([] { Tensor({}, Floats{2.5}).converted(int64); }, {"2.5", "int64"}));
  EXPECT_TRUE(refused([] { Tensor({}, Ints{256}).converted(uint8); }, {"256", "uint8"}));
  EXPECT_TRUE(refused([] { Tensor({}, Ints{(1 << 24) + 1}).converted(float32); }, {"16777217"}));
}

TEST(Tensor, RefusesSizesThatDoNotFit) {
  EXPECT_TRUE(refused([] { Tensor({2, 2}, Floats{1}); }, {"[2, 2]", "needs 4 values"}));
  EXPECT_TRUE(refused([] { Tensor(Ints{-1}); }, {"negative"}));
  EXPECT_TRUE(refused([] { Tensor(Ints{1LL << 40, 1LL << 40}); }, {"too large"}));
  EXPECT_TRUE(refused([] { Tensor(Ints{2}).span<double>(); }, {"float32", "float64"}));
}

TEST(TensorDesc, ReshapesByStridesWhereItCan) {
  TensorDesc image = TensorDesc::row_major(float32, {2, 3, 4, 5});
  image.set_channels_last();
  EXPECT_EQ(image.strides, (Ints{60, 1, 15, 3}));
  EXPECT_EQ(image.reshaped({2, 3, 20}).value().strides, (Ints{60, 1, 3}));
  EXPECT_EQ(image.reshaped({2, 3, 10, 2}).value().strides, (Ints{60, 1, 6, 3}));
  EXPECT_FALSE(image.reshaped({2, 60}));
  EXPECT_EQ(
      TensorDesc::row_major(float32, {}).broadcast_to({4, 6}).reshaped({3, 8}).value().strides,
      (Ints{0, 0}));
}

}  // namespace
}  // namespace oarlock::checks
