#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "support/arithmetic.h"
#include "support/hash.h"
#include "support/random.h"
#include "support/text.h"

namespace hone {
namespace {

// Hashes are stored in databases, so the hash function must not change.
TEST(Hash, MatchesXxh3Digest) {
  EXPECT_EQ(compute_hash(""), "2d06800538d394c2");
  EXPECT_EQ(compute_hash("abc"), "78af5f94892f3950");
}

TEST(TextEscaping, EscapesOnlyControlsAndInvalidUtf8) {
  EXPECT_EQ(escape_for_terminal(R"(a\b "é" 模型 */)"), R"(a\b "é" 模型 */)");
  EXPECT_EQ(escape_for_terminal(std::string("\0\n\x1b\x7f\u009b\u2028", 9)), R"(\x00\x0a\x1b\x7f\xc2\x9b\xe2\x80\xa8)");
  // The input has an invalid byte, an overlong encoding, a surrogate, and two truncated sequences.
  EXPECT_EQ(escape_invalid_utf8("\n\xff \xc0\x80 \xed\xa0\x80 \xe6\xa8z \xe6"),
            "\n"
            R"(\xff \xc0\x80 \xed\xa0\x80 \xe6\xa8z \xe6)");
}

// Synthetic weights are derived from this sequence, so it must not change.
TEST(SplitMix64, MatchesReferenceSequence) {
  SplitMix64 random(0);
  EXPECT_EQ(random(), 0xe220a8397b1dcdaf);
  EXPECT_EQ(random(), 0x6e789e6aa1b965f4);
  EXPECT_EQ(SplitMix64::get_at(0, 1), 0x6e789e6aa1b965f4);
}

TEST(Spelling, SuggestsClosestChoiceWithinThreshold) {
  const std::vector<std::string> choices{"resnet18", "resnet50", "edsr"};
  EXPECT_EQ(suggest_spelling("resnet5", choices), " Did you mean 'resnet50'?");
  EXPECT_EQ(suggest_spelling("ResNet-50", choices), " Did you mean 'resnet50'?");
  EXPECT_EQ(suggest_spelling("esdr", choices), " Did you mean 'edsr'?");
  EXPECT_EQ(suggest_spelling("bert", choices), "");
  EXPECT_EQ(suggest_spelling("", choices), "");
}

TEST(Arithmetic, RoundsUpWithoutOverflow) {
  EXPECT_EQ(ceil_div(2'147'483'647, 32'768), 65'536);
  EXPECT_EQ(ceil_div(65'536, 32'768), 2);
}

}  // namespace
}  // namespace hone
