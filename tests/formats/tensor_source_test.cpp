#include "formats/tensor_source.h"

#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "data/files.h"
#include "support/checks.h"

namespace oarlock::formats {
namespace {

TEST(TensorSources, SavingHoldsOneTensorAtATime) {
  std::weak_ptr<std::vector<float>> latest;
  TensorSources sources;
  for (const int i : {1, 2, 3}) {
    const auto read = [&latest, i] {
      EXPECT_TRUE(latest.expired());
      const auto values = std::make_shared<std::vector<float>>(i, static_cast<float>(i));
      latest = values;
      return Tensor::borrow(values->data(), {i}, float32, values);
    };
    sources[std::to_string(i)] = {{i}, float32, read};
  }
  const io_test::Folder folder;
  save_checkpoint(sources, folder.file("a.safetensors"), {{"note", "kept"}});

  const Checkpoint file = read_checkpoint(folder.file("a.safetensors"));
  EXPECT_EQ(file.metadata, (Metadata{{"note", "kept"}}));
  for (const int i : {1, 2, 3})
    EXPECT_TRUE(checks::same_bits(file.tensors.at(std::to_string(i)), Tensor::full({i}, i)));
}

}  // namespace
}  // namespace oarlock::formats
