#include "ops/row.h"

namespace oarlock::op_table {

namespace {

/// With a bias if there is a third input.
Variable conv(In x, const F::ConvOptions& options = {}) {
  return F::conv(x[0], x[1], x.size() > 2 ? x[2] : Operand(), options);
}

Variable conv_transpose(In x, const F::ConvOptions& options) {
  return F::conv_transpose(x[0], x[1], x.size() > 2 ? x[2] : Operand(), options);
}

// Winograd's method rounds about ten times worse than a direct convolution.
constexpr double kWinogradTolerance = 2e-4;

}  // namespace

Rows conv_rows() {
  return {
      {"conv",
       "[2, 3, 5, 7]; [4, 3, 2, 3]!; [4] | [1, 1, 1, 1]; [1, 1, 1, 1] | [0, 3, 5, 5]; [2, 3, 3, 3]!"
       "; [2] | [2, 3, 3, 3]; [5, 3, 3, 3]! | float64[1, 2, 4, 5]; float64[3, 2, 2, 2]! | "
       "[3, 19, 9, 11]; [21, 19, 2, 2]!; [21]",
       [](In x) { return conv(x); }},
      {"conv_strided",
       "[2, 3, 8, 7]; [4, 3, 3, 3]!; [4] | [1, 2, 1, 2]; [3, 2, 3, 3]! | "
       "[3, 17, 12, 13]; [35, 17, 3, 3]! | [2, 3, 29, 31]; [18, 3, 7, 7]!",
       [](In x) { return conv(x, {.stride = {2}, .padding = {1}}); }},
      {"conv_asymmetric", "[2, 3, 7, 9]; [5, 3, 3, 2]!; [5] | [1, 17, 6, 8]; [9, 17, 2, 3]!",
       [](In x) { return conv(x, {.stride = {2, 3}, .padding = {0, 2, 1, 0}}); }},
      {"conv_padding_beyond_kernel",
       "[2, 3, 4, 3]; [5, 3, 2, 2]!; [5] | [1, 9, 2, 3]; [8, 9, 1, 1]! | "
       "[1, 9, 3, 3]; [35, 9, 2, 3]!; [35]",
       [](In x) { return conv(x, {.padding = {3}}); }},
      {"conv_dilated_rows", "[2, 3, 7, 9]; [5, 3, 3, 3]! | [1, 5, 8, 6]; [35, 5, 2, 3]!",
       [](In x) { return conv(x, {.padding = {1}, .dilation = {3, 1}}); }},
      {"conv_dilated", "[2, 3, 7, 9]; [5, 3, 3, 3]!; [5] | [1, 17, 6, 8]; [16, 17, 3, 3]!",
       [](In x) { return conv(x, {.stride = {1, 2}, .padding = {2, 1}, .dilation = {2, 3}}); }},
      {"conv_same", "[2, 3, 7, 8]; [5, 3, 4, 3]!",
       [](In x) { return conv(x, {.stride = {2}, .same_padding = true}); }},
      {"conv_grouped",
       "[2, 6, 5, 7]; [9, 2, 3, 3]!; [9] | [2, 6, 5, 7]; [3, 2, 1, 1]! | "
       "[2, 3, 5, 7]; [6, 1, 3, 3]!; [6] | [2, 48, 7, 7]; [24, 16, 3, 3]!",
       [](In x) { return conv(x, {.padding = {1}, .groups = 3}); }},
      {"conv_depthwise",
       "[2, 5!, 5, 7]; [5, 1, 3, 3]!; [5] | [1, 19!, 1, 1]; [19, 1, 3, 3]! | "
       "[1, 9!, 6, 7]; [9, 1, 5, 5]! | [0, 5!, 3, 3]; [5, 1, 3, 3]! | "
       "[3, 37, 15, 17]; [37, 1, 3, 3]; [37]",
       [](In x) { return conv(x, {.padding = {1}, .groups = x[0].dim(1).value()}); }},
      {"conv_depthwise_strided",
       "[2, 5!, 8, 7]; [5, 1, 3, 3]! | [1, 19!, 6, 9]; [19, 1, 2, 5]!; [19] | "
       "[3, 37, 18, 17]; [37, 1, 3, 3]",
       [](In x) {
         return conv(x, {.stride = {2}, .padding = {0, 1, 1, 2}, .groups = x[0].dim(1).value()});
       }},
      {"conv_depthwise_dilated", "[2, 11, 7, 8]; [11, 1, 3, 3]!",
       [](In x) { return conv(x, {.padding = {2}, .dilation = {2}, .groups = 11}); }},
      {"conv_1x1",
       "[2, 5, 3, 7]; [9, 5, 1, 1]!; [9] | [3, 19, 1, 1]; [7, 19, 1, 1]! | "
       "[3, 37, 11, 13]; [43, 37, 1, 1]; [43]",
       [](In x) { return conv(x); }},
      {"conv_1x1_strided", "[2, 5, 6, 7]; [9, 5, 1, 1]! | [3, 37, 12, 13]; [43, 37, 1, 1]",
       [](In x) { return conv(x, {.stride = {2}}); }},
      {"conv_few_channels",
       "[2, 1, 9, 11]; [6, 1, 5, 5]!; [6] | [7, 1, 28, 27]; [6, 1, 5, 5]; [6] | "
       "[5, 6, 14, 13]; [16, 6, 5, 5]; [16] | [4, 3, 19, 21]; [35, 3, 3, 3]",
       [](In x) { return conv(x, {.padding = {2}}); }},
      {"conv_3x3",
       "[1, 16, 5, 3]; [16, 16, 3, 3]!; [16] | [1, 32, 1, 1]; [32, 32, 3, 3] | "
       "[3, 35, 9, 11]; [37, 35, 3, 3]; [37] | [5, 64, 4, 4]; [64, 64, 3, 3] | "
       "[3, 16, 26, 27]; [24, 16, 3, 3]",
       [](In x) { return conv(x, {.padding = {1}}); }, kWinogradTolerance},
      {"conv_3x3_asymmetric", "[2, 32, 10, 9]; [32, 32, 3, 3]",
       [](In x) { return conv(x, {.padding = {0, 1, 3, 0}}); }, kWinogradTolerance},
      {"conv_1d", "[2, 4, 11]; [6, 2, 3]!; [6] | [1, 2, 2]; [2, 1, 2]!",
       [](In x) {
         return conv(x, {.stride = {2}, .padding = {1, 2}, .dilation = {2}, .groups = 2});
       }},
      {"conv_transpose",
       "[2, 3, 4, 5]; [3, 5, 3, 3]!; [5] | [1, 1, 1, 1]; [1, 1, 3, 3]! | "
       "[0, 3, 2, 2]; [3, 2, 3, 3]! | [3, 19, 9, 8]; [19, 17, 4, 4]; [17]",
       [](In x) {
         return conv_transpose(x, {.stride = {2}, .padding = {1}, .output_padding = {1, 0}});
       }},
      {"conv_transpose_grouped", "[2, 4, 3, 5]; [4, 3, 2, 3]!; [6] | [2, 2, 3, 5]; [2, 1, 3, 3]!",
       [](In x) {
         return conv_transpose(
             x, {.stride = {3, 1}, .padding = {0, 1, 2, 0}, .dilation = {1, 2}, .groups = 2});
       }},
      {"conv_transpose_same", "[2, 3, 5]; [3, 2, 3]!; [2] | [2, 3, 4, 5]; [3, 2, 1, 4]!",
       [](In x) { return conv_transpose(x, {.stride = {2}, .same_padding = true}); }},
  };
}

}  // namespace oarlock::op_table
