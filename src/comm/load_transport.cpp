#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "base/error.h"
#include "base/joined.h"
#include "comm/transport.h"

namespace oarlock::comm {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPluginName = "liboarlock_mpi.so";

std::vector<fs::path> candidates() {
  const char* chosen = std::getenv("OARLOCK_MPI_PLUGIN");
  std::error_code ignored;
  if (chosen != nullptr && *chosen != '\0') return {fs::absolute(chosen, ignored)};

  std::vector<fs::path> paths;
  // This code lies in liboarlock or in the Python module, or else in the program.
  if (Dl_info info{}; dladdr(kPluginName, &info) != 0 && fs::path(info.dli_fname).is_absolute()) {
    paths.push_back(fs::path(info.dli_fname).parent_path() / kPluginName);
  }
  if (const fs::path program = fs::read_symlink("/proc/self/exe", ignored); !program.empty()) {
    paths.push_back(program.parent_path() / kPluginName);
    paths.push_back(program.parent_path().parent_path() / "lib" / kPluginName);
  }
  return paths;
}

Transport& open(const fs::path& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("cannot load the MPI plug-in: {}", dlerror());
  void* entry = dlsym(library, kTransportSymbol);
  if (entry == nullptr) fail("{} is not the MPI plug-in of this version of Oarlock", path.string());
  return *reinterpret_cast<Transport* (*)()>(entry)();
}

}  // namespace

Transport& load_transport() {
  const auto paths = candidates();
  for (const fs::path& path : paths) {
    if (std::error_code ignored; fs::exists(path, ignored)) return open(path);
  }
  const std::string tried = joined(paths, [](const fs::path& path) { return path.string(); });
  fail(
      "a launcher has started this process, but Oarlock's MPI plug-in is missing (looked for {}). "
      "Install MPI (on Debian or Ubuntu: apt-get install libopenmpi-dev) and build Oarlock again, "
      "or name the file in OARLOCK_MPI_PLUGIN. If the processes are to work each on its own, set "
      "OARLOCK_DISTRIBUTED=0",
      tried);
}

}  // namespace oarlock::comm
