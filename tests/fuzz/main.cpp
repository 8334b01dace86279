// libFuzzer's entry points. OARLOCK_FUZZ names the target; without it the program lists them. If
// OARLOCK_FUZZ_SEEDS names a folder, it only writes the target's seeds there.

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "fuzz/target.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace oarlock::fuzz {
namespace {

const Target* chosen = nullptr;
Files seeds;

const Target* target_named(const char* name) {
  for (const Target* target : all_targets()) {
    if (name != nullptr && std::string_view(name) == target->name) return target;
  }
  if (name != nullptr) std::cerr << "There is no target " << name << ". These are:\n";
  for (const Target* target : all_targets()) std::cout << target->name << '\n';
  std::exit(name == nullptr ? 0 : 2);
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  chosen = target_named(std::getenv("OARLOCK_FUZZ"));
  seeds = chosen->seeds();
  const char* folder = std::getenv("OARLOCK_FUZZ_SEEDS");
  if (folder == nullptr) return 0;
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    std::ofstream(std::string(folder) + "/seed-" + std::to_string(i), std::ios::binary) << seeds[i];
  }
  std::exit(0);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  accepts(*chosen, {data, size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room,
                                               unsigned seed) {
  Mutator mutator(seed, seeds, LLVMFuzzerMutate);
  return chosen->mutate({data, size}, mutator).copy(data, room);
}

}  // namespace oarlock::fuzz
