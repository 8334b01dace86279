/* Fine-tuning from C, and from any language that can call C. docs/c-api.md is the manual.
 *
 * - A call that can fail returns NULL, or else a status that the caller frees.
 * - Strings are UTF-8. Whatever is passed in is copied before the call returns.
 * - A struct of options starts with its own size, and 0 or NULL in any other field means its
 *   default. Later versions only add fields at the end. NULL stands for all the defaults.
 * - Any thread may use a model, but one at a time. Data and outputs may be shared freely.
 */
#ifndef OARLOCK_C_API_H
#define OARLOCK_C_API_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

/* NOLINTBEGIN(readability-identifier-naming) */

typedef struct oarlock_status oarlock_status;
typedef struct oarlock_model oarlock_model;
typedef struct oarlock_data oarlock_data;
typedef struct oarlock_outputs oarlock_outputs;

/* Such as "0.1.0". */
const char* oarlock_version(void);

/* Statuses. Each holds its own message, so it does not matter which thread reads it. */

#define OARLOCK_OK 0
/* The call itself is wrong: a null pointer, a negative count, a struct without its size. */
#define OARLOCK_INVALID_ARGUMENT 1
/* A file, a name or the data is wrong, or training has diverged. */
#define OARLOCK_FAILED 2
#define OARLOCK_CANCELLED 3
/* Another call is using the model. */
#define OARLOCK_BUSY 4
#define OARLOCK_OUT_OF_MEMORY 5
/* A fault in Oarlock. */
#define OARLOCK_INTERNAL 6

/* These three take NULL too, and so does every function that frees. */
int32_t oarlock_status_code(const oarlock_status* status);
const char* oarlock_status_message(const oarlock_status* status);
void oarlock_status_free(oarlock_status* status);

/* Models. */

typedef struct oarlock_model_options {
  uint64_t size;
  /* The value to cut the graph at. */
  const char* output;
  /* "mean" or "first". */
  const char* pool;
  /* The outputs of a new head. Without `output`, it replaces a last linear layer. */
  int64_t classes;
  /* "cross_entropy", "mse" or "bce". */
  const char* loss;
  /* The path of a tokenizer.json, and the most tokens of a text. */
  const char* tokenizer;
  int64_t max_length;
  /* The path of a checkpoint, to take the weights from. It also supplies the fields above. */
  const char* weights;
  /* For the head, dropout and shuffling. */
  uint64_t seed;
  /* The most threads that a call on this model uses. By default, the usable cores. */
  int32_t threads;
  /* Batch norm updates its statistics. */
  int32_t update_statistics;
  /* "paddle" or "torch", for weights that Oarlock did not write. */
  const char* layout;
  /* Initializers to train although they look like constants. */
  const char* const* trainable;
  int64_t trainable_count;
  /* The rank of a new adapter, which trains in the place of the model: see docs/lora.md. */
  int64_t lora;
  /* By default twice the rank. */
  double lora_alpha;
  double lora_dropout;
  /* A regular expression for the layers to adapt. By default, each linear one but the head. */
  const char* lora_targets;
  int64_t rslora;
  /* The path of a PEFT folder, to take an adapter from. */
  const char* adapter;
  /* "int8" or "int4", for the frozen matrices. */
  const char* quantize;
} oarlock_model_options;

/* From an ONNX file, or a ready network by its name, such as "lenet". That is built to suit the
 * data that has been opened when it is first described, frozen, trained or run. */
oarlock_status* oarlock_model_load(const char* path, const oarlock_model_options* options,
                                   oarlock_model** model);
void oarlock_model_free(oarlock_model* model);

/* JSON: inputs, outputs, initializers, values, loss, and the schema with the class names. The text
 * lasts until the next such call on this model. */
oarlock_status* oarlock_model_describe(oarlock_model* model, const char** json);
/* What was assumed or skipped since the last such call, a line each. The text lasts as long. */
oarlock_status* oarlock_model_take_notes(oarlock_model* model, const char** notes);

/* Freezes each weight whose whole name matches the regular expression. */
oarlock_status* oarlock_model_freeze(oarlock_model* model, const char* pattern);

typedef struct oarlock_optimizer_options {
  uint64_t size;
  /* "sgd", "momentum", "adam" or "adamw". By default the model's own: for a file, "adamw". */
  const char* name;
  /* By default the model's own: for a file, 1e-4 with the two Adams, and 1e-3 with the others. */
  double learning_rate;
  /* By default none, for AdamW too. */
  double weight_decay;
  /* Of the gradients' global norm. */
  double clip;
  /* "cosine", "linear", "step" or "exponential", over `updates`. By default "constant". */
  const char* schedule;
  int64_t warmup;
  int64_t updates;
} oarlock_optimizer_options;

/* Starts a new optimizer. A loaded model has the default one. */
oarlock_status* oarlock_model_set_optimizer(oarlock_model* model,
                                            const oarlock_optimizer_options* options);

/* Data. */

/* ONNX's numbers for them. */
#define OARLOCK_FLOAT32 1
#define OARLOCK_UINT8 2
#define OARLOCK_INT32 6
#define OARLOCK_INT64 7
#define OARLOCK_BOOL 9
#define OARLOCK_FLOAT16 10
#define OARLOCK_FLOAT64 11
#define OARLOCK_BFLOAT16 16

/* Dense and row-major. This struct will not grow. */
typedef struct oarlock_tensor {
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  const void* data;
} oarlock_tensor;

/* The graph's inputs in their order, and then the labels if there are any. Samples lie along the
 * first axis. They are not scaled. */
oarlock_status* oarlock_data_from_tensors(const oarlock_tensor* tensors, int64_t count,
                                          oarlock_data** data);
/* By the model's tokenizer. `labels` may be NULL. */
oarlock_status* oarlock_data_from_texts(oarlock_model* model, const char* const* texts,
                                        int64_t count, const oarlock_tensor* labels,
                                        oarlock_data** data);

typedef struct oarlock_data_options {
  uint64_t size;
  /* The column or array of labels. */
  const char* label;
  /* The columns or arrays of inputs. */
  const char* const* columns;
  int64_t column_count;
  /* An input becomes (value - mean) / std, with one number in each list or one for each channel. */
  const double* mean;
  const double* std;
  int64_t scaling_count;
  /* For prediction: labels need not be there. */
  int32_t unlabelled;
  /* Of a folder, read the test split. */
  int32_t test_split;
  /* Gives each column of a table mean 0 and deviation 1. */
  int64_t standardize;
  /* Of a table or text without a byte order mark, as iconv names it. By default UTF-8. */
  const char* encoding;
} oarlock_data_options;

/* An .npz, a table, or a folder of images or IDX files. The first labelled data that a model opens
 * settles its class names and its scaling. */
oarlock_status* oarlock_data_open(oarlock_model* model, const char* path,
                                  const oarlock_data_options* options, oarlock_data** data);
/* 0 for NULL. */
int64_t oarlock_data_size(const oarlock_data* data);
void oarlock_data_free(oarlock_data* data);

/* Training. */

/* One update on all of `batch`. `loss`, which may be NULL, is that before the update. */
oarlock_status* oarlock_model_step(oarlock_model* model, const oarlock_data* batch, double* loss);

typedef struct oarlock_progress {
  uint64_t size;
  /* Both count from 1, and go on counting after a resume. */
  int64_t epoch;
  int64_t update;
  /* Of the whole run. */
  int64_t updates;
  /* Of the latest update. */
  double loss;
  double learning_rate;
  /* NaN, except in the call that follows an evaluation. */
  double eval_loss;
  double eval_accuracy;
} oarlock_progress;

typedef struct oarlock_fit_options {
  uint64_t size;
  /* By default 1 and 32. */
  int64_t epochs;
  int64_t batch_size;
  /* Evaluated after each epoch. */
  const oarlock_data* eval_data;
  /* Called on the caller's thread after each update and evaluation. Any result but 0 cancels. */
  int32_t (*progress)(const oarlock_progress* progress, void* context);
  void* context;
  /* Holds last.safetensors, which is replaced after each epoch, after every `checkpoint_every`
   * updates, and on cancelling. */
  const char* checkpoint_dir;
  int64_t checkpoint_every;
  /* Goes on from that file with the bits of an unbroken run, or starts afresh if there is none. */
  int32_t resume;
  int32_t no_shuffle;
  /* An HTML page to write at the end, with the curves, the memory plan and the passes. */
  const char* report;
} oarlock_fit_options;

oarlock_status* oarlock_model_fit(oarlock_model* model, const oarlock_data* data,
                                  const oarlock_fit_options* options);
/* Has the running fit, or else the next, return OARLOCK_CANCELLED after its current update. Any
 * thread or signal handler may call it at any time. */
void oarlock_model_cancel(oarlock_model* model);

/* `batch_size` may be 0, and either result NULL. Only cross_entropy has an accuracy that is not
 * NaN. */
oarlock_status* oarlock_model_evaluate(oarlock_model* model, const oarlock_data* data,
                                       int64_t batch_size, double* loss, double* accuracy);

/* The weights and the optimizer's state. ".safetensors" is added to a path that lacks it. Load
 * into a model with the same options and the same optimizer. */
oarlock_status* oarlock_model_save_checkpoint(oarlock_model* model, const char* path);
oarlock_status* oarlock_model_load_checkpoint(oarlock_model* model, const char* path);

/* Shipping. */

/* Writes an ONNX file. */
oarlock_status* oarlock_model_export(oarlock_model* model, const char* path);
/* Writes what `oarlock train --out` would: by the path's ending, or else a PEFT or a model folder.
 */
oarlock_status* oarlock_model_save(oarlock_model* model, const char* path);

/* Gives what that file would give. `batch_size` may be 0. */
oarlock_status* oarlock_model_predict(oarlock_model* model, const oarlock_data* data,
                                      int64_t batch_size, oarlock_outputs** outputs);
/* 0 for NULL. */
int64_t oarlock_outputs_count(const oarlock_outputs* outputs);
/* `name` may be NULL. Both point into `outputs`. */
oarlock_status* oarlock_outputs_get(const oarlock_outputs* outputs, int64_t index,
                                    const char** name, oarlock_tensor* tensor);
void oarlock_outputs_free(oarlock_outputs* outputs);

/* Whole jobs: `oarlock train`, `eval` and `predict`, with their defaults and their results. Each
 * field means what the flag of its name does in docs/command-line.md. */

typedef struct oarlock_job {
  uint64_t size;
  const char* model;
  const oarlock_model_options* model_options;
  /* A path. The job itself sets `unlabelled` and `test_split`. */
  const char* data;
  const oarlock_data_options* data_options;
  int64_t batch_size;
  /* Called on the caller's thread with what was assumed, skipped or changed. */
  void (*note)(const char* note, void* context);
  /* For `note`, `progress` and `scores`. */
  void* context;
  /* Called once by training and by evaluating, with the JSON of the scores beside the baseline's.
   */
  void (*scores)(const char* json, void* context);
} oarlock_job;

typedef struct oarlock_train_options {
  uint64_t size;
  /* With 0, the job chooses each option that is not given, and notes what it chose. */
  int64_t epochs;
  const char* eval_data;
  double eval_split;
  const char* optimizer;
  double learning_rate;
  /* A pointer, since 0 is not AdamW's default. */
  const double* weight_decay;
  double clip;
  const char* schedule;
  int64_t warmup;
  /* "O1" or "O2", and "bfloat16" or "float16". */
  const char* amp;
  const char* amp_dtype;
  int64_t accumulate;
  int64_t replicas;
  double recompute_budget_mib;
  const char* freeze;
  const char* checkpoint_dir;
  int64_t checkpoint_every;
  const char* log;
  const char* report;
  const char* out;
  /* As for oarlock_model_fit. A job that is cancelled saves as the command does after Ctrl-C. */
  int32_t (*progress)(const oarlock_progress* progress, void* context);
  int32_t recompute;
  int32_t no_shuffle;
  int32_t resume;
  int32_t allow_new_data;
  /* For these five and for `warmup`, -1 turns off what the job would choose. */
  int64_t patience;
  int64_t head_epochs;
  int64_t stratify;
  int64_t keep_best;
  int64_t augment;
} oarlock_train_options;

oarlock_status* oarlock_job_train(const oarlock_job* job, const oarlock_train_options* options);
/* Either result may be NULL. */
oarlock_status* oarlock_job_evaluate(const oarlock_job* job, double* loss, double* accuracy);
/* Writes `out`, a .csv or an .npz, and gives `outputs`. One of the two may be NULL. */
oarlock_status* oarlock_job_predict(const oarlock_job* job, const char* out,
                                    oarlock_outputs** outputs);
/* Writes a folder, a .gguf or an .onnx file. The job has no data, and `dtype` may be NULL. */
oarlock_status* oarlock_job_export(const oarlock_job* job, const char* out, const char* dtype);

/* `oarlock bench` and `oarlock inspect`. Their job has no data. docs/profiling.md is the manual. */

typedef struct oarlock_step_options {
  uint64_t size;
  /* Each free size but the batch's. */
  int64_t length;
  const char* freeze;
  const char* amp;
  const char* amp_dtype;
  /* The compiler's switches, with commas between them. "recompute" is one. */
  const char* enable;
  const char* disable;
  double recompute_budget_mib;
} oarlock_step_options;

typedef struct oarlock_bench_options {
  uint64_t size;
  /* By default 5. It times at least five steps. */
  double seconds;
  /* A file for one step as a Chrome trace. */
  const char* trace;
  /* Also times each kernel. */
  int32_t profile;
  /* Gives the command's text, instead of its JSON. */
  int32_t as_text;
} oarlock_bench_options;

typedef struct oarlock_inspect_options {
  uint64_t size;
  /* A file for the optimised graph, for Graphviz. */
  const char* dot;
  /* Plans the training step, instead of prediction. */
  int32_t train;
  int32_t as_text;
} oarlock_inspect_options;

/* `result` is the JSON that the command prints. The caller frees it with oarlock_text_free. */
oarlock_status* oarlock_job_bench(const oarlock_job* job, const oarlock_step_options* step,
                                  const oarlock_bench_options* options, char** result);
oarlock_status* oarlock_job_inspect(const oarlock_job* job, const oarlock_step_options* step,
                                    const oarlock_inspect_options* options, char** result);
/* `oarlock inspect --data`, as text. The job has data, and `sample` counts from 1. */
oarlock_status* oarlock_job_inspect_data(const oarlock_job* job, int64_t sample, char** result);
void oarlock_text_free(char* text);

/* Tokenizers. They never change, and may be shared. */

typedef struct oarlock_tokenizer oarlock_tokenizer;

/* From a tokenizer.json, or a folder that has one. */
oarlock_status* oarlock_tokenizer_load(const char* path, oarlock_tokenizer** tokenizer);
void oarlock_tokenizer_free(oarlock_tokenizer* tokenizer);
/* `text` has `bytes` bytes. The caller frees `ids` with oarlock_ids_free. */
oarlock_status* oarlock_tokenizer_encode(const oarlock_tokenizer* tokenizer, const char* text,
                                         int64_t bytes, int32_t add_special_tokens, int64_t** ids,
                                         int64_t* count);
void oarlock_ids_free(int64_t* ids);
/* The caller frees `text` with oarlock_text_free. It ends with a zero, but may hold others, so
 * `bytes`, which may be NULL, gives its length. */
oarlock_status* oarlock_tokenizer_decode(const oarlock_tokenizer* tokenizer, const int64_t* ids,
                                         int64_t count, int32_t skip_special_tokens, char** text,
                                         int64_t* bytes);

/* Generating with a language model. docs/generation.md is the manual. */

typedef struct oarlock_language oarlock_language;

typedef struct oarlock_language_options {
  uint64_t size;
  /* A PEFT folder. */
  const char* adapter;
  /* "int8" or "int4". */
  const char* quantize;
  /* By default, the usable cores. */
  int64_t threads;
} oarlock_language_options;

oarlock_status* oarlock_language_load(const char* folder, const oarlock_language_options* options,
                                      oarlock_language** model);
void oarlock_language_free(oarlock_language* model);
/* The folder's settings that generation does not follow, a line each. The text lasts as long as the
 * model, and is empty for NULL. */
const char* oarlock_language_notes(const oarlock_language* model);
/* The caller frees it with oarlock_tokenizer_free. */
oarlock_status* oarlock_language_tokenizer(const oarlock_language* model,
                                           oarlock_tokenizer** tokenizer);

/* This struct will not grow. */
typedef struct oarlock_message {
  /* "system", "user" or "assistant". */
  const char* role;
  const char* content;
} oarlock_message;

/* Exactly one of the four is given. */
typedef struct oarlock_prompt {
  uint64_t size;
  /* One turn of a user. */
  const char* text;
  const oarlock_message* messages;
  int64_t message_count;
  /* The JSON of a row of data, which may have tools. */
  const char* row;
  /* To be continued as they are. */
  const int64_t* ids;
  int64_t id_count;
} oarlock_prompt;

typedef struct oarlock_generate_options {
  uint64_t size;
  /* By default 512. */
  int64_t max_new_tokens;
  /* By default these four are the folder's. A temperature of -1 is greedy, and a top_k of -1 keeps
   * all tokens. */
  double temperature;
  int64_t top_k;
  double top_p;
  double repetition_penalty;
  /* By default each call has a new one. */
  const uint64_t* seed;
  /* How many rows of a file run together. By default 8. */
  int64_t batch_size;
  /* Keeps the keys and values for the next such call, as a chat should. */
  int64_t keep_cache;
  /* Called on the caller's thread with each new piece of text, which has whole characters and lasts
   * until the call returns. `prompt` is the row of a file, from 0. Any result but 0 cancels. */
  int32_t (*on_text)(int64_t prompt, const char* piece, int64_t bytes, void* context);
  void* context;
} oarlock_generate_options;

/* The library makes it, and later versions only add fields at the end. */
typedef struct oarlock_completion {
  /* Without special tokens. A zero follows its `bytes` bytes. */
  const char* text;
  int64_t bytes;
  /* Without a stop token. */
  const int64_t* ids;
  int64_t id_count;
  /* "stop", "length", "context" or "cancelled". */
  const char* finish;
} oarlock_completion;

/* `completion` may be NULL. A call that returns OARLOCK_CANCELLED still gives it, with the text so
 * far. */
oarlock_status* oarlock_language_generate(oarlock_language* model, const oarlock_prompt* prompt,
                                          const oarlock_generate_options* options,
                                          oarlock_completion** completion);
void oarlock_completion_free(oarlock_completion* completion);

typedef struct oarlock_prompt_file {
  uint64_t size;
  const char* path;
  /* As in oarlock_data_options. */
  const char* encoding;
  const char* const* columns;
  int64_t column_count;
} oarlock_prompt_file;

/* As `oarlock generate --data --out`. */
oarlock_status* oarlock_language_generate_file(oarlock_language* model,
                                               const oarlock_prompt_file* data, const char* out,
                                               const oarlock_generate_options* options);
/* Has the running generation, or else the next, return OARLOCK_CANCELLED after its current step.
 * Any thread or signal handler may call it at any time. */
void oarlock_language_cancel(oarlock_language* model);

/* NOLINTEND(readability-identifier-naming) */

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

#endif
