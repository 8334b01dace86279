#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "oarlock/io.h"
#include "oarlock/io/image.h"
#include "oarlock/io/text.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// Data of any supported format, opened by its path. `docs/data.md` describes the formats.
namespace oarlock::io {

/// How the cells of a table's input column become numbers, and what training found in them. A gap
/// becomes NaN.
struct ColumnFormat {
  enum class Kind : std::uint8_t {
    number,
    /// The position among `values`, or -1 for any other.
    category,
    /// The days since 1970-01-01, with the time as a fraction.
    date,
    /// A number for each of the words in `values`: 1 if the cell has it, and otherwise 0.
    text,
  };
  Kind kind = Kind::number;
  /// What stands beside a number, such as "%" or "$"; or the order of a date: "dmy" or "mdy".
  std::string notation{};
  std::vector<std::string> values{};

  // The network applies these itself, so a caller does not.
  bool has_gaps = false;
  double mean = 0;
  double std = 1;
  /// Of a date: the lengths in days of the cycles that the network is told of, such as a week.
  std::vector<double> periods{};
};

/// What was learnt about a table, beyond the names of its columns and classes.
struct TableFormat {
  /// The decimal mark, or 0 if the numbers did not show it.
  char decimal = 0;
  /// One for each input column. Empty if the model takes plain numbers, without gaps.
  std::vector<ColumnFormat> columns{};
  /// The columns that only identify rows.
  std::vector<std::string> ids{};
  /// The label columns, if there are several.
  std::vector<std::string> labels{};
  /// If a label's cell lists several classes: what stands between them.
  std::string label_separator{};
  /// Of each amount to predict. The network gives the label's own units, and the loss divides by
  /// `std`. Empty unless `columns` is given too.
  std::vector<ColumnFormat> amounts{};
};

/// The range of the training pixels, before the mean and the deviation are applied.
enum class PixelRange : std::uint8_t {
  unknown,  ///< no images, or a file from before this was stored: uint8 is divided by 255
  unit,     ///< 0 to 1, as image files and uint8 arrays become
  bytes,    ///< 0 to 255, from arrays of floats or wide integers
  other,    ///< arrays that the user had scaled in some way
};

/// How the training data became numbers. Other data opened with it is read the same way.
struct Schema {
  /// A table's input columns, in the order of the model's input, and its label column.
  std::vector<std::string> columns{};
  std::string label{};
  /// The name of each class. Empty where the labels are numbers already.
  std::vector<std::string> classes{};
  /// For each column or channel, or one for all.
  Normalization scaling{};
  /// [C, H, W] of images.
  Ints image_shape{};
  /// An image in a flat row has the order [H, W, C], and not [C, H, W].
  bool channels_last = false;
  PixelRange pixel_range = PixelRange::unknown;
  /// The value in a 16-bit image file that stands for white. With 0, it is rounded to 8 bits.
  std::int64_t white_level = 0;
  /// An archive's arrays of inputs, in order, if it has several; and its array of labels.
  std::vector<std::string> arrays{};
  std::string label_array{};
  std::optional<TableFormat> table{};
  /// How an image file gets that shape.
  ImageFit image_fit{};

  /// In what the two would read the same data differently, such as "scaling", or else "".
  std::string difference(const Schema& other) const;
  /// Takes the names of columns and arrays, as further training on other data does.
  void take_names_of(const Schema& other);
  /// To keep with a checkpoint or a model.
  std::string to_text() const;
  static Schema from_text(const std::string& text);
};

enum class Labels : std::uint8_t {
  classes,  ///< a table gives int64 [N], from whole numbers or names
  binary,   ///< a table gives float32 [N, 1], from numbers in [0, 1] or two names
  values,   ///< a table gives float32 [N, 1]
  none,     ///< for prediction: labels need not be there, and are left out
};

struct DataOptions {
  Labels labels = Labels::classes;
  /// The array or column with the labels: by default `label`, or else a table's only column of
  /// text, or else its last.
  std::string label{};
  /// The arrays or columns that are inputs, in order. By default, all but the label.
  std::vector<std::string> inputs{};
  /// That of the training data. It overrides the options that it covers.
  std::optional<Schema> schema{};
  /// For images, tables, and arrays whose only input is a table's rows.
  std::optional<Normalization> scaling{};
  /// Of the floats of tables and arrays that are no images: float32 or float64.
  DType precision = float32;
  /// With `Labels::none`: a row or a file that cannot be read is no error, but keeps its place.
  bool keep_bad_samples = false;
  /// Chooses the samples that will be held out, from the labels of all. A reader that takes
  /// statistics, such as a mean, calls it first and leaves those out of them.
  std::function<Ints(const Tensor& labels)> held_out{};

  /// Folders: the test split, where there is one. Otherwise the folder's only data.
  Split split = Split::train;
  /// Image folders: [C, H, W], if the model demands it.
  Ints image_shape{};
  /// Image files: cut the centre out of a photo of other proportions, instead of stretching it.
  /// A schema, or a model's own resizing, comes first.
  bool crop_images = false;
  /// Arrays: the input is images, [N, H, W] or [N, C, H, W], to scale as those of an IDX file.
  bool as_images = false;
  /// Arrays: as in the schema. By default, the order in which an array of four axes stores them.
  std::optional<bool> channels_last{};
  /// Text: bytes in a sample.
  std::int64_t text_length = 256;

  /// Tables: give each input column mean 0 and deviation 1, unless a scaling is given.
  bool standardize = false;
  /// Tables: the input is a column of text, or a pair of them. By default it is the column `text`,
  /// or else that with the most text. The data set is then `Texts`.
  std::optional<TextOptions> text{};
  /// Tables: each is found from the file unless given.
  std::optional<char> delimiter{};
  std::optional<char> decimal{};
  std::optional<bool> header{};

  /// Tables and text: iconv's name for the encoding of a file without a byte order mark, such as
  /// "windows-1252" or "gbk". By default UTF-8.
  std::string encoding{};
};

struct Data {
  /// The inputs, then the label unless `Labels::none` was asked for. Floats have its `precision`.
  DatasetPtr dataset;
  /// For labelled image files: the same samples, cropped and perhaps flipped at random. Else null.
  DatasetPtr augmented{};
  /// How many classes there are, or 0 where the labels are not classes.
  std::int64_t classes = 0;
  Schema schema;
  /// The file of each sample, where each has its own.
  std::vector<std::string> sample_names;
  /// What was skipped or assumed. The library never prints, so show these to the user.
  std::vector<std::string> notes;

  /// A column that is no input, and tells samples apart.
  struct Ids {
    std::string name;
    std::vector<std::string> cells;
  };
  /// With `Labels::none`: a table's ids and names, for the predictions to repeat.
  std::vector<Ids> ids{};
  /// The line on which each sample begins, where all are in one file of text. It counts from 1.
  Ints lines{};
  /// With `keep_bad_samples`: why each cannot be read, by its index. Its fields are mere filling.
  std::map<std::int64_t, std::string> bad_samples{};
  /// What the labels were read as, which a model may leave to a table.
  Labels label_kind = Labels::none;
  /// The last field of all samples, where reading the others too would be slow.
  Tensor labels{};
};

enum class DataKind : std::uint8_t { idx, images, arrays, table, text };

/// By a folder's content or a file's extension. A file of no known extension is text.
DataKind data_kind(const std::string& path);
/// Whether it is a folder of IDX files or images that has test data of its own.
bool has_test_split(const std::string& path);

/// Never without samples.
Data open_data(const std::string& path, const DataOptions& options = {});
/// A CSV or TSV file of any name. Its input is one float32 field, [N, columns], unless it is text.
Data read_table(const std::string& path, const DataOptions& options = {});

struct CsvColumn {
  std::string name;
  /// A tensor with K numbers for each row becomes the columns `name_0` to `name_K-1`.
  std::variant<Tensor, std::vector<std::string>> values;
};

/// UTF-8. Text that a spreadsheet would run as a formula gets an apostrophe in front.
void write_csv(const std::string& path, const std::vector<CsvColumn>& columns);

}  // namespace oarlock::io

OARLOCK_API_END
