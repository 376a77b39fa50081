#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <random>
#include <thread>

extern "C" {
#include "runtime/status.h"
#include "runtime/thread_pool.h"
}

namespace {

using TaskFunction = std::function<void(int first, int end, int thread)>;

// A thread pool that runs a std::function as a step.
class TestThreadPool {
 public:
  explicit TestThreadPool(int thread_count) : scratch_(thread_count) {
    hone_thread_pool* pool = nullptr;
    EXPECT_EQ(hone_create_thread_pool(thread_count, &pool), HONE_OK);
    pool_.reset(pool);
  }

  void run_step(int task_count, TaskFunction function) {
    const std::array<hone_argument, 2> arguments{{{0, 0}, {1, 0}}};
    const std::array<void*, 2> regions{&function, scratch_.data()};
    const hone_step step{call_task_function, task_count, arguments.size(), arguments.data()};
    const hone_step_memory memory{regions.data(), scratch_.data(), 1};
    hone_run_step(pool_.get(), &step, &memory);
  }

 private:
  static int call_task_function(void** arguments) {
    const auto thread = static_cast<int>(static_cast<char*>(arguments[2]) - static_cast<char*>(arguments[4]));
    const TaskFunction& function = *static_cast<TaskFunction*>(arguments[3]);
    function(*static_cast<int*>(arguments[0]), *static_cast<int*>(arguments[1]), thread);
    return 0;
  }

  std::vector<char> scratch_;
  std::unique_ptr<hone_thread_pool, void (*)(hone_thread_pool*)> pool_{nullptr, hone_destroy_thread_pool};
};

TEST(ThreadPool, SingleThreadRunsAllTasksInOneCall) {
  std::vector<std::pair<int, int>> calls;
  TestThreadPool(1).run_step(100, [&](int first, int end, int) { calls.emplace_back(first, end); });
  EXPECT_THAT(calls, testing::ElementsAre(std::pair(0, 100)));
}

TEST(ThreadPool, EachTaskRunsOnceBeforeItsStepEnds) {
  for (const int thread_count : {2, 3, 8}) {
    TestThreadPool pool(thread_count);
    std::minstd_rand random(thread_count);
    for (int step = 0; step < 3000; ++step) {
      std::vector<int> run_counts(1 + random() % 20);
      const int slow_task = static_cast<int>(random() % 40);
      pool.run_step(static_cast<int>(run_counts.size()), [&](int first, int end, int) {
        if (first == slow_task) std::this_thread::sleep_for(std::chrono::microseconds(1));
        for (int task = first; task < end; ++task) ++run_counts[task];
      });
      ASSERT_EQ(run_counts, std::vector(run_counts.size(), 1)) << thread_count << " threads, step " << step;
    }
  }
}

TEST(ThreadPool, SleepingWorkersWakeAndStartOnAssignedRanges) {
  TestThreadPool pool(4);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::vector<int> first_tasks(4, -1);
  std::atomic<int> started_count = 0;
  pool.run_step(40, [&](int task, int, int thread) {
    if (first_tasks[thread] >= 0) return;
    first_tasks[thread] = task;
    for (++started_count; started_count < 4;) std::this_thread::yield();
  });
  EXPECT_THAT(first_tasks, testing::ElementsAre(0, 10, 20, 30));
}

TEST(ThreadPool, WorkersStealTasksFromStalledThread) {
  std::atomic<int> completed_count = 0;
  TestThreadPool(2).run_step(10, [&](int task, int, int) {
    while (task == 0 && completed_count < 9) std::this_thread::yield();
    ++completed_count;
  });
  EXPECT_EQ(completed_count, 10);
}

TEST(ThreadPool, SleepingCallerWakesWhenLongTaskCompletes) {
  std::atomic<bool> started = false;
  bool finished = false;
  TestThreadPool(2).run_step(2, [&](int, int, int thread) {
    if (thread == 0) return started.wait(false);
    started = true;
    started.notify_all();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    finished = true;
  });
  EXPECT_TRUE(finished);
}

}  // namespace
