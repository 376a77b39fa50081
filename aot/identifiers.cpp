// Conversion of model and tensor names to C identifiers.
#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <locale>
#include <ranges>
#include <set>

#include "aot/library_text.h"
#include "support/error.h"

namespace hone::aot {
namespace {

// The keywords of C and C++, and the lower-case macros of their standard headers and compilers.
constexpr std::string_view kReservedWords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield"
    " compl complex concept const const_cast consteval constexpr constinit continue decltype default delete do double"
    " dynamic_cast else enum errno explicit export extern false float for friend goto if imaginary inline int linux"
    " long math_errhandling mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq private"
    " protected public register reinterpret_cast requires restrict return short signed sizeof static static_assert"
    " static_cast stderr stdin stdout struct switch template this thread_local throw true try typedef typeid typename"
    " typeof typeof_unqual union unix unsigned using virtual void volatile while xor xor_eq ";

// Names for which NAME.h would shadow a system header, or NAME_create or NAME_destroy a C library function.
constexpr std::string_view kSystemNames =
    " alloca assert cnd ctype dlfcn endian epoll fcntl features fenv inttypes iso646 limits locale math memfd mtx"
    " pthread pthread_attr pthread_barrier pthread_cond pthread_key pthread_mutex pthread_rwlock pthread_spin sched"
    " sem setjmp signal stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string strings"
    " tgmath thrd threads time timer tss uchar unistd wchar wctype ";

constexpr std::string_view kJavaKeywords =
    " _ abstract assert boolean break byte case catch char class const continue default do double else enum extends"
    " false final finally float for goto if implements import instanceof int interface long native new null package"
    " private protected public return short static strictfp super switch synchronized this throw throws transient true"
    " try void volatile while ";

// Identifiers that Java does not allow as a class name, and the types that the generated class refers to.
constexpr std::string_view kReservedJavaClassNames =
    " permits record sealed var yield Arrays AutoCloseable ByteBuffer ByteOrder IllegalArgumentException"
    " IllegalStateException Long Math Override RuntimeException StandardCharsets StatusException String System Tensor ";

// The length is limited because a library's name is part of several file names.
constexpr std::size_t kMaxIdentifierLength = 100;

std::string to_lower_case(const std::string& text) { return boost::to_lower_copy(text, std::locale::classic()); }

bool has_word(const std::string& word, std::string_view words) { return words.contains(fmt::format(" {} ", word)); }

// Replaces each run of characters other than ASCII letters and digits with "_". The result starts with a letter.
std::string sanitize_identifier(std::string_view text, std::string_view default_prefix) {
  std::string word;
  for (const char character : text) {
    if (std::isalnum(character, std::locale::classic())) {
      word += character;
    } else if (!word.empty() && !word.ends_with('_')) {
      word += '_';
    }
  }
  if (word.empty() || std::isdigit(word.front(), std::locale::classic()))
    word = fmt::format("{}_{}", default_prefix, word);
  word = word.substr(0, kMaxIdentifierLength);
  if (word.ends_with('_')) word.pop_back();
  return word;
}

}  // namespace

std::string make_library_name(std::string_view text) {
  const std::string word = sanitize_identifier(text, "model");
  return has_word(word, kReservedWords) || has_word(to_lower_case(word), kSystemNames) ? word + "_model" : word;
}

void validate_library_name(std::string_view name) {
  if (const std::string suggestion = make_library_name(name); suggestion != name) {
    throw UserError(fmt::format(
        "invalid library name '{}': expected a C identifier that is not reserved by the system. Try --name {}.", name,
        suggestion));
  }
}

bool is_java_class_name(std::string_view text) {
  const auto is_identifier = [](const std::string& word) {
    const auto is_word_character = [](char c) { return c == '_' || std::isalnum(c, std::locale::classic()); };
    return !word.empty() && word.size() <= kMaxIdentifierLength && std::ranges::all_of(word, is_word_character) &&
           !std::isdigit(word.front(), std::locale::classic()) && !has_word(word, kJavaKeywords);
  };
  const auto words = text | std::views::split('.') | std::ranges::to<std::vector<std::string>>();
  // A JVM refuses to load an application's class in the package "java".
  return words.size() >= 2 && std::ranges::all_of(words, is_identifier) && words.front() != "java" &&
         !has_word(words.back(), kReservedJavaClassNames);
}

std::vector<IoParameter> make_io_parameters(const Graph& graph) {
  std::vector<IoParameter> parameters;
  std::set<std::string> used_identifiers{"context"};
  const auto add_parameter = [&](const GraphIo& io, bool is_input) {
    std::string stem = to_lower_case(sanitize_identifier(io.name, "tensor"));
    if (has_word(stem, kReservedWords) || stem.ends_with("_t")) stem += "_tensor";
    std::string identifier = stem;
    for (int suffix = 2; !used_identifiers.insert(identifier).second; ++suffix)
      identifier = fmt::format("{}_{}", stem, suffix);
    parameters.push_back({io, graph.values[io.value], is_input, identifier});
  };
  for (const GraphIo& io : graph.inputs) add_parameter(io, true);
  for (const GraphIo& io : graph.outputs) add_parameter(io, false);
  return parameters;
}

}  // namespace hone::aot
