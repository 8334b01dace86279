#include "oarlock/fine_tune.h"
#include "oarlock/onnx/export.h"
#include "train/fixtures.h"

namespace oarlock::fixtures {
namespace {

using checks::refused;

TEST(TunerMetadata, StandsBesideTheUsersAndIsNotReplacedByIt) {
  const io_test::Folder folder;
  onnx::export_network(plain_network(), folder.file("model.onnx"), {{"x", {-1, 4}}});
  const fine_tune::Tuner tuner(folder.file("model.onnx"));
  const Model model(tuner.network(), tuner.inputs());
  model.prepare(tuner.preparation(fine_tune::make_optimizer()));
  const std::string path = folder.file("saved.safetensors");

  Metadata given = {{"loss", "0.3"}};
  EXPECT_TRUE(refused([&] { model.save(path, {.metadata = given}); }, {"'loss'", "another key"}));
  EXPECT_TRUE(refused([&] { model.fit(samples(4), {}, {.verbose = 0, .metadata = given}); },
                      {"'loss'", "another key"}));

  given = tuner.checkpoint_metadata();
  given["best"] = "0.3";
  model.save(path, {.metadata = given});
  EXPECT_EQ(read_checkpoint(path).metadata, given);
}

}  // namespace
}  // namespace oarlock::fixtures
