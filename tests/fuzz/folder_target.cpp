// The settings of a model folder. One JSON object holds all of its files.

#include <algorithm>

#include "base/error_context.h"
#include "folders/description.h"
#include "folders/samples.h"
#include "fuzz/target.h"
#include "oarlock/program.h"

namespace oarlock::fuzz {
namespace {

Files folder_seeds() {
  Files seeds;
  for (const auto& sample : folder_samples::all()) seeds.push_back(sample.second.dump());
  return seeds;
}

/// A mutated name could lead anywhere on the disk.
bool is_sample_file(const std::string& name) {
  return std::ranges::any_of(folder_samples::all(),
                             [&](const auto& sample) { return sample.second.contains(name); });
}

void build_graph(const folders::Architecture& architecture) {
  const ProgramGuard guard(Program(), Program{});
  Variables inputs;
  for (const InputSpec& input : architecture.inputs) {
    inputs.push_back(data(input.name, input.shape, input.dtype));
  }
  const Variable features = architecture.neck(architecture.body->call(inputs).front());
  expect(features.rank() == 2 && features.dim(1) == architecture.width, "no head would fit");
}

void read_folder(const std::string& path) {
  with_context(path, [&] {
    const folders::Config files(folders::parse_json(bytes_of(path), "it"), "it");
    for (const auto& file : files.json().items()) {
      if (!is_sample_file(file.key())) fail("it has an unknown file");
    }
    const std::string root = scratch_path("folder");
    std::filesystem::remove_all(root);
    folder_samples::write_files(files.json(), root);

    folders::FolderFiles folder(root);
    const folders::Description description = folders::describe(folder);
    build_graph(description.architecture);
    if (description.tokenizer) description.tokenizer->encode("Good films");
    const folders::Changes changes{
        .head = folders::Head{.outputs = 3}, .max_length = 4, .scaling = io::Normalization()};
    description.changed(folder.kept(), description, changes);
  });
}

std::string mutate_folder(const std::string& file, Mutator& mutator) { return mutator.json(file); }

}  // namespace

const Target kFolder{"folder", "folder.json", read_folder, folder_seeds, mutate_folder};

}  // namespace oarlock::fuzz
