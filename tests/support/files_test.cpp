#include "support/files.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <iterator>

namespace hone {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

auto count_entries(const fs::path& directory) { return std::distance(fs::directory_iterator(directory), {}); }

struct FileUtilitiesTest : testing::Test {
  TemporaryDirectory directory;
  fs::path file = directory.path() / "file";
};
using FileUtilitiesDeathTest = FileUtilitiesTest;

TEST_F(FileUtilitiesTest, WriteCreatesDirectoriesAndLeavesNoTemporaryFiles) {
  const fs::path path = directory.path() / "a b" / "file";
  write_file(path, std::string(200'000, '\0'));
  EXPECT_EQ(read_file(path), std::string(200'000, '\0'));
  write_file(path, "short");
  EXPECT_EQ(read_file(path), "short");
  EXPECT_EQ(count_entries(path.parent_path()), 1);
}

TEST_F(FileUtilitiesTest, WriteFollowsSymlink) {
  write_file(file, "old");
  fs::create_symlink("file", directory.path() / "link");
  write_file(directory.path() / "link", "new");
  EXPECT_EQ(read_file(file), "new");
}

TEST_F(FileUtilitiesTest, WriteSupportsPipes) {
  std::array<int, 2> pipe_descriptors{};
  ASSERT_EQ(pipe(pipe_descriptors.data()), 0);
  const FileDescriptor reader(pipe_descriptors[0]);
  const FileDescriptor writer(pipe_descriptors[1]);
  write_file("/proc/self/fd/" + std::to_string(writer.get()), "x");
  char byte = 0;
  EXPECT_EQ(read(reader.get(), &byte, 1), 1);
  EXPECT_EQ(byte, 'x');
}

TEST_F(FileUtilitiesTest, ErrorsNameTheFileAndTheCause) {
  write_file(file, "");
  EXPECT_THAT([&] { read_file(directory.path() / "absent"); },
              ThrowsMessage<UserError>(AllOf(HasSubstr("absent"), HasSubstr("No such file"))));
  EXPECT_THAT([&] { read_file(directory.path()); }, ThrowsMessage<UserError>(HasSubstr("Is a directory")));
  EXPECT_THAT([] { read_file("/dev/null"); }, ThrowsMessage<UserError>(HasSubstr("a device")));
  EXPECT_THAT([&] { write_file(file / "below", ""); }, ThrowsMessage<EnvironmentError>(HasSubstr("Not a directory")));
}

TEST_F(FileUtilitiesDeathTest, FailedWritePreservesOldFile) {
  write_file(file, "old");
  const auto exceed_file_size_limit = [&] {
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, SIG_IGN);
    try {
      write_file(file, std::string(2000, 'x'));
    } catch (const EnvironmentError&) {
      _exit(3);
    }
  };
  EXPECT_EXIT(exceed_file_size_limit(), testing::ExitedWithCode(3), "");
  EXPECT_EQ(read_file(file), "old");
  EXPECT_EQ(count_entries(directory.path()), 1);
}

TEST_F(FileUtilitiesDeathTest, RemovesOnlyStaleTemporaryDirectories) {
  fs::create_directory(directory.path() / "unrelated");
  const auto create_directory_and_crash = [&] {
    const TemporaryDirectory stale(directory.path());
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(create_directory_and_crash(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(count_entries(directory.path()), 2);
  {
    const TemporaryDirectory in_use(directory.path());
    EXPECT_EQ(count_entries(directory.path()), 2);
    const TemporaryDirectory by_another_path(directory.path() / ".");
    EXPECT_TRUE(fs::exists(in_use.path()));
  }
  EXPECT_EQ(count_entries(directory.path()), 1);
}

TEST_F(FileUtilitiesTest, CacheDirectoryFollowsEnvironmentVariables) {
  setenv("HOME", "/home/user", 1);
  setenv("XDG_CACHE_HOME", "", 1);
  unsetenv("HONE_CACHE");
  EXPECT_EQ(get_cache_directory(), "/home/user/.cache/hone");
  setenv("XDG_CACHE_HOME", "/caches", 1);
  EXPECT_EQ(get_cache_directory(), "/caches/hone");
  setenv("HONE_CACHE", "/explicit", 1);
  EXPECT_EQ(get_cache_directory(), "/explicit");
}

}  // namespace
}  // namespace hone
