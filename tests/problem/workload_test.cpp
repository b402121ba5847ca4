#include "problem/workload.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/files.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using ::testing::HasSubstr;

std::vector<Layer> layers_from(const std::string& text, const ProblemFlags& overrides = {}) {
  const ScratchFolder folder;
  write_file_atomically(folder / "net.csv", text);
  return read_workload(folder / "net.csv", overrides);
}

std::string as_utf16(std::string_view ascii) {
  std::string bytes = "\xFF\xFE";
  for (const char letter : ascii) bytes += {letter, '\0'};
  return bytes;
}

TEST(Workload, ReadsEveryColumnInAnyOrder) {
  const std::vector<Layer> expected = {
      {"a \"b\", c",
       parse_problem(
           {.shape = "1,4,9,8,6,1x3,2,0", .dilation = "2", .groups = "2", .pads = "0,1,2,3", .epilogue = "bias"}),
       5},
      {"layer2", parse_problem({.shape = "2,3,7,7,8,3,1,1"}), 1}};
  EXPECT_EQ(layers_from("P,S,K,F,W,H,C,N,name,D,G,pads,op,dtype,epilogue,count,note\n"
                        "0,2,1x3,6,8,9,4,1,\"a \"\"b\"\", c\",2,2,0 1 2 3,fprop,fp16,bias,5,\"two\nlines\"\n"
                        "1,1,3,8,7,7,3,2\n"),
            expected);
}

TEST(Workload, ReadsWhatSpreadsheetsSave) {
  const std::vector<Layer> expected = {{"stem", parse_problem({.shape = "1,3,32,32,8,3,2,1"}), 1}};
  const std::vector<std::string> files = {
      "\xEF\xBB\xBFname,N,C,H,W,F,K,S,P\r\nstem,1,3,32,32,8,3,2,1\r\n",
      "name,N,C,H,W,F,K,S,P\rstem,1,3,32,32,8,3,2,1",
      "sep=;\nName;n;c;h;w;f;k;s;p;;\n;;;;\nstem;1;3;32;32;8;3;2;1;;\n\n",
      "My layers\n\n name , N , C , H , W , F , K , S , P\n# first\n \"stem\" , 1.0, 3, 32, 32, 8, 3, 2, 1\n",
      "name,N,C,H,W,F,K,S,P,note\nstem,1,3,32,32,8,3,2,1,caf\xE9\nname,N,C,H,W,F,K,S,P,note\n",
      "name,N,C,H,W,F,K,S,P\nstem,1,3,32,32,8,3,2,1\nTotal,1,3,32,32,8,3,2,1\n",
      as_utf16("name\tN\tC\tH\tW\tF\tK\tS\tP\r\nstem\t1\t3\t32\t32\t8\t3\t2\t1\r\n"),
  };
  for (const std::string& text : files) EXPECT_EQ(layers_from(text), expected) << text;
}

TEST(Workload, ReadsGemms) {
  const std::string text = "name;M;N;K;trans_a;transB;Out Dtype;beta\nfc;3;4;5;0;TRUE;f32;0.5\n;6;7;8\n";
  const std::vector<Layer> expected = {
      {"fc", parse_problem({.gemm = "3,4,5", .beta = "0.5", .dtype = "bf16", .out_dtype = "f32", .trans_b = true})},
      {"layer2", parse_problem({.gemm = "6,7,8", .dtype = "bf16"})}};
  EXPECT_EQ(layers_from(text, {.dtype = "bf16"}), expected);
  EXPECT_THAT(error_of([&] { layers_from(text, {.groups = "2"}); }), HasSubstr("line 2: --groups does not apply"));
  EXPECT_THAT(error_of([&] { layers_from("M,N,K,trans_a\n1,2,3,2"); }), HasSubstr("column trans_a is '2'"));
  EXPECT_THAT(error_of([&] { layers_from("M,N\n1,2"); }), HasSubstr("names the column K"));
}

TEST(Workload, FlagsOverrideTheFile) {
  const std::string text = "N,C,H,W,F,K,S,P,dtype,epilogue\n1,3,8,8,4,3,1,1,bf16,relu\n";
  EXPECT_EQ(layers_from(text, {.epilogue = "none", .dtype = "f16"}).at(0).problem,
            parse_problem({.shape = "1,3,8,8,4,3,1,1", .epilogue = "none"}));
  EXPECT_THAT(error_of([&] { layers_from(text, {.shape = "1,3,8,8,4,3,1,1"}); }), HasSubstr("give only one"));
}

TEST(Workload, ErrorsNameTheFileAndTheLine) {
  const std::string header = "N,C,H,W,F,K,S,P,count\n";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "no header"},
      {"N;C;H;W;K;S\n", "no header names the columns F,P"},
      {header, "no layers"},
      {header + "\n1,3,8,8,4,3,0,1\n", "net.csv: line 3: stride S is 0"},
      {header + "1,3,8,8,4,3,1\n", "line 2: column P is empty"},
      {header + "1,3,8,8,4,3,1,1,0\n", "line 2: count is 0"},
      {header + "1,3,8,8,4,3,1,1,many\n", "count 'many'"},
      {header + "1,\"1,024\",8,8,4,3,1,1\n", "column C is '1,024'"},
      {header + "1,1.000,8,8,4,3,1,1\n", "'1.000' is not a whole number"},
      {header + "1,1,024,8,8,4,3,1,1,1\n", "10 cells and the header 9"},
      {header + "\"1,3\n", "line 2: a quote is never closed"},
      {"N,C,H,W,F,K,S,P,n\n1,3,8,8,4,3,1,1,2\n", "column N twice"},
      {std::string("PK\3\4\0", 5), "not text"},
  };
  for (const auto& refused : cases) {
    EXPECT_THAT(error_of([&] { layers_from(refused.first); }), HasSubstr(refused.second));
  }
}

}  // namespace
}  // namespace convtune
