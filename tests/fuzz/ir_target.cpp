// What the parser accepts must print as text that it reads back.

#include <set>

#include "fuzz/onnx_seeds.h"
#include "fuzz/target.h"
#include "ir/text.h"
#include "oarlock/build_strategy.h"
#include "oarlock/error.h"
#include "oarlock/ops.h"
#include "oarlock/optimizer.h"
#include "ops/table.h"

namespace oarlock::fuzz {
namespace {

std::string reprinted(const std::string& text) {
  return ir::print(*ir::parse(text, ops::all_ops()));
}

void read(const std::string& path) {
  std::string printed;
  try {
    printed = reprinted(bytes_of(path));
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    throw Error(path + ": " + error.what());
  }
  expect(succeeds([&] { reprinted(printed); }), "what was printed is refused:\n" + printed);
}

/// The ONNX seeds as training programs: those that are short, and have an op that is new.
Files seeds() {
  constexpr std::size_t kMostOps = 30;
  Files texts = {
      "%x = input() : float32[B, (H+1)/2, max(2*T-1, min(B, 3))]  # a comment\n"
      "%'a name' = exp(%x)\nfetch(%'a name') {position=0}\n"};
  std::set<std::string> seen;
  const auto offer = [&](const Program& program) {
    const std::size_t before = seen.size();
    if (program.ops().size() > kMostOps) return;
    for (const Operation& op : program.ops()) seen.insert(op.type);
    if (seen.size() > before) texts.push_back(to_string(program));
  };
  for (const std::string& model : onnx_seeds()) {
    const onnx::Network network = onnx::load(write_scratch(kOnnx.file_name, model));
    const Program main;
    const Program startup;
    const ProgramGuard guard(main, startup);
    const Variable output = call_on_feeds(network)[0];
    offer(main);
    if (!succeeds([&] { optimizer::Adam().minimize(sum(output)); })) continue;
    offer(main);
    apply_build_strategy(main, startup, {});
    offer(main);
  }
  return texts;
}

std::string mutate(const std::string& file, Mutator& mutator) { return mutator.text(file); }

}  // namespace

const Target kIr{"ir", "program.txt", read, seeds, mutate};

}  // namespace oarlock::fuzz
