#include "oarlock/html_report.h"

#include <gmock/gmock.h>

#include "oarlock/unique_name.h"
#include "report/html.h"
#include "train/fixtures.h"

namespace oarlock::fixtures {
namespace {

using callbacks::Event;
using callbacks::HtmlReport;
using checks::refused;
using ::testing::HasSubstr;
using ::testing::Not;

class HtmlReportTest : public Training {
 protected:
  /// Three updates an epoch, the last on a short batch.
  FitResult fit(FitOptions options, const std::string& file = "r.html") const {
    seed(1);
    const UniqueNameGuard same_layer_names;
    options.batch_size = 10;
    options.verbose = 0;
    options.callbacks.emplace_back(HtmlReport(folder + "/" + file));
    return classifier(plain_network(), optimizer::SGD(0.1)).fit(train, test, options);
  }
  std::string page(const std::string& file = "r.html") const { return scratch.read(file); }
};

Listener stopping_after(std::int64_t updates) {
  return Listener([=](Event event, const callbacks::Run& run) {
    if (event == Event::train_batch_end && run.updates == updates) run.model->save_and_stop();
  });
}

/// Up to the time of compiling, which varies.
std::string without_time(const std::string& page) { return page.substr(0, page.find("Compiling")); }

TEST(Html, StringsAreEscapedAndMarkupIsNot) {
  using report::html;
  const std::string name = "<a href='x'>&\"\n\xff";
  EXPECT_EQ(html("<p>{}{}{:.1f}", name, html("<b>{}", "<"), 0.25).markup,
            "<p>&#60;a href=&#39;x&#39;&#62;&#38;&#34;\\x0a\uFFFD<b>&#60;0.2");
}

TEST_F(HtmlReportTest, ShowsEachLossAndThePlanOfAWholeBatch) {
  std::vector<double> losses;
  const Listener listener([&](Event event, const callbacks::Run& run) {
    if (event == Event::train_batch_end) losses.push_back(run.update->loss);
  });
  const FitResult result = fit({.epochs = 2, .callbacks = {listener}});
  ASSERT_EQ(losses.size(), 6);
  for (const double loss : losses)
    EXPECT_THAT(page(), HasSubstr(fmt::format("<title>{:.4g}</title>", loss)));
  EXPECT_THAT(page(), HasSubstr(fmt::format("Evaluation: loss {:.4f}  accuracy {:.2f}%.",
                                            result.eval.at("loss"), 100 * result.eval.at("acc"))));
  EXPECT_THAT(page(), HasSubstr("<h1>Sequential</h1><p>6 updates."));
  EXPECT_THAT(page(), HasSubstr("float32[10, 8]"));
  EXPECT_THAT(page(), Not(HasSubstr("float32[2, 8]")));
}

TEST_F(HtmlReportTest, AResumedRunGivesThePageOfAnUnbrokenOne) {
  fit({.epochs = 3}, "unbroken.html");
  FitOptions options{.epochs = 3, .checkpoint_dir = folder + "/run", .resume = true};
  for (const std::int64_t updates : {2, 4}) {
    options.callbacks = {stopping_after(updates)};
    fit(options);
    EXPECT_THAT(page(), HasSubstr(fmt::format("Unfinished, after {} updates", updates)));
  }
  fit(options);
  const std::string finished = page();
  EXPECT_EQ(without_time(finished), without_time(page("unbroken.html")));
  fit(options);
  EXPECT_EQ(page(), finished);
  fit(options, "late.html");
  EXPECT_TRUE(finished.starts_with(page("late.html").substr(0, page("late.html").size() - 8)));
}

TEST_F(HtmlReportTest, AnUnfinishedRunReplacesNoFinishedPage) {
  classifier(plain_network(), optimizer::SGD())
      .fit(train, {},
           {.verbose = 0,
            .callbacks = {HtmlReport(folder + "/r.html", "</h1><p>Unfinished, after 1")}});
  const std::string finished = page();
  fit({.callbacks = {stopping_after(1)}, .checkpoint_dir = folder + "/run"});
  EXPECT_EQ(page(), finished);
  EXPECT_THAT(page("r.unfinished.html"), HasSubstr("Unfinished, after 1 updates"));
}

TEST_F(HtmlReportTest, ABadPathIsRefusedBeforeTraining) {
  scratch.write("weights", "not a page");
  const Listener never(
      [](Event event, const callbacks::Run&) { EXPECT_NE(event, Event::train_batch_begin); });
  EXPECT_TRUE(refused([&] { fit({.callbacks = {never}}, "weights"); }, {"not a report"}));
  EXPECT_TRUE(refused([&] { fit({.callbacks = {never}}, "weights/r.html"); }, {"cannot write"}));
  EXPECT_EQ(scratch.read("weights"), "not a page");
}

}  // namespace
}  // namespace oarlock::fixtures
