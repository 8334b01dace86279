#include "data/files.h"

#include <png.h>

#include <numeric>
#include <set>

#include "oarlock/io/data.h"
#include "oarlock/io/image.h"
#include "oarlock/io/npy.h"
#include "support/checks.h"

namespace oarlock::io_test {
namespace {

using checks::Floats;
using checks::refused;
using Bytes = std::vector<std::uint8_t>;

Tensor parse_npy(const std::string& type, const std::string& shape, const std::string& content,
                 const std::string& fortran = "False") {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': " + fortran + ", 'shape': " + shape + "}";
  const std::string length = {1, 0, static_cast<char>(header.size()), 0};
  return io::read_npy(Folder().write("a.npy", "\x93NUMPY" + length + header + content));
}

TEST(Npy, ReadsEitherOrderAndRefusesLies) {
  EXPECT_EQ(parse_npy(">i2", "(2, 2)", {0, 1, 0, 2, 1, 0, -1, -1}, "True").to_vector<int>(),
            (std::vector{1, 256, 2, -1}));
  EXPECT_TRUE(refused([] { parse_npy("|O", "(1,)", "x"); }, {"pickled"}));
  EXPECT_TRUE(refused([] { parse_npy("<f4", "(1000000000000,)", "abcd"); }, {"truncated"}));
  EXPECT_TRUE(refused([] { parse_npy("<f4", "(0, 4294967296, 4294967296)", ""); }, {"no file"}));
  EXPECT_TRUE(refused([] { parse_npy("<f4", "(-1,)", ""); }, {"'shape'"}));
  EXPECT_TRUE(refused([] { parse_npy("<c\xAD", "()", ""); }, {"dtype 'c...'"}));
  EXPECT_TRUE(refused([] { parse_npy("<u8", "()", std::string(8, -1)); }, {"too large"}));
}

TEST(Npz, OpensAsDataAndDetectsDamage) {
  const Folder folder;
  const std::string path = folder.file("a.npz");
  io::write_npz(path, {{"label", Tensor({2}, std::vector{3, 0})},
                       {"b", Tensor({2}, std::vector{0.5, 1.5})},
                       {"a", Tensor({2, 2}, Bytes{'d', 'a', 't', 'a'})}});
  const io::Data data = io::open_data(path, {.inputs = {"a", "b"}});
  const io::Fields sample = data.dataset->sample(1);
  EXPECT_EQ(sample[0].to_vector<std::uint8_t>(), (Bytes{'t', 'a'}));
  EXPECT_EQ(sample[1].to_vector<float>(), Floats{1.5});
  EXPECT_EQ(sample[2].to_vector<std::int64_t>(), Ints{0});
  EXPECT_EQ(data.classes, 4);
  EXPECT_TRUE(refused([&] { io::open_data(path, {.inputs = {"c"}}); }, {"no array 'c'"}));

  std::string bytes = folder.read("a.npz");
  bytes[bytes.find("data")] = 'D';
  EXPECT_TRUE(refused([&] { io::read_npz(folder.write("a.npz", bytes)); }, {"'a'", "damaged"}));
}

void write_png(const std::string& path, unsigned width, unsigned format, const Bytes& row) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  png_image image{.version = PNG_IMAGE_VERSION, .width = width, .height = 1, .format = format};
  ASSERT_TRUE(png_image_write_to_file(&image, path.c_str(), 0, row.data(), 0, nullptr));
}

TEST(ImageFolder, FindsClassesAndSplitsAmongStrayFiles) {
  const Folder folder;
  write_png(folder.file("train/10/a.PNG"), 2, PNG_FORMAT_GRAY, {0, 255});
  write_png(folder.file("train/9/more/b.png"), 2, PNG_FORMAT_RGBA, {255, 0, 0, 255, 0, 0, 0, 0});
  write_png(folder.file("val/10/c.png"), 1, PNG_FORMAT_GRAY, {255});
  folder.write("train/9/._b.png", "not an image");
  folder.write("train/9/Thumbs.db", "not an image");
  const io::Data train = io::open_data(folder.path());
  EXPECT_EQ(train.schema.classes, (std::vector<std::string>{"9", "10"}));
  const io::Fields batch = train.dataset->batch({0, 1});
  EXPECT_EQ(batch[0].to_vector<float>(), (Floats{0, 1, 0, 1, 0, 1, 1, 1, 0, 1, 0, 1}));
  EXPECT_EQ(batch[1].to_vector<std::int64_t>(), (Ints{1, 0}));

  ASSERT_TRUE(io::has_test_split(folder.path()));
  const io::Data eval =
      io::open_data(folder.path(), {.schema = train.schema, .split = io::Split::test});
  EXPECT_EQ(eval.dataset->sample(0)[0].shape(), (Ints{3, 1, 2}));
  EXPECT_EQ(eval.dataset->sample(0)[1].item(), 1);

  folder.write("train/10/a.PNG", folder.read("train/10/a.PNG").substr(0, 60));
  EXPECT_TRUE(refused([&] { train.dataset->sample(0); }, {"10/a.PNG", "truncated"}));
  const std::string jpeg = folder.write("a.jpg", "\xFF\xD8\xFF");
  EXPECT_TRUE(refused([&] { io::read_image(jpeg); }, {"a.jpg", "Premature end"}));
}

/// Each image gets brighter from left to right.
io::Data ramps(const Folder& folder, const Ints& shape) {
  Bytes row(200);
  std::iota(row.begin(), row.end(), 0);
  for (const char* name : {"a/1.png", "b/1.png"})
    write_png(folder.file(name), 200, PNG_FORMAT_GRAY, row);
  return io::open_data(folder.path(), {.image_shape = shape});
}

TEST(ImageFolder, AugmentationCropsAllImagesAndMirrorsOnlyPhotos) {
  const Folder folder;
  for (const auto& [shape, is_photo] :
       {std::pair{Ints{3, 64, 64}, true}, {Ints{1, 28, 28}, false}}) {
    const io::Data data = ramps(folder, shape);
    EXPECT_EQ(data.labels.to_vector<std::int64_t>(), (Ints{0, 1}));
    io::DataLoader loader(data.augmented, {.batch_size = 2, .seed = 1});
    std::set<float> corners;
    bool was_mirrored = false;
    for (int epoch = 0; epoch < 20; ++epoch) {
      const io::Fields batch = loader.epoch(epoch).next().value();
      ASSERT_EQ(batch[0].shape(), data.dataset->batch({0, 1})[0].shape());
      EXPECT_EQ(batch[1].to_vector<std::int64_t>(), (Ints{0, 1}));
      const Floats pixels = batch[0].to_vector<float>();
      EXPECT_EQ(pixels, loader.epoch(epoch).next()->front().to_vector<float>());
      const float rise = (pixels[shape[2] - 1] - pixels[0]) * 255;
      EXPECT_GT(std::abs(rise), is_photo ? 90 : 155);
      was_mirrored = was_mirrored || rise < 0;
      corners.insert(pixels[0]);
    }
    EXPECT_EQ(was_mirrored, is_photo);
    EXPECT_GT(corners.size(), 5);
  }
}

TEST(ImageFolder, AnUnreadableFileMayKeepItsPlace) {
  const Folder folder;
  ramps(folder, {});
  folder.write("a/1.png", folder.read("a/1.png").substr(0, 60));
  const io::Data data =
      io::open_data(folder.path(), {.labels = io::Labels::none, .keep_bad_samples = true});
  ASSERT_EQ(data.bad_samples.size(), 1);
  EXPECT_NE(data.bad_samples.at(0).find("a/1.png"), std::string::npos);
  EXPECT_FLOAT_EQ(data.dataset->batch({0, 1})[0].at(399), 199.0F / 255);
}

TEST(Transforms, MovePixelsWhereTheyShould) {
  const Tensor image({1, 2, 3}, Bytes{1, 2, 3, 4, 5, 6});
  const auto after = [&](const io::Transform& step) {
    return step(image).to_vector<std::uint8_t>();
  };
  EXPECT_EQ(after(io::random_horizontal_flip(1)), (Bytes{3, 2, 1, 6, 5, 4}));
  EXPECT_EQ(after(io::compose({io::random_vertical_flip(1), io::center_crop(2, 1)})),
            (Bytes{5, 2}));
  EXPECT_EQ(io::resize(1, 4)(Tensor({1, 1, 2}, Floats{0, 4})).to_vector<float>(),
            (Floats{0, 1, 3, 4}));
  EXPECT_TRUE(refused([&] { after(io::center_crop(3, 3)); }, {"cannot cut 3x3"}));
  seed(1);
  std::set<Bytes> windows;
  for (int i = 0; i < 200; ++i) windows.insert(after(io::random_crop(2, 3, 1)));
  EXPECT_EQ(windows.size(), 9);
  EXPECT_TRUE(windows.contains({0, 0, 0, 0, 1, 2}) && windows.contains({5, 6, 0, 0, 0, 0}));
}

}  // namespace
}  // namespace oarlock::io_test
