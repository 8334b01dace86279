// Trains LeNet on a folder of IDX files, such as Fashion-MNIST, and saves it.
//
//     image_classifier FOLDER OUT.safetensors

#include <oarlock/oarlock.h>

#include <iostream>

namespace ol = oarlock;

int main(int argc, char** argv) try {
  if (argc != 3) throw ol::Error("usage: image_classifier FOLDER OUT.safetensors");
  const auto train = ol::io::read_idx_folder(argv[1], ol::io::Split::train);
  const auto test = ol::io::read_idx_folder(argv[1], ol::io::Split::test);

  const ol::Model model(ol::models::lenet(), {{"image", {-1, 1, 28, 28}}},
                        {{"label", {-1}, ol::int64}});
  model.prepare({.optimizer = ol::optimizer::Adam(1e-3),
                 .loss = ol::nn::CrossEntropyLoss(),
                 .metrics = {ol::metric::Accuracy()}});
  const ol::FitResult result = model.fit(train, test, {.batch_size = 64, .epochs = 5});
  model.save(argv[2]);
  std::cout << "accuracy " << result.eval.at("acc") << '\n';
} catch (const ol::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
