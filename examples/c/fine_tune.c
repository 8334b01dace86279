/* Gives an ONNX classifier a new head, trains it, and exports it. Ctrl-C ends the training early.
 *
 *     fine_tune model.onnx train.npz CLASSES tuned.onnx [FREEZE]
 */
#include <inttypes.h>
#include <oarlock/c_api.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static volatile sig_atomic_t interrupted = 0;

static void on_signal(int number) { interrupted = number; }

static int32_t on_progress(const oarlock_progress* progress, void* stream) {
  if (progress->update % 10 == 0) {
    fprintf(stream, "update %" PRId64 " of %" PRId64 ": loss %.4f\n", progress->update,
            progress->updates, progress->loss);
  }
  return interrupted;
}

static void check(oarlock_status* status) {
  const int32_t code = oarlock_status_code(status);
  if (code != OARLOCK_OK) fprintf(stderr, "%s\n", oarlock_status_message(status));
  oarlock_status_free(status);
  if (code != OARLOCK_OK && code != OARLOCK_CANCELLED) exit(1);
}

int main(int argc, char** argv) {
  if (argc < 5 || argc > 6) {
    fprintf(stderr, "usage: %s model.onnx DATA CLASSES tuned.onnx [FREEZE]\n", argv[0]);
    return 2;
  }
  const oarlock_model_options head = {.size = sizeof head, .classes = atoi(argv[3]), .threads = 2};
  oarlock_model* model = NULL;
  check(oarlock_model_load(argv[1], &head, &model));
  if (argc > 5) check(oarlock_model_freeze(model, argv[5]));
  const oarlock_optimizer_options adam = {
      .size = sizeof adam, .name = "adam", .learning_rate = 3e-3};
  check(oarlock_model_set_optimizer(model, &adam));

  oarlock_data* data = NULL;
  const char* notes = NULL;
  check(oarlock_data_open(model, argv[2], NULL, &data));
  check(oarlock_model_take_notes(model, &notes));
  fputs(notes, stderr);

  const oarlock_fit_options fit = {.size = sizeof fit,
                                   .epochs = 10,
                                   .batch_size = 8,
                                   .progress = on_progress,
                                   .context = stderr};
  signal(SIGINT, on_signal);
  check(oarlock_model_fit(model, data, &fit));

  double accuracy = 0;
  check(oarlock_model_evaluate(model, data, 0, NULL, &accuracy));
  printf("accuracy on the training data: %.3f\n", accuracy);
  check(oarlock_model_export(model, argv[4]));

  oarlock_data_free(data);
  oarlock_model_free(model);
  return 0;
}
