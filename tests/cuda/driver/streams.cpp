// The stream and event entry points.
#include <chrono>
#include <utility>

#include "tests/cuda/driver/driver.h"

namespace hone::fake_cuda {
namespace {

struct RecordableEvent : DriverObject {
  bool has_timing = true;
  bool is_captured = false;
  VectorClock clock;  // The event's vector clock, which is empty until the event is recorded.
  int pending_count = 0;
  std::chrono::steady_clock::time_point time;
};

std::shared_ptr<Stream> make_stream() {
  const auto stream = std::make_shared<Stream>();
  stream->context = &get_current_context();
  return stream->context->streams.emplace_back(stream);
}

// Applies implicit synchronization: the legacy stream and every blocking stream wait for each other.
void apply_legacy_ordering(Stream& stream) {
  const Stream& legacy = get_stream(kLegacyStream);
  if (stream.is_blocking) merge_clock(stream.timeline.clock, legacy.timeline.clock);
  for (const auto& other : stream.context->streams) {
    if (&stream != &legacy || !other->is_blocking) continue;
    reject_if_capturing(*other, kCaptureImplicit);
    merge_clock(stream.timeline.clock, other->timeline.clock);
  }
}

}  // namespace

StreamCommand make_record_command(Handle event) {
  const auto record_time = [recorded = find_object<RecordableEvent>(event)] {
    --recorded->pending_count;
    recorded->time = std::chrono::steady_clock::now();
    return std::vector<ptx::AccessRange>{};
  };
  return {get_driver().call_name, record_time, [event](const VectorClock& clock) {
            const auto recorded = find_object<RecordableEvent>(event);
            recorded->clock = clock;
            ++recorded->pending_count;
          }};
}

Stream& get_stream(Handle handle) {
  if (handle > kPerThreadStream) return *find_object<Stream>(handle);
  Context& context = get_current_context();
  std::shared_ptr<Stream>& stream =
      handle == kPerThreadStream ? context.per_thread_streams[get_host_thread().id] : context.legacy_stream;
  if (!stream) stream = make_stream();
  return *stream;
}

void submit_command(Stream& stream, StreamCommand command) {
  if (stream.capture) {
    check_condition(!stream.capture->is_invalidated, kCaptureInvalidated, "the capture has been invalidated");
    stream.capture->commands.push_back(std::move(command));
    return;
  }
  apply_legacy_ordering(stream);
  stream.context->queue.push_command(stream.timeline, std::move(command));
}

CudaResult cuStreamCreate(Handle* stream, unsigned flags) {
  return run_call(__func__, [&] {
    check_argument(flags <= kNonBlocking, "unknown flags");
    const auto created = make_stream();
    created->is_blocking = flags != kNonBlocking;
    get_pointee(stream) = register_object(created);
  });
}

CudaResult cuStreamDestroy_v2(Handle stream) {
  return run_cleanup_call(__func__, [&] {
    if (std::exchange(find_object<Stream>(stream)->capture, std::nullopt))
      log_diagnostic("a stream was destroyed while it was capturing");
    destroy_object<Stream>(stream);
  });
}

CudaResult cuStreamSynchronize(Handle stream) {
  return run_cleanup_call(__func__, [&] {
    Stream& target = get_stream(stream);
    reject_if_capturing(target, kCaptureUnsupported);
    reject_unsafe_call();
    if (&target == &get_stream(kLegacyStream)) apply_legacy_ordering(target);
    wait_until(*target.context, target.timeline.clock);
  });
}

CudaResult cuStreamWaitEvent(Handle stream, Handle event, unsigned flags) {
  return run_call(__func__, [&] {
    check_condition(flags == 0, kNotSupported, "the fake driver supports no flags");
    Stream& waiting = get_stream(stream);
    const auto awaited = find_object<RecordableEvent>(event);
    check_condition(!awaited->is_captured, kNotSupported, "the fake driver captures only one stream at a time");
    if (!awaited->clock.empty()) reject_if_capturing(waiting, kCaptureIsolation);
    merge_clock(waiting.timeline.clock, awaited->clock);
  });
}

CudaResult cuEventCreate(Handle* event, unsigned flags) {
  return run_call(__func__, [&] {
    check_argument(flags < 4, "unknown flags");
    const auto created = std::make_shared<RecordableEvent>();
    created->has_timing = (flags & kDisableTiming) == 0;
    get_pointee(event) = register_object(created);
  });
}

CudaResult cuEventDestroy_v2(Handle event) {
  return run_cleanup_call(__func__, [&] { destroy_object<RecordableEvent>(event); });
}

CudaResult cuEventRecord(Handle event, Handle stream) {
  return run_call(__func__, [&] {
    Stream& recorded = get_stream(stream);
    submit_command(recorded, make_record_command(event));
    find_object<RecordableEvent>(event)->is_captured = recorded.capture.has_value();
  });
}

// Reports the host time that the interpreter took between `start` and `end`.
CudaResult cuEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  const auto get_event_time = [](Handle handle) {
    const auto event = find_object<RecordableEvent>(handle);
    check_condition(event->has_timing && !event->clock.empty() && !event->is_captured, kInvalidHandle,
                    "an event has no timestamp");
    check_condition(event->pending_count == 0, kNotReady, "an event has not completed");
    return event->time;
  };
  return run_call(__func__, [&] {
    get_pointee(milliseconds) =
        std::chrono::duration<float, std::milli>(get_event_time(end) - get_event_time(start)).count();
  });
}

}  // namespace hone::fake_cuda
