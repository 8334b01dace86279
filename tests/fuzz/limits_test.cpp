// Each limit in docs/data.md and docs/chat-data.md, met by a process that has little memory.

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>

#include "data/files.h"
#include "fuzz/onnx_seeds.h"
#include "fuzz/target.h"
#include "oarlock/io/data.h"
#include "support/checks.h"

namespace oarlock::fuzz {
namespace {

using namespace std::string_literals;

constexpr rlim_t kMiB = 1 << 20;

std::string repeated(const std::string& text, std::size_t times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

/// Runs `holds` in a child process that may take only `bytes` more. A runaway ends after a minute.
bool holds_within(rlim_t bytes, const std::function<bool()>& holds) {
  const pid_t child = fork();
  if (child == 0) {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlim_t most = pages * sysconf(_SC_PAGESIZE) + bytes;
    const rlimit memory{most, most};
    const rlimit seconds{60, 60};
    if (setrlimit(RLIMIT_AS, &memory) != 0 || setrlimit(RLIMIT_CPU, &seconds) != 0) _exit(2);
    _exit([&]() noexcept { return holds(); }() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

bool refuses(const Target& target, const std::string& bytes, const std::string& limit,
             rlim_t memory = 256 * kMiB) {
  const std::string path = write_scratch(target.file_name, bytes);
  return holds_within(memory, [&] {
    const auto result = checks::refused([&] { target.read(path); }, {path, limit});
    if (!result) std::cerr << std::string(result.message()).substr(0, 1000) << '\n';
    return static_cast<bool>(result);
  });
}

class Limits : public testing::Test {
  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "the sanitizer's own memory would count";
#endif
  }
};

std::string tensor_entry(const std::string& shape) {
  return safetensors(R"({"a":{"dtype":"U8","data_offsets":[0,0],"shape":[)" + shape + "]}}", "");
}

std::string stored_tensor(const std::string& shape) {
  return onnx_of_text("graph { initializer { data_type: 1 dims: [" + shape + "] } }");
}

TEST_F(Limits, Axes) {
  const std::string shape = repeated("1,", 10) + "0";
  const std::string limit = "11 axes; the limit is 10";
  EXPECT_TRUE(refuses(kNpy, npy("<f4", shape, 0), limit));
  EXPECT_TRUE(refuses(kIdx, io_test::idx(std::vector(11, 1U), "a"), limit));
  EXPECT_TRUE(refuses(kSafetensors, tensor_entry(shape), limit));
  EXPECT_TRUE(refuses(kOnnx, stored_tensor(shape), limit));
  EXPECT_TRUE(refuses(kOnnx, onnx_of_line("Relu x[" + shape + "]"), limit));
  EXPECT_TRUE(refuses(kIr, "%w = read @w() : float32[" + shape + "]", limit));
}

TEST_F(Limits, SizesBesideAZero) {
  const std::string shape = "0,4000000000,4000000000";
  EXPECT_TRUE(refuses(kNpy, npy("<f4", shape, 0), "no file can hold"));
  EXPECT_TRUE(refuses(kIdx, io_test::idx({0, 4000000000, 4000000000}, ""), "no file can hold"));
  EXPECT_TRUE(refuses(kSafetensors, tensor_entry(shape), "no file can hold"));
  EXPECT_TRUE(refuses(kOnnx, stored_tensor(shape), "no file can hold"));
}

TEST_F(Limits, Headers) {
  EXPECT_TRUE(refuses(kNpy, "\x93NUMPY\2\0\0\0\0\x7f{"s, "the limit is 65536"));
  EXPECT_TRUE(refuses(kSafetensors, "\1\0\0\6\0\0\0\0{}"s, "the limit is 100000000"));
}

TEST_F(Limits, JsonNesting) {
  const std::string deep = "{\"a\":" + std::string(16 * kMiB, '[');
  EXPECT_TRUE(refuses(kSafetensors, safetensors(deep, ""), "the limit is 64 levels"));
  EXPECT_TRUE(refuses(kTokenizer, deep, "the limit is 64 levels"));
  EXPECT_TRUE(checks::refused([&] { io::Schema::from_text(deep); }, {"the limit is 64 levels"}));
  EXPECT_TRUE(accepts(kTokenizer, tokenizer_with("\"\\\"" + std::string(99, '[') + "\":0,")));
}

TEST_F(Limits, UnpackedSize) {
  const std::string text = repeated(gzipped(std::string(kMiB, '1')), 2000);
  EXPECT_TRUE(refuses(kTokenizer, text, "the limit of 512 MiB", 1024 * kMiB));
  const std::string array = npy("|u1", "20000000000,", 1000);
  EXPECT_TRUE(refuses(kNpz, zipped(array, array, true), "the limit of 16384 MiB"));
  EXPECT_TRUE(refuses(kIdx, gzipped(io_test::idx({200000, 100000}, "")) + text, "16384 MiB"));
}

TEST_F(Limits, Columns) {
  Target table = kCsv;
  table.read = [](const std::string& path) { io::read_table(path, {.delimiter = ','}); };
  const std::string wide = std::string(16 * kMiB, ',') + "1\n";
  EXPECT_TRUE(refuses(table, wide, "line 1: this row has more than the limit of 1048576 cells"));
  EXPECT_TRUE(refuses(table, repeated("1,2\n", 300) + wide, "line 301: this row has more"));
}

TEST_F(Limits, AWideTableIsRead) {
  const std::string path = write_scratch("wide.csv", repeated(repeated("1,a,", 50'000) + "1\n", 2));
  EXPECT_TRUE(holds_within(256 * kMiB, [&] {
    return io::read_table(path, {.label = "100001", .header = false}).schema.columns.size() ==
           50'000;
  }));
}

TEST_F(Limits, Tokenizers) {
  const auto replacing = [](const std::string& content, std::size_t times) {
    const std::string step = R"({"type":"Replace","pattern":{"String":"r"},"content":")" + content;
    return tokenizer_with(R"("normalizer":{"type":"Sequence","normalizers":[)" +
                          repeated(step + "\"},", times) + "null]}," +
                          R"("added_tokens":[{"id":9,"content":"r","normalized":true}],)");
  };
  EXPECT_TRUE(refuses(kTokenizer, replacing("rr", 60), "the limit of 64 times its length"));
  EXPECT_TRUE(refuses(kTokenizer, replacing("r", 65), "65 steps in a sequence; the limit is 64"));
  EXPECT_TRUE(refuses(kTokenizer, replacing(repeated("r", 65), 1), "65 characters"));
  std::string long_token = tokenizer_with("");
  long_token.replace(long_token.find("row"), 3, 1025, 'r');
  EXPECT_TRUE(refuses(kTokenizer, long_token, "the limit is 1024"));
  const std::string pieces = R"("post_processor":{"type":"TemplateProcessing","single":[)";
  EXPECT_TRUE(
      refuses(kTokenizer, tokenizer_with(pieces + repeated("0,", 64) + "0]},"), "65 pieces"));
  const std::string large(128 * kMiB + 1, ' ');
  EXPECT_TRUE(
      checks::refused([&] { io::Tokenizer::from_json(large); }, {"the limit is 134217728"}));
}

TEST_F(Limits, StagesOfATokenizer) {
  const auto encode = [](const std::string& parts, const std::string& text) {
    const io::Tokenizer tokenizer = io::Tokenizer::from_json(tokenizer_with(parts));
    return tokenizer.decode(tokenizer.encode(text).ids);
  };
  const auto splitting = [](const std::string& pattern) {
    return R"("pre_tokenizer":{"type":"Split","behavior":"Isolated","pattern":{"Regex":")" +
           pattern + "\"}},";
  };
  EXPECT_TRUE(refuses(kTokenizer, tokenizer_with(splitting(repeated("a", 16385))), "is 16384"));
  EXPECT_TRUE(checks::refused([&] { encode(splitting("(a+)+$"), repeated("a", 60) + "!"); },
                              {"backtracks too far"}));
  // So many groups overflow the stack of compiled patterns, and are left to the interpreter.
  EXPECT_EQ(encode(splitting("(a|bc)+"), repeated("a", 20'000) + "row"), "[UNK] row");
  const std::string bytes = R"("pre_tokenizer":{"type":"Sequence","pretokenizers":[)" +
                            repeated(R"({"type":"ByteLevel","add_prefix_space":false},)", 60);
  EXPECT_TRUE(
      checks::refused([&] { encode(bytes + "null]},", "é"); }, {"pre-tokenizers", "64 times"}));
  const std::string doubling =
      R"("decoder":{"type":"Sequence","decoders":[)" +
      repeated(R"({"type":"Replace","pattern":{"String":"r"},"content":"rr"},)", 60);
  EXPECT_TRUE(
      checks::refused([&] { encode(doubling + "null]},", "row"); }, {"decoders", "64 times"}));
}

TEST_F(Limits, AWholeTextMayBeOneWord) {
  for (const char* model : {R"("vocab":{"a":0,"aa":1,"aaaa":2},"merges":["a a","aa aa"])",
                            R"("vocab":[["a",-1],["aa",-1],["aaaa",-1]])"}) {
    const auto tokenizer = io::Tokenizer::from_json(R"({"model":{)" + std::string(model) + "}}");
    EXPECT_TRUE(holds_within(256 * kMiB, [&] {
      return tokenizer.encode(std::string(100'000, 'a')).ids == Ints(25'000, 2);
    }));
  }
}

TEST_F(Limits, ALongWordIsCutIntoPieces) {
  std::string file = tokenizer_with("");
  file.replace(file.find(":9,"), 3, ":4000000000,");
  const io::Tokenizer tokenizer = io::Tokenizer::from_json(file);
  EXPECT_TRUE(holds_within(256 * kMiB, [&] {
    return tokenizer.encode("row" + std::string(100'000, 's')).ids.size() == 100'001;
  }));
}

/// Each function calls the next one twice.
std::string doubling_functions(int levels, const std::string& innermost) {
  std::string text = R"(graph { node { op_type: "0" } })";
  for (int i = 0; i < levels; ++i) {
    text += fmt::format(R"(functions {{ name: "{}" {} }})", i,
                        repeated(fmt::format(R"(node {{ op_type: "{}" }})", i + 1), 2));
  }
  return onnx_of_text(text + fmt::format(R"(functions {{ name: "{}" {} }})", levels, innermost));
}

TEST_F(Limits, OnnxFunctionsAndBranches) {
  EXPECT_TRUE(refuses(kOnnx, doubling_functions(40, ""), "the limit of 1000000 nodes"));
  EXPECT_TRUE(refuses(kOnnx, doubling_functions(70, ""), "the limit is 64 levels"));
  const std::string large = R"(node { attribute { s: ")" + std::string(kMiB, 'a') + "\" } }";
  EXPECT_TRUE(refuses(kOnnx, doubling_functions(16, large), "the limit of 256 MiB", 512 * kMiB));
  const std::string nested =
      "graph {" + repeated("node { attribute { g {", 70) + repeated("} } }", 70) + "}";
  EXPECT_TRUE(refuses(kOnnx, onnx_of_text(nested), "the limit is 64 levels"));
}

TEST_F(Limits, OpsOfAnImportedNetwork) {
  std::string line = "Relu x[1,1,9]";
  for (int i = 0; i < 1000; ++i) {
    line += fmt::format("; LpPool ${} kernel_shape=(4096) pads=(4095,0)", i);
  }
  EXPECT_TRUE(refuses(kOnnx, onnx_of_line(line), "the limit of 1000000 ops", 2048 * kMiB));
}

TEST_F(Limits, SizesInAPlan) {
  EXPECT_TRUE(refuses(kOnnx, onnx_of_line("Conv x[1,1,4000000000] w[1,1,2]"), "is 67108864"));
  EXPECT_TRUE(
      refuses(kOnnx, onnx_of_line("MaxPool x[1,1,4000000000] kernel_shape=(2)"), "is 67108864"));
  const auto plan = [](const std::string& line) {
    plan_and_run(onnx::load_bytes(onnx_of_line(line)));
  };
  EXPECT_TRUE(checks::refused([&] { plan("Relu x[B,9000000000000]"); }, {"2^44 elements"}));
  // The gradient is a sum of ones, which planning must leave to the run.
  EXPECT_TRUE(holds_within(256 * kMiB, [&] {
    plan("Tile x[1] (1000000000000)");
    return true;
  }));
}

TEST_F(Limits, ExpressionsForSizes) {
  const auto input = [](const std::string& size) { return "%x = input() : float32[" + size + "]"; };
  EXPECT_TRUE(refuses(kIr, input(repeated("(A+B+C+D+E)*", 40) + "1"), "terms; the limit is 256"));
  EXPECT_TRUE(refuses(kIr, input(repeated("A*", 100'000) + "1"), "factors; the limit is 64"));
  EXPECT_TRUE(refuses(kIr, input("A" + repeated("/B", 100'000)), "levels; the limit is 256"));
  std::string line = "Shape x[B,T]";
  for (int i = 0; i < 150; i += 3) {
    line += fmt::format("; Sub ${0} (5); Max ${1} (1); Min ${2} ${0}", i, i + 1, i + 2);
  }
  // An imported size that is too long to follow is left to the kernels.
  const std::string path = write_scratch("sizes.onnx", onnx_of_line(line));
  EXPECT_TRUE(
      holds_within(256 * kMiB, [&] { return onnx::load(path).output_names().size() == 1; }));
}

TEST_F(Limits, Images) {
  const Files seeds = kImage.seeds();
  std::string jpeg = seeds[5];
  const std::size_t frame = jpeg.find("\xFF\xC2");
  EXPECT_TRUE(refuses(kImage, std::string(jpeg).replace(frame + 5, 4, "\xF0\0\xF0\0"s),
                      "the limit of 268435456 pixels"));
  EXPECT_TRUE(
      refuses(kImage, std::string(jpeg).replace(frame + 5, 4, "\x30\0\x30\0"s), "cannot hold"));
  const std::size_t scans = jpeg.find("\xFF\xC4");
  jpeg.insert(scans, repeated(jpeg.substr(scans, jpeg.size() - 2 - scans), 50));
  EXPECT_TRUE(refuses(kImage, jpeg, "the limit of 500 scans"));
}

TEST_F(Limits, NestingOfATemplate) {
  EXPECT_TRUE(refuses(kTemplate, std::string(kMiB + 1, ' '), "the limit is 1048576"));
  for (const auto& [open, close] : std::vector<std::pair<std::string, std::string>>{
           {"(", ")"}, {"[", "]"}, {"f(", ")"}, {"-", ""}, {"not ", ""}, {"1 if 1 else ", ""}}) {
    const std::string nested = repeated(open, 1000) + "1" + repeated(close, 1000);
    EXPECT_TRUE(refuses(kTemplate, "{{ " + nested + " }}", "64 levels"));
  }
  EXPECT_TRUE(refuses(kTemplate, repeated("{% if 1 %}", 1000), "64 levels"));
  EXPECT_TRUE(refuses(kTemplate, "{{ 1" + repeated("+1", 1000) + "}}", "400 levels"));
  EXPECT_TRUE(refuses(kTemplate, "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "400 levels"));
}

TEST_F(Limits, WorkOfATemplate) {
  const auto doubling = [](const std::string& first, const std::string& next, int times) {
    return fmt::format(
        "{{% set ns = namespace(x={}) %}}{{% for _ in range({}) %}}{{% set ns.x = {} %}}{{% endfor "
        "%}}",
        first, times, next);
  };
  EXPECT_TRUE(refuses(kTemplate, doubling("0", "[ns.x]", 99), "64 levels"));
  EXPECT_TRUE(refuses(kTemplate, doubling("'a'", "ns.x + ns.x", 99), "256 MiB", 512 * kMiB));
  EXPECT_TRUE(refuses(kTemplate, doubling("0", "[ns.x, ns.x]", 50) + "{{ ns.x == ns.x }}",
                      "limit of 4000000"));
  EXPECT_TRUE(refuses(kTemplate, doubling("'a'", "ns.x + ns.x", 24) + "{{ ns.x }}!", "16 MiB"));
  EXPECT_TRUE(refuses(kTemplate, "{{ range(100001) }}", "limit of 100000"));
}

TEST_F(Limits, RowsOfConversations) {
  const std::string message = R"({"role":"user","content":""})";
  EXPECT_TRUE(refuses(kChat, R"({"messages":[)" + repeated(message + ",", 1024) + message + "]}",
                      "limit of 1024"));
  EXPECT_TRUE(refuses(kChat, R"({"tools":)" + std::string(1000, '['), "64 levels"));
  EXPECT_TRUE(refuses(kChat, "{" + std::string(32 * kMiB, '0'), "32 MiB"));
}

}  // namespace
}  // namespace oarlock::fuzz
