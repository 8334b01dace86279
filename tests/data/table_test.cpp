#include "data/batching.h"
#include "data/files.h"
#include "data/model_needs.h"
#include "oarlock/io/data.h"
#include "support/checks.h"

namespace oarlock::io_test {
namespace {

using checks::Floats;
using checks::refused;
using Names = std::vector<std::string>;

io::Data parse(const std::string& text, const io::DataOptions& options = {}) {
  return io::open_data(Folder().write("t.csv", text), options);
}

Floats field(const io::Data& data, int position) {
  const auto all = io::epoch_batches(data.dataset->size(), {1000}).at(0);
  return data.dataset->batch(all).at(position).converted(float32).to_vector<float>();
}

std::string utf16(const std::u16string& text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    for (const int shift : {8, 0})
      bytes += static_cast<char>(unit >> (big_endian ? shift : 8 - shift));
  }
  return bytes;
}

TEST(Table, ReadsEverySavedFormAsTheCleanOne) {
  for (const std::string& text : Names{
           "a,b,kind\n1.5,1200,é\n-2,0.25,dog\n",
           "\uFEFFa,b,kind\r\n1.5,1200,é\r\n-2,0.25,dog",
           "a,b,kind\r1.5,1200,é\r-2,0.25,dog\r",
           utf16(u"\uFEFFa\tb\tkind\r\n1.5\t1200\té\r\n-2\t0.25\tdog\r\n", false),
           utf16(u"\uFEFFa,b,kind\n1.5,1200,é\n-2,0.25,dog\n", true),
           "sep=;\na;b;kind\n1,5;1.200;é\n-2;0,25;dog\n",
           "a;b;kind\n1,5;1\u202F200;e\u0301\n\u22122;2,5E-1;dog\n",
           "\"a\", \"b\" ,kind\n\"1.5\",\"1,200\", \"é \"\n -2 ,\u00A0.25,\"dog\"\n",
           "Pets,,\nExported,2024\n\n,,\na,b,kind\n\n+1.5,1.2e3,é\n,,\n-2,0.25,dog\n\n",
           "\"Pets\" of 2024\n,a,b,kind,\n0,1.5,1200,é,\n1,-2,0.25,dog,\n",
           "a,b,kind\n1.5,1200,é\na,b,kind\n-2,0.25,dog\n",
           "a,remark,b,kind\n1.5,checked,1200,é\n-2,,0.25,dog\n",
       }) {
    SCOPED_TRACE(text);
    const io::Data data = parse(text);
    EXPECT_EQ(field(data, 0), (Floats{1.5, 1200, -2, 0.25}));
    EXPECT_EQ(field(data, 1), (Floats{1, 0}));
    EXPECT_EQ(data.schema.columns, (Names{"a", "b"}));
    EXPECT_EQ(data.schema.classes, (Names{"dog", "é"}));
  }
}

TEST(Table, TellsDecimalCommasFromDelimitersBesideText) {
  EXPECT_EQ(field(parse("a;label;b\n1,5;cat;2,5\n0,5;cat;3,5\n"), 0), (Floats{1.5, 2.5, 0.5, 3.5}));
  EXPECT_EQ(field(parse("label\ta\ncat\t1,5\ncat\t2,5\n"), 0), (Floats{1.5, 2.5}));
  EXPECT_EQ(field(parse("a,label\n1,x;y\n2,x;y\n"), 0), (Floats{1, 2}));
}

TEST(Table, NamesTheCellThatItCannotRead) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"a,b,label\n\n1,2,0\n3,,1\n", "t.csv, line 4, column 2 ('b'): the cell is empty"},
      {"a,label\n1,\"x\r\ny\"\nnan,z\n", "line 4, column 1 ('a'): 'nan' is not a number"},
      {"a,label\n$3,0\n$4,1\n", "'$3' is not a number"},
      {"a,label\n1e39,0\n", "too large"},
      {"a,b,label\n1,2,0\n1,2\n1,2,0\n", "line 3, column 3 ('label'): the row ends"},
      {"a,label\n1,0\n1,5,1\n2,0\n", "line 3, column 3"},
      {"a,label\n1,5,1\n2,5,0\n", "must name every column"},
      {"a,label\n1,\"x\n2,y\n", "line 2, column 2 ('label'): its quotes"},
      {"a;label\n1.234;0\n", "could be 1.234 or 1234"},
      {"a,label\n\"1,234\",0\n", "could be 1234 or 1.234"},
      {"a,label\n1,0\n2,1\n3,l\n", "'l' is not a number"},
      {"a,label\n1,cat\n2,N/A\n", "missing label"},
      {"a,label\n1,0.5\n", "is not a class"},
      {"label,a\nx,1\ny,2\nTotal,3\n", "summary"},
      {"a,a,label\n1,2,0\n", "columns 1 and 2"},
      {"a,b,c\n1,x,y\n2,x,y\n", "name the label column"},
      {"id,kind,a\nann,x,1\nbo,x,2\n", "(--label), which could be any of 'kind', 'a'"},
      {"a,label\n", "no rows"},
      {"\n", "is empty"},
      {"PK\3\4", "export the table as CSV"}};
  for (const auto& test : cases) EXPECT_TRUE(refused([&] { parse(test.first); }, {test.second}));
}

TEST(Table, SaysWhatItAssumed) {
  const io::Data bare = parse("1,2,-1\n3,4,1\n");
  EXPECT_EQ(field(bare, 0), (Floats{1, 2, 3, 4}));
  EXPECT_EQ(field(bare, 1), (Floats{0, 1}));
  EXPECT_EQ(bare.notes.size(), 2);
  EXPECT_EQ(parse("2019,2020,label\n1,2,0\n").schema.columns, (Names{"2019", "2020"}));
  EXPECT_EQ(parse("id,a,kind\nann,1,x\nbo,2,x\n").schema.label, "kind");
  EXPECT_EQ(parse("sex,target,a\nf,0,1\nf,1,2\n").schema.label, "target");
  EXPECT_EQ(parse("a,label\n1,cat\n2,Cat.\n").notes.size(), 1);
  EXPECT_TRUE(parse("a,label\n1.234,0\n").notes.empty());
  EXPECT_EQ(field(parse("a;label\n1.234;0\n", {.decimal = ','}), 0), Floats{1234});
}

TEST(Table, ReadsLaterDataByTheSchemaOfTheFirst) {
  const io::Data train = parse("a,b,kind\n1,7,x\n5,7,y\n", {.standardize = true});
  EXPECT_EQ(field(train, 0), (Floats{-1, 0, 1, 0}));
  const io::Schema schema = io::Schema::from_text(train.schema.to_text());
  const io::Data eval = parse("Kind;id;B;a\ny;n1;8;7\n", {.schema = schema});
  EXPECT_EQ(field(eval, 0), (Floats{2, 1}));
  EXPECT_EQ(field(eval, 1), Floats{1});
  EXPECT_EQ(eval.classes, 2);
  const io::Data test = parse("b,a\n8,7\n", {.labels = io::Labels::none, .schema = schema});
  EXPECT_EQ(field(test, 0), (Floats{2, 1}));
  EXPECT_TRUE(refused([&] { parse("a,kind\n1,x\n", {.schema = schema}); }, {"no column 'b'"}));
  EXPECT_TRUE(refused([&] { parse("a,b,kind\n1,2,z\n", {.schema = schema}); }, {"'z' is none"}));
  EXPECT_TRUE(refused([] { io::Schema::from_text("{}"); }, {"damaged"}));
}

TEST(Table, TakesNoStatisticOfRowsThatAreHeldOut) {
  const Folder folder;
  const io::DataOptions options{.labels = io::Labels::values,
                                .held_out = [](const Tensor&) { return Ints{1}; },
                                .standardize = true};
  const std::string file = folder.write("t.csv", "a,c,label\n1,x,10\n99,y,99\n5,x,30\n3,x,20\n");
  EXPECT_EQ(io::read_table(file, options).schema.scaling.mean, std::vector{3.0});
  const io::TableFormat table =
      *io::read_table(file, options, {.encodes_columns = true}).schema.table;
  EXPECT_EQ(table.columns.at(0).mean, 3);
  EXPECT_EQ(table.columns.at(1).values, Names{"x"});
  EXPECT_EQ(table.amounts.at(0).mean, 20);
}

TEST(Table, KeepsTheIdsAndThePlaceOfARowThatItCannotRead) {
  const io::Data data =
      parse("id,a,b\nr1,1\nr2,x,2\n\nr3,3,4\n",
            {.labels = io::Labels::none, .inputs = {"a", "b"}, .keep_bad_samples = true});
  EXPECT_EQ(field(data, 0), (Floats{0, 0, 0, 0, 3, 4}));
  EXPECT_EQ(data.ids.at(0).cells, (Names{"r1", "r2", "r3"}));
  EXPECT_EQ(data.lines, (Ints{2, 3, 5}));
  EXPECT_EQ(data.bad_samples.size(), 2);
  EXPECT_NE(data.bad_samples.at(1).find("line 3, column 2 ('a'): 'x'"), std::string::npos);
}

TEST(Table, GivesLabelsAsTheLossNeedsThem) {
  const io::Data values = parse("y,a\n0.5,1\n-3,2\n", {.labels = io::Labels::values, .label = "y"});
  EXPECT_EQ(values.dataset->batch({0, 1})[1].shape(), (Ints{2, 1}));
  EXPECT_EQ(field(values, 1), (Floats{0.5, -3}));
  EXPECT_EQ(field(parse("a,label\n1,yes\n2,no\n", {io::Labels::binary}), 1), (Floats{1, 0}));
  EXPECT_EQ(parse("a,label\n1,4.0\n2,-100\n").classes, 5);
}

TEST(Csv, KeepsTextAsText) {
  const Folder folder;
  io::write_csv(folder.file("out.csv"), {{"=p", Tensor({4, 2}, Floats{0.1F, -2, 3, 4, 5, 6, 7, 8})},
                                         {"label", Names{"=1+1", "a,\"b\"", "x;@y", "-1"}}});
  EXPECT_EQ(folder.read("out.csv"),
            "'=p_0,'=p_1,label\n0.1,-2,'=1+1\n3,4,\"a,\"\"b\"\"\"\n5,6,\"x;'@y\"\n7,8,-1\n");
  EXPECT_EQ(io::read_table(folder.file("out.csv")).schema.columns, (Names{"=p_0", "=p_1"}));
}

TEST(Encoding, IsUtf8OrWhatAMarkOrTheUserNames) {
  const auto classes = [](const std::string& text, const char* encoding) {
    return parse(text, {.encoding = encoding}).schema.classes;
  };
  EXPECT_EQ(classes("a,label\n1,\xE9\n", "windows-1252"), Names{"é"});
  EXPECT_EQ(classes("a,label\n1,\xE9\n", "windows-1251"), Names{"й"});
  EXPECT_EQ(classes("\uFEFFa,label\n1,é\n", "windows-1251"), Names{"é"});
  // This encoding holds a letter back until it knows that no accent follows.
  EXPECT_EQ(classes("a,label\n1,ba", "windows-1258"), Names{"ba"});
  EXPECT_EQ(parse("a,label\n1,é\n", {.encoding = "latin1"}).notes.size(),
            parse("a,label\n1,é\n", {.encoding = "utf-8"}).notes.size() + 1);

  EXPECT_TRUE(refused([&] { classes("a,label\n1,\xE9\n", ""); }, {"line 2", "--encoding"}));
  EXPECT_TRUE(refused([&] { classes(utf16(u"a,label\n1,x\n", false), ""); }, {"--encoding"}));
  EXPECT_TRUE(refused([&] { classes("a,label\n1,\xBA", "gbk"); }, {"line 2", "not 'gbk'"}));
  EXPECT_TRUE(refused([&] { classes("\uFEFFa,label\n1,\xE9\n", ""); }, {"line 2", "order mark"}));
  for (const char* unknown : {"klingon", "ascii//IGNORE"}) {
    EXPECT_TRUE(refused([&] { classes("a,label\n1,x\n", unknown); }, {unknown, "iconv -l"}));
  }
}

TEST(Encoding, AppliesToTextButNotToArrays) {
  const Folder folder;
  const io::DataOptions latin{.encoding = "latin1"};
  EXPECT_EQ(field(io::open_data(folder.write("text", "\xE9t"), latin), 0), (Floats{0xC3, 0xA9}));
  EXPECT_TRUE(refused([&] { io::open_data(folder.write("a.npy", ""), latin); }, {"--encoding"}));
}

TEST(ByteText, ReadsMarkedUnicodeAsUtf8) {
  const Folder folder;
  const std::string path = folder.write("text", utf16(u"\uFEFFaéb", false));
  EXPECT_EQ(field(io::open_data(path), 0), (Floats{'a', 0xC3, 0xA9}));
}

}  // namespace
}  // namespace oarlock::io_test
