#pragma once

#include <array>
#include <string>
#include <vector>

// The rewrite rules of Tensat (MLSys 2021), as algebraic identities.
namespace hone::test {

struct TermText {
  std::string text;
};

inline TermText make_call(const std::string& op, const TermText& a, const TermText& b = {}) {
  return {"(" + op + " " + a.text + " " + b.text + ")"};
}
inline TermText operator+(const TermText& a, const TermText& b) { return make_call("add", a, b); }
inline TermText operator*(const TermText& a, const TermText& b) { return make_call("mul", a, b); }
inline TermText make_relu(const TermText& a) { return make_call("map relu", a); }
inline TermText make_conv(const TermText& x, const TermText& w) { return make_call("conv 1 same", x, w); }
inline TermText make_dot(const TermText& a, const TermText& b) { return make_conv(a, make_call("transpose", b)); }
inline TermText concat_n(const TermText& a, const TermText& b) { return make_call("concat batch", a, b); }
inline TermText concat_c(const TermText& a, const TermText& b) { return make_call("concat channels", a, b); }

struct Identity {
  int number;  // Index in Tensat's list. Entries 85, 98, 118 and 119 are duplicates and are omitted.
  TermText lhs;
  TermText rhs;
};

inline std::vector<Identity> get_tensat_identities() {
  const auto [a, b, c, d] = std::array<TermText, 4>{{{"?a"}, {"?b"}, {"?c"}, {"?d"}}};
  const TermText abc = concat_c(a, concat_c(b, c));
  const TermText bac = concat_c(b, concat_c(a, c));
  const TermText bca = concat_c(b, concat_c(c, a));
  const TermText cba = concat_c(c, concat_c(b, a));
  return {
      {1, make_dot(make_dot(a, b), c), make_dot(a, make_dot(b, c))},
      {2, make_dot(make_dot(a, b), make_dot(c, d)), make_dot(make_dot(a, make_dot(b, c)), d)},
      {3, make_dot(concat_n(a, make_dot(b, a)), c), concat_n(make_dot(a, c), make_dot(b, make_dot(a, c)))},
      {4, make_dot(make_dot(make_dot(a, b), c), c), make_dot(a, make_dot(make_dot(b, c), c))},
      {5, make_dot(make_dot(a, b), make_dot(c, d)), make_dot(a, make_dot(make_dot(b, c), d))},
      {6, make_dot(a, b) + make_dot(make_dot(a, b), c), make_dot(a, b + make_dot(b, c))},
      {7, make_dot(a + make_dot(a, b), c), make_dot(a, c + make_dot(b, c))},
      {8, concat_c(make_dot(a, b), make_dot(make_dot(a, b), c)), make_dot(a, concat_c(b, make_dot(b, c)))},
      {9, make_dot(make_dot(a, make_dot(b, c)), b), make_dot(a, make_dot(b, make_dot(c, b)))},
      {10, make_dot(make_dot(a, b), make_dot(make_dot(a, b), a)),
       make_dot(make_dot(a, make_dot(b, a)), make_dot(b, a))},
      {11, make_dot(make_dot(a, make_dot(b, c)), b), make_dot(make_dot(a, b), make_dot(c, b))},
      {12, make_dot(make_dot(a, make_dot(a, b)), c), make_dot(a, make_dot(a, make_dot(b, c)))},
      {13, make_dot(make_dot(a, make_dot(b, a)), c), make_dot(a, make_dot(b, make_dot(a, c)))},
      {14, make_dot(make_dot(a, make_dot(b, c)), a), make_dot(a, make_dot(b, make_dot(c, a)))},
      {15, make_dot(a + make_dot(b, a), c), make_dot(a, c) + make_dot(b, make_dot(a, c))},
      {16, make_dot(make_dot(a, make_dot(b, a)), c), make_dot(make_dot(a, b), make_dot(a, c))},
      {17, make_dot(make_dot(a, make_dot(b, c)), a), make_dot(make_dot(a, b), make_dot(c, a))},
      {18, make_dot(a, make_dot(b, make_dot(b, c))), make_dot(make_dot(make_dot(a, b), b), c)},
      {19, make_dot(make_dot(a, b), make_dot(a, c)), make_dot(a, make_dot(make_dot(b, a), c))},
      {20, make_dot(make_dot(a, b), make_dot(c, a)), make_dot(a, make_dot(make_dot(b, c), a))},
      {21, make_dot(a, make_dot(b, make_dot(c, b))), make_dot(make_dot(make_dot(a, b), c), b)},
      {22, make_dot(a, b) + make_dot(c, b), make_dot(a + c, b)},
      {23, a + (a + (b + c)), (b + a) + (c + a)},
      {24, a + (b + c), c + (b + a)},
      {25, (a + b) + (b + c), b + (b + (a + c))},
      {26, a + (a + (b + c)), c + (a + (b + a))},
      {27, a + (a + (b + c)), (c + a) + (b + a)},
      {28, a + (b + c), b + (c + a)},
      {29, (a + b) + (a + c), a + (a + (b + c))},
      {30, a + (a + (b + c)), b + (a + (c + a))},
      {31, make_dot(a, b) + make_dot(a, c), make_dot(a, b + c)},
      {32, make_conv(a + (b + c), a + (b + c)), make_conv(c + (b + a), c + (b + a))},
      {33, make_relu(make_conv(a + (b + c), a + (b + c))), make_relu(make_conv(c + (b + a), c + (b + a)))},
      {34, make_conv(a + (b + c), a + (b + c)), make_conv(b + (c + a), b + (c + a))},
      {35, make_relu(make_conv(a + (b + c), a + (b + c))), make_relu(make_conv(b + (c + a), b + (c + a)))},
      {36, a * (b + c), (a * b) + (a * c)},
      {37, a * (b + c), (b * a) + (a * c)},
      {38, (a * b) + (c * (a * b)), b * (a + (a * c))},
      {39, a * (b + (c * b)), b * (a + (c * a))},
      {40, a * (b + c), (b * a) + (c * a)},
      {41, a * (a * (b * c)), (b * a) * (c * a)},
      {42, a * (b * c), c * (b * a)},
      {43, (a * b) * (b * c), b * (b * (a * c))},
      {44, a * (a * (b * c)), c * (a * (b * a))},
      {45, (a * b) + (c * (a * b)), a * (b + (b * c))},
      {46, a * (b + (b * c)), b * (a + (c * a))},
      {47, a * (b + c), (c * a) + (b * a)},
      {48, a * (a * (b * c)), (c * a) * (b * a)},
      {49, a * (b * c), b * (c * a)},
      {50, a * (b + (c * b)), (b * a) + (c * (b * a))},
      {51, (a * b) * (a * c), a * (a * (b * c))},
      {52, a * (a * (b * c)), b * (a * (c * a))},
      {53, make_conv(a * (b * c), a * (b * c)), make_conv(c * (b * a), c * (b * a))},
      {54, make_relu(make_conv(a * (b * c), a * (b * c))), make_relu(make_conv(c * (b * a), c * (b * a)))},
      {55, make_conv(a * (b * c), a * (b * c)), make_conv(b * (c * a), b * (c * a))},
      {56, make_relu(make_conv(a * (b * c), a * (b * c))), make_relu(make_conv(b * (c * a), b * (c * a)))},
      {57, a * (b + c), (a * c) + (a * b)},
      {58, a * (b + c), (a * c) + (b * a)},
      {59, make_conv(a, b + c), make_conv(a, b) + make_conv(a, c)},
      {60, make_conv(a + b, c), make_conv(a, c) + make_conv(b, c)},
      {61, make_conv(a, b + c), make_conv(a, c) + make_conv(a, b)},
      {62, make_conv(a + b, c), make_conv(b, c) + make_conv(a, c)},
      {63, make_relu(make_conv(a, b)), make_relu(make_conv(a, b))},
      {64, make_relu(make_conv(make_relu(make_conv(a, b)), c)), make_relu(make_conv(make_relu(make_conv(a, b)), c))},
      {65, make_relu(concat_c(a, make_conv(b, c))), concat_c(make_relu(a), make_relu(make_conv(b, c)))},
      {66, make_relu(concat_n(a, make_conv(b, c))), concat_n(make_relu(a), make_relu(make_conv(b, c)))},
      {67, concat_c(make_relu(a), make_relu(b)), make_relu(concat_c(a, b))},
      {68, concat_c(a + b, b + c), concat_c(a, b) + concat_c(b, c)},
      {69, concat_c(a * b, b * c), concat_c(a, b) * concat_c(b, c)},
      {70, make_dot(a, b) + make_dot(c, d), make_dot(concat_c(a, c), concat_n(b, d))},
      {71, concat_c(a + b, b + c), concat_c(b, c) + concat_c(a, b)},
      {72, concat_c(a * b, b * c), concat_c(b, c) * concat_c(a, b)},
      {73, concat_c(make_dot(a, b), make_dot(a, c)), make_dot(a, concat_c(b, c))},
      {74, concat_n(make_dot(a, b), make_dot(c, b)), make_dot(concat_n(a, c), b)},
      {75, concat_n(make_relu(a), make_relu(b)), make_relu(concat_n(a, b))},
      {76, concat_n(a + b, c + d), concat_n(a, c) + concat_n(b, d)},
      {77, concat_n(a * b, c * d), concat_n(a, c) * concat_n(b, d)},
      {78, concat_n(concat_c(a, b), concat_c(c, d)), concat_c(concat_n(a, c), concat_n(b, d))},
      {79, concat_n(a + b, c + d), concat_n(a, d) + concat_n(b, c)},
      {80, concat_n(a * b, c * d), concat_n(a, d) * concat_n(b, c)},
      {81, concat_n(a + b, c + d), concat_n(b, c) + concat_n(a, d)},
      {82, concat_n(a * b, c * d), concat_n(b, c) * concat_n(a, d)},
      {83, concat_n(a + b, c + d), concat_n(b, d) + concat_n(a, c)},
      {84, concat_n(a * b, c * d), concat_n(b, d) * concat_n(a, c)},
      {86, make_conv(abc, abc), make_conv(bac, bac)},
      {87, make_relu(make_conv(abc, abc)), make_relu(make_conv(bac, bac))},
      {88, concat_c(make_relu(a), make_relu(b)), make_relu(concat_c(a, b))},
      {89, concat_c(a + b, b + c), concat_c(a, b) + concat_c(b, c)},
      {90, concat_c(a * b, b * c), concat_c(a, b) * concat_c(b, c)},
      {91, make_conv(a, b) + make_conv(c, d), make_conv(concat_c(a, c), concat_c(b, d))},
      {92, concat_c(make_conv(a, b), make_conv(c, d)), make_conv(concat_c(a, c), concat_n(b, d))},
      {93, concat_c(make_relu(make_conv(a, b)), make_relu(make_conv(c, d))),
       make_relu(make_conv(concat_c(a, c), concat_n(b, d)))},
      {94, concat_c(a + b, b + c), concat_c(b, c) + concat_c(a, b)},
      {95, concat_c(a * b, b * c), concat_c(b, c) * concat_c(a, b)},
      {96, concat_c(a, b) + concat_c(c, d), concat_c(c, b) + concat_c(a, d)},
      {97, concat_c(a, b) * concat_c(c, d), concat_c(c, b) * concat_c(a, d)},
      {99, make_conv(abc, abc), make_conv(cba, cba)},
      {100, make_relu(make_conv(abc, abc)), make_relu(make_conv(cba, cba))},
      {101, make_conv(abc, abc), make_conv(bca, bca)},
      {102, make_relu(make_conv(abc, abc)), make_relu(make_conv(bca, bca))},
      {103, concat_n(a, b) + concat_n(c, d), concat_n(a, d) + concat_n(c, b)},
      {104, concat_n(a, b) * concat_n(c, d), concat_n(a, d) * concat_n(c, b)},
      {105, concat_n(a, b) + concat_n(c, d), concat_n(c, b) + concat_n(a, d)},
      {106, concat_n(a, b) * concat_n(c, d), concat_n(c, b) * concat_n(a, d)},
      {107, concat_n(make_conv(a, b), make_conv(c, b)), make_conv(concat_n(a, c), b)},
      {108, concat_n(make_relu(make_conv(a, b)), make_relu(make_conv(c, b))), make_relu(make_conv(concat_n(a, c), b))},
      {109, concat_n(make_relu(make_conv(a, b)), make_relu(make_conv(c, b))), make_relu(make_conv(concat_n(a, c), b))},
      {110, concat_n(make_relu(a), make_relu(b)), make_relu(concat_n(a, b))},
      {111, concat_n(a + b, b + c), concat_n(a, b) + concat_n(b, c)},
      {112, concat_n(a * b, b * c), concat_n(a, b) * concat_n(b, c)},
      {113, concat_n(a + b, b + c), concat_n(b, c) + concat_n(a, b)},
      {114, concat_n(a * b, b * c), concat_n(b, c) * concat_n(a, b)},
      {115, concat_c(make_conv(a, b), make_conv(a, c)), make_conv(a, concat_n(b, c))},
      {116, concat_c(make_relu(make_conv(a, b)), make_relu(make_conv(a, c))), make_relu(make_conv(a, concat_n(b, c)))},
      {117, concat_c(make_relu(make_conv(a, b)), make_relu(make_conv(a, c))), make_relu(make_conv(a, concat_n(b, c)))},
      {120, concat_n(concat_c(a, b), concat_c(b, c)), concat_c(concat_n(a, b), concat_n(b, c))},
  };
}

}  // namespace hone::test
