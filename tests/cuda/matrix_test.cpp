// Tests the interpreter's mma and ldmatrix against the layouts in CUTLASS's headers, and its count of bank conflicts.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <bit>
#include <cstring>
#include <random>
#include <regex>

#include "support/files.h"
#include "tests/cuda/ptx/interpreter.h"

namespace hone {
namespace {

using testing::HasSubstr, testing::ThrowsMessage;

// The registers %r0 to %r11 of each thread of a warp.
using WarpRegisters = std::array<std::array<std::uint32_t, 12>, ptx::kWarpSize>;

// Runs `body` on one warp. %t is the lane, and %row points to the 16 bytes of shared memory with that index.
WarpRegisters run_warp(std::string_view body, WarpRegisters registers = {}, ptx::BankConflicts* conflicts = nullptr) {
  constexpr std::string_view kTemplate = R"(.version 7.0
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 staged[];
.visible .entry k(.param .u64 k_data) {{
  .reg .b32 %r<12>, %t, %row;
  .reg .b64 %d;
  mov.u32 %t, %laneid; mov.u32 %row, staged; mad.lo.s32 %row, %t, 16, %row;
  ld.param.b64 %d, [k_data]; mad.wide.u32 %d, %t, 48, %d;
  ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d];
  ld.global.v4.b32 {{%r4, %r5, %r6, %r7}}, [%d+16];
  ld.global.v4.b32 {{%r8, %r9, %r10, %r11}}, [%d+32];
  {}
  st.global.v4.b32 [%d], {{%r0, %r1, %r2, %r3}};
}})";
  const ptx::MemoryRegion region{0x7000, std::as_writable_bytes(std::span(registers))};
  ptx::LaunchConfig launch{{1, 1, 1}, {ptx::kWarpSize, 1, 1}, 4096, std::vector<std::byte>(8)};
  std::memcpy(launch.parameters.data(), &region.address, 8);
  ptx::run_kernel(
      ptx::load_kernels(fmt::format(kTemplate, body)).front(), launch, [&](std::uint64_t) { return region; },
      conflicts);
  return registers;
}

// C and D are %r0 to %r3, A is %r4 to %r7, and B is %r8 and %r9.
WarpRegisters run_mma(std::string_view suffix, const WarpRegisters& registers) {
  return run_warp(
      fmt::format(
          "mma.sync.aligned.{} {{%r0, %r1, %r2, %r3}}, {{%r4, %r5, %r6, %r7}}, {{%r8, %r9}}, {{%r0, %r1, %r2, %r3}};",
          suffix),
      registers);
}

// A CuTe layout that maps (thread, value) to an index. Its nested shapes and strides are flattened.
class CuteLayout {
 public:
  // Parses the first alias `name` after `anchor`, in a header of cute/atom.
  CuteLayout(std::string_view header, const std::string& anchor, const std::string& name) {
    const std::string text = read_file(fs::path(HONE_CUTLASS_INCLUDE) / "cute/atom" / header);
    const std::size_t start = text.find('=', text.find("using " + name, text.find(anchor)));
    const std::string definition = text.substr(start, text.find(';', start) - start);
    if (!definition.contains("Stride")) {
      *this = CuteLayout(header, "namespace cute", definition.substr(definition.find("SM")));
      return;
    }
    const std::regex number("_([0-9]+)");
    for (auto match = std::sregex_iterator(definition.begin(), definition.end(), number);
         match != std::sregex_iterator(); ++match) {
      numbers_.push_back(std::stoul((*match)[1]));
    }
  }

  [[nodiscard]] std::size_t get_index(std::size_t thread, std::size_t value) const {
    const std::size_t rank = numbers_.size() / 2;
    std::size_t index = 0;
    for (std::size_t axis = 0, rest = thread + (ptx::kWarpSize * value); axis < rank; rest /= numbers_[axis++])
      index += rest % numbers_[axis] * numbers_[rank + axis];
    return index;
  }

 private:
  std::vector<std::size_t> numbers_;
};

struct MmaCase {
  std::string suffix;
  std::string traits;  // The MMA_Traits specialization that defines the layouts.
  std::size_t depth = 0;
  std::pair<int, int> a_range;
  std::pair<int, int> b_range;

  [[nodiscard]] std::uint32_t encode_sum(int value) const {
    return depth == 32 ? static_cast<std::uint32_t>(value) : std::bit_cast<std::uint32_t>(static_cast<float>(value));
  }
  [[nodiscard]] std::uint32_t encode_operand(int value) const {
    if (depth == 16) return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
    return depth == 32 ? static_cast<std::uint8_t>(value) : encode_sum(value);
  }
};

// CuTe's matrices are column-major: A is M x K, B is N x K, and C is M x N.
void check_mma_layouts(const MmaCase& mma) {
  const auto load_layout = [&](const std::string& name) {
    return CuteLayout("mma_traits_sm80.hpp", "struct MMA_Traits<" + mma.traits + ">", name);
  };
  std::mt19937 engine(mma.depth);
  const auto make_matrix = [&](std::size_t size, std::pair<int, int> range) {
    std::vector<int> matrix(size);
    for (int& element : matrix) element = std::uniform_int_distribution(range.first, range.second)(engine);
    return matrix;
  };
  const std::vector<int> a = make_matrix(16 * mma.depth, mma.a_range);
  const std::vector<int> b = make_matrix(8 * mma.depth, mma.b_range);
  const std::vector<int> c = make_matrix(128, {-1000, 1000});
  const CuteLayout a_layout = load_layout("ALayout"), b_layout = load_layout("BLayout"),
                   c_layout = load_layout("CLayout");

  WarpRegisters registers{};
  const std::size_t per_register = mma.depth / 8;
  for (std::size_t lane = 0; lane < ptx::kWarpSize; ++lane) {
    for (std::size_t i = 0; i < 4; ++i) registers[lane][i] = mma.encode_sum(c.at(c_layout.get_index(lane, i)));
    for (std::size_t i = 0; i < 6 * per_register; ++i) {
      const int value = i < 4 * per_register ? a.at(a_layout.get_index(lane, i))
                                             : b.at(b_layout.get_index(lane, i - (4 * per_register)));
      registers[lane][4 + (i / per_register)] |= mma.encode_operand(value) << (i % per_register * 32 / per_register);
    }
  }
  registers = run_mma(mma.suffix, registers);
  for (std::size_t lane = 0; lane < ptx::kWarpSize; ++lane) {
    for (std::size_t i = 0; i < 4; ++i) {
      const std::size_t index = c_layout.get_index(lane, i);
      int expected = c[index];
      for (std::size_t k = 0; k < mma.depth; ++k) expected += a[(index % 16) + (16 * k)] * b[(index / 16) + (8 * k)];
      ASSERT_EQ(registers[lane][i], mma.encode_sum(expected)) << "lane " << lane << ", register " << i;
    }
  }
}

class CutlassLayouts : public testing::Test {
 protected:
  void SetUp() override {
    if (!fs::exists(HONE_CUTLASS_INCLUDE)) GTEST_SKIP() << "CUTLASS is not installed: run scripts/setup --tests";
  }
};

TEST_F(CutlassLayouts, MatchMmaFragments) {
  constexpr std::pair kSigned{-128, 127}, kUnsigned{0, 255};
  const std::string bytes = "SM80_16x8x32_S32S8S8S32_TN";
  for (const MmaCase& mma : std::vector<MmaCase>{
           {"m16n8k32.row.col.s32.u8.s8.s32", bytes, 32, kUnsigned, kSigned},
           {"m16n8k32.row.col.s32.u8.u8.s32", bytes, 32, kUnsigned, kUnsigned},
           {"m16n8k32.row.col.s32.s8.s8.s32", bytes, 32, kSigned, kSigned},
           {"m16n8k32.row.col.s32.s8.u8.s32", bytes, 32, kSigned, kUnsigned},
           {"m16n8k16.row.col.f32.f16.f16.f32", "SM80_16x8x16_F16F16F16F16_TN", 16, kSigned, kSigned},
           {"m16n8k8.row.col.f32.tf32.tf32.f32", "SM80_16x8x8_F32TF32TF32F32_TN", 8, kSigned, kSigned}}) {
    SCOPED_TRACE(mma.suffix);
    check_mma_layouts(mma);
  }
}

// Both layouts give bit indices. Each 16-bit element holds the index that the source layout gives it.
TEST_F(CutlassLayouts, MatchMatrixLoads) {
  for (const auto& [traits, modifiers, matrix_count] :
       std::vector<std::tuple<std::string, std::string, std::size_t>>{{"U32x1_LDSM_N", "x1", 1},
                                                                      {"U32x2_LDSM_N", "x2", 2},
                                                                      {"U32x4_LDSM_N", "x4", 4},
                                                                      {"U16x2_LDSM_T", "x1.trans", 1},
                                                                      {"U16x4_LDSM_T", "x2.trans", 2},
                                                                      {"U16x8_LDSM_T", "x4.trans", 4}}) {
    const std::string anchor = "struct Copy_Traits<SM75_" + traits + ">";
    const CuteLayout source("copy_traits_sm75.hpp", anchor, "SrcLayout");
    const CuteLayout destination("copy_traits_sm75.hpp", anchor, "DstLayout");
    const auto get_word = [](const CuteLayout& layout, std::size_t lane, std::size_t word) {
      return static_cast<std::uint32_t>(layout.get_index(lane, 32 * word) | layout.get_index(lane, (32 * word) + 16)
                                                                                << 16);
    };
    WarpRegisters registers{};
    for (std::size_t lane = 0; lane < 8 * matrix_count; ++lane) {
      for (std::size_t word = 0; word < 4; ++word) registers[lane][4 + word] = get_word(source, lane, word);
    }
    registers =
        run_warp(fmt::format("st.shared.v4.b32 [%row], {{%r4, %r5, %r6, %r7}}; bar.sync 0;"
                             "ldmatrix.sync.aligned.m8n8.{}.shared.b16 {{{}}}, [%row];",
                             modifiers, std::string_view("%r0, %r1, %r2, %r3").substr(0, (5 * matrix_count) - 2)),
                 registers);
    for (std::size_t lane = 0; lane < ptx::kWarpSize; ++lane) {
      for (std::size_t word = 0; word < matrix_count; ++word)
        ASSERT_EQ(registers[lane][word], get_word(destination, lane, word)) << traits << ", lane " << lane;
    }
  }
}

TEST(MatrixInstructions, TruncateTf32OperandsAndSums) {
  // Returns c plus 8 products a * b.
  const auto multiply_add = [](float a, float b, float c) {
    WarpRegisters registers{};
    for (auto& thread : registers) {
      for (std::size_t i = 0; i < thread.size(); ++i)
        thread[i] = std::bit_cast<std::uint32_t>(i < 4 ? c : i < 8 ? a : b);
    }
    return std::bit_cast<float>(run_mma("m16n8k8.row.col.f32.tf32.tf32.f32", registers)[0][0]);
  };
  EXPECT_EQ(multiply_add(0x1.007FFEp0F, 1, 0), 0x1.004p3F);
  EXPECT_EQ(multiply_add(0x1.8p-26F, 1, 1), 1);
  EXPECT_EQ(multiply_add(0x1.8p-26F, -1, -1), -1);
  EXPECT_EQ(multiply_add(0x1p-24F, 1, 1), 1 + 0x1p-21F);
  EXPECT_EQ(multiply_add(0x1p-2F, 1, 1 + 0x1.8p-22F), 3 + 0x1p-22F);
  EXPECT_THAT(multiply_add(HUGE_VALF, 0, 1), testing::IsNan());
}

TEST(MatrixInstructions, FaultOnRacesAndMisalignment) {
  const std::string store = "st.shared.v4.b32 [%row], {0, 0, 0, 0};";
  const std::string load = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%row];";
  const std::vector<std::pair<std::string, std::string>> faults{
      {store + load, "read that races with a write"},
      {store + "bar.sync 0;" + load + store, "write that races with a read"},
      {store + "bar.sync 0; add.s32 %row, %row, 8;" + load, "misaligned"}};
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { run_warp(fault.first); }, ThrowsMessage<ptx::KernelFault>(HasSubstr(fault.second)));
  }
}

TEST(BankConflicts, AreCountedForEachKindOfAccess) {
  const auto count_conflicts = [](int stride) {
    ptx::BankConflicts conflicts;
    run_warp(fmt::format(R"(mad.lo.s32 %row, %t, {}, %row;
                            cp.async.cg.shared.global [%row], [%d], 16; cp.async.wait_all; bar.sync 0;
                            ldmatrix.sync.aligned.m8n8.x2.shared.b16 {{%r0, %r1}}, [%row];
                            ld.shared.b32 %r0, [%row]; ld.shared.b32 %r0, [staged]; bar.sync 0;
                            st.shared.v2.b32 [%row], {{0, 0}};)",
                         stride - 16),
             {}, &conflicts);
    return conflicts;
  };
  // The fields are loads, stores, matrix_loads and async_copies.
  EXPECT_THAT(count_conflicts(16), testing::FieldsAre(3, 2 * 1, 0, 0));
  EXPECT_THAT(count_conflicts(128), testing::FieldsAre(31, 2 * 15, 2 * 7, 4 * 7));
}

}  // namespace
}  // namespace hone
