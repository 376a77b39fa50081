// Compares the interpreter with values derived from the PTX ISA, and tests each check with a kernel that violates it.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstring>

#include "aot/ptxas.h"
#include "support/error.h"
#include "support/files.h"
#include "tests/cuda/ptx/interpreter.h"
#include "tests/cuda/ptx/parser.h"

namespace hone {
namespace {

using testing::HasSubstr, testing::ThrowsMessage;

// Wraps `body` in a kernel. %out points to eight words, %t is the thread index, and %own points to `staged`'s word %t.
std::string make_kernel_text(std::string_view body) {
  constexpr std::string_view kTemplate = R"(.version 7.1
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 staged[];
.visible .entry k(.param .u64 .ptr .align 1 k_out) {{
  .reg .b32 %r<4>, %t, %own;
  .reg .b16 %h<2>;
  .reg .b64 %out, %d;
  .reg .pred %p;
  ld.param.b64 %out, [k_out];
  mov.u32 %t, %tid.x;
  mov.u32 %own, staged; mad.lo.s32 %own, %t, 4, %own;
  {}
}})";
  return fmt::format(kTemplate, body);
}

using OutputWords = std::array<std::uint32_t, 8>;

OutputWords run_body(std::string_view body, std::uint32_t thread_count = 1, std::uint32_t block_count = 1) {
  OutputWords words{};
  const ptx::MemoryRegion region{0x7000, std::as_writable_bytes(std::span(words))};
  ptx::LaunchConfig launch{{block_count, 1, 1}, {thread_count, 1, 1}, 16, std::vector<std::byte>(8)};
  std::memcpy(launch.parameters.data(), &region.address, 8);
  ptx::run_kernel(ptx::load_kernels(make_kernel_text(body)).front(), launch, [&](std::uint64_t) { return region; });
  return words;
}

// Each case is PTX text, and the value that it must leave in %r0.
const std::vector<std::pair<std::string, std::uint32_t>> kInstructionCases{
    {"dp4a.u32.s32 %r0, 0xFF020304, 0xFF01FE02, 1000;", 1000 - 255 + 2 - 6 + 8},
    {"dp4a.s32.u32 %r0, 0xFF020304, 0xFF01FE02, 0;", -255 + 2 + (3 * 254) + 8},
    {"dp2a.hi.s32.u32 %r0, 0xFFFF0002, 0x80030000, 0;", 6 - 128},
    {"mul.hi.s32 %r0, -2, 0x40000001;", -1},
    {"mul.hi.u32 %r0, -2, 0x40000001;", 0x4000'0000},
    {"mul.wide.s16 %r0, -300, 300;", -90'000},
    {"mul.hi.u64 %d, -1, -1; cvt.u32.u64 %r0, %d;", -2},
    {"div.s32 %r0, -7, 2;", -3},
    {"shr.s32 %r0, -8, 200;", -1},
    {"add.s32 %r1, -1, 3; shr.u32 %r0, %r1, 1;", 1},
    {"shl.b32 %r0, 1, 32;", 0},
    {"shf.l.wrap.b32 %r0, 0xAB000000, 0x12, 40;", 0x12AB},
    {"bfe.s32 %r0, 0x8F00, 8, 8;", 0xFFFF'FF8F},
    {"bfe.u32 %r0, 0x80000000, 28, 8;", 8},
    {"bfi.b32 %r0, 0x1AB, -1, 8, 8;", 0xFFFF'ABFF},
    {"prmt.b32 %r0, 0x44332281, 0x88776655, 0x8741U;", 0xFF88'5522},
    {"mov.b32 {%h0, %h1}, 0x11112222; mov.b32 %r0, {%h1, %h0};", 0x2222'1111},
    {"cvt.s32.s8 %r0, 0x180;", -128},
    {"cvt.sat.u8.s32 %r0, -5;", 0},
    {"setp.lt.u32 %p, -1, 1; selp.b32 %r0, 1, 2, %p;", 2},
    {"setp.lt.u32 %p, 2, 1; setp.lt.and.u32 %p, 1, 2, %p; selp.b32 %r0, 1, 2, %p;", 2},
    {"setp.ltu.f32 %p, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 2, %p;", 1},
    {"setp.ne.f32 %p, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 2, %p;", 2},
    {"cvt.rni.s32.f32 %r0, 0f40200000;", 2},  // The operand is 2.5.
    {"cvt.rmi.f32.f32 %r0, 0fBF000000;", 0xBF80'0000},
    {"cvt.rzi.s32.f32 %r0, 0f7F800000;", 0x7FFF'FFFF},
    {"cvt.rzi.u32.f32 %r0, 0f7FC00000;", 0},
    {"cvt.rn.f32.s32 %r0, 16777219;", 0x4B80'0002},
    {"cvt.rz.f32.s32 %r0, 16777219;", 0x4B80'0001},
    {"cvt.sat.f32.f32 %r0, 0f40200000;", 0x3F80'0000},
    {"add.rp.f32 %r0, 0f3F800000, 0f00000001;", 0x3F80'0001},
    {"add.rp.ftz.f32 %r0, 0f3F800000, 0f00000001;", 0x3F80'0000},
    {"mul.rn.f32 %r0, 0f80800000, 0f3F000000;", 0x8040'0000},
    {"mul.rn.ftz.f32 %r0, 0f80800000, 0f3F000000;", 0x8000'0000},
    {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002;", 0x2880'0000},  // The result is 2^-46.
    {"div.rn.f32 %r0, 0f3F800000, 0f40400000;", 0x3EAA'AAAB},
    {"div.approx.f32 %r0, 0f3F800000, 0f40400000;", 0x3EAA'AAAA},
    {"max.f32 %r0, 0f7FC00000, 0fBF800000;", 0xBF80'0000},
    {"max.NaN.f32 %r0, 0f7FC00000, 0fBF800000;", 0x7FFF'FFFF},
    {"min.f32 %r0, 0f00000000, 0f80000000;", 0x8000'0000},
    {"st.shared.v2.b16 [staged+4], {1, 0x8000}; ld.shared.s8 %r0, [staged+7];", -128},
    {".local .align 4 .b8 own[8]; cvta.local.u64 %d, own; st.b32 [%d+4], 9; ld.local.b32 %r0, [own+4];", 9},
    {"cvt.rna.tf32.f32 %r0, 0f3F801000;", 0x3F80'2000},
    {"cvt.rna.tf32.f32 %r0, 0fBF800FFF;", 0xBF80'0000},
    {"cvt.rn.f16x2.f32 %r0, 0f3F801000, 0fC77FF000;", 0x3C00'FC00},  // 1 + 2^-11 ties to even, and -65520 overflows.
    {"mov.b16 %h0, 0x8001; cvt.f32.f16 %r0, %h0;", 0xB380'0000},
    {"testp.finite.f32 %p, 0fFF800000; selp.b32 %r0, 1, 2, %p;", 2},
    {"mov.b32 %r0, 1; { .reg .b32 %r<1>; bra a; a: mov.b32 %r0, 2; } { bra a; mov.b32 %r0, 3; a: }", 1},
    {"st.global.v2.b32 [%out], {-1, -1}; cp.async.ca.shared.global [%own], [%out], 8, 3; cp.async.wait_all;"
     "ld.shared.b32 %r0, [%own];",
     0xFF'FFFF},
    {"cp.async.ca.shared.global [%own], [%out+64], 4, 0; cp.async.commit_group; cp.async.commit_group;"
     "cp.async.wait_group 1; ld.shared.b32 %r0, [%own];",
     0},
    {"mov.b32 %r0, 0; again: add.s32 %r0, %r0, 3; setp.ge.s32 %p, %r0, 10; @!%p bra again;", 12},
};

TEST(Interpreter, InstructionResultsMatchIsa) {
  for (const auto& [body, result] : kInstructionCases)
    EXPECT_EQ(run_body(body + "st.global.b32 [%out], %r0;")[0], result) << body;
}

TEST(Interpreter, BarrierPublishesSharedMemoryWrites) {
  EXPECT_THAT(run_body(R"(mov.u32 %r0, %ctaid.x; mad.lo.s32 %r1, %r0, 10, %t; st.shared.b32 [%own], %r1;
                     bar.sync 0;
                     xor.b32 %r2, %own, 12; ld.shared.b32 %r1, [%r2];
                     mad.lo.s32 %r0, %r0, 4, %t; mad.wide.u32 %d, %r0, 4, %out; st.global.b32 [%d], %r1;)",
                       4, 2),
              testing::ElementsAre(3, 2, 1, 0, 13, 12, 11, 10));
}

TEST(Interpreter, ShufflesWithinWarpAndReducesAcrossBlock) {
  EXPECT_THAT(run_body(R"(shfl.sync.bfly.b32 %r0, %t, 17, 31, -1;
                          setp.eq.u32 %p, %t, 40; bar.red.or.pred %p, 0, %p; @%p add.s32 %r0, %r0, 100;
                          setp.eq.u32 %p, %t, 64; bar.red.or.pred %p, 0, %p; @%p add.s32 %r0, %r0, 1000;
                          setp.lt.u32 %p, %t, 8; mad.wide.u32 %d, %t, 4, %out; @%p st.global.b32 [%d], %r0;)",
                       64),
              testing::ElementsAre(117, 116, 119, 118, 121, 120, 123, 122));
}

TEST(Interpreter, FaultsOnUndefinedBehavior) {
  const std::string copy = "cp.async.ca.shared.global [%own], [%out], 4;";
  const std::vector<std::pair<std::string, std::string>> faults{
      {"ld.global.b32 %r0, [%out+32];", "out of bounds at global"},
      {"st.global.b8 [%out+-1], 0;", "out of bounds at global"},
      {"ld.global.v2.b32 {%r0, %r1}, [%out+4];", "misaligned access of 8 bytes at global"},
      {"st.shared.b8 [staged+16], 0;", "out of bounds at shared"},
      {"st.shared.b8 [0], 0;", "out of bounds at shared"},
      {"st.shared.b32 [staged+2], 0;", "misaligned access of 4 bytes at shared"},
      {"ld.local.b32 %r0, [0];", "out of bounds at local"},
      {"st.shared.b16 [%own], 0; ld.shared.b32 %r0, [%own];", "uninitialized"},
      {"setp.eq.u32 %p, %ctaid.x, 1; @%p st.shared.b32 [%own], 0; ld.shared.b32 %r0, [%own];", "uninitialized"},
      {"st.shared.b32 [%own], 0; ld.shared.b32 %r0, [staged];", "read that races with a write"},
      {"st.shared.b32 [%own], 0; bar.sync 0; ld.shared.b32 %r0, [staged+4]; st.shared.b32 [%own], 1;",
       "races with a read"},
      {"st.shared.b32 [staged], %t;", "races with a write at shared"},
      {"st.global.b32 [%out], %t;", "races with a write at global"},
      {"mov.u32 %r0, %ctaid.x; st.global.b32 [%out], %r0;", "races with a write at global"},
      {copy + "ld.shared.b32 %r0, [%own];", "read that races with a cp.async"},
      {copy + "cp.async.wait_group 0; ld.shared.b32 %r0, [%own];", "read that races with a cp.async"},
      {copy + "cp.async.commit_group; cp.async.wait_group 1; bar.sync 0; ld.shared.b32 %r0, [%own];",
       "read that races with a cp.async"},
      {copy + "bar.sync 0; cp.async.wait_all; ld.shared.b32 %r0, [staged];", "read that races with a write"},
      {copy + "st.shared.b32 [%own], 0;", "write that races with a cp.async"},
      {"st.shared.b32 [%own], 0; bar.sync 0; ld.shared.b32 %r0, [staged+4];" + copy + "cp.async.wait_all;",
       "races with a read"},
      {copy, "exits with a cp.async pending"},
      {"cp.async.ca.shared.global [%own], [%out+32], 4;", "out of bounds at global"},
      {"cp.async.ca.shared.global [staged], [%out+4], 8, 4;", "misaligned"},
      {"cp.async.ca.shared.global [%own], [%out], 4, 5;", "source size exceeds"},
      {"setp.eq.u32 %p, %t, 0; @%p shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", "divergent warp"},
      {"shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", "partial warp"},
      {"setp.eq.u32 %p, %t, 0; @%p bar.sync 0;", "divergent barrier"},
      {"setp.eq.u32 %p, %t, 0; @%p bar.sync 0; @!%p bar.sync 0;", "divergent barrier"},
  };
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { run_body(fault.first, 2, 2); }, ThrowsMessage<ptx::KernelFault>(HasSubstr(fault.second)))
        << fault.first;
  }
}

TEST(Interpreter, RejectsUnsupportedOrMalformedInstructions) {
  for (const char* body :
       {"vote.all.pred %p, %p;", "add.sat.s32 %r0, 1, 2;", "add.f16 %h0, %h0, %h1;", "div.f32 %r0, %r1, %r2;",
        "add.s32 %r0, 1;", "not.b32 %r0, 1, 2;", "mov.b32 %r4, 1;", "bra nowhere;", "griddepcontrol.wait;",
        "cp.async.cg.shared.global [%own], [%out], 8;", "a: a: ret;", "mov.b32 %r0 1;"}) {
    EXPECT_THAT([&] { run_body(body); }, ThrowsMessage<ptx::ParseError>(HasSubstr("line 13"))) << body;
  }
}

TEST(Ptxas, ReportsKernelResourcesAndErrors) {
  const TemporaryDirectory directory;
  const auto assemble_body = [&](std::string_view body, std::string_view architecture = "sm_80") {
    write_file(directory.path() / "k.ptx", make_kernel_text(body));
    return aot::assemble_ptx(directory.path() / "k.ptx", architecture);
  };
  const auto kernels = assemble_body(
      ".local .align 4 .b8 a[400]; shl.b32 %r1, %t, 2; st.local.b32 [%r1], %t; ld.local.b32 %r0, [a+8]; st.global.b32 "
      "[%out], %r0;");
  if (!kernels) GTEST_SKIP() << "ptxas is not installed";
  ASSERT_EQ(kernels->size(), 1);
  EXPECT_THAT(kernels->front(), testing::FieldsAre("k", testing::Gt(1), 0, 400));
  EXPECT_FALSE(assemble_body("", "sm_1000"));
  EXPECT_THAT([&] { assemble_body("frobnicate;"); }, ThrowsMessage<CheckError>(HasSubstr("frobnicate")));
}

}  // namespace
}  // namespace hone
